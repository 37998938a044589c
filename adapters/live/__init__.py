"""The only code that imports a training framework, and then only the one that an object needs."""

from .capture import capture, is_policy_dict
from .loaders import load_file
from .reference import user_reference
from .transfer.load import load_into
from .trees import example_arrays

__all__ = ["capture", "example_arrays", "is_policy_dict", "load_file", "load_into", "user_reference"]
