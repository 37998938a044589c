"""The parts that every trainer's formula is made of."""

from .actions import Steps, columns, scaling, with_log_std
from .convolutions import Slide, conv, conv_stack, norm
from .observations import as_spread, deviation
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
    "columns", "configured", "conv", "conv_stack", "custom", "deviation", "norm", "reading",
    "reads", "recorded", "scaling", "unknown", "with_log_std",
]  # fmt: skip
