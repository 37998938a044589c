"""The inputs of a torch model that nobody gave shapes for, where its layers and its code settle them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import Parameter

from torch import nn

from .... import ir
from ....errors import RefusedError
from ....guessing.parameters import USUAL_SIDES
from ....ir import sizes
from ...kinds import Live
from .. import arguments
from ..arguments import Given, UnknownInputsError
from . import layouts, probing
from .forward import Entry, Forward

_MOST_INPUTS = 3
_MOST_WIDTHS = 12
_LONGEST_SIDE = 320
_MOST_SCANNED_WEIGHTS = 30_000_000
_ROWS = 2
_LABEL = ir.Row((), "int64")
_LENGTHS = ((5, 8), (256, 512))


class Search:
    def __init__(
        self, who: str, module: Live, entry: Entry, taken: Sequence[Parameter], given: Given
    ) -> None:
        self._who, self._module, self._entry, self._taken, self._given = who, module, entry, taken, given
        self._needed, self._dtype = arguments.required(taken), layouts.float_dtype(module)

    def rows(self) -> dict[str, ir.Row] | None:
        """As --input would state them."""
        if 1 < len(self._needed) <= _MOST_INPUTS:
            return self._vectors()
        if len(self._needed) != 1:
            return None
        found = next(itertools.chain(self._images(), self._sequences()), None)
        return None if found is None else {self._needed[0]: found}

    def _runs(self, *rows: ir.Row) -> bool:
        """With a row of answers for each row, as `view(-1, n)` takes many a wrong size otherwise."""
        given = Given(dict(zip(self._needed, rows, strict=True)))
        try:
            forward = Forward(self._module, self._entry, arguments.bind(self._who, self._taken, given))
            first = next(iter(probing.probe(self._who, forward, _ROWS).values()))
        except RefusedError:
            return False
        return isinstance(first, RefusedError) or first.shape[:1] == (_ROWS,)

    def _row(self, *shape: ir.Size) -> ir.Row:
        return ir.Row(shape, self._dtype)

    def _vectors(self) -> dict[str, ir.Row] | None:
        """One may be joined to what a layer gave. Two that are joined to each other show only their sum."""
        dense = [part for part in self._module.modules() if isinstance(part, nn.Linear)]
        tables = [part.embedding_dim for part in self._module.modules() if isinstance(part, nn.Embedding)]
        joined = (x.in_features - y for x in dense for y in (*tables, *(each.out_features for each in dense)))
        widths = list(dict.fromkeys([*layouts.widths(self._module), *(x for x in joined if x > 0)]))
        rows = [*([_LABEL] if tables else []), *map(self._row, widths[:_MOST_WIDTHS])]
        options = itertools.product(rows, repeat=len(self._needed))
        if (found := next((each for each in options if self._runs(*each)), None)) is None:
            return None
        vectors = [place for place, row in enumerate(found) if row.shape]
        for more, less in itertools.product(vectors, repeat=2):
            near = list(found)
            near[less] = self._row(found[less].named("")[0] - 1)
            near[more] = self._row(found[more].named("")[0] + 1)
            if self._runs(*near):
                return None
        return dict(zip(self._needed, found, strict=True))

    def _images(self) -> Iterator[ir.Row]:
        convolutions = [part for part in self._module.modules() if isinstance(part, nn.Conv2d)]
        if not convolutions:
            return
        channels = convolutions[0].in_channels
        for is_first in (True, False):
            form = partial(_image, channels, is_first)
            fitting = [side for side in USUAL_SIDES if self._runs(self._row(*form(side, side)))]
            if len(fitting) > 2 and max(fitting) >= 2 * min(fitting):
                yield self._row(*form(_open(1 + is_first), _open(2 + is_first)))
            elif side := self._side(form, fitting, may_scan=is_first):
                yield self._row(*form(side, side))

    def _side(
        self, form: Callable[[int, int], tuple[ir.Size, ...]], usual: list[int], *, may_scan: bool
    ) -> int | None:
        """A flattened image has one size for a range of sides. The code nearby may say which was meant."""
        stated = [x for x in sorted(self._given.sides()) if 0 < x <= 2 * _LONGEST_SIDE]
        fitting = [side for side in stated if self._runs(self._row(*form(side, side)))] or usual
        is_small = sum(x.numel() for x in self._module.parameters()) <= _MOST_SCANNED_WEIGHTS
        if may_scan and is_small and not fitting:
            fitting = [side for side in range(1, _LONGEST_SIDE) if self._runs(self._row(*form(side, side)))]
        if len(fitting) > 1:
            shape = ",".join(map(str, form(fitting[0], fitting[0])))
            raise UnknownInputsError(
                f"{self._who} takes images of several sizes, with sides from {fitting[0]} to {fitting[-1]}. "
                f"Give the one that it was trained on, as in `--input obs={shape}`."
            )
        return fitting[0] if fitting else None

    def _sequences(self) -> Iterator[ir.Row]:
        """Of any length, or else of the only one that the model takes."""
        parts, length = list(self._module.modules()), _open(1)
        rows = [ir.Row((length,), "int64")] if any(isinstance(x, nn.Embedding) for x in parts) else []
        rows += [self._row(length, width) for width in layouts.widths(self._module)]
        rows += [self._row(x.in_channels, _open(2)) for x in parts if isinstance(x, nn.Conv1d)][:1]
        for row in rows:
            pair = next((x for x in _LENGTHS if all(self._runs(_at(row, n)) for n in x)), None)
            fixed = [] if pair else [n for n in layouts.lengths(self._module) if self._runs(_at(row, n))]
            if len(fixed) == 1 and not self._runs(_at(row, fixed[0] + 1)):
                row = _at(row, fixed[0])
            elif not pair:
                continue
            sized = _at(row, pair[0]) if pair else row
            if row.dtype == "int64" or isinstance(row.shape[-1], ir.Dim) or not self._runs(_wider(sized)):
                yield row


def _wider(row: ir.Row) -> ir.Row:
    """A model that slices its input takes this too, so its layers settle nothing."""
    *others, last = row.named("")
    return ir.Row((*others, last + 1), row.dtype)


def _open(axis: int) -> ir.Size:
    return sizes.named(sizes.name_for("obs", axis))


def _image(channels: int, is_first: bool, height: ir.Size, width: ir.Size) -> tuple[ir.Size, ...]:
    return (channels, height, width) if is_first else (height, width, channels)


def _at(row: ir.Row, length: int) -> ir.Row:
    return ir.Row(tuple(size if isinstance(size, int) else length for size in row.shape), row.dtype)
