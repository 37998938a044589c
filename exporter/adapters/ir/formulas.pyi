from adapters.ir.formulas import (
    arithmetic as arithmetic,
    indexing as indexing,
    layers as layers,
    reductions as reductions,
    sampling as sampling,
    views as views,
)
