from adapters.ir import *  # noqa: F403
from adapters.ir import (
    activations as activations,
    dtypes as dtypes,
    evaluate as evaluate,
    forward as forward,
    loops as loops,
    ops as ops,
    outline as outline,
    rebuilding as rebuilding,
    shapes as shapes,
    sizes as sizes,
    spaces as spaces,
    stepping as stepping,
    tensor as tensor,
    work as work,
)
