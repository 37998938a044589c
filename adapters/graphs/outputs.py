"""What a model's results are called, and which of them are exported by default."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from .. import ir
from ..errors import RefusedError, ShapeError, UnsupportedError, listing

# What a model returns, by its place among the results or by its key. An error stands for a result that
# cannot be exported, which matters only if it is asked for.
Key: TypeAlias = int | str
Results: TypeAlias = Mapping[Key, ir.Value | RefusedError]


def port_names(results: Results) -> dict[Key, str]:
    """The name of each result, which has its batch first, for every framework. Keys stay as they are.

    Of a tuple, the first result that is wider than one number a row is `logits`, or else the very first.
    A float of one number a row beside it is `value`. Of several such, only the tuple's second can be.
    """
    places = {key: place for place, key in enumerate(results) if isinstance(key, int)}
    names = {key: f"output_{places[key]}" if key in places else str(key) for key in results}
    if not places:
        return names
    narrow = {key: x for key, x in results.items() if isinstance(x, ir.Value) and x.row in ((), (1,))}
    main = next((key for key in places if key not in narrow), next(iter(places)))
    names[main] = "logits"
    values = [
        key for key in places if key != main and key in narrow and narrow[key].is_float and narrow[key].shape
    ]
    if len(values) > 1:
        values = [key for key in values if (places[main], places[key]) == (0, 1)]
    return names | dict.fromkeys(values, "value")


def default(results: Results, names: Mapping[Key, str], wanted: Sequence[str]) -> tuple[str, ...]:
    """If a default output cannot be exported, those that the user named stand in. Otherwise this raises."""
    is_tuple = "logits" in names.values() and not any(isinstance(key, str) for key in results)
    usual = ("logits",) if is_tuple else tuple(names.values())
    errors = {names[key]: x for key, x in results.items() if isinstance(x, RefusedError)}
    if not errors.keys() & usual:
        return usual
    # An `action` that the model does not return itself is made from its logits.
    asked = ("logits" if name == "action" and name not in names.values() else name for name in wanted)
    chosen = tuple(name for name in asked if name in names.values()) or usual
    failed = next((name for name in chosen if name in errors), None)
    if failed is None:
        return chosen
    error, others = errors[failed], [name for name in names.values() if name not in errors]
    error.other_outputs = tuple(others)
    way_round = f" Or leave '{failed}' out: give --outputs any of {listing(others, 20)}." if others else ""
    if isinstance(error, UnsupportedError):
        error.way_round += way_round
    elif not isinstance(error, ShapeError):  # its message is whole already
        raise RefusedError(f"{error}{way_round}") from error
    raise error
