"""What a zip's last observations show of the normaliser that it was trained under.

`_last_obs` is what the policy last saw. `_last_original_obs` is raw: under VecNormalize an off-policy model
keeps the same observation there, and an on-policy one its very first. Without VecNormalize an off-policy
model keeps the observation before, and an on-policy one nothing.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from msgspec import Struct

from ...errors import RefusedError, parsing
from ...formats.containers import sb3_zip
from ...formats.containers.checkpoint import Checkpoint, Data, dig
from ...ir.spaces import Box, Spaces
from ...ir.tensor import Array
from . import statistics
from .statistics import Observations

_ROUNDING = 1e-5
# A run's statistics drift, but those of any of its steps give its last observation about this nearly.
_DRIFT = 0.3


class LastStep(Struct, frozen=True):
    """`seen` and `raw` are empty where the file lacks them."""

    spaces: Spaces
    seen: Observations
    raw: Observations
    is_on_policy: bool
    has_trained: bool

    @staticmethod
    def of(checkpoint: Checkpoint, spaces: Spaces, is_on_policy: bool) -> LastStep:
        def saved(key: str) -> Observations:
            with suppress(RefusedError), parsing(key):
                stored = sb3_zip.decoded(checkpoint.extras.settings.get(key), key)
                return {name: x for name, x in statistics.observations(stored).items() if name in spaces}
            return {}

        has_trained = "_last_original_obs" in checkpoint.extras.settings and bool(
            checkpoint.extras.settings.get("num_timesteps")
        )
        return LastStep(spaces, saved("_last_obs"), saved("_last_original_obs"), is_on_policy, has_trained)

    def was_normalised(self) -> bool | None:
        """Whether the run had a VecNormalize, or None if the file does not show it."""
        if not self.raw:
            return False if self.has_trained else None
        if self.is_on_policy:
            return True
        keys = [key for key in self.raw if key in self.seen]
        if keys and all(np.array_equal(self.seen[key], self.raw[key]) for key in keys):
            return False if self.has_trained and self._varies() else None  # only rewards, if anything
        return any(_is_rescaled(self.seen[key], self.raw[key], self.spaces[key]) for key in keys) or None

    def is_given_by(self, state: Data) -> bool:
        """Whether this VecNormalize gives exactly what the policy last saw, which ties it to this step."""
        newest = statistics.observations(dig(state, "old_obs"))
        if not self._varies():
            return False
        if self._distance(state, newest) < _ROUNDING:
            return True
        # A callback saves both after a step of the environment, which the model has yet to store.
        return not self.is_on_policy and self._distance(state, self.raw, undone=newest) < _ROUNDING

    def is_near(self, state: Data) -> bool | None:
        """Whether these could be the run's statistics from any step. Only an off-policy model can tell."""
        if self.is_on_policy or not (
            self.seen and self.raw and self.has_trained and statistics.running(state)
        ):
            return None
        return self._distance(state, self.raw) < _DRIFT

    def _varies(self) -> bool:
        return any(np.ptp(x.astype(np.float64)) > 0 or (x.size == 1 and x.any()) for x in self.seen.values())

    def _distance(self, state: Data, raw: Observations, undone: Observations | None = None) -> float:
        """How far `raw`, once normalised, is from what the policy saw. `undone` is an update to take back."""
        running, gaps = statistics.running(state), []
        for key in running or raw:
            if key not in raw or key not in self.seen:
                return np.inf
            x = raw[key]
            if running:
                mean, variance = statistics.moments(state, key)
                if x.shape[1:] != mean.shape:
                    return np.inf
                if undone and key in undone and undone[key].shape == x.shape:
                    mean, variance = _before(undone[key], mean, variance, _count(running[key]))
                x = statistics.normalised(state, x, mean, variance)
            seen = _last_frame(self.seen[key], x.shape)
            if seen.shape != x.shape:
                return np.inf
            gaps.append(np.ravel((x.astype(np.float64) - seen) / (1 + np.abs(seen.astype(np.float64)))))
        return float(np.sqrt(np.mean(np.concatenate(gaps) ** 2))) if gaps else np.inf


def _count(running: Data) -> float:
    count = dig(running, "count", default=0)
    return float(count if isinstance(count, int | float) else count.read())


def _before(batch: Array, mean: Array, variance: Array, count: float) -> tuple[Array, Array]:
    """The mean and the variance as they were before this batch was added."""
    with np.errstate(all="ignore"):
        earlier = (mean * count - batch.sum(0, np.float64)) / (count - len(batch))
        return earlier, (variance * count - ((batch - earlier) * (batch - mean)).sum(0)) / (
            count - len(batch)
        )


def _last_frame(stack: Array, frame: tuple[int, ...]) -> Array:
    """VecFrameStack puts the newest frame last."""
    return stack[:, *(slice(-size, None) for size in frame[1:])] if stack.ndim == len(frame) else stack


def _is_rescaled(seen: Array, raw: Array, space: object) -> bool:
    """Whether `seen` cannot be the step after `raw`, as it is in a run without VecNormalize."""
    if not isinstance(space, Box):
        return False
    if (seen.shape, seen.dtype) != (raw.shape, raw.dtype):
        return True

    def is_inside(x: Array) -> bool:
        margin = (space.high - space.low) / 10  # environments overstep their bounds a little
        return bool(((x >= space.low - margin) & (x <= space.high + margin)).all())

    return (is_inside(raw) and not is_inside(seen)) or _is_one_map(seen, raw)


def _is_one_map(seen: Array, raw: Array) -> bool:
    """Whether three or more environments show each column scaled and shifted alike."""
    y, x = (each.reshape(len(each), -1).astype(np.float64) for each in (seen, raw))
    telling = (np.diff(np.sort(x, 0), axis=0) > 0).sum(0) >= 2
    y, x = (each[:, telling] - each[:, telling].mean(0) for each in (y, x))
    slope = (x * y).sum(0) / (x * x).sum(0)
    on_a_line = np.abs(y - slope * x).max(0) < _ROUNDING * np.abs(y).max(0)
    # A clipped column leaves its line, and a clock is on one without any normaliser.
    return bool((on_a_line & (slope > 0) & (np.abs(slope - 1) > 0.01)).sum() > telling.sum() / 2)
