"""Calls a model that we did not write, and names what it returns after a network's outputs."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from .. import ir
from ..errors import RefusedError, listing
from ..ir.shapes import admits, show
from ..ir.tensor import Array
from ..reading import Reference
from .blame import blamed_on, call_model
from .kinds import Live
from .trees import to_numpy

Feeds = dict[str, Array]
_REMEDY = (
    "That is an error in the model's own code, or it takes other shapes, which example_inputs= can give."
)


def as_reference(
    function: Callable[..., Live],
    who: str,
    converters: tuple[Callable[[Array], Live], ...] = (np.array,),
) -> Reference:
    """One input is passed as an array, and several as a dict. `converters` are tried in turn."""

    def reference(network: ir.Network, feeds: Feeds) -> Feeds:
        failures: list[RefusedError] = []
        for convert in converters:
            for attempt in _conventions(function, network):
                try:
                    with blamed_on(who, _REMEDY):
                        return call_model(attempt, function, convert, network, feeds)
                except RefusedError as error:
                    failures.append(error)
        raise failures[0]

    return reference


def _conventions(function: Callable[..., Live], network: ir.Network) -> list[Callable[..., Feeds]]:
    """A recurrent model takes one step with its state, or a whole sequence. Its signature rules out some."""
    if not network.states:
        return [partial(_stepped, None)]
    by_count: dict[int, list[Callable[..., Feeds]]] = {
        2: [partial(_stepped, form) for form in ("none", "after", "before")],
        1: [partial(_whole, 0), partial(_whole, 1)],
    }
    if len(network.states) > 1:
        by_count[1 + len(network.states)] = [partial(_stepped, "spread")]
    taken = [way for count, ways in by_count.items() if _takes(function, count) for way in ways]
    return taken or by_count[1]


def _takes(function: Callable[..., Live], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a compiled function has no signature
        return True
    return True


def _argument(feeds: Feeds, convert: Callable[[Array], Live]) -> Live:
    converted = {name: convert(values) for name, values in feeds.items()}
    return converted if len(converted) > 1 else next(iter(converted.values()))


def _stepped(
    form: str | None,
    function: Callable[..., Live],
    convert: Callable[[Array], Live],
    network: ir.Network,
    feeds: Feeds,
) -> Feeds:
    steps, rows = next(iter(feeds.values())).shape[:2]
    zeros = tuple(convert(np.zeros((rows, piece.old.value.width), np.float32)) for piece in network.states)
    state: Live = None if form == "none" else zeros if len(zeros) != 1 else zeros[0]
    history = []
    for t in range(steps):
        x = _argument({name: values[t] for name, values in feeds.items()}, convert)
        if form is None:
            result = function(x)
        elif form == "before":
            state, result = function(state, x)
        elif form == "spread":
            returned = function(x, *state)
            result, state = tuple(returned[: -len(zeros)]), returned[-len(zeros) :]
        else:
            *results, state = function(x, state)
            result = tuple(results)
            if form == "none" and not any(rows in np.shape(piece) for piece in _leaves(state)):
                raise RefusedError("the reference took the batch for a sequence")
        history.append(name_outputs(result, network, (rows,)))
    return {name: np.stack([step[name] for step in history]) for name in history[0]}


def _whole(
    time_axis: int,
    function: Callable[..., Live],
    convert: Callable[[Array], Live],
    network: ir.Network,
    feeds: Feeds,
) -> Feeds:
    """The other axis really is the batch if a further row on it changes no answer."""

    def run(given: Feeds) -> Feeds:
        given = {name: np.ascontiguousarray(values.swapaxes(0, time_axis)) for name, values in given.items()}
        result = function(_argument(given, convert))
        named = name_outputs(result, network, next(iter(given.values())).shape[:2])
        return {name: values.swapaxes(0, time_axis) for name, values in named.items()}

    results = run(feeds)
    later = run({name: np.concatenate([values[:, -1:], values], 1) for name, values in feeds.items()})
    if not all(np.allclose(results[name], later[name][:, 1:], atol=1e-4) for name in results):
        raise RefusedError(
            "the reference mixes the rows of a batch. Give a function of [time, batch, ...] arrays."
        )
    return results


def _leaves(result: Live) -> list[Live]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _leaves(item)]
    for parameter in ("logits", "loc") if hasattr(result, "log_prob") else ():  # a distribution
        if hasattr(result, parameter):
            return [getattr(result, parameter)]
    return [result]


def name_outputs(result: Live, network: ir.Network, lead: tuple[int, ...]) -> Feeds:
    """A dict goes by its keys. Otherwise each array goes to the first free output of its shape."""
    free = sorted(
        network.outputs, key=lambda port: port.name not in network.default and port.stage != "action"
    )
    is_dict = isinstance(result, Mapping)
    if is_dict and (named := {key: to_numpy(value) for key, value in result.items() if network.output(key)}):
        return named
    arrays = [
        to_numpy(leaf) for leaf in _leaves(list(result.values()) if is_dict else result) if leaf is not None
    ]
    found = {}
    for array in arrays:
        if port := next((port for port in free if _fits(array, port.value, lead)), None):
            free.remove(port)
            found[port.name] = array
    if not found or (list(found) == ["value"] and len(network.outputs) > 1):
        wanted = listing(f"{port.name}: {show([*lead, *port.value.row])}" for port in network.outputs)
        raise RefusedError(
            f"the reference returns {listing(show(array.shape) for array in arrays)}, but the checkpoint's "
            f"network gives {wanted}. Make it return those, or describe its forward with --spec."
        )
    return found


def _fits(array: Array, value: ir.Value, lead: tuple[int, ...]) -> bool:
    is_same_kind = (array.dtype.kind in "iub") == (not value.is_float)
    return array.shape[: len(lead)] == lead and is_same_kind and admits(value.row, array.shape[len(lead) :])
