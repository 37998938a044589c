"""Reads a jaxpr, which `live/tracing/jax` hands over as plain data. Nothing here imports JAX.

    Program -> unroll -> Terms, with layers put back together by `fusing` -> the table -> Values

To support another primitive, add a function to `arithmetic`, `views`, `indexing`, `layers` or `windows`.
"""
