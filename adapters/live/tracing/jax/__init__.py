"""Traces whatever runs on JAX. Each library's file turns its model into a pure function of the weights."""
