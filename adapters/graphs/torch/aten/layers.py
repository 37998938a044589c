"""Products and norms."""

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase

from ....ir import ops
from ....spec import spec
from ...flow import arithmetic, layers, products, views
from ...flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError
from .arithmetic import add, div, mul, sub
from .reductions import norm
from .table import Argument, aten, in_training_mode
from .views import roll


def _with_statistics(y: Flow) -> tuple[Argument, ...]:
    """A native norm also gives the mean and the deviation, for the backward pass."""
    unread = UnsupportedError("the statistics that a norm computes on the way")
    return y, unread, unread


@aten()
def linear(g: Graph, input: Flow, weight: Flow, bias: Flow | None = None) -> Flow:
    return products.dense(g, input, weight, bias, "out_in")


@aten("matmul", "mm", "bmm", "mv", "dot", "vdot")
def matmul(g: Graph, self: Flow, other: Flow) -> Flow:
    return products.matmul(g, self, other)


@aten("addmm", "baddbmm")
def addmm(g: Graph, self: Flow, mat1: Flow, mat2: Flow, beta: float = 1, alpha: float = 1) -> Flow:
    if (beta, alpha) == (1, 1) and mat2.rank == 2:
        return products.dense(g, mat1, mat2, self, "in_out")
    product = matmul(g, mat1, mat2)
    product = product if alpha == 1 else mul(g, product, alpha)
    return product if beta == 0 else add(g, product, self, beta)


@aten()
def einsum(g: Graph, equation: str, tensors: Sequence[Flow], path: Argument = None) -> Flow:
    return products.einsum(g, equation, tensors)


