"""Operations that collapse an axis."""

import math
from collections.abc import Sequence

from ....ir import ops, shapes
from ...flow import arithmetic, indexing, joining, views
from ...flow.arithmetic import cast, compare, function, reduce, where
from ...flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError
from .arithmetic import LARGEST, add, clamp, div, maximum, minimum, mul, neg, pow, square, sub
from .indexing import positions
from .table import Argument, Dims, aten, dims_of, kind_for
from .views import broadcast_tensors


@aten()
def mean(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False, dtype: Argument = None) -> Flow:
    return reduce(g, "mean", self, dims_of(self, dim), keepdim)


@aten("sum")
def total(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False, dtype: int | None = None) -> Flow:
    return reduce(g, "sum", cast(g, self, kind_for(dtype, self.kind)), dims_of(self, dim), keepdim)


@aten()
def prod(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False, dtype: Argument = None) -> Flow:
    return reduce(g, "product", self, dims_of(self, dim), keepdim)


@aten()
def amax(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False) -> Flow:
    return reduce(g, "max", self, dims_of(self, dim), keepdim)


@aten()
def amin(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False) -> Flow:
    return reduce(g, "min", self, dims_of(self, dim), keepdim)


@aten()
def argmax(g: Graph, self: Flow, dim: int | None = None, keepdim: bool = False) -> Flow:
    if dim is not None:
        return arithmetic.argmax(g, self, dim, keepdim)
    # Of a batch of one, this is the best entry of its only row.
    if self.batch and self.batch.size > 1:
        raise AcrossBatchError("an argmax")
    best = arithmetic.argmax(g, views.reshape(g, self, [1, -1]), 1)
    return views.reshape(g, best, [1] * self.rank if keepdim else [])


@aten()
def argmin(g: Graph, self: Flow, dim: int | None = None, keepdim: bool = False) -> Flow:
    return argmax(g, neg(g, self), dim, keepdim)


def _extreme(kind: ops.Reduction, g: Graph, self: Flow, dim: int | Flow | None, keepdim: bool) -> Argument:
    """Its overloads are of two tensors, of all entries, and along an axis with the indices."""
    if isinstance(dim, Flow):
        return maximum(g, self, dim) if kind == "max" else minimum(g, self, dim)
    values = reduce(g, kind, self, dims_of(self, dim), keepdim)
    if dim is None:
        return values
    if self.shape[self.dim(dim)] is None:
        return values, UnsupportedError("the index of an extreme along an axis whose size is not known")
    return values, argmax(g, self, dim, keepdim) if kind == "max" else argmin(g, self, dim, keepdim)


@aten("max")
def largest(g: Graph, self: Flow, dim: int | Flow | None = None, keepdim: bool = False) -> Argument:
    return _extreme("max", g, self, dim, keepdim)


@aten("min")
def smallest(g: Graph, self: Flow, dim: int | Flow | None = None, keepdim: bool = False) -> Argument:
    return _extreme("min", g, self, dim, keepdim)


@aten()
def topk(
    g: Graph, self: Flow, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Flow, Flow]:
    if k > 64:
        raise UnsupportedError("a `topk` or a `sort` of more than 64 entries")
    # A picked entry becomes -inf, and must then lose even to one that a mask has made -inf.
    scores, picks = clamp(g, self if largest else neg(g, self), min=-LARGEST), []
    for _ in range(k):
        picks.append(argmax(g, scores, dim, keepdim=True))
        scores = where(g, compare(g, "equal", picks[-1], positions(g, self, dim)), -math.inf, scores)
    indices = joining.concat(g, picks, dim)
    return indexing.gather(g, self, dim, indices), indices


@aten()
def sort(
    g: Graph, self: Flow, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Flow, Flow]:
    return topk(g, self, self.size(dim), dim, largest=descending)


@aten()
def argsort(g: Graph, self: Flow, dim: int = -1, descending: bool = False, stable: bool = False) -> Flow:
    return sort(g, self, dim, descending)[1]


@aten("any")
def is_any(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False) -> Flow:
    return compare(g, "greater", amax(g, cast(g, self, "bool"), dim, keepdim), 0)


@aten("all")
def is_all(g: Graph, self: Flow, dim: Dims = None, keepdim: bool = False) -> Flow:
    return compare(g, "greater", amin(g, cast(g, self, "bool"), dim, keepdim), 0)


@aten()
def cumsum(g: Graph, self: Flow, dim: int, dtype: int | None = None) -> Flow:
    return arithmetic.running_sum(g, cast(g, self, kind_for(dtype, self.kind)), dim)


