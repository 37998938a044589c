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
    functions,
    indexing,
    joining,
    layers,
    recurrent,
    reductions,
    sorting,
    unpooling,
    views,
    windows,
)
from .table import TABLE

__all__ = ["TABLE"]
