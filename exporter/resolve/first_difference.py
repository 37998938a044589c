"""Finds the first layer of the user's model at which it and its reading part."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..adapters import errors, ir, live, reading
from ..adapters.ir import evaluate, tensor
from ..checks.domains import LARGEST
from ..checks.rollout import Feeds, rollout

_QUANTILES = np.arange(65) / 64
_TOLERANCE = 1e-4
_MANY_NUMBERS = 1 << 22


class _Known:
    """What the graph computes.

    A tensor is known by how its numbers are spread, as its axes may be in any order and its rows repeated.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, list[tensor.Array]] = defaultdict(list)

    def add(self, x: tensor.Array) -> None:
        if x.size:
            self._by_size[x.size].append(_spread(x))

    def has(self, x: tensor.Array) -> bool:
        if not x.size:
            return True
        wanted = _spread(x)
        allowed = _TOLERANCE * np.abs(wanted).max(initial=0, where=np.abs(wanted) < LARGEST)
        others = (y for size, spreads in self._by_size.items() if x.size % size == 0 for y in spreads)
        return any(np.allclose(y, wanted, rtol=_TOLERANCE, atol=allowed) for y in others)


def _spread(x: tensor.Array) -> tensor.Array:
    numbers = np.nan_to_num(x.astype(np.float64)).clip(-LARGEST, LARGEST)
    return np.append(np.quantile(numbers, _QUANTILES, method="inverted_cdf"), numbers.mean())


def first_difference(reference: reading.Reference, network: ir.Network, feeds: Feeds) -> str:
    """A sentence, or nothing if the model shows no layers."""
    try:
        calls = live.layer_calls(lambda: reference(network, feeds))
    except errors.ExportError:
        return ""
    known, last = _known(network, feeds), ""
    used = {path.replace("/", ".") for path in ir.origins(network.nodes())}
    for call in calls:
        is_exported = any(f".{call.name}." in f".{path}." for path in used)
        if all(map(known.has, call.results)):
            last = f" They still agree after '{call.name}'."
        elif all(map(known.has, call.inputs)) and (is_exported or not call.has_weights):
            return f"They first differ in the layer '{call.name}'. "
        elif is_exported:
            return f"They first differ just before the layer '{call.name}'.{last} "
    return f"They differ only after the last layer.{last} " if last else ""


def _known(network: ir.Network, feeds: Feeds) -> _Known:
    known = _Known()

    def noting(
        node: ir.Node, arrays: Sequence[tensor.Array], numbers: Mapping[str, int]
    ) -> tuple[tensor.Array, ...]:
        results = evaluate.run(node, arrays, numbers)
        leaves = [x for value, x in zip(node.inputs, arrays, strict=True) if not ir.is_step(value.node)]
        for x in (*(x for x in leaves if x.size < _MANY_NUMBERS), *results):
            known.add(x)
        return results

    with np.errstate(all="ignore"):
        rollout(network, [port.value for port in network.outputs], feeds, noting)
    return known
