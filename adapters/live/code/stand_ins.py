"""`tensorflow.keras` is Keras, so a file that takes no more than that from TensorFlow does not need it."""

import importlib
import importlib.util
from types import ModuleType, SimpleNamespace

from ...errors import RefusedError
from ..kinds import Live

# `tf.nn` and Keras have the same function under each of these names.
_ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "softplus", "softsign", "sigmoid",
    "tanh", "softmax", "log_softmax",
)  # fmt: skip
_DTYPES = ("float32", "float64", "int32", "int64", "uint8", "bool")


def has_one(name: str) -> bool:
    return name.partition(".")[0] == "tensorflow" and importlib.util.find_spec("tensorflow") is None


def imported(name: str, names: tuple[str, ...]) -> ModuleType:
    """As `__import__` gives it: the top package, or with `names` the last."""
    keras = importlib.import_module("keras")
    if names and (inner := name.removeprefix("tensorflow.").removeprefix("python.")).startswith("keras"):
        module: ModuleType = __import__(inner, fromlist=names)
        return module
    activations = {each: getattr(keras.activations, each) for each in _ACTIVATIONS}
    module = ModuleType("tensorflow")
    vars(module).update({each: each for each in _DTYPES}, keras=keras, nn=SimpleNamespace(**activations))
    vars(module)["__getattr__"] = _absent
    return module


def _absent(name: str) -> Live:
    if name.startswith("_"):
        raise AttributeError(name)
    raise RefusedError(
        f"the model's code uses tf.{name}. Keras stands in for tensorflow.keras, but TensorFlow's own "
        "operations cannot be traced. Write that step with keras.ops."
    )
