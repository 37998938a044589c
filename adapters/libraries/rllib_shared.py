"""What RLlib's two API stacks have in common: the mean-std filter and the layout of the logits."""

import numpy as np

from .. import ir
from ..containers.checkpoint import Data
from ..errors import ShapeError
from ..ir.spaces import Box, Discrete, Spaces
from ..ir.tensor import Tensor
from . import gym_spaces, parts
from .parts import PolicyBuilder, Steps


def mean_std_filter(
    net: PolicyBuilder, x: ir.Value, statistics: Data, demean: bool, destd: bool, clip: Data
) -> ir.Value:
    count, mean = int(gym_spaces.array(statistics["num_pushes"])), gym_spaces.array(statistics["mean_array"])
    # Despite its name, `std_array` holds the sum of squared differences too.
    squares = gym_spaces.array(statistics.get("sum_sq_diff_array", statistics.get("std_array")))
    variance = Tensor.of(squares / (count - 1) if count > 1 else mean**2).as_weight("the filter's variance")
    deviation = parts.deviation(variance, outside=1e-6) if destd else Tensor.of(np.ones_like(mean))
    centre = Tensor.of(mean if demean else np.zeros_like(mean)).as_weight("the filter's mean")
    return net.normalise(x, centre, deviation, float(clip) if clip else None, "MeanStdFilter")


def act(net: PolicyBuilder, spaces: Spaces, logits: ir.Value, unsquash: bool, clip: bool) -> None:
    """The parts lie side by side by sorted key; a Box has its means, then its log deviations."""
    offset = 0
    for name, space in spaces.items():
        scores = parts.columns(logits, offset, offset + space.width)
        if isinstance(space, Discrete):
            net.discrete(name, space, scores, offset)
        elif isinstance(space, Box) and space.dtype.startswith("float"):
            steps = Steps()
            if unsquash and space.is_bounded:
                steps.rescale(space.low, space.high)
            if clip or steps.made:
                steps.clip(space.low, space.high)
            net.continuous(name, space, scores, steps, offset)
            offset += space.width
        else:
            raise parts.unknown("action distribution of", space, net.weights.name)
        offset += space.width
    if offset != logits.width:
        raise ShapeError(f"the head gives {logits.width} numbers but the action space needs {offset}")
