"""Operations that rank entries, or look for them."""

from ....ir import Operand, Size, Value, as_value
from ....ir.formulas import reductions, views
from ....ir.formulas.arithmetic import cast, compare, logical_not
from .table import Argument, aten
from .views import flatten


@aten()
def topk(
    self: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    return reductions.top_k(self, k, dim, largest) if self.rank else (self, cast(0, "int64"))


@aten()
def sort(self: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[Value, Value]:
    return topk(self, self.size(dim), dim, largest=descending)


@aten()
def argsort(self: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    return sort(self, dim, descending)[1]


@aten()
def median(self: Value, dim: int | None = None, keepdim: bool = False) -> Argument:
    """The lower of two middle entries. Its overloads are of all entries, and along an axis."""
    if dim is None:
        return median(flatten(self), 0)[0]
    lower_half = topk(views.with_rank(self, 1), (self.size(dim) + 1) // 2, dim, largest=False)
    middle = (views.cut(x, dim, -1) for x in lower_half)
    return tuple(x if keepdim and self.rank else views.squeeze(x, [dim]) for x in middle)


@aten()
def searchsorted(
    sorted_sequence: Value,
    self: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """It counts the entries that come before, whatever their order, and so needs no `sorter`."""
    entries = sorted_sequence if sorted_sequence.rank == 1 else views.unsqueeze(sorted_sequence, -2)
    x = views.unsqueeze(self, -1) if isinstance(self, Value) and self.rank else self
    is_after = compare("greater" if right or side == "right" else "greater_equal", entries, x)
    return cast(reductions.reduce("sum", logical_not(is_after), [-1]), "int32" if out_int32 else "int64")


@aten()
def bucketize(self: Operand, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(boundaries, self, out_int32, right)


@aten()
def isin(
    elements: Operand, test_elements: Operand, assume_unique: bool = False, invert: bool = False
) -> Value:
    is_equal = compare("equal", views.unsqueeze(as_value(elements), -1), flatten(as_value(test_elements)))
    is_in = reductions.any_of(is_equal, [-1])
    return logical_not(is_in) if invert else is_in
