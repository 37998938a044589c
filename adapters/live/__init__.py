"""The only code that imports a training framework, and then only the one that an object needs."""

from .capture import capture, is_policy_dict
from .loaders import load_file
from .reference import user_reference
from .tracing.arguments import Given
from .tracing.making import Maker, batch_maker, made_of
from .tracing.read import Traced, read as read_model, read_named
from .transfer.load import load_into
from .trees import example_arrays

__all__ = [
    "Given",
    "Maker",
    "Traced",
    "batch_maker",
    "capture",
    "example_arrays",
    "is_policy_dict",
    "load_file",
    "load_into",
    "made_of",
    "read_model",
    "read_named",
    "user_reference",
]
