"""VecNormalize as the first step of a graph."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct, field

from ... import ir
from ...decisions import assume
from ...errors import RefusedError, UnsettledError, listing
from ...formats.containers.checkpoint import Data, dig
from ...formats.weights.finite import as_weight
from ...ir.shapes import show
from ...ir.spaces import Box, Space
from ...ir.tensor import Tensor, derive
from .. import gym_spaces, parts
from . import run_folder, statistics


class Normalizer(Struct, frozen=True):
    """A pickled VecNormalize, or none. `frames` is the frame stack that the run's config gives, if any.

    With `is_proved`, it is known to give what the policy sees. `doubt` says why there may have to be one,
    where there is none.
    """

    name: str = ""
    state: Data = None
    frames: int | None = None
    notes: list[ir.Note] = field(default_factory=list)
    is_proved: bool = False
    doubt: str = ""

    def settled(self) -> "Normalizer":
        if self.doubt:
            error = UnsettledError(
                f"{self.doubt}. Give this model's statistics with --normalizer FILE, or say --normalizer "
                "none if its observations were not normalised."
            )
            error.flags = ("--normalizer", "FILE")
            raise error
        return self

    def apply(self, net: parts.PolicyBuilder, key: str, space: Space, x: ir.Value) -> ir.Value:
        running = statistics.running(self.state).get(key)
        if running is None:
            return x
        # These names go into the graph, which must not depend on what the file is called.
        mean = as_weight(dig(running, "mean"), f"VecNormalize/{key}/mean")
        variance = parts.as_spread(dig(running, "var"), f"VecNormalize/{key}/var")
        if mean.shape != x.row:
            repeats = self._stacking(net, key, mean.shape, space)
            mean, variance = _tiled(mean, repeats), _tiled(variance, repeats)
        deviation = parts.deviation(variance, inside=statistics.epsilon(self.state))
        return net.normalise(x, mean, deviation, statistics.clip(self.state), self.name)

    def check_keys(self, observed: Collection[str]) -> None:
        if strangers := set(statistics.running(self.state)) - set(observed):
            raise RefusedError(
                f"{self.name} has statistics for {listing(sorted(strangers))}, but the policy observes "
                f"{listing(observed)}. Use the statistics that were saved with this policy."
            )

    def _stacking(
        self, net: parts.PolicyBuilder, key: str, frame: tuple[int, ...], stack: Space
    ) -> list[int]:
        """How often each axis of a frame is repeated, where VecFrameStack wraps VecNormalize."""
        repeats = [whole // part for whole, part in zip(stack.shape, frame, strict=False)]
        frames = max(repeats, default=1)
        is_stack = (
            len(frame) == len(stack.shape)
            and tuple(np.multiply(frame, repeats)) == stack.shape
            and frames == np.prod(repeats)
        )
        if is_stack and frames == self.frames:
            return repeats
        if not is_stack or self.frames or not self._has_bounds_of(key, stack, repeats):
            raise RefusedError(
                f"{self.name} has statistics for {show(frame)}, but the policy observes {show(stack.shape)}, "
                "and its space is no frame stack of theirs. Use the statistics that were saved with this "
                "policy, or give the run's frame_stack in --config."
            )
        if not self.is_proved:
            why = f"'{key}' is {frames} times as large as the statistics in {self.name}"
            remedy = f"Give --config a file with `frame_stack: {frames}`, or confirm with --expect."
            what = f"that {frames} normalised frames are stacked"
            assume(net.choose, "frame_stack", what, why, remedy, flags=parts.CONFIG)
        net.note("caller", "observation", run_folder.stacking_duty(frames))
        return repeats

    def _has_bounds_of(self, key: str, stack: Space, repeats: list[int]) -> bool:
        """VecFrameStack makes its bounds by repeating each of the frame's."""
        frame = gym_spaces.leaves(dig(self.state, "observation_space"), "obs").get(key)
        if not (isinstance(frame, Box) and isinstance(stack, Box)):
            return False
        axis = int(np.argmax(repeats))
        bounds = ((frame.low, stack.low), (frame.high, stack.high))
        return all(np.array_equal(np.repeat(one, max(repeats), axis), many) for one, many in bounds)


def _tiled(tensor: Tensor, repeats: list[int]) -> Tensor:
    shape = tuple(size * count for size, count in zip(tensor.shape, repeats, strict=True))
    return derive(shape, lambda values: np.tile(values, repeats), tensor)
