"""Whether samples that a reading reproduces would also have caught a wrong one."""

from collections.abc import Hashable, Mapping

import numpy as np

from ..adapters import decisions, ir
from ..adapters.ir import activations, ops, tensor
from .choices import show, slots
from .samples import Trial, probes
from .scoring import Effort, Scorer

_DECIMALS = 4
_RIVALS = tuple(map(activations.make, ("identity", "relu", "tanh", "elu", "silu")))
_MOST_SLOTS = 8
# A rival counts as another function if it misses the reading's answers by this many times the bound.
_CLEARLY_APART = 50


def weakness(trial: Trial, doubted: Mapping[str, Hashable]) -> str:
    """Why the samples prove nothing, to follow "as"; empty if they are evidence.

    `doubted` has the decisions for which the search found a second answer that fits.
    """
    if reason := _scarcity(trial):
        return reason
    final = slots([port.value for port in trial.network.outputs])[1]
    for key, rival in doubted.items():
        # A final relu that no sample reaches is like any clip: it stays unseen, whatever the samples.
        if key not in final:
            return _also_fits(key, rival)
    return _fitting_rival(trial)


def _also_fits(key: str, rival: Hashable) -> str:
    code, space, subject = key.partition(" ")
    other = "another" if rival is None else f"{show(rival)} as the"
    return f"they would fit as well with {other} {code.replace('_', ' ')}{space}{subject}"


def _scarcity(trial: Trial) -> str:
    if not any(_varies(x) for x in trial.inputs.values()):
        return "they hold only one input"
    numbers = choices = 0
    for port in trial.network.outputs:
        recorded = trial.outputs[port.name]
        if port.value.is_float:
            numbers += len(np.unique(recorded.round(_DECIMALS)))
        else:
            choices += recorded.size - int(np.unique(recorded, return_counts=True)[1].max())
    if numbers >= decisions.FEWEST_NUMBERS or choices >= decisions.FEWEST_CHOICES:
        return ""
    if numbers:
        return f"their outputs hold fewer than {decisions.FEWEST_NUMBERS} different numbers"
    return f"fewer than {decisions.FEWEST_CHOICES} of their discrete actions differ from the commonest one"


def _varies(x: tensor.Array) -> bool:
    return x.ndim > 1 and bool((x != x[0, 0]).any())


def _fitting_rival(trial: Trial) -> str:
    """Swap one activation at a time, and look for a swap that matters but that the samples miss."""
    hidden, final = slots([port.value for port in trial.network.outputs])
    chosen = _chosen(trial.network)
    swaps = [(key, rival) for key in hidden[:: len(hidden) // _MOST_SLOTS + 1] for rival in _RIVALS]
    swaps += [(key, activations.TANH) for key in final]
    swaps = [(key, rival) for key, rival in swaps if rival != chosen[key]]
    if not swaps:
        return ""
    keys = list(dict.fromkeys(key for key, _ in swaps))
    options = list(dict.fromkeys([*_RIVALS, *chosen.values()]))
    table = np.array(
        [
            [options.index(rival if key == swapped else chosen[key]) for key in keys]
            for swapped, rival in swaps
        ]
    )
    scorer = Scorer(trial, keys, options, Effort())
    left = np.arange(len(swaps))
    for rows in (2, trial.rows_at_once):
        left = left[scorer.errors(table[left], rows) <= 1]
    if not len(left):
        return ""
    apart = Scorer(probes(trial), keys, options, Effort()).errors(table[left], rows=32) > _CLEARLY_APART
    if not apart.any():
        return ""
    key, rival = swaps[left[apart][0]]
    return _also_fits(key, rival)


def _chosen(network: ir.Network) -> dict[str, ops.Activation]:
    activated = (node.op for node in network.nodes() if isinstance(node.op, ops.Activation))
    return {op.decision: op for op in activated if op.decision}
