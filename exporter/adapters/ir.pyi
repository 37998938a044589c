from adapters.ir import *  # noqa: F403
from adapters.ir import (
    activations as activations,
    evaluate as evaluate,
    ops as ops,
    outline as outline,
    shapes as shapes,
    spaces as spaces,
    stepping as stepping,
    tensor as tensor,
)
