"""Collects ONNX nodes and lazy initializers, and is the one place that hands out names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper

from ..adapters import errors, printing
from ..adapters.ir import tensor
from . import precision

LOWEST = float(np.finfo(np.float32).min)
_LONGEST_NAME = 256


class Initializer(Struct, frozen=True):
    """A constant that is not read until it is written. Only a weight matrix may go to an external file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    load: Callable[[], tensor.Array]
    is_matrix: bool = False

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Graph:
    """Names depend only on the graph's structure and the layers' names, so equal weights give equal bytes."""

    def __init__(self, opset: int, storage: str, reserved: Iterable[str], portable: bool) -> None:
        self.opset = opset
        self.portable = portable
        # Of the step that is being written: its name if names are kept, and its batch if that is fixed.
        self.scope = ""
        self.batch_size: int | None = None
        self.nodes: list[NodeProto] = []
        self.initializers: list[Initializer] = []
        self._storage = storage
        self._reserved = set(reserved)
        self._counts: Counter[str] = Counter()
        self._known: dict[object, str] = {}
        self._stored: dict[tensor.Tensor, list[str]] = {}
        self._decoded: dict[tensor.Tensor, str] = {}

    def name(self, stem: str) -> str:
        if not self.scope:
            return self._numbered(stem)
        return self._unique(self.scope if self.scope.endswith(f"/{stem}") else f"{self.scope}/{stem}")

    def _unique(self, path: str) -> str:
        # Layers' names come from the file, and ONNX's are UTF-8 that engines hold as C strings.
        path = printing.printable(path[-_LONGEST_NAME:])
        name = self._numbered(path) if path in self._reserved else path
        self._reserved.add(name)
        return name

    def _numbered(self, stem: str) -> str:
        while True:
            self._counts[stem] += 1
            if (name := f"{stem}_{self._counts[stem] - 1}") not in self._reserved:
                self._reserved.add(name)
                return name

    def add(self, op_type: str, *inputs: str, **attributes: object) -> str:
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(self, op_type: str, results: int, *inputs: str, **attributes: object) -> list[str]:
        names = [self.name(op_type.lower()) for _ in range(results)]
        self.nodes.append(helper.make_node(op_type, inputs, names, names[0], None, None, None, **attributes))
        return names

    @contextmanager
    def subgraph(self) -> Iterator[list[NodeProto]]:
        """Collect the nodes added inside apart from the rest."""
        outer = self.nodes, self._decoded
        self.nodes, self._decoded = [], {}
        yield self.nodes
        self.nodes, self._decoded = outer

    def constant(self, values: ArrayLike, dtype: str = "float32") -> str:
        array = np.asarray(values, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = self._initializer(
                self._numbered("constant"), dtype, array.shape, lambda: array
            )
        return self._known[key]

    def integers(self, *values: int) -> str:
        return self.constant(values, "int64")

    def vector(self, values: tensor.Tensor, stem: str) -> str:
        """A bias, a scale or the like, always as float32."""
        return self._initializer(
            self._name_of(values, stem), "float32", values.shape, lambda: as_float32(values)
        )

    def numbers(self, values: tensor.Tensor, stem: str, dtype: str) -> str:
        """A constant of any dtype. As a mask, it may hold infinities."""

        def load() -> tensor.Array:
            return as_float32(values, may_be_infinite=True) if dtype == "float32" else values.read()

        return self._initializer(self._name_of(values, stem), dtype, values.shape, load)

    def matrix(self, weight: tensor.Tensor, axis: int) -> str:
        """A weight in the chosen precision, decoded to float32. `axis` has its output channels."""
        if weight not in self._stored:
            self._stored[weight] = self._store(weight, axis)
        if weight not in self._decoded:
            # onnxruntime would fuse a DequantizeLinear with its dense layer, and round that layer's input.
            name, *scales = self._stored[weight]
            name = name if self._storage == "fp32" else self.add("Cast", name, to=TensorProto.FLOAT)
            self._decoded[weight] = self.add("Mul", name, *scales) if scales else name
        return self._decoded[weight]

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.integers(*shape))

    def slice(self, x: str, axis: int, start: int, stop: int | None, step: int = 1) -> str:
        if stop is None:
            stop = np.iinfo(np.int64).max if step > 0 else -np.iinfo(np.int64).max
        bounds = [self.integers(start), self.integers(stop), self.integers(axis)]
        return (
            self.add("Slice", x, *bounds) if step == 1 else self.add("Slice", x, *bounds, self.integers(step))
        )

    def reduce(self, op_type: str, x: str, axes: Iterable[int], keep: bool) -> str:
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.add(op_type, x, self.integers(*axes), keepdims=int(keep))
        return self.add(op_type, x, axes=list(axes), keepdims=int(keep))

    def zeros(self, width: int, like: str) -> str:
        """A row of zeros for each row of another value."""
        return self.repeat(self.constant(np.zeros((1, width))), [width], like)

    def repeat(self, row: str, shape: Iterable[int], like: str) -> str:
        """A row, once for each row of another value. It is [1, *shape]: tract cannot add an axis."""
        if self.batch_size == 1:
            return self.add("Identity", row)  # a node can be renamed, should this be an output
        if self.batch_size:
            return self.add("Expand", row, self.integers(self.batch_size, *shape))
        batch = self.slice(self.add("Shape", like), 0, 0, 1)
        return self.add("Expand", row, self.add("Concat", batch, self.integers(*shape), axis=0))

    def _name_of(self, values: tensor.Tensor, stem: str) -> str:
        """A tensor that is stored as it is keeps its name, if names are kept. Computed ones are float64."""
        is_stored = len(values.origins) == 1 and (stem == "weight" or values.dtype != "float64")
        return self._unique(values.origins[0]) if self.scope and is_stored else self.name(stem)

    def _store(self, weight: tensor.Tensor, axis: int) -> list[str]:
        """A weight's initializer and, for int8, that of its scales."""
        name = self._name_of(weight, "weight")
        if self._storage == "fp32":
            return [self._initializer(name, "float32", weight.shape, lambda: as_float32(weight), True)]
        if self._storage == "fp16":
            half = self._initializer(
                name,
                "float16",
                weight.shape,
                lambda: precision.to_half(as_float32(weight), weight.label),
                True,
            )
            return [half]
        codes = self._initializer(
            name, "int8", weight.shape, lambda: precision.to_int8(as_float32(weight), axis), True
        )
        shape = tuple(size if i == axis else 1 for i, size in enumerate(weight.shape))
        scales = self._initializer(
            self.name("scale"), "float32", shape, lambda: precision.int8_scales(weight.read(), axis)
        )
        return [codes, scales]

    def _initializer(
        self,
        name: str,
        dtype: str,
        shape: tuple[int, ...],
        load: Callable[[], tensor.Array],
        is_matrix: bool = False,
    ) -> str:
        self.initializers.append(Initializer(name, dtype, shape, load, is_matrix))
        return name


def as_float32(values: tensor.Tensor, may_be_infinite: bool = False) -> tensor.Array:
    array = values.read()
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore"):
        narrowed = array.astype(np.float32)
    if np.isnan(narrowed).any() or (np.isinf(narrowed).any() and not may_be_infinite):
        origins = errors.listing(values.origins) if values.origins else "the settings"
        raise errors.RefusedError(
            f"the numbers computed from {origins} are not finite in float32: a value is too large, or a "
            "variance is zero or negative. Export an earlier checkpoint."
        )
    return narrowed
