"""The few pickled calls whose meaning we know: arrays, tensors and dicts. All others stay stand-ins."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from ... import limits
from ...ir.tensor import Array, Tensor, numpy_dtype
from .checkpoint import Data, Global, Instance, Table, class_name


class Storage(Struct, frozen=True):
    """The flat bytes behind torch tensors. `read` gives so many of them from a start."""

    dtype: str
    size: int
    read: Callable[[int, int], Array]
    big_endian: bool = False


def rebuild(call: Instance) -> Data:
    """The value of a call that we know, or else the call itself."""
    rule = _RULES.get(str(call.maker)) if isinstance(call.maker, Global) else None
    value = rule(*call.arguments) if rule else None
    return call if value is None else value


def finish(instance: Instance) -> Data:
    """The value of an object that has just got its state, or else the object itself."""
    name = str(instance.maker) if isinstance(instance.maker, Global) else ""
    value = None
    if name == "numpy.core.multiarray._reconstruct":
        value = _array_from_state(instance.state)
    elif name == "flax.core.frozen_dict.FrozenDict":
        value = instance.attributes.get("_dict")
    return instance if value is None else value


def _dtype(kind: Data) -> np.dtype[Any] | None:
    """A pickled dtype, if it is a plain number."""
    code = kind.arguments[0]
    if class_name(code) == "bfloat16":
        return numpy_dtype("bfloat16")
    if not (isinstance(code, str) and re.fullmatch(r"[biuf][1248]|c8|c16", code)):
        return None
    return np.dtype((">" if kind.state and kind.state[1] == ">" else "<") + code)


def _array(data: Data, kind: Data, shape: Data, order: Data, *_: Data) -> Tensor | None:
    if (dtype := _dtype(kind)) is None:
        return None
    if not isinstance(data, bytes | bytearray | str) or order not in ("C", "F"):
        return None
    sizes = _integers(shape)
    if math.prod(sizes) * dtype.itemsize != len(data):
        raise ValueError(f"{len(data)} bytes are declared as {dtype.name} {list(sizes)}")

    def load() -> Array:
        raw = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(raw, dtype).reshape(sizes, order=order)

    return Tensor(sizes, dtype.name, load)


def _array_from_state(state: Data) -> Tensor | None:
    shape, kind, is_fortran, data = state[-4:]
    return _array(data, kind, shape, "F" if is_fortran else "C")


def _scalar(kind: Data, data: Data = None) -> Tensor | None:
    return _array(data, kind, (), "C")


def _integers(values: Data) -> tuple[int, ...]:
    if len(values) > 32 or not all(isinstance(n, int) and 0 <= n < 1 << 62 for n in values):
        raise ValueError("a shape or stride is not a short list of sizes")
    return tuple(values)


def torch_tensor(storage: Data, offset: Data, size: Data, stride: Data, dtype: str = "") -> Tensor | None:
    if not isinstance(storage, Storage):
        return None
    element = numpy_dtype(dtype or storage.dtype)
    (start,), shape, strides = _integers([offset]), _integers(size), _integers(stride)
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    if span and (start + span) * element.itemsize > storage.size:
        raise ValueError(f"a tensor of shape {list(shape)} reaches past its storage")

    def load() -> Array:
        limits.check_expansion(tensor.size * element.itemsize, storage.size, f"a tensor of {list(shape)}")
        flat = storage.read(start * element.itemsize, span * element.itemsize).view(element)
        flat = flat.byteswap() if storage.big_endian else flat
        return np.ndarray(
            shape, element, flat.view(np.uint8), strides=[n * element.itemsize for n in strides]
        )

    tensor = Tensor(shape, element.name, load)
    return tensor


def _torch_tensor_v3(*arguments: Data) -> Tensor | None:
    storage, offset, size, stride = arguments[:4]
    name = class_name(arguments[6])
    return torch_tensor(storage, offset, size, stride, name) if re.match(r"u?int|b?float\d", name) else None


def _ordered_dict(pairs: Data = ()) -> Table:
    """Python 3 fills a dict after making it; only Python 2 passes the pairs here."""
    if len(pairs) > 4096:
        raise ValueError("an OrderedDict is made from a very long list")
    return Table((key, value) for key, value in pairs if isinstance(key, str))


def _first(value: Data = None, *_: Data) -> Data:
    return value


_RULES: dict[str, Callable[..., Data]] = {
    "collections.OrderedDict": _ordered_dict,
    "builtins.bytearray": lambda data=b"", *_: data if isinstance(data, bytes | str) else None,
    "builtins.bytes": lambda *arguments: None if arguments else b"",
    # Protocol 2 stores bytes as text. Arrays take it as it is, so one string is never copied many times.
    "_codecs.encode": lambda text, *_: text if isinstance(text, str) else None,
    "copyreg._reconstructor": lambda kind, *_: Instance(kind) if isinstance(kind, Global) else None,
    "copy_reg._reconstructor": lambda kind, *_: Instance(kind) if isinstance(kind, Global) else None,
    "numpy.core.numeric._frombuffer": _array,
    "numpy.core.multiarray.scalar": _scalar,
    "jax._src.array._reconstruct_array": lambda _, __, state, *rest: _array_from_state(state),
    "jax._src.device_array.reconstruct_device_array": lambda _, __, state, *rest: _array_from_state(state),
    "flax.core.frozen_dict.FrozenDict": _first,
    "haiku._src.data_structures.FlatMapping": _first,
    "haiku._src.data_structures.FlatMap": _first,
    "torch._utils._rebuild_tensor": torch_tensor,
    "torch._utils._rebuild_tensor_v2": lambda *arguments: torch_tensor(*arguments[:4]),
    "torch._utils._rebuild_tensor_v3": _torch_tensor_v3,
    "torch.nn.parameter.Parameter": _first,  # as torch 0.4 pickled it
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.jit._pickle.build_intlist": _first,
    "torch.jit._pickle.build_doublelist": _first,
    "torch.jit._pickle.build_boollist": _first,
    "torch.jit._pickle.build_tensorlist": _first,
    "torch.jit._pickle.restore_type_tag": _first,
}
