"""The one table of torch operations, under aten's own names, arguments and defaults.

It serves TorchScript, .pt2 files, pickled modules and live ones. Importing a module here enters its
functions in `TABLE`.
"""

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bags,
    creation,
    fourier,
    functions,
    indexing,
    joining,
    layers,
    matrices,
    packing,
    quantizing,
    recurrent,
    reductions,
    resizing,
    running,
    scattering,
    sorting,
    unpooling,
    views,
    windows,
)
from .table import TABLE

__all__ = ["TABLE"]
