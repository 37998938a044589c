"""The names of a node's inputs, in the dtype in which runtimes can compute it."""

from collections.abc import Callable

from ..adapters import errors, ir
from ..adapters.ir import ops
from .graph import Graph

# These take every dtype as it is.
_OF_ANY_DTYPE = (
    ops.Reshape, ops.Transpose, ops.Expand, ops.Slice, ops.Concat, ops.Take, ops.Gather, ops.Cast, ops.Logic,
    ops.Not, ops.Quantize, ops.Dequantize,
)  # fmt: skip
# The bits of their results are the same whether or not the highest one is read as a sign.
_BLIND_TO_SIGN = (
    "add",
    "subtract",
    "multiply",
    "equal",
    "not_equal",
    "where",
    "sum",
    "cumsum",
    "pad",
    "scatter",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
)


class Inputs:
    """Runtimes lack most operators for narrow integers, and some for float64.

    So the first are computed as int64 and wrapped round afterwards, and the second as float32. A constant is
    written only when it is asked for.
    """

    def __init__(self, g: Graph, node: ir.Node, name_of: Callable[[ir.Value], str]) -> None:
        self._g, self._name_of = g, name_of
        self.node, self.values = node, node.inputs

    def dtype(self, place: int) -> str:
        op, dtype = self.node.op, self.values[place].dtype
        if dtype == "float64":
            return "float32" if op.needs_float32 else dtype
        is_condition = isinstance(op, ops.Where) and place == 0
        if dtype in ("float32", "int32", "int64") or is_condition or isinstance(op, _OF_ANY_DTYPE):
            return dtype
        if dtype == "uint64" and op.name not in _BLIND_TO_SIGN:
            raise errors.RefusedError(
                f"the model has a `{op.name}` of uint64 numbers, which ONNX runtimes lack. Use int64 there."
            )
        return "int64"

    def __getitem__(self, place: int) -> str:
        op, value, dtype = self.node.op, self.values[place], self.dtype(place)
        if value.constant is None or not is_written_out(value, self._g.portable or place in op.matrices()):
            name = self._name_of(value)
            return name if dtype == value.dtype else self._g.cast(name, dtype)
        if place in op.matrices() and (dtype == "float32" or self._g.storage != "fp32"):
            name = self._g.matrix(value.constant, op.matrices()[place])
            return name if dtype == "float32" else self._g.cast(name, dtype)
        role = [*op.roles, "constant"][min(place - 1, len(op.roles))]
        is_factor = bool(op.roles) or op.name in ("multiply", "subtract")
        return self._g.numbers(
            value.constant, role, dtype, may_be_infinite=isinstance(op, ops.Clip) or not is_factor
        )

    def all(self) -> list[str]:
        return [self[place] for place in range(len(self.values))]


SMALL_CONSTANT = 1 << 14
_MOST_GROWTH = 8


def is_written_out(constant: ir.Value, is_needed_whole: bool) -> bool:
    """A large constant that is made from few numbers, as a causal mask is, is left to the runtime.

    So is a quantised weight, which engines recognise by its DequantizeLinear.
    """
    if isinstance(constant.op, ops.Dequantize):
        return False
    size = constant.constant.size if constant.constant else 0
    if is_needed_whole or size <= SMALL_CONSTANT or isinstance(constant.op, ops.Constant):
        return True
    leaves = (node.op for node in ir.whole_order([constant]))
    return size <= _MOST_GROWTH * sum(op.tensor.size for op in leaves if isinstance(op, ops.Constant))
