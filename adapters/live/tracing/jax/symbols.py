"""Open sizes as JAX's symbolic dimensions, and the ranges within which a model can be traced with them."""

import math
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import jax.export  # older releases do not import it by themselves

from .... import ir
from ....errors import RefusedError, ShapeError
from ....ir import sizes
from ....ir.sizes import Factor
from ...blame import is_installed
from ...kinds import Live, is_a

T = TypeVar("T")

_RESERVED = ("mod", "floordiv", "_")  # in JAX's expressions
_COMPARISON = re.compile(r"comparison '([^']+)' ([<>]=?) '([^']+)' is inconclusive")
_SHORTER = re.compile(r"\bmin\((\d+), (\w+)\)|\bmin\((\w+), (\d+)\)")
_LARGEST = 1 << 30
_MOST_TRACES = 24


class Symbols:
    """One symbol of JAX's for each open size, with that size's range as its constraints."""

    def __init__(self, ranges: Mapping[str, Factor]) -> None:
        self.ranges = ranges
        self.dims = {name: _dim(size) for name, size in ranges.items()}
        constraints = [f"{_word(name)} >= {x.low:.0f}" for name, x in ranges.items() if x.low > 1]
        constraints += [f"{_word(name)} <= {x.high:.0f}" for name, x in ranges.items() if x.high < math.inf]
        self._scope = jax.export.SymbolicScope(constraints)
        self._known = {_word(name): dim for name, dim in self.dims.items()}
        self._read: dict[Live, ir.Size] = {}

    def symbol_of(self, size: ir.Size) -> Live:
        if isinstance(size, int):
            return size
        return jax.export.symbolic_shape(_word(size.text), scope=self._scope)[0]

    def size_of(self, symbol: Live) -> ir.Size:
        if not jax.export.is_symbolic_dim(symbol):
            return int(symbol)
        if symbol not in self._read:
            self._read[symbol] = self.parsed(str(symbol))
        return self._read[symbol]

    def parsed(self, text: str) -> ir.Size:
        """An expression as JAX prints it. Its calls are worked out from the inside, and each gets a name."""
        known: dict[str, ir.Size] = dict(self._known)

        def replaced(call: re.Match[str]) -> str:
            operands = (sizes.parse(_without_powers(part), known) for part in call.groups()[1:])
            known[name := f"__{len(known)}"] = _FUNCTIONS[call[1]](*operands)
            return name

        count = 1
        while count:
            text, count = re.subn(r"\b(floordiv|mod|min|max)\(([^(),]+),([^(),]+)\)", replaced, text)
        return sizes.parse(_without_powers(text), known)

    def within(self, name: str, low: float, high: float) -> "Symbols":
        size = self.ranges[name]
        return Symbols(
            {**self.ranges, name: Factor(name, max(size.low, low), min(size.high, high), traced=size.traced)}
        )


def _word(name: str) -> str:
    return f"{name}_size" if name in _RESERVED else name


def _dim(size: Factor) -> ir.Dim:
    high = None if size.high == math.inf else int(size.high)
    return sizes.named(size.text, int(size.low), high, size.traced)


def _without_powers(text: str) -> str:
    return re.sub(r"(\w+)\^(\d+)", lambda power: "*".join([power[1]] * int(power[2])), text)


def _floor_divide(a: ir.Size, b: ir.Size) -> ir.Size:
    """JAX rounds up as -(-n // 2). Written as (n + 1) // 2, that is the size which a layer's rule gives."""
    is_negated = isinstance(a, ir.Dim) and all(times < 0 for factors, times in a.terms.items() if factors)
    return -((b - 1 - a) // b) if is_negated and isinstance(b, int) and b > 0 else a // b


_FUNCTIONS: Mapping[str, Callable[[ir.Size, ir.Size], ir.Size]] = {
    "floordiv": _floor_divide, "mod": lambda a, b: a % b, "min": sizes.minimum, "max": sizes.maximum,
}  # fmt: skip


def within_ranges(trace: Callable[[Symbols], T], symbols: Symbols) -> T:
    """Trace. Where that stops at the comparison of a size with a number, try each side of that number.

    A side on which the model runs becomes the size's range. If the user's own code runs on both, it branches
    on the size, and no one graph holds.
    """
    attempts = iter(range(_MOST_TRACES))

    def narrowed(symbols: Symbols) -> T:
        try:
            return trace(symbols)
        except RefusedError as error:
            outcomes, failure = [], error
            for side in _sides(error, symbols):
                if next(attempts, None) is None:
                    raise
                try:
                    outcomes.append(narrowed(side))
                except RefusedError as deeper:
                    failure = deeper if failure is error and needs_number(deeper) else failure
                if outcomes and not _is_users_comparison(error):
                    break
            if len(outcomes) != 1:
                raise (error if outcomes else failure) from error.__cause__
            return outcomes[0]

    return narrowed(symbols)


def _sides(error: RefusedError, symbols: Symbols) -> list[Symbols]:
    """The ranges above and below the number. The batch is never narrowed."""
    for text in map(str, _causes(error)):
        for name, below, above in _edges(text, symbols):
            size = symbols.ranges.get(name)
            if size and name != ir.BATCH.text and size.low < above and below < size.high:
                return [symbols.within(name, above, math.inf), symbols.within(name, 1, below)]
    return []


def _edges(text: str, symbols: Symbols) -> Iterator[tuple[str, int, int]]:
    """A size, with the end of its lower range and the start of its upper one."""
    for left, relation, right in _COMPARISON.findall(text):
        try:
            condition = ir.Condition(symbols.parsed(left), relation, symbols.parsed(right))
        except ShapeError:
            continue
        name, *others = sizes.names(condition.left - condition.right) or [""]
        if name and not others and (edge := _first_change(condition, name, int(symbols.ranges[name].low))):
            yield name, edge - 1, edge
    for groups in _SHORTER.findall(text):  # table[:length] has min(length, 512) rows
        number, name = groups[0] or groups[3], groups[1] or groups[2]
        yield name, int(number), int(number)


def _first_change(condition: ir.Condition, name: str, low: int) -> int | None:
    """The lowest size at which the condition is not as it is at `low`."""
    first, high = condition.resolved({name: low}).verdict(), _LARGEST
    if condition.resolved({name: high}).verdict() == first:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if condition.resolved({name: middle}).verdict() == first else (low, middle)
    return high


def _causes(error: BaseException) -> Iterable[BaseException]:
    """What the model raised, and what that was raised for."""
    found: list[BaseException] = []
    cause = error.__cause__
    while cause is not None and cause not in found:
        found.append(cause)
        cause = cause.__cause__ or cause.__context__
    return found


def needs_number(error: RefusedError) -> bool:
    """Whether the model plainly stopped because a size was open."""
    return any(
        is_a(cause, "jax", "InconclusiveDimensionOperation") or re.search("_DimExpr|dim_as_value", str(cause))
        for cause in _causes(error)
    )


def _is_users_comparison(error: RefusedError) -> bool:
    """Whether the last call before JAX's comparison of sizes is in the user's code."""
    for cause in _causes(error):
        files = [frame.filename.replace("\\", "/") for frame in traceback.extract_tb(cause.__traceback__)]
        callers = [file for file in files if not file.endswith("/shape_poly.py")]
        if callers and len(callers) < len(files) and _COMPARISON.search(str(cause)):
            return not is_installed(Path(callers[-1]))
    return False
