"""The TensorFlow functions that a Keras 2 graph records, as the operations of keras.ops."""

from itertools import accumulate

from ...formats.containers.checkpoint import Data
from ...ir import Value
from ...ir.formulas import arithmetic, views
from . import activations, arranging, formulas, operations
from .call import Call, Table
from .operations import OPERATIONS

# TensorFlow's names for arguments, where keras.ops has others. The first argument needs no name.
_ARGUMENTS = {
    "x": "x1",
    "y": "x2",
    "b": "x2",
    "clip_value_min": "x_min",
    "clip_value_max": "x_max",
    "depth": "num_classes",
    "keep_dims": "keepdims",
    "multiples": "repeats",
    "paddings": "pad_width",
    "perm": "axes",
    "slice_spec": "key",
}
# These only choose the width of integers, or how gradients are stored.
_IRRELEVANT = ("out_type", "output_type", "optimize", "validate_indices")


def keywords(given: dict[str, Data]) -> dict[str, Data]:
    return {_ARGUMENTS.get(key, key): value for key, value in given.items() if key not in _IRRELEVANT}


def function_name(symbol: str) -> str:
    return symbol.removeprefix("compat.v1.")


def _matmul(call: Call, a: Data, x2: Data, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    factors = [
        views.swap_axes(call.tensor(x), -1, -2) if is_transposed else x
        for x, is_transposed in ((a, transpose_a), (x2, transpose_b))
    ]
    return operations.matmul(call, *factors)


def _split(call: Call, value: Value, num_or_size_splits: Data, axis: int = 0) -> list[Value]:
    parts = arranging.integers(num_or_size_splits)
    if isinstance(parts, list):
        rest = value.size(axis) - sum(size for size in parts if size >= 0)
        parts = list(accumulate(rest if size < 0 else size for size in parts))[:-1]
    return arranging.split(call, value, parts, axis)


def _gather(call: Call, params: Data, indices: Data, axis: int | None = None, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise call.refusal("sets batch_dims, which is not supported")
    return arranging.take(call, params, indices, axis or 0)


def _l2_normalize(call: Call, x: Value, axis: Data = None, epsilon: float = 1e-12) -> Value:
    return formulas.unit_length(x, formulas.axes_of(x, axis), epsilon)


def _norm(
    call: Call, tensor: Value, ord: Data = "euclidean", axis: Data = None, keepdims: Data = None
) -> Value:
    return operations.norm(call, tensor, ord, axis, bool(keepdims))


def _squared_difference(call: Call, x1: Data, x2: Data) -> Value:
    a, b = call.promoted(x1, x2)
    return arithmetic.power(a - b, 2)


def _shape(call: Call, x: Value) -> Value:
    return views.stack([arithmetic.cast(size, "int32") for size in x.shape], 0)


_SAME_AS = {
    "__operators__.add": "Add", "__operators__.getitem": "GetItem", "broadcast_to": "BroadcastTo",
    "cast": "Cast", "clip_by_value": "Clip", "concat": "Concatenate", "expand_dims": "ExpandDims",
    "identity": "Copy", "math.abs": "Abs", "math.acos": "Arccos", "math.add": "Add", "math.asin": "Arcsin",
    "math.atan": "Arctan", "math.ceil": "Ceil", "math.cos": "Cos", "math.divide_no_nan": "DivideNoNan",
    "math.equal": "Equal", "math.erf": "Erf", "math.exp": "Exp", "math.floor": "Floor",
    "math.greater": "Greater", "math.greater_equal": "GreaterEqual", "math.less": "Less",
    "math.less_equal": "LessEqual", "math.log": "Log", "math.log1p": "Log1p",
    "math.log_sigmoid": "LogSigmoid", "math.logical_and": "LogicalAnd", "math.logical_not": "LogicalNot",
    "math.logical_or": "LogicalOr", "math.maximum": "Maximum", "math.minimum": "Minimum",
    "math.multiply": "Multiply", "math.negative": "Negative", "math.not_equal": "NotEqual",
    "math.pow": "Power", "math.reciprocal": "Reciprocal", "math.reduce_all": "All", "math.reduce_any": "Any",
    "math.reduce_logsumexp": "Logsumexp", "math.reduce_max": "Max", "math.reduce_mean": "Mean",
    "math.reduce_min": "Min", "math.reduce_prod": "Prod", "math.reduce_std": "Std", "math.reduce_sum": "Sum",
    "math.reduce_variance": "Var", "math.round": "Round", "math.rsqrt": "Rsqrt", "math.sigmoid": "Sigmoid",
    "math.sign": "Sign", "math.sin": "Sin", "math.softplus": "Softplus", "math.sqrt": "Sqrt",
    "math.square": "Square", "math.subtract": "Subtract", "math.tanh": "Tanh", "math.truediv": "Divide",
    "nn.elu": "Elu", "nn.relu": "Relu", "nn.relu6": "Relu6", "nn.selu": "Selu", "nn.silu": "Silu",
    "nn.softsign": "Softsign", "one_hot": "OneHot", "ones_like": "OnesLike", "pad": "Pad", "repeat": "Repeat",
    "reverse": "Flip", "roll": "Roll", "squeeze": "Squeeze", "stack": "Stack",
    "stop_gradient": "StopGradient", "tensordot": "Tensordot", "tile": "Tile", "transpose": "Transpose",
    "unstack": "Unstack", "where": "Where", "zeros_like": "ZerosLike",
}  # fmt: skip

FUNCTIONS: Table = {
    **{name: OPERATIONS[same] for name, same in _SAME_AS.items()},
    "gather": _gather,
    "linalg.matmul": _matmul,
    "math.argmax": lambda call, x, axis=None: OPERATIONS["Argmax"](call, x, axis or 0),
    "math.cumsum": lambda call, x, axis=0: operations.cumsum(call, x, axis),
    "math.l2_normalize": _l2_normalize,
    "math.squared_difference": _squared_difference,
    "nn.gelu": lambda call, x, approximate=False: activations.gelu(call, x, approximate),
    "nn.leaky_relu": lambda call, x, alpha=0.2: OPERATIONS["LeakyRelu"](call, x, alpha),
    "nn.log_softmax": lambda call, x, axis=None: activations.log_softmax(
        call, x, -1 if axis is None else axis
    ),
    "nn.softmax": lambda call, x, axis=None: activations.softmax(call, x, -1 if axis is None else axis),
    "norm": _norm,
    "reshape": lambda call, x, shape: arranging.reshape(call, x, shape),
    "shape": _shape,
    "split": _split,
}
