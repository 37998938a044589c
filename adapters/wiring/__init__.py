"""Layers to a graph. Every network is put together from spec entries, whoever works them out."""
