"""What both API stacks do to observations: their ports, their shape and the mean-std filter."""

import numpy as np

from ... import ir
from ...errors import RefusedError
from ...formats.containers.checkpoint import Data
from ...formats.weights.finite import as_weight
from ...ir.formulas import arithmetic
from ...ir.spaces import Box, Discrete, MultiBinary, Space, Spaces
from ...ir.tensor import Tensor
from .. import gym_spaces, parts
from ..parts import PolicyBuilder


def lone_image(net: PolicyBuilder, spaces: Spaces) -> ir.Value | None:
    """The input, if the network takes the observation in its own shape and not flattened.

    RLlib's vision networks do. A spec does if it declares that shape.
    """
    (name, space), *others = spaces.items()
    if others or not isinstance(space, Box) or len(space.shape) < 2:
        return None
    if net.request.spec:
        declared = net.request.spec.row("obs")
        if declared is None or declared.shape != space.shape:
            return None
    elif len(space.shape) != 3:
        return None
    net.note("caller", "observation", f"give '{name}' in the saved space's layout, {list(space.shape)}")
    return arithmetic.as_float(net.observe(name, space, "uint8" if space.dtype == "uint8" else "float32"))


class Filter:
    """A MeanStdFilter's settings, with its statistics for each part of the observation."""

    def __init__(self, statistics: Data, demean: bool, destd: bool, clip: Data) -> None:
        self._statistics, self._demean, self._destd = statistics, demean, destd
        self._clip = float(clip) if clip else None

    def apply(self, net: PolicyBuilder, values: list[ir.Value], spaces: list[Space]) -> list[ir.Value]:
        """Filter each part. Discrete ones pass unchanged."""
        return [
            x if isinstance(space, Discrete) else self._normalise(net, x, space, statistics)
            for x, space, statistics in zip(values, spaces, self._statistics, strict=True)
        ]

    def _normalise(self, net: PolicyBuilder, x: ir.Value, space: Space, statistics: Data) -> ir.Value:
        dtype = space.dtype if isinstance(space, Box) else "int8"
        if isinstance(space, MultiBinary) or not dtype.startswith("float"):
            raise RefusedError(
                f"{net.weights.name} has a MeanStdFilter on integer observations ({dtype}). RLlib casts the "
                "filtered values back to integers, which is not supported. Say --normalizer none and filter "
                "the observations yourself."
            )
        count = int(gym_spaces.array(statistics["num_pushes"]))
        mean = gym_spaces.array(statistics["mean_array"])
        # Despite its name, `std_array` holds the sum of squared differences too.
        squares = gym_spaces.array(statistics.get("sum_sq_diff_array", statistics.get("std_array")))
        variance = Tensor.of(squares / (count - 1) if count > 1 else mean**2)
        if self._destd:
            deviation = parts.deviation(parts.as_spread(variance, "MeanStdFilter/variance"), outside=1e-6)
        else:
            deviation = Tensor.of(np.ones_like(mean))
        centre = as_weight(Tensor.of(mean if self._demean else np.zeros_like(mean)), "MeanStdFilter/mean")
        if centre.ndim > 2 and centre.shape != x.row:  # an image that was flattened first
            centre, deviation = centre.reshape(centre.size), deviation.reshape(deviation.size)
        return net.normalise(x, centre, deviation, self._clip, "MeanStdFilter")
