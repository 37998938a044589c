"""The only code that imports a training framework, and then only the one that an object needs."""

from .capture import capture, is_policy_dict
from .loaders import load_file
from .reference import user_reference
from .tracing.arguments import Given
from .tracing.read import Traced, read_named
from .transfer.load import load_into
from .trees import example_arrays

__all__ = [
    "Given",
    "Traced",
    "capture",
    "example_arrays",
    "is_policy_dict",
    "load_file",
    "load_into",
    "read_named",
    "user_reference",
]
