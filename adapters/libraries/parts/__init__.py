"""The parts that every library's formula is made of."""

from .actions import Steps, columns
from .observations import clipped, deviation
from .policy import PolicyBuilder, reading
from .settings import Claims, check_sizes, configured, reads, recorded, unknown

__all__ = [
    "Claims", "PolicyBuilder", "Steps", "check_sizes", "clipped", "columns", "configured", "deviation",
    "reading", "reads", "recorded", "unknown",
]  # fmt: skip
