"""VecNormalize statistics, which Stable-Baselines3 saves apart from the policy."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from msgspec import Struct, field

from ... import ir
from ...configs.config import Config
from ...containers.blob import Blob
from ...containers.checkpoint import Checkpoint, Data, Instance, dig
from ...containers.unpickle import unpickle
from ...decisions import assume
from ...errors import RefusedError, listing, parsing
from ...ir.shapes import show
from ...ir.spaces import Box, Space
from ...ir.tensor import Tensor, derive
from ...reading import Request
from .. import gym_spaces, parts
from . import run_folder


class Normalizer(Struct, frozen=True):
    """A pickled VecNormalize, or none. `frames` is the frame stack that the run's config gives, if any."""

    name: str = ""
    state: Data = None
    frames: int | None = None
    notes: list[ir.Note] = field(default_factory=list)

    def apply(self, net: parts.PolicyBuilder, key: str, space: Space, x: ir.Value) -> ir.Value:
        statistics = self._statistics().get(key)
        if statistics is None:
            return x
        mean = dig(statistics, "mean").as_weight(f"{self.name}: mean")
        variance = parts.as_spread(dig(statistics, "var"), f"{self.name}: var")
        if mean.shape != x.shape:
            repeats = self._stacking(net, key, mean.shape, space)
            mean, variance = _tiled(mean, repeats), _tiled(variance, repeats)
        deviation = parts.deviation(variance, inside=float(dig(self.state, "epsilon", default=1e-8)))
        return net.normalise(x, mean, deviation, float(dig(self.state, "clip_obs", default=10.0)), self.name)

    def check_keys(self, observed: Collection[str]) -> None:
        if strangers := set(self._statistics()) - set(observed):
            raise RefusedError(
                f"{self.name} has statistics for {listing(sorted(strangers))}, but the policy observes "
                f"{listing(observed)}. Use the statistics that were saved with this policy."
            )

    def _statistics(self) -> dict[str, Data]:
        """The running statistics that are applied, by the name of their observation."""
        stored = dig(self.state, "obs_rms")
        if stored is None or not dig(self.state, "norm_obs", default=True):
            return {}
        if not isinstance(stored, dict):
            return {"obs": stored}
        return {key: stored[key] for key in dig(self.state, "norm_obs_keys", default=stored)}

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
        why = f"'{key}' is {frames} times as large as the statistics in {self.name}"
        remedy = f"Give --config a file with `frame_stack: {frames}`, or confirm with --expect."
        assume(net.choose, "frame_stack", f"that {frames} normalised frames are stacked", why, remedy)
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


def find_normalizer(checkpoint: Checkpoint, request: Request, is_on_policy: bool) -> Normalizer:
    """The statistics that were given, or that lie with the checkpoint.

    An on-policy model keeps its last raw observation only under VecNormalize, which shows whether that was
    used. The others always keep it.
    """
    config = run_folder.config(checkpoint.path, request)
    frames = config.get("frame_stack") if config else None
    notes = run_folder.wrapper_notes(config) if config else []
    if request.no_normalizer:
        return Normalizer(notes=notes)
    if request.normalizer:
        return Normalizer(request.normalizer.name, _load(request.normalizer, request), frames, notes)
    if "vec_normalize" in checkpoint.extras:  # a live model's own
        return Normalizer("VecNormalize", checkpoint.extras["vec_normalize"], frames, notes)
    was_normalised = is_on_policy and checkpoint.extras.get("_last_original_obs") is not None
    has_trained = "_last_original_obs" in checkpoint.extras and checkpoint.extras.get("num_timesteps")
    was_raw = is_on_policy and has_trained and not was_normalised
    if checkpoint.path and not was_raw and (found := run_folder.statistics(checkpoint.path)):
        if found.is_shared:
            warning = f"{found.path.name} is shared by the run's checkpoints, so it may be from another step"
            notes.append(ir.Note("warning", "observation", warning))
        return Normalizer(found.path.name, _load(found.path, request), frames, notes)
    said = _normalises(config) if config else None
    if not was_raw and (was_normalised if said is None else said):
        raise RefusedError(
            f"{checkpoint.name} was trained under VecNormalize, and its statistics were not found with "
            "it. Give them with --normalizer FILE, or say --normalizer none if observations were not "
            "normalised."
        )
    if not (is_on_policy or config):
        doubt = "whether VecNormalize was used; if so, give --normalizer"
        notes.append(ir.Note("unknown", "observation", doubt))
    return Normalizer(notes=notes)


def _normalises(config: Config) -> bool | None:
    """Whether a config says that observations were normalised, or None if it is not sure to know.

    Isaac Lab has `normalize_input`. rl-zoo's `normalize` is a flag, a dict, or a dict as text.
    """
    if config.has("normalize_input"):
        return bool(config.get("normalize_input"))
    setting = str(dig(config.tree, "normalize", default=False))
    if setting.lower() == "false":
        return None
    return not re.search(r"norm_obs\W+False", setting)


def _load(path: Path, request: Request) -> Data:
    request.files.add(path, "normalizer")
    with parsing(path.name, "Give the file that VecNormalize.save wrote."):
        state = unpickle(Blob.of(path.name, path))
    if not isinstance(state, Instance) or "clip_obs" not in state.attributes:
        raise RefusedError(
            f"{path.name} is not a pickled VecNormalize. Give the file that VecNormalize.save wrote."
        )
    if state.kind.name != "VecNormalize":
        raise parts.unknown("normaliser class", state.kind.name, path.name)
    return state
