"""Proves that an ONNX file computes what the IR does. `check.py` is the way in."""
