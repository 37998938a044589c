"""Constants in the IR. What no input affects is computed here, and never by the exported graph.

A constant is a value whose operation is `Known`. Its numbers are worked out only when they are read.
"""

import numpy as np

from . import evaluate, ops, shapes, simplify
from .graph import Value, apply_all
from .tensor import Array, Tensor, derive


def known(tensor: Tensor) -> Value:
    dtype = "float32" if tensor.is_float else "bool" if tensor.dtype == "bool" else "int64"
    return simplify.apply(ops.Known(tensor, dtype))


def tensor_of(value: Value) -> Tensor | None:
    """The numbers of a constant; None for a value that depends on an input."""
    return value.op.tensor if isinstance(value.op, ops.Known) else None


def apply(op: ops.Op, *inputs: Value) -> Value:
    """Add an operation, any of whose inputs may be constants."""
    varying = [value for value in inputs if not tensor_of(value)]
    if len(varying) == len(inputs):
        return simplify.apply(op, *inputs)
    if not varying:
        return _folded(op, inputs)
    return simplify.apply(op, *(repeated(value, varying[0]) for value in inputs))


def broadcasting(op: ops.Op, *inputs: Value) -> Value:
    """As `apply`, for an operation that broadcasts. Inputs of a lower rank gain leading axes."""
    varying = [value for value in inputs if not tensor_of(value)]
    if varying:
        rank = max(len(value.shape) for value in varying)
        inputs = tuple(_trimmed(value, rank) for value in inputs)
    if isinstance(op, ops.Combine) and len(varying) == 1 and (held := _holding_constant(op, *inputs)):
        return simplify.apply(held, varying[0])
    rank = max(len(value.shape) for value in inputs)
    inputs = tuple(_with_rank(value, rank) for value in inputs)
    if varying:
        inputs = tuple(_once(value, varying[0]) for value in inputs)
    return apply(op, *inputs)


def repeated(value: Value, like: Value) -> Value:
    """A value for each row of another's batch."""
    tensor = tensor_of(value)
    return simplify.apply(ops.Constant(tensor, value.dtype), like) if tensor else value


def trimmed(tensor: Tensor, rank: int) -> Tensor:
    """Without the leading axes of size 1 that stand where a batch would."""
    shape = tensor.shape
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return tensor if shape == tensor.shape else tensor.reshape(*shape)


def _trimmed(value: Value, rank: int) -> Value:
    tensor = tensor_of(value)
    return simplify.apply(ops.Known(trimmed(tensor, rank), value.dtype)) if tensor else value


def _with_rank(value: Value, rank: int) -> Value:
    if len(value.shape) == rank:
        return value
    ones = [1] * (rank - len(value.shape))
    return apply(ops.Reshape((*ones, *shapes.spelled(value.shape))), value)


def _once(value: Value, like: Value) -> Value:
    tensor = tensor_of(value)
    return simplify.apply(ops.Constant(tensor, value.dtype, is_repeated=False), like) if tensor else value


def _holding_constant(op: ops.Combine, a: Value, b: Value) -> ops.Op | None:
    """The operation that holds the constant itself, as a normaliser or a clip does, if there is one."""
    is_first = tensor_of(a) is not None
    x, numbers = (b, tensor_of(a)) if is_first else (a, tensor_of(b))
    if numbers is None or not shapes.spreads_over(numbers.shape, x.shape):
        return None
    if op.kind == "maximum":
        return ops.Clip(numbers, Tensor.of(np.inf))
    if op.kind == "minimum":
        return ops.Clip(Tensor.of(-np.inf), numbers)
    if not np.isfinite(numbers.read()).all():  # a mask
        return None
    if op.kind == "add":
        return ops.Affine(shift=numbers)
    if op.kind == "multiply":
        return ops.Affine(scale=numbers)
    if op.kind == "subtract":
        return ops.Affine(scale=Tensor.of(-1.0), shift=numbers) if is_first else ops.Affine(mean=numbers)
    return None  # a product with the reciprocal would round otherwise than a division, and slip a floor


def _folded(op: ops.Op, inputs: tuple[Value, ...]) -> Value:
    parts = [tensor for value in inputs if (tensor := tensor_of(value))]
    if isinstance(op, ops.ToFloat):
        return inputs[0] if parts[0].is_float else known(derive(parts[0].shape, np.asarray, parts[0]))
    if isinstance(op, ops.ToInteger) and inputs[0].dtype == "int64":
        return inputs[0]
    result = apply_all(op, *inputs)[0]
    is_moved = isinstance(op, ops.Arranging)

    def operand(value: Value, tensor: Tensor) -> Array:
        if value.dtype == "float32" and not is_moved:
            return tensor.exact()[None]
        return tensor.read()[None]

    def load() -> Array:
        return np.asarray(evaluate.run(op, list(map(operand, inputs, parts)))[0][0])

    dtype = parts[0].dtype if is_moved else "float64" if result.dtype == "float32" else result.dtype
    origins = dict.fromkeys(origin for tensor in (*parts, *op.tensors()) for origin in tensor.origins)
    tensor = Tensor(shapes.known(result.shape), dtype, load, tuple(origins))
    return simplify.apply(ops.Known(tensor, result.dtype))
