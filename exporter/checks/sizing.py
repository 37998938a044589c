"""Numbers for a graph's open sizes, at which it is checked."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice

from ..adapters import errors, ir
from ..adapters.ir import sizes
from ..adapters.ir.passes import sizing

_FIRST = 8
_LARGEST = 20_000
_MOST_TRIED = 100_000

Numbers = dict[str, int]


def to_check(graph: ir.Graph) -> list[Numbers]:
    """Two numbers for each open size but the batch, neither the traced one, as far as it has two."""
    names = {name: size for name, size in sizing.of_inputs(graph).items() if name != ir.BATCH.text}
    idle = sizes.names(*(port.value.shape[0] for port in graph.inputs if graph.is_idle(port)))
    names = {name: size for name, size in names.items() if name not in idle}
    if not names:
        return [{}]
    conditions = [x for x in sizing.conditions(graph) if sizes.names(x.left, x.right).keys() <= names.keys()]
    first = _solve(names, conditions, {name: {size.traced} for name, size in names.items()})
    if first is None:
        raise errors.RefusedError(
            "no input size was found under which the layers fit each other. Give each input's size with "
            "--input, as in `--input obs=3,84,84`."
        )
    second = _solve(names, conditions, {name: {size.traced, first[name]} for name, size in names.items()})
    return [first] if second in (first, None) else [first, second or first]


def rows_for(graph: ir.Graph, numbers: Numbers, preferred: int) -> int:
    """The least batch from `preferred` on that the graph holds for, or else a smaller one."""
    conditions = [x for x in sizing.conditions(graph) if ir.BATCH.text in sizes.names(x.left, x.right)]
    options = chain(range(preferred, preferred + 1024), range(preferred - 1, 0, -1))
    return next((n for n in options if hold(conditions, numbers | {ir.BATCH.text: n})), preferred)


def hold(conditions: Sequence[ir.Condition], numbers: Mapping[str, int]) -> bool:
    try:
        return all(condition.resolved(numbers).verdict() is not False for condition in conditions)
    except errors.ShapeError:  # a size is divided by 0
        return False


def _solve(
    names: Mapping[str, sizes.Factor],
    conditions: Sequence[ir.Condition],
    avoided: Mapping[str, Collection[int | None]],
) -> Numbers | None:
    """Sizes differ from each other where they can, so that one that is taken for another shows."""
    is_coupled = any(x.relation == "==" and len(sizes.names(x.left, x.right)) > 1 for x in conditions)
    # A flattened image that must fit a dense layer is most likely a square.
    squares = (
        dict.fromkeys(names, n)
        for n in _options(max(x.low for x in names.values()), min(x.high for x in names.values()))
    )
    for numbers in squares if is_coupled else ():
        if hold(conditions, numbers) and not any(numbers[name] in avoided[name] for name in names):
            return numbers
    return next(
        (x for x in islice(_assignments(names, conditions, avoided, {}), _MOST_TRIED) if x is not None), None
    )


def _assignments(
    names: Mapping[str, sizes.Factor],
    conditions: Sequence[ir.Condition],
    avoided: Mapping[str, Collection[int | None]],
    numbers: Numbers,
) -> Iterator[Numbers | None]:
    """Each that fits, and None for each try that does not."""
    if len(numbers) == len(names):
        yield numbers
        return
    name, size = list(names.items())[len(numbers)]
    own = [
        x
        for x in conditions
        if name in (used := sizes.names(x.left, x.right)) and used.keys() <= {*numbers, name}
    ]
    taken = {n for n in (*avoided[name], *numbers.values()) if n and size.low <= n <= size.high}
    fresh = (
        n for n in _options(size.low, min(size.high, _LARGEST if not numbers else 1024)) if n not in taken
    )
    for n in chain(islice(fresh, 1024), sorted(taken, key=lambda n: n in avoided[name]), fresh):
        if hold(own, numbers | {name: n}):
            yield from _assignments(names, conditions, avoided, numbers | {name: n})
        yield None


def _options(low: float, high: float) -> Iterator[int]:
    start, stop = int(max(low, min(_FIRST, high))), int(min(high, max(low, _LARGEST)))
    middle = min(stop, start + 1024)
    return chain(range(start, middle + 1), range(start - 1, int(low) - 1, -1), range(middle + 1, stop + 1))
