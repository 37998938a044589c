"""What each primitive means, in NumPy. Floats are computed in float64, and integers in their own dtype.

It shares no code with the ONNX builder.
"""

from .functions import activate, converted, widened
from .operations import run, run_loop

__all__ = ["activate", "converted", "run", "run_loop", "widened"]
