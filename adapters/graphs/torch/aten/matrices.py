"""Products, powers and norms of whole matrices."""

import math
from collections.abc import Sequence
from functools import reduce

from ....errors import UnsupportedError
from ....ir import Value
from ....ir.formulas import indexing, products, reductions, views
from ....ir.formulas.arithmetic import absolute, cast
from .layers import addmm, matmul
from .reductions import norm, total
from .table import Dims, aten, dims_of, dtype_for
from .views import flatten


@aten()
def addr(self: Value, vec1: Value, vec2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return addmm(self, views.unsqueeze(vec1, 1), views.unsqueeze(vec2, 0), beta, alpha)


@aten()
def addbmm(self: Value, batch1: Value, batch2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return addmm(self, flatten(views.swap_axes(batch1, 0, 1), 1), flatten(batch2, 0, 1), beta, alpha)


@aten()
def kron(self: Value, other: Value) -> Value:
    a, b = (views.with_rank(x, max(self.rank, other.rank)) for x in (self, other))
    outer = views.reshape(a, [n for size in a.shape for n in (size, 1)])
    inner = views.reshape(b, [n for size in b.shape for n in (1, size)])
    return views.reshape(outer * inner, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@aten()
def trace(self: Value) -> Value:
    return total(products.diagonal(self, 0, 0, 1))


@aten()
def linalg_multi_dot(tensors: Sequence[Value]) -> Value:
    return reduce(matmul, tensors)


@aten("linalg_matrix_power", "matrix_power")
def matrix_power(self: Value, n: int) -> Value:
    if n < 0:
        raise UnsupportedError("the inverse of a matrix")
    if n == 0:
        return views.expand(
            cast(indexing.one_hot(views.arange(self.size(-1)), self.size(-1)), self.dtype), self.shape
        )
    if n == 1:
        return self
    half = matrix_power(matmul(self, self), n // 2)
    return matmul(half, self) if n % 2 else half


@aten()
def linalg_matrix_norm(
    self: Value,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    dtype: int | None = None,
) -> Value:
    """The orders 1 and inf are the largest sum of a column and of a row, and their negatives the smallest."""
    if ord == "fro":
        return norm(self, 2, dim, keepdim, dtype)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise UnsupportedError("a norm that needs a matrix's singular values")
    sums = total(
        absolute(cast(self, dtype_for(dtype, self.dtype))), dim[0 if abs(ord) == 1 else 1], keepdim=True
    )
    return reductions.reduce("max" if ord > 0 else "min", sums, dim, keepdim)


@aten()
def linalg_norm(
    self: Value,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Value:
    if ord is not None and len(dims_of(self, dim)) > 1:
        return linalg_matrix_norm(self, ord, dim if isinstance(dim, Sequence) else (0, 1), keepdim, dtype)
    return norm(self, None if isinstance(ord, str) else ord, dim, keepdim, dtype)
