"""Hands operations to the table. A trace computes its sizes with tensors, which stay sizes here."""

from collections.abc import Iterator

from .... import ir
from ....errors import AcrossBatchError, RefusedError, UnsupportedError
from ....formats.containers.checkpoint import Data
from ....ir import consulting, ops
from ....ir.graph import open_sizes
from ....ir.tensor import Tensor
from ..calls import Calls, Handle
from .places import Places
from .sizes import Sizes, baked, baked_divisor, computed, has_batch, is_size

# Beside a shape, these take the batch's size without making a number of it.
_TAKE_LENGTHS = ("arange", "slice", "narrow", "split", "repeat_interleave")
_TAKE_NO_SHAPE = ("tensor", "as_tensor", "roll")


class Operations:
    """`squeezes` has an entry for each one that would drop a batch of one: whether it names that axis."""

    def __init__(self, calls: Calls, sizes: Sizes, is_recorded: bool) -> None:
        self._calls, self._sizes, self._is_recorded = calls, sizes, is_recorded
        self._held_sizes: dict[ir.Value, ir.Size] = {}
        self._written_numbers: dict[Handle, ir.Value] = {}
        self._has_words = any(size.traced for size in open_sizes(calls.scope.net.inputs.values()).values())
        self._results: list[ir.Value] = []
        self.squeezes: list[bool] = []

    def stored(self, path: str, tensor: Tensor) -> Data:
        if path.startswith("CONSTANTS/") and tensor.is_complex:
            return self._calls.complex_numbers(tensor)
        handle = self._calls.stored(path)
        if path.startswith("CONSTANTS/") and not tensor.shape:
            self._written_numbers[handle] = self._calls.now(handle)
        return handle

    def as_tensor(self, number: Data) -> Data:
        if isinstance(number, RefusedError):
            return number
        value = ir.as_value(self._sizes.resolved(number))
        if is_size(number):
            self._held_sizes[value] = number
        return self._calls.handle(value)

    def size_in(self, x: Data) -> ir.Size | None:
        """The size that a tensor holds, if it is made of sizes alone."""
        value = self._calls.now(x) if isinstance(x, Handle) else None
        own = value.op.size if isinstance(value, ir.Value) and isinstance(value.op, ops.SizeOf) else None
        return self._held_sizes.get(value, own) if isinstance(value, ir.Value) else None

    def call(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> Data:
        if arguments and isinstance(arguments[0], str | dict) and name != "einsum":
            return UnsupportedError(f"`{name}` on a text or a dict")
        size = self._computed_size(name, arguments, keywords)
        if size is not None and not name.endswith("_"):
            return self.as_tensor(size)
        if size is not None:
            self._calls.write(arguments[0], self._calls.now(self.as_tensor(size)))
            return arguments[0]
        first = self._calls.now(arguments[0]) if arguments else None
        if error := self._objection(name, first, arguments, keywords):
            # As an argument it spoils the result, and whatever that is written to.
            arguments = [*arguments[:1], error, *arguments[2:]]
        if name.startswith("squeeze") and isinstance(first, ir.Value):
            named = list(_items([*arguments[1:], *keywords.values()]))
            if ir.BATCH in (map(first.size, named) if named else first.shape):
                self.squeezes.append(bool(named))
        given = [self._sizes.resolved(x) for x in self._with_weak_floats(arguments)]
        result = self._calls.call(name, given, {key: self._sizes.resolved(x) for key, x in keywords.items()})
        self._results += (y for y in map(self._calls.now, _items([result])) if isinstance(y, ir.Value))
        return result

    def mixes_rows(self) -> bool:
        """Whether a step has run along a batch of several rows, even if the code failed afterwards."""
        rows = self._calls.scope.rows
        return rows != 1 and not self.squeezes and Places(rows, self._results).computes_across_rows()

    def _computed_size(self, name: str, arguments: list[Data], keywords: dict[str, Data]) -> ir.Size | None:
        if not any(isinstance(self.size_in(x), ir.Dim) for x in arguments):
            return None
        return computed(name.removesuffix("_"), list(map(self._as_size, arguments)), keywords)

    def _as_size(self, x: Data) -> Data:
        """A size or a fixed integer in the place of its tensor."""
        if (size := self.size_in(x)) is not None:
            return size
        value = self._calls.now(x)
        is_integer = (
            isinstance(value, ir.Value) and value.constant and (value.dtype, value.rank) == ("int64", 0)
        )
        return int(consulting.read(value, "a size")) if is_integer else x

    def _objection(
        self, name: str, first: Data, arguments: list[Data], keywords: dict[str, Data]
    ) -> RefusedError | None:
        """To a trace that cannot hold for another batch, or for another number of an open size."""
        if self._is_recorded and name not in _TAKE_LENGTHS and name != "detach":
            given = [*arguments, *keywords.values()]
            counts = [x for x in given if name in _TAKE_NO_SHAPE or not isinstance(x, list | tuple)]
            if any(map(has_batch, [*counts, *map(self.size_in, _items(given))])):
                return AcrossBatchError("a count")
        if not isinstance(first, ir.Value) or not self._has_words:
            return None
        if (
            name.rstrip("_") == "div"
            and isinstance(arguments[1], Handle)
            and arguments[1] in self._written_numbers
        ):
            return baked_divisor(first, consulting.read(self._written_numbers[arguments[1]], "a size").item())
        return baked(name, first, arguments[1:])

    def _with_weak_floats(self, arguments: list[Data]) -> list[Data]:
        """A trace stores Python's floats as float64, but they do not make integers that wide."""
        floats = [x for x in arguments if isinstance(x, Handle) and _is_float(self._calls.now(x))]
        if not all(x in self._written_numbers for x in floats):
            return arguments
        return [
            self._calls.handle(ir.as_value(self._written_numbers[x], "float32")) if x in floats else x
            for x in arguments
        ]


def _items(arguments: list[Data]) -> Iterator[Data]:
    for x in arguments:
        yield from x if isinstance(x, list | tuple) else [x]


def _is_float(x: Data) -> bool:
    return isinstance(x, ir.Value) and x.is_float
