"""Tensors to layers: each framework's naming, layout and defaults."""
