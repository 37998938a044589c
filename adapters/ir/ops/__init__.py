"""The IR's operations. Each is data; `evaluate.py` and the ONNX builder give it its two meanings.

Shapes and axes leave out the batch. Images are channel-first.
"""

from typing import TypeAlias

from .arranging import *
from .base import *
from .choosing import *
from .elementwise import *
from .layers import *
from .recurrent import *
from .sources import *

Op: TypeAlias = SourceOp | ArrangingOp | ElementwiseOp | ChoosingOp | LayerOp | Recurrent
