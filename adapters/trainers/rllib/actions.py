"""From the logits to the action, on both API stacks."""

from msgspec import Struct

from ... import ir
from ...errors import ShapeError
from ...ir.spaces import Box, Discrete, Spaces
from .. import parts
from ..parts import PolicyBuilder, Steps


class Mapping(Struct, frozen=True):
    """What happens to a Box's mean: SAC's tanh, `normalize_actions` and `clip_actions`."""

    rescale: bool
    clip: bool
    tanh: bool = False

    def steps(self, space: Box) -> Steps:
        steps = Steps().tanh() if self.tanh else Steps()
        is_rescaled = self.rescale and space.is_bounded and space.dtype in ("float32", "float64")
        if is_rescaled:
            steps.rescale(space.low, space.high)
        if is_rescaled or self.clip:
            steps.clip(space.low, space.high)
        return steps


def act(net: PolicyBuilder, spaces: Spaces, logits: ir.Value, mapping: Mapping) -> None:
    """The parts lie side by side by sorted key; a Box has its means, then its log deviations."""
    offset = 0
    for name, space in spaces.items():
        scores = parts.columns(logits, offset, offset + space.width)
        if isinstance(space, Discrete):
            net.discrete(name, space, scores, offset)
            offset += space.width
        elif isinstance(space, Box) and space.dtype.startswith("float"):
            net.continuous(name, space, scores, mapping.steps(space), offset)
            offset += 2 * space.width
        else:
            described = f"an integer {space}" if isinstance(space, Box) else space
            raise parts.unknown("action distribution of", described, net.weights.name)
    if offset != logits.width:
        raise ShapeError(f"the head gives {logits.width} numbers but the action space needs {offset}")
