"""Products and norms."""

from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....ir import Size, Value
from ....ir.formulas import layers, products, reductions, views
from ....ir.formulas.arithmetic import cast, compare, where
from .arithmetic import add
from .table import Argument, TrainingModeError, aten


def _with_statistics(y: Value) -> tuple[Argument, ...]:
    """A native norm also gives the mean and the deviation, for the backward pass."""
    unread = UnsupportedError("the statistics that a norm computes on the way")
    return y, unread, unread


@aten()
def linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    return products.dense(input, weight, bias, "out_in")


@aten("matmul", "mm", "bmm", "mv", "dot", "vdot")
def matmul(self: Value, other: Value) -> Value:
    return products.matmul(self, other)


@aten("addmm", "baddbmm", "addmv")
def addmm(self: Value, mat1: Value, mat2: Value, beta: float = 1, alpha: float = 1) -> Value:
    if (beta, alpha) == (1, 1) and mat2.rank == 2:
        return products.dense(mat1, mat2, self, "in_out")
    product = matmul(mat1, mat2)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else add(product, self, beta)


@aten()
def einsum(equation: str, tensors: Sequence[Value], path: Argument = None) -> Value:
    return products.einsum(equation, tensors)


@aten()
def tensordot(self: Value, other: Value, dims_self: Sequence[int], dims_other: Sequence[int]) -> Value:
    return products.tensordot(self, other, dims_self, dims_other)


@aten()
def inner(self: Value, other: Value) -> Value:
    return tensordot(self, other, [-1], [-1]) if self.rank and other.rank else self * other


@aten()
def linalg_vecdot(x: Value, y: Value, dim: int = -1) -> Value:
    return reductions.reduce("sum", x * y, [dim])


@aten()
def outer(self: Value, vec2: Value) -> Value:
    return views.unsqueeze(self, 1) * vec2


@aten()
def linalg_cross(self: Value, other: Value, dim: int = -1) -> Value:
    a, b = ([views.roll(x, dim, shift) for shift in (-1, 1)] for x in (self, other))
    return a[0] * b[1] - a[1] * b[0]


@aten()
def cross(self: Value, other: Value, dim: int | None = None) -> Value:
    return linalg_cross(self, other, self.shape.index(3) if dim is None else dim)


@aten()
def bilinear(input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    return layers.scaled(einsum("...i,oij,...j->...o", [input1, weight, input2]), None, bias)


@aten("_trilinear")
def trilinear(i1: Value, i2: Value, i3: Value, *axes: Argument) -> Value:
    """A decomposed Bilinear. Each tensor lacks some axes of their product, of which some are then summed."""
    *lacking, summed = axes[:4]
    letters = "abcdefgh"[: i1.rank + len(lacking[0])]
    terms = ["".join(c for axis, c in enumerate(letters) if axis not in gone) for gone in (*lacking, summed)]
    return einsum(f"{','.join(terms[:3])}->{terms[3]}", [i1, i2, i3])


@aten("_weight_norm")
def weight_norm(v: Value, gain: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(v.rank) if dim == -1 or axis != v.axis(dim)]
    return gain * v / reductions.norm(v, 2, others, keep=True)


@aten()
def renorm(self: Value, p: float, dim: int, maxnorm: float) -> Value:
    others = [axis for axis in range(self.rank) if axis != self.axis(dim)]
    lengths = reductions.norm(self, p, others, keep=True)
    return self * where(compare("greater", lengths, maxnorm), maxnorm / (lengths + 1e-7), 1)


@aten()
def embedding_renorm(self: Value, indices: Value, max_norm: float, norm_type: float) -> Value:
    """torch shortens the rows that are looked up. Shortening them all gives the same answers."""
    return renorm(self, norm_type, 0, max_norm)


@aten()
def batch_norm(
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if running_mean is None or running_var is None:  # as for a kernel that is standardised
        y = layers.standardized(input, [0, *range(2, input.rank)], eps)
        return layers.scaled(y, *(part and layers.per_channel(part, y, "first") for part in (weight, bias)))
    if training:
        raise TrainingModeError("a batch norm")
    return layers.batch_norm(input, running_mean, running_var, weight, bias, eps, "first")


@aten("_native_batch_norm_legit")
def native_batch_norm(
    input: Value, weight: Value | None, bias: Value | None, *settings: Argument
) -> tuple[Argument, ...]:
    """A decomposed instance norm is the overload without statistics, with the batch among the channels."""
    *statistics, training, momentum, eps = settings
    mean, variance = statistics or (None, None)
    return _with_statistics(batch_norm(input, weight, bias, mean, variance, training, momentum, eps))


@aten("_native_batch_norm_legit_no_training")
def native_batch_norm_no_training(*arguments: Argument) -> tuple[Argument, ...]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@aten()
def layer_norm(
    input: Value,
    normalized_shape: Sequence[Size],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    return cast(layers.layer_norm("layer", input, len(normalized_shape), weight, bias, eps), input.dtype)


@aten()
def native_layer_norm(*arguments: Argument) -> tuple[Argument, ...]:
    return _with_statistics(layer_norm(*arguments))


@aten()
def rms_norm(
    input: Value, normalized_shape: Sequence[Size], weight: Value | None = None, eps: float | None = None
) -> Value:
    epsilon = float(np.finfo(input.dtype).eps) if eps is None else eps
    return cast(layers.layer_norm("rms", input, len(normalized_shape), weight, None, epsilon), input.dtype)


@aten()
def group_norm(
    input: Value,
    num_groups: Size,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    return layers.group_norm(input, int(num_groups), weight, bias, eps, "first")


@aten()
def native_group_norm(
    input: Value, weight: Value | None, bias: Value | None, *sizes: Argument
) -> tuple[Argument, ...]:
    *_, group, eps = sizes
    return _with_statistics(group_norm(input, group, weight, bias, eps))


@aten()
def instance_norm(
    input: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if use_input_stats and running_mean is not None:
        raise TrainingModeError("an instance norm")
    if not use_input_stats:
        return batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)
    if isinstance(input.size(1), int):
        return group_norm(input, input.size(1), weight, bias, eps)
    y = layers.standardized(input, range(2, input.rank), eps)
    return layers.scaled(y, *(part and layers.per_channel(part, y, "first") for part in (weight, bias)))
