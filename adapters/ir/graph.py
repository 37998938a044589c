"""An immutable graph of values, each with its whole shape and its true dtype."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from ..errors import ShapeError
from . import dtypes, forward, ops, settings, shapes, sizes, work
from .dtypes import Dtype
from .simplify import simplified
from .sizes import Condition, Dim, Size
from .tensor import Array, Tensor

# Wherever an operation takes a value, it takes a number or a size too.
Operand: TypeAlias = Union["Value", float, Dim]


class Node:
    """One use of an operation. `conditions` are what its shapes take for granted of open sizes."""

    __slots__ = ("conditions", "inputs", "op", "results")

    def __init__(self, op: ops.Op, inputs: tuple[Value, ...], conditions: Sequence[Condition]) -> None:
        self.op, self.inputs, self.conditions = op, inputs, conditions
        self.results: tuple[Value, ...] = ()


class Value:
    """One result of a node. Two are equal only if they are the same.

    If no input and no open size affects it, `constant` has its numbers, which are computed when first read.
    """

    __slots__ = ("constant", "dtype", "index", "node", "shape")

    def __init__(self, node: Node, index: int, shape: shapes.Shape, dtype: Dtype) -> None:
        self.node, self.index, self.shape, self.dtype = node, index, shape, dtype
        self.constant: Tensor | None = None

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{shapes.show(self.shape)}>"

    @property
    def op(self) -> ops.Op:
        return self.node.op

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def row(self) -> shapes.Shape:
        """The shape without the first axis, for a value that has its batch there."""
        return self.shape[1:]

    @property
    def width(self) -> int:
        """The size of the last axis."""
        if self.rank < 2 or isinstance(self.shape[-1], Dim):
            raise ShapeError(f"the width of {shapes.show(self.shape)} is not known")
        return self.shape[-1]

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    def axis(self, axis: int) -> int:
        """An axis, counted from 0. As in torch, a scalar has the axes 0 and -1."""
        return shapes.axis_of(self.shape or (1,), axis)

    def size(self, axis: int) -> Size:
        return (self.shape or (1,))[self.axis(axis)]

    def __add__(self, other: Operand) -> Value:
        return apply(ops.Combine("add"), self, other)

    def __radd__(self, other: Operand) -> Value:
        return apply(ops.Combine("add"), other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply(ops.Combine("subtract"), self, other)

    def __rsub__(self, other: Operand) -> Value:
        return apply(ops.Combine("subtract"), other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply(ops.Combine("multiply"), self, other)

    def __rmul__(self, other: Operand) -> Value:
        return apply(ops.Combine("multiply"), other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply(ops.Divide(), self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return apply(ops.Divide(), other, self)

    def __neg__(self) -> Value:
        return self * -1


def literal(numbers: ArrayLike, dtype: Dtype | None = None) -> Value:
    """Numbers from a model's code or settings, which a spec writes out. Floats are float32 by default."""
    array = np.asarray(numbers)
    dtype = dtype or ("float32" if array.dtype == np.float64 else dtypes.of(array.dtype.name))
    if array.dtype.kind == "f":  # NaN has many spellings in bits, and a spec has only one
        array = np.where(np.isnan(array), np.nan, array).astype(array.dtype)
    with np.errstate(all="ignore"):
        return apply(ops.Constant(Tensor.of(forward.converted(array, dtype).astype(dtype)), dtype))


def constant(tensor: Tensor, dtype: Dtype | None = None, path: str | None = None) -> Value:
    """A lazy tensor as a value. Floats are computed with as float32, unless `dtype` says otherwise."""
    return apply(
        ops.Constant(tensor, dtype or ("float32" if tensor.is_float else dtypes.of(tensor.dtype)), path)
    )


def as_value(x: Operand, dtype: Dtype | None = None) -> Value:
    """A value as it is or in this dtype, or a number or a size as a scalar."""
    if isinstance(x, Dim):
        x = apply(ops.SizeOf(x))
    if not isinstance(x, Value):
        return literal(x, dtype)
    return x if dtype in (None, x.dtype) else apply(ops.Cast(dtype or x.dtype), x)


