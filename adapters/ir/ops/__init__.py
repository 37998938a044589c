"""The IR's operations, which are also the vocabulary of a spec.

Each is a record with its shape rule. A primitive has its meaning in `forward/` and its ONNX form in the
builder. A composite has its expansion into primitives in `passes/lowering.py`.
"""

from typing import TypeAlias

from .arranging import *
from .axes import *
from .base import *
from .elementwise import *
from .layers import *
from .loops import *
from .policies import *
from .recurrent import *
from .resampling import *
from .sources import *
from .windows import *

Op: TypeAlias = (
    SourceOp
    | ArrangingOp
    | ElementwiseOp
    | AxisOp
    | LayerOp
    | WindowOp
    | ResamplingOp
    | PolicyOp
    | Loop
    | Recurrent
    | Resume
)

# Those that are never primitive. The others are, once `is_composite` is false.
Composite: TypeAlias = (
    Flatten
    | Scale
    | Softmax
    | BatchNorm
    | GroupNorm
    | Standardize
    | Attention
    | GlobalPool
    | AdaptivePool
    | Resume
)