@aten()
def tensordot(g: Graph, self: Flow, other: Flow, dims_self: Sequence[int], dims_other: Sequence[int]) -> Flow:
    left, right = list(ascii_lowercase[: self.rank]), list(ascii_uppercase[: other.rank])
    for own, theirs in zip(dims_self, dims_other, strict=True):
        right[other.dim(theirs)] = left[self.dim(own)]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(g, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", [self, other])


@aten()
def outer(g: Graph, self: Flow, vec2: Flow) -> Flow:
    return mul(g, views.unsqueeze(g, self, 1), vec2)


@aten("linalg_cross", "cross")
def cross(g: Graph, self: Flow, other: Flow, dim: int | None = -1) -> Flow:
    axis = self.shape.index(3) if dim is None else dim
    a, b = ([roll(g, x, [shift], [axis]) for shift in (-1, 1)] for x in (self, other))
    return sub(g, mul(g, a[0], b[1]), mul(g, a[1], b[0]))


@aten()
def bilinear(g: Graph, input1: Flow, input2: Flow, weight: Flow, bias: Flow | None = None) -> Flow:
    y = einsum(g, "...i,oij,...j->...o", [input1, weight, input2])
    return y if bias is None else add(g, y, bias)


@aten("_trilinear")
def trilinear(g: Graph, i1: Flow, i2: Flow, i3: Flow, *axes: Argument) -> Flow:
    """A decomposed Bilinear. Each tensor lacks some axes of their product, of which some are then summed."""
    *lacking, summed = axes[:4]
    letters = "abcdefgh"[: i1.rank + len(lacking[0])]
    terms = ["".join(c for axis, c in enumerate(letters) if axis not in gone) for gone in (*lacking, summed)]
    return einsum(g, f"{','.join(terms[:3])}->{terms[3]}", [i1, i2, i3])


@aten("_weight_norm")
def weight_norm(g: Graph, v: Flow, gain: Flow, dim: int = 0) -> Flow:
    others = [axis for axis in range(v.rank) if dim == -1 or axis != dim]
    return div(g, mul(g, gain, v), norm(g, v, 2, others, keepdim=True))


@aten()
def renorm(g: Graph, self: Flow, p: float, dim: int, maxnorm: float) -> Flow:
    lengths = norm(g, self, p, [axis for axis in range(self.rank) if axis != self.dim(dim)], keepdim=True)
    is_long = arithmetic.compare(g, "greater", lengths, maxnorm)
    return mul(g, self, arithmetic.where(g, is_long, div(g, maxnorm, add(g, lengths, 1e-7)), 1))


@aten()
def embedding_renorm(g: Graph, self: Flow, indices: Flow, max_norm: float, norm_type: float) -> Flow:
    """torch shortens the rows that are looked up. Shortening them all gives the same answers."""
    return renorm(g, self, norm_type, 0, max_norm)


@aten()
def batch_norm(
    g: Graph,
    input: Flow,
    weight: Flow | None,
    bias: Flow | None,
    running_mean: Flow | None,
    running_var: Flow | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Flow:
    if running_mean is None and input.is_shared:  # a kernel that is standardised, as in NFNet
        dims = [dim for dim in range(input.rank) if dim != 1]
        centred = sub(g, input, arithmetic.reduce(g, "mean", input, dims, keep=True))
        variance = arithmetic.reduce(g, "mean", mul(g, centred, centred), dims, keep=True)
        return _scaled(g, centred, variance, weight, bias, eps)
    if running_mean is None:
        raise AcrossBatchError("a batch norm that has no running statistics,")
    if training:
        raise in_training_mode(g, "a batch norm")
    if running_var and not all(x is None or x.is_shared for x in (weight, bias, running_mean, running_var)):
        mean, variance = (_per_channel(g, x, input) for x in (running_mean, running_var))
        return _scaled(g, sub(g, input, mean), variance, weight, bias, eps)
    where = g.weights(weight=weight, bias=bias, mean=running_mean, variance=running_var)
    is_fused = isinstance(input.value.op, ops.Conv)
    entry = spec.BatchNorm(weights=where, epsilon=eps, channels=g.channels("first"), fused=is_fused)
    return layers.apply(g, entry, input)


def _per_channel(g: Graph, numbers: Flow, x: Flow) -> Flow:
    return views.regroup(g, numbers, 1, 1, [1] * (x.rank - 2))


def _scaled(
    g: Graph, centred: Flow, variance: Flow, weight: Flow | None, bias: Flow | None, eps: float
) -> Flow:
    y = div(g, centred, arithmetic.function(g, "sqrt", add(g, variance, eps)))
    y = y if weight is None else mul(g, y, _per_channel(g, weight, y))
    return y if bias is None else add(g, y, _per_channel(g, bias, y))


@aten("_native_batch_norm_legit")
def norm_by_own_statistics(
    g: Graph, input: Flow, weight: Flow | None, bias: Flow | None, *settings: Argument
) -> tuple[Argument, ...]:
    """A decomposed instance norm is this, with the batch moved in among the channels."""
    others = [0, *range(2, input.rank)]
    centred = sub(g, input, arithmetic.reduce(g, "mean", input, others, keep=True))
    variance = arithmetic.reduce(g, "mean", mul(g, centred, centred), others, keep=True)
    return _with_statistics(_scaled(g, centred, variance, weight, bias, settings[-1]))


@aten("_native_batch_norm_legit_no_training")
def native_batch_norm(g: Graph, *arguments: Argument) -> tuple[Argument, ...]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return _with_statistics(batch_norm(g, x, weight, bias, mean, variance, False, momentum, eps))


def _last_axes_norm(
    kind: type[spec.LastAxesNorm],
    g: Graph,
    x: Flow,
    count: int,
    weight: Flow | None,
    bias: Flow | None,
    eps: float,
) -> Flow:
    x, _ = arithmetic.along(g, x, range(-count, 0), "a norm")
    if all(part is None or part.is_shared for part in (weight, bias)):
        return g.add(kind(weights=g.weights(weight=weight, bias=bias) or None, epsilon=eps, axes=count), x)
    y = g.add(kind(epsilon=eps, axes=count), x)
    y = y if weight is None else mul(g, y, weight)
    return y if bias is None else add(g, y, bias)


@aten()
def layer_norm(
    g: Graph,
    input: Flow,
    normalized_shape: Sequence[int],
    weight: Flow | None = None,
    bias: Flow | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Flow:
    return _last_axes_norm(spec.LayerNorm, g, input, len(normalized_shape), weight, bias, eps)


@aten()
def native_layer_norm(g: Graph, *arguments: Argument) -> tuple[Argument, ...]:
    return _with_statistics(layer_norm(g, *arguments))


@aten()
def rms_norm(
    g: Graph,
    input: Flow,
    normalized_shape: Sequence[int],
    weight: Flow | None = None,
    eps: float | None = None,
) -> Flow:
    epsilon = 2.0**-23 if eps is None else eps
    return _last_axes_norm(spec.RmsNorm, g, input, len(normalized_shape), weight, None, epsilon)


@aten()
def group_norm(
    g: Graph,
    input: Flow,
    num_groups: int,
    weight: Flow | None = None,
    bias: Flow | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Flow:
    where = g.weights(weight=weight, bias=bias) or None
    entry = spec.GroupNorm(weights=where, groups=num_groups, epsilon=eps, channels=g.channels("first"))
    return layers.apply(g, entry, input)


@aten()
def native_group_norm(
    g: Graph, input: Flow, weight: Flow | None, bias: Flow | None, *sizes: Argument
) -> tuple[Argument, ...]:
    *_, group, eps = sizes
    return _with_statistics(group_norm(g, input, group, weight, bias, eps))


@aten()
def instance_norm(
    g: Graph,
    input: Flow,
    weight: Flow | None,
    bias: Flow | None,
    running_mean: Flow | None,
    running_var: Flow | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Flow:
    if use_input_stats and running_mean is not None:
        raise in_training_mode(g, "an instance norm")
    if use_input_stats:
        return group_norm(g, input, input.size(1), weight, bias, eps)
    return batch_norm(g, input, weight, bias, running_mean, running_var, False, momentum, eps)