def apply(op: ops.Op, *operands: Operand) -> Value:
    """Add an operation to the graph, with its inputs converted to the dtypes that it takes."""
    return apply_all(op, *operands)[0]


def apply_all(op: ops.Op, *operands: Operand) -> tuple[Value, ...]:
    """As `apply`, for an operation with several results."""
    settings.check(op)
    least, most = op.arity
    if not least <= len(operands) <= most:
        wanted = f"at least {least}" if len(operands) < least else f"at most {most}"
        raise ShapeError(f"it takes {wanted} inputs, but is given {len(operands)}")
    if isinstance(op, ops.Reduce) and op.kind == "mean" and not as_value(operands[0]).is_float:
        operands = (as_value(operands[0], "float32"),)
    inputs = _typed(op, operands)
    with shapes.assumptions() as conditions:
        found = op.shapes_of(*(x.shape for x in inputs))
        _check_indices(op, inputs)
        is_composite = op.is_composite(*(x.shape for x in inputs))
    if inputs and not conditions and (instead := simplified(op, inputs, found[0])):
        return apply_all(instead.op, *instead.inputs) if instead.op else instead.inputs[:1]
    kinds = list(zip(found, op.dtypes_of(*(x.dtype for x in inputs)), strict=True))
    if 0 in found[0] and inputs and not isinstance(op, ops.Expand | ops.Loop):
        return tuple(apply(ops.Expand(shape), literal(0, dtype)) for shape, dtype in kinds)
    _check_size(op, inputs, found[0])
    node = Node(op, inputs, conditions)
    node.results = tuple(Value(node, index, *kind) for index, kind in enumerate(kinds))
    if isinstance(op, ops.Constant):
        node.results[0].constant = op.tensor
    elif all(x.constant for x in inputs) and not (
        is_composite or isinstance(op, ops.Input) or op.open_sizes()
    ):
        for value in node.results:
            value.constant = _computed(value)
    return node.results


def _typed(op: ops.Op, operands: Sequence[Operand]) -> tuple[Value, ...]:
    rules = [op.typing[min(place, len(op.typing) - 1)] for place in range(len(operands))]
    shared = [x for x, rule in zip(operands, rules, strict=True) if rule in _SHARED]
    common = common_dtype(*shared) if shared else "float32"
    if "float" in rules and not dtypes.is_float(common):
        common = "float32"
    if "number" in rules and common == "bool":
        common = "int64"
    inputs = []
    for place, (x, rule) in enumerate(zip(operands, rules, strict=True)):
        if rule == "index" and dtypes.is_float(dtype := _weighed(x)[0]):
            raise ShapeError(f"its input {place + 1} must hold indices, but is {dtype}")
        inputs.append(as_value(x, common if rule in _SHARED else _FIXED.get(rule)))
    return tuple(inputs)


_SHARED = ("common", "float", "number")
_FIXED: dict[str, Dtype] = {"bool": "bool", "index": "int64"}


def common_dtype(*operands: Operand) -> Dtype:
    return dtypes.common(map(_weighed, operands))


def _weighed(x: Operand) -> tuple[Dtype, int]:
    if isinstance(x, Value):
        return x.dtype, 2 if x.shape else 1
    if not isinstance(x, int | float | Dim):
        raise TypeError(f"a {type(x).__name__} is no tensor")
    return ("bool" if isinstance(x, bool) else "float32" if isinstance(x, float) else "int64"), 0


def _check_size(op: ops.Op, inputs: Sequence[Value], shape: shapes.Shape) -> None:
    """A stored tensor has limits of its own, and so has whatever is no larger than what it is made from."""
    count = math.prod(n for n in shape if isinstance(n, int))
    if count <= limits.VALUE_SIZE.most or isinstance(op, ops.Constant):
        return
    if all(count > shapes.count(x.shape) for x in inputs):
        limits.VALUE_SIZE.check(count, f"a value of shape {shapes.show(shape)}")


def _check_indices(op: ops.Op, inputs: Sequence[Value]) -> None:
    """Indices that do not depend on the data must fit their axis. So a table of positions bounds a length."""
    if isinstance(op, ops.Embedding):
        size, indices = inputs[1].shape[0], inputs[0]
    elif isinstance(op, ops.Take | ops.Gather):
        size, indices = inputs[0].size(op.axis), inputs[1]
    else:
        return
    is_inside = all(shapes.assume(-size, "<=", n) and shapes.assume(n, "<", size) for n in _extremes(indices))
    shapes.require(is_inside, f"an index is outside the {size} entries of its axis")


