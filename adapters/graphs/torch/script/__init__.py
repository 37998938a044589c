"""TorchScript, read and never executed: its code is parsed, and followed with stand-ins for tensors."""
