"""Collects ONNX nodes and lazy initializers, and is the one place that hands out names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from onnx import NodeProto, helper

from ..adapters import errors, ir, printing
from ..adapters.ir import sizes, tensor
from . import precision

LOWEST = float(np.finfo(np.float32).min)
_LONGEST_NAME = 256
_FEW_NUMBERS, _MANY_NUMBERS = 1 << 10, 1 << 16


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

    def __init__(
        self, opset: int, storage: str, reserved: Iterable[str], portable: bool, batch_size: int | None
    ) -> None:
        self.opset = opset
        self.portable = portable
        self.scope = ""  # the name of the step that is being written, if names are kept
        # For each open size, an input that has it, and on which axis.
        self.size_sources: dict[str, tuple[str, int]] = {}
        self._fixed_sizes = {ir.BATCH.text: batch_size} if batch_size else {}
        self.nodes: list[NodeProto] = []
        self.initializers: list[Initializer] = []
        self.initializer_names: set[str] = set()
        self.storage = storage
        self._reserved = set(reserved)
        self._counts: Counter[str] = Counter()
        self._known: dict[object, str] = {}
        self._stored: dict[tuple[tensor.Tensor, int], list[str]] = {}
        self._decoded: dict[tuple[tensor.Tensor, int], str] = {}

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
        inner = {name for node in self.nodes for name in node.output}
        self._known = {key: name for key, name in self._known.items() if name not in inner}
        self.nodes, self._decoded = outer

    def require_opset(self, least: int, what: str) -> None:
        """`what` completes "the model ..."."""
        if self.opset < least:
            raise errors.OpsetError(what, least)

    def constant(self, values: ArrayLike, dtype: str = "float32") -> str:
        array = np.asarray(values, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = self._initializer(
                self._numbered("constant"), dtype, array.shape, lambda: array
            )
        return self._known[key]

    def integers(self, *values: ir.Size) -> str:
        """An int64 vector. Open sizes are computed from the inputs' shapes, each of them once."""
        values = tuple(map(self.resolved, values))
        if not any(isinstance(size, ir.Dim) for size in values):
            return self.constant([int(size) for size in values], "int64")
        if values not in self._known:
            if len(values) == 1 and isinstance(values[0], ir.Dim):
                self._known[values] = self._computed(values[0])
            else:
                self._known[values] = self.add("Concat", *map(self.integers, values), axis=0)
        return self._known[values]

    def resolved(self, size: ir.Size) -> ir.Size:
        """With the batch as a number, if that is fixed."""
        return sizes.resolve(size, self._fixed_sizes) if self._fixed_sizes else size

    def scalar(self, size: ir.Size) -> str:
        size = self.resolved(size)
        return self.reshape(self.integers(size)) if isinstance(size, ir.Dim) else self.constant(size, "int64")

    def _computed(self, size: ir.Dim) -> str:
        if (factor := size.factor) is None:
            terms = []
            for factors, times in size.terms.items():
                parts: list[ir.Size] = [ir.Dim({(factor,): 1}) for factor in factors]
                names = [
                    self.integers(part) for part in ([times, *parts] if times != 1 or not parts else parts)
                ]
                terms.append(reduce(partial(self.add, "Mul"), names))
            return reduce(partial(self.add, "Add"), terms)
        if not factor.function:
            source, axis = self.size_sources[factor.text]
            if source not in self._known:
                self._known[source] = self.add("Shape", source)
            return self.slice(self._known[source], 0, axis, axis + 1)
        a, b = map(self.integers, factor.operands)
        if factor.function in ("min", "max"):  # Min and Max take integers only from opset 12
            return self.add("Where", self.add("Less" if factor.function == "min" else "Greater", a, b), a, b)
        if factor.function == "%":
            return self.add("Mod", a, b)
        is_positive = min(sizes.bounds(part)[0] for part in factor.operands) >= 0
        return self.add("Div", a if is_positive else self.add("Sub", a, self.add("Mod", a, b)), b)

    def numbers(self, values: tensor.Tensor, stem: str, dtype: str, may_be_infinite: bool = True) -> str:
        """A constant of the IR. Equal numbers from the model's code are written once."""
        if not values.origins and values.size <= _FEW_NUMBERS:
            return self.constant(values.read(), dtype)

        def load() -> tensor.Array:
            return as_float32(values, may_be_infinite) if dtype == "float32" else values.read()

        if (values, dtype) not in self._known:
            self._known[values, dtype] = self._initializer(
                self._name_of(values, stem), dtype, values.shape, load
            )
        return self._known[values, dtype]

    def matrix(self, weight: tensor.Tensor, axis: int) -> str:
        """A weight in the chosen precision, decoded to float32. `axis` has its output channels."""
        key = weight, axis if self.storage == "int8" else 0
        if key not in self._stored:
            self._stored[key] = self._store(weight, axis)
        if key not in self._decoded:
            # onnxruntime would fuse a DequantizeLinear with its dense layer, and round that layer's input.
            name, *scales = self._stored[key]
            name = name if self.storage == "fp32" else self.cast(name, "float32")
            self._decoded[key] = self.add("Mul", name, *scales) if scales else name
        return self._decoded[key]

    def cast(self, x: str, dtype: str) -> str:
        return self.add("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, *shape: ir.Size) -> str:
        return self.add("Reshape", x, self.integers(*shape))

    def slice(self, x: str, axis: int, start: ir.Size, stop: ir.Size | None, step: int = 1) -> str:
        if stop is None:
            stop = np.iinfo(np.int64).max if step > 0 else -np.iinfo(np.int64).max
        bounds = [self.integers(start), self.integers(stop), self.integers(axis)]
        return self.add("Slice", x, *bounds, *([] if step == 1 else [self.integers(step)]))

    def pad(self, x: str, pads: Sequence[Sequence[ir.Size]], fill: str) -> str:
        """`pads` has a (before, after) pair for every axis."""
        return self.add("Pad", x, self.integers(*(pair[side] for side in (0, 1) for pair in pads)), fill)

    def range(self, size: ir.Size) -> str:
        return self.add("Range", self.scalar(0), self.scalar(size), self.scalar(1))

    def reduce(self, op_type: str, x: str, axes: Iterable[int], keep: bool) -> str:
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.add(op_type, x, self.integers(*axes), keepdims=int(keep))
        return self.add(op_type, x, axes=list(axes), keepdims=int(keep))

    def _name_of(self, values: tensor.Tensor, stem: str) -> str:
        """A tensor that comes from one stored tensor keeps its name, if names are kept."""
        return self._unique(values.origins[0]) if self.scope and len(values.origins) == 1 else self.name(stem)

    def _store(self, weight: tensor.Tensor, axis: int) -> list[str]:
        """A weight's initializer and, for int8, that of its scales."""
        name = self._name_of(weight, "weight")
        if self.storage == "fp32":
            return [self._initializer(name, "float32", weight.shape, lambda: as_float32(weight), True)]
        if self.storage == "fp16":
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
        self.initializer_names.add(name)
        return name


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def as_float32(values: tensor.Tensor, may_be_infinite: bool = False) -> tensor.Array:
    array = values.read()
    with np.errstate(over="ignore"):
        narrowed = array.astype(np.float32, copy=False)
    # A stored float32 is checked as it is read, and a second pass over a large one would cost time.
    is_checked = not values.origins or (narrowed is array and values.size > _MANY_NUMBERS)
    if not is_checked and (np.isnan(narrowed).any() or (np.isinf(narrowed).any() and not may_be_infinite)):
        raise errors.RefusedError(
            f"the numbers computed from {errors.listing(values.origins)} are not finite in float32: a value "
            "is too large, or a variance is zero or negative. Export an earlier checkpoint."
        )
    return narrowed