def _extremes(x: Value) -> tuple[Size, ...]:
    """The least and the largest of some integers, as far as those are plain to see."""
    offset = 0
    while not x.constant:
        if isinstance(x.op, ops.Range | ops.SizeOf):
            return (x.op.size + offset - isinstance(x.op, ops.Range),)
        if x.op == ops.Combine("add") and (number := x.node.inputs[1].constant) and number.size == 1:
            offset += int(number.read().item())
        elif not isinstance(x.op, ops.Reshape | ops.Expand | ops.Transpose):
            return ()
        x = x.node.inputs[0]
    numbers = x.constant.read()
    return (int(numbers.min()) + offset, int(numbers.max()) + offset) if numbers.size else ()


def _computed(value: Value) -> Tensor:
    parts = [x.constant for x in value.node.inputs if x.constant]
    origins = tuple(dict.fromkeys(origin for part in parts for origin in part.origins))
    # What is only moved about keeps its stored type, and so a float64 statistic keeps its digits.
    dtype = parts[0].dtype if isinstance(value.op, _MOVES) else value.dtype
    return Tensor(shapes.known(value.shape), dtype, lambda: _numbers(value), origins)


_MOVES = (ops.Reshape, ops.Transpose, ops.Expand, ops.Slice, ops.Take)


def _numbers(value: Value) -> Array:
    """Each step is rounded to its dtype, as the framework would. A long chain must not need a deep stack."""
    found: dict[Value, Array] = {}

    def is_at_hand(node: Node) -> bool:
        return isinstance(node.op, ops.Constant) or all(
            x.constant and x.constant.is_kept for x in node.results
        )

    nodes = order([value], is_at_hand)
    readers = Counter(x for node in nodes for x in node.inputs)
    for node in nodes:
        if node is not value.node and is_at_hand(node):
            found |= {x: x.constant.read() for x in node.results if x.constant}
            continue
        work.spend(node)
        arrays = [found[x] for x in node.inputs]
        readers.subtract(node.inputs)
        for x in node.inputs:
            if not readers[x]:
                found.pop(x, None)
        if isinstance(node.op, _MOVES):
            results = forward.run(node.op, arrays)
        else:
            widened = [forward.widened(array, x.dtype) for array, x in zip(arrays, node.inputs, strict=True)]
            with np.errstate(all="ignore"):
                pairs = zip(node.results, forward.run(node.op, widened), strict=True)
                results = tuple(y.astype(x.dtype) for x, y in pairs)
        for x, y in zip(node.results, results, strict=True):
            found[x] = y
            if x.constant:
                x.constant.keep(y)
    return found[value]


def order(values: Iterable[Value], is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that the values depend on, each after its inputs. By default a constant counts as a leaf."""
    is_leaf = is_leaf or is_constant
    done: dict[Node, None] = {}
    stack = [(value.node, False) for value in reversed(list(values))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            if not is_leaf(node):
                stack.extend((value.node, False) for value in reversed(node.inputs))
    return list(done)


def whole_order(values: Iterable[Value]) -> list[Node]:
    """As `order`, with the operations that constants are computed by."""
    return order(values, lambda node: False)


def is_constant(node: Node) -> bool:
    return node.results[0].constant is not None


def is_step(node: Node) -> bool:
    """Whether the exported model computes it."""
    return not is_constant(node) and not isinstance(node.op, ops.Input)


def origins(nodes: Iterable[Node]) -> set[str]:
    """The names of the stored tensors among these nodes, or that their constants are computed from."""
    return {origin for node in nodes if (tensor := node.results[0].constant) for origin in tensor.origins}


def weights_of(node: Node) -> list[Tensor]:
    """The constants among a node's inputs."""
    return [x.constant for x in node.inputs if x.constant]


def open_sizes(values: Iterable[Value]) -> dict[str, sizes.Factor]:
    """The names in these values' shapes."""
    return sizes.names(*(size for value in values for size in value.shape))
