"""Reads a jaxpr, which `live/jaxpr` hands over as plain data. Nothing here imports JAX.

    Program -> unroll -> Terms, with layers put back together by `fusing` -> the table -> spec entries

To support another primitive, add a function to `arithmetic`, `views`, `indexing` or `layers`.
"""
