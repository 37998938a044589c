"""The parts that every library's formula is made of."""

from .actions import Steps, columns
from .convolutions import Slide, conv, conv_stack, norm
from .observations import as_spread, clipped, deviation
from .policy import PolicyBuilder, reading
from .settings import (
    ACTIONS,
    CONFIG,
    EXPECT,
    Claims,
    check_sizes,
    configured,
    custom,
    reads,
    recorded,
    unknown,
)

__all__ = [
    "ACTIONS", "CONFIG", "EXPECT", "Claims", "PolicyBuilder", "Slide", "Steps", "as_spread", "check_sizes",
    "clipped", "columns", "configured", "conv", "conv_stack", "custom", "deviation", "norm", "reading",
    "reads", "recorded", "unknown",
]  # fmt: skip
