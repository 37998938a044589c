"""The only code that imports a training framework, and then only the one that an object needs."""

from .capture import capture, capture_recorded, is_policy_dict, submodule_path
from .code.maker import Maker, batch_maker
from .loaders import load_file
from .reference import user_reference
from .tracing.arguments import Given, UnknownInputsError
from .tracing.making import made_of
from .tracing.read import Traced, read as read_model
from .transfer.load import load_into
from .trees import example_arrays
from .watching import layer_calls

__all__ = [
    "Given",
    "Maker",
    "Traced",
    "UnknownInputsError",
    "batch_maker",
    "capture",
    "capture_recorded",
    "example_arrays",
    "is_policy_dict",
    "layer_calls",
    "load_file",
    "load_into",
    "made_of",
    "read_model",
    "submodule_path",
    "user_reference",
]
