"""What storing the weights in fewer bits costs."""

import numpy as np

from ..adapters import ir
from ..adapters.ir import ops, shapes, tensor
from ..adapters.ir.passes import rows
from . import inputs
from .bounds import is_choice
from .rollout import rollout

_ROWS = 256
_LARGE_INPUT = 4096


def measure_loss(original: ir.Network, stored: ir.Graph) -> tuple[float, float | None]:
    """The largest change in any output or score, and the share of rows whose discrete action changes.

    Where no output is discrete and none is known to be continuous, the action is the first one's argmax.
    """
    is_cheap = not inputs.is_recurrent(original) and all(
        shapes.count(p.value.shape, _LARGE_INPUT) < _LARGE_INPUT for p in original.inputs
    )
    feeds = inputs.seeded(original, seed=3, multiple=_ROWS if is_cheap else 1)

    def answers(network: ir.Graph) -> list[tensor.Array]:
        values = [port.value for port in network.outputs]
        values += [
            value.node.inputs[0] for value in values if is_choice(value) or isinstance(value.op, ops.Compare)
        ]
        found = rollout(network, values, feeds)
        return [found[value] for value in values]

    pairs = list(zip(answers(original), answers(stored), strict=True))
    choices = [(a, b) for a, b in pairs if a.dtype.kind != "f"]
    is_continuous = original.outputs[0].stage != "network" or any(
        head.action.dtype == "float32" for head in original.policy.heads
    )
    if not choices and not is_continuous and pairs[0][0].shape[2:] > (1,):
        choices = [(pairs[0][0].argmax(-1), pairs[0][1].argmax(-1))]
    if not rows.is_rowwise(original):
        choices = []
    changed = np.any([(a != b).reshape(*a.shape[:2], -1).any(-1) for a, b in choices], axis=0)
    error = max((_largest_gap(a, b) for a, b in pairs if a.dtype.kind == "f"), default=0.0)
    return error, float(changed.mean()) if choices else None


def _largest_gap(a: tensor.Array, b: tensor.Array) -> float:
    differs = a != b  # masked scores are infinite in both
    return float(np.abs(a[differs] - b[differs]).max(initial=0))
