"""`x[mask].view(batch, -1, n)[:, i]`, by which a classifier finds the end token of each sentence.

Nothing else can be done with `x[mask]`, since its length depends on the data.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from ....errors import UnsupportedError
from ....ir import Size, Value
from ....ir.formulas import indexing, reductions, views
from ....ir.formulas.arithmetic import clip, compare
from .table import Argument
from .views import end_of

WHAT = "a selection by a mask, and so a shape that depends on the data"


class Selected(Struct, frozen=True):
    """x[mask] for a mask of [rows, entries].

    Once it `is_by_row`, the code has taken each row to have as many.
    """

    x: Value
    mask: Value
    is_by_row: bool = False


def view(self: Selected, shape: Sequence[Size]) -> Selected:
    if tuple(shape) != (self.x.shape[0], -1, *self.x.shape[2:]):
        raise UnsupportedError(WHAT)
    return Selected(self.x, self.mask, is_by_row=True)


def cut(
    self: Selected, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Selected:
    if (
        start
        or step != 1
        or (end is not None and end_of(self.mask, 0, end) is not None)
        or end == self.x.shape[0]
    ):
        raise UnsupportedError(WHAT)
    return self


def select(self: Selected, dim: int, index: int) -> Value:
    if not self.is_by_row or self.x.axis(dim) != 1:
        raise UnsupportedError(WHAT)
    seen = reductions.running_sum(self.mask, 1)
    passed = views.cut(seen, 1, -1) + index if index < 0 else index
    place = clip(reductions.reduce("sum", compare("less_equal", seen, passed), [1]), None, self.x.size(1) - 1)
    places = views.reshape(place, [-1, *[1] * (self.x.rank - 1)])
    return views.squeeze(indexing.take_along_axis(self.x, 1, places), [1])


TABLE: dict[str, Callable[..., Argument]] = {"view": view, "reshape": view, "slice": cut, "select": select}