@aten()
def diff(
    g: Graph, self: Flow, n: int = 1, dim: int = -1, prepend: Flow | None = None, append: Flow | None = None
) -> Flow:
    self = joining.concat(g, [x for x in (prepend, self, append) if x is not None], dim)
    for _ in range(n):
        self = sub(g, views.cut(g, self, dim, 1), views.cut(g, self, dim, 0, -1))
    return self


@aten()
def var(
    g: Graph,
    self: Flow,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Flow:
    if isinstance(dim, bool):  # the overload without axes
        return var(g, self, None, dim)
    dims = dims_of(self, dim)
    centred = sub(g, self, reduce(g, "mean", self, dims, keep=True))
    variance = reduce(g, "mean", square(g, centred), dims, keepdim)
    if correction := int(unbiased) if correction is None else correction:
        count = math.prod(map(self.size, dims))
        shapes.require(count > correction, "a variance needs more than one number")
        variance = mul(g, variance, count / (count - correction))
    return variance


@aten()
def std(g: Graph, self: Flow, *settings: Argument, **named: Argument) -> Flow:
    return function(g, "sqrt", var(g, self, *settings, **named))


@aten()
def var_mean(
    g: Graph,
    self: Flow,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> tuple[Flow, Flow]:
    if isinstance(dim, bool):  # the overload without axes
        return var_mean(g, self, None, dim)
    return var(g, self, dim, unbiased, keepdim, correction), mean(g, self, dim, keepdim)


@aten()
def std_mean(g: Graph, self: Flow, *settings: Argument, **named: Argument) -> tuple[Flow, Flow]:
    variance, centre = var_mean(g, self, *settings, **named)
    return function(g, "sqrt", variance), centre


@aten()
def logsumexp(g: Graph, self: Flow, dim: Dims, keepdim: bool = False) -> Flow:
    return arithmetic.logsumexp(g, self, dims_of(self, dim), keepdim)


@aten("linalg_vector_norm", "norm")
def norm(
    g: Graph,
    self: Flow,
    ord: float | None = 2,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Argument = None,
) -> Flow:
    if ord in (2, None):
        return function(g, "sqrt", total(g, square(g, self), dim, keepdim))
    size = function(g, "abs", self)
    if ord is None or math.isinf(ord):
        return amax(g, size, dim, keepdim) if ord == math.inf else amin(g, size, dim, keepdim)
    if ord in (0, 1):
        return total(g, size if ord else function(g, "sign", size), dim, keepdim)
    return pow(g, total(g, pow(g, size, ord), dim, keepdim), 1 / ord)


@aten()
def linalg_norm(
    g: Graph,
    self: Flow,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: Argument = None,
) -> Flow:
    if ord in (None, "fro"):
        return norm(g, self, 2, dim, keepdim)
    if isinstance(ord, str) or len(dims_of(self, dim)) > 1:
        raise UnsupportedError("a norm of a matrix")
    return norm(g, self, ord, dim, keepdim)


@aten()
def frobenius_norm(g: Graph, self: Flow, dim: Sequence[int], keepdim: bool = False) -> Flow:
    return norm(g, self, 2, dim, keepdim)


@aten()
def mse_loss(g: Graph, self: Flow, target: Flow, reduction: int = 1) -> Flow:
    """Curiosity models use it without a reduction, which is 0. The mean is 1, and the sum is 2."""
    squares = square(g, sub(g, self, target))
    return squares if reduction == 0 else (mean if reduction == 1 else total)(g, squares)


@aten()
def cosine_similarity(g: Graph, x1: Flow, x2: Flow, dim: int = 1, eps: float = 1e-8) -> Flow:
    a, b = (
        div(g, x, clamp(g, norm(g, x, 2, dim, keepdim=True), min=eps)) for x in broadcast_tensors(g, [x1, x2])
    )
    return total(g, mul(g, a, b), dim)


@aten()
def pairwise_distance(
    g: Graph, x1: Flow, x2: Flow, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Flow:
    return norm(g, add(g, sub(g, x1, x2), eps), p, -1, keepdim)


@aten("cdist", "_cdist_forward")
def cdist(g: Graph, x1: Flow, x2: Flow, p: float = 2, compute_mode: int | None = None) -> Flow:
    return norm(g, sub(g, views.unsqueeze(g, x1, -2), views.unsqueeze(g, x2, -3)), p, -1)
