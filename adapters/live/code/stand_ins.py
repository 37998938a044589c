"""Keras 3 in the place of `tensorflow.keras` and of Keras 2, for code that only lists layers."""

import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from unittest import mock

from ...errors import RefusedError
from ..kinds import Live

# Keras 2 had a module for each kind of layer.
_OLD_LAYERS = (
    r"(keras\.layers)\.(core|convolutional|pooling|normalization|advanced_activations|recurrent|merge"
    r"|embeddings|noise|wrappers)\b.*"
)
# `tf.nn` and Keras have the same function under each of these names.
_ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "softplus", "softsign", "sigmoid",
    "tanh", "softmax", "log_softmax",
)  # fmt: skip
_DTYPES = ("float32", "float64", "int32", "int64", "uint8", "bool")


def has_one(name: str) -> bool:
    is_tensorflow = name.partition(".")[0] == "tensorflow" and importlib.util.find_spec("tensorflow") is None
    return is_tensorflow or bool(re.fullmatch(_OLD_LAYERS, name))


def imported(name: str, names: tuple[str, ...]) -> ModuleType:
    """As `__import__` gives it: the top package, or with `names` the last."""
    keras = importlib.import_module("keras")
    inner = re.sub(_OLD_LAYERS, r"\1", name.removeprefix("tensorflow.").removeprefix("python."))
    if inner.startswith("keras") and (names or name.startswith("keras")):
        module: ModuleType = __import__(inner, fromlist=names)
        return module
    activations = {each: getattr(keras.activations, each) for each in _ACTIVATIONS}
    module = ModuleType("tensorflow")
    vars(module).update({each: each for each in _DTYPES}, keras=keras, nn=SimpleNamespace(**activations))
    vars(module)["__getattr__"] = _absent
    return module


@contextmanager
def without_training() -> Iterator[None]:
    """Code that builds a Keras model often compiles it too, with an optimiser of its own time.

    Mixed precision is left off as well, since float16 computes as float32 in every export.
    """
    with ExitStack() as stack:
        if keras := sys.modules.get("keras"):
            kinds = {x for x in vars(keras.optimizers).values() if isinstance(x, type)}
            idle = [(keras.Model, "compile"), (keras.mixed_precision, "set_global_policy")]
            for kind, name in [*idle, *((kind, "__init__") for kind in kinds)]:
                stack.enter_context(mock.patch.object(kind, name, lambda *arguments, **keywords: None))
        yield


def _absent(name: str) -> Live:
    if name.startswith("_"):
        raise AttributeError(name)
    raise RefusedError(
        f"the model's code uses tf.{name}. Keras stands in for tensorflow.keras, but TensorFlow's own "
        "operations cannot be traced. Write that step with keras.ops."
    )
