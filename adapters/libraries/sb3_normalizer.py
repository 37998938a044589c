"""VecNormalize statistics, which Stable-Baselines3 saves apart from the policy, and rl-zoo's layout."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from msgspec import Struct, field

from .. import ir
from ..configs.config import Config
from ..configs.search import read_config
from ..containers.blob import Blob
from ..containers.checkpoint import Checkpoint, Data, Instance, dig
from ..containers.unpickle import unpickle
from ..errors import RefusedError, listing, parsing
from ..ir.tensor import Tensor, derive
from ..reading import Request
from . import parts

_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")


class Normalizer(Struct, frozen=True):
    """A pickled VecNormalize, or none, with what the run's config says happened round it."""

    name: str = ""
    state: Data = None
    frames: int = 1
    notes: list[ir.Note] = field(default_factory=list)

    def apply(self, net: parts.PolicyBuilder, key: str, x: ir.Value) -> ir.Value:
        statistics = dig(self.state, "obs_rms") if dig(self.state, "norm_obs", default=True) else None
        if isinstance(statistics, dict):
            statistics = statistics.get(key)
        if statistics is None:
            return x
        mean, variance = (
            self._stacked(dig(statistics, part).as_weight(f"{self.name}: {part}")) for part in ("mean", "var")
        )
        deviation = parts.deviation(variance, inside=float(dig(self.state, "epsilon", default=1e-8)))
        return net.normalise(x, mean, deviation, float(dig(self.state, "clip_obs", default=10.0)), self.name)

    def check_keys(self, observed: Collection[str]) -> None:
        statistics = dig(self.state, "obs_rms")
        keys = statistics if isinstance(statistics, dict) else ["obs"] if statistics else []
        if strangers := set(keys) - set(observed):
            raise RefusedError(
                f"{self.name} has statistics for {listing(sorted(strangers))}, but the policy observes "
                f"{listing(observed)}. Use the statistics that were saved with this policy."
            )

    def _stacked(self, tensor: Tensor) -> Tensor:
        """Frames are stacked after they are normalised, so each has the same statistics."""
        if self.frames == 1:
            return tensor
        shape = (*tensor.shape[:-1], tensor.shape[-1] * self.frames)
        return derive(shape, lambda x: np.tile(x, self.frames), tensor)


def find_normalizer(checkpoint: Checkpoint, request: Request) -> Normalizer:
    found = _near(checkpoint.path) if checkpoint.path else None
    config = _zoo_config(checkpoint.path, request)
    frames = int(config.get("frame_stack", 1)) if config else 1
    notes = _wrapper_notes(config, frames) if config else []
    is_on_policy = any(str(key).startswith("action_net") for key in checkpoint.tree)
    # Off-policy algorithms always keep this, so only for the others does it show a VecNormalize.
    was_normalised = checkpoint.extras.get("_last_original_obs") is not None and is_on_policy
    was_raw = (
        is_on_policy
        and checkpoint.extras.get("_last_original_obs", "") is None
        and checkpoint.extras.get("num_timesteps")
    )
    path = request.normalizer or (None if request.no_normalizer or was_raw else found)
    if path is None and not request.no_normalizer and "vec_normalize" in checkpoint.extras:
        return Normalizer("VecNormalize", checkpoint.extras["vec_normalize"], frames, notes)
    if path is None:
        setting = str(config.get("normalize", False)) if config else "False"
        is_needed = was_normalised or (setting != "False" and not re.search(r"norm_obs\W+False", setting))
        if is_needed and not request.no_normalizer:
            raise RefusedError(
                f"{checkpoint.name} was trained under VecNormalize, and its statistics were not found with "
                "it. Give them with --normalizer FILE, or say --normalizer none if observations were not "
                "normalised."
            )
        if not (is_on_policy or config or request.no_normalizer):
            notes.append(
                ir.Note("unknown", "observation", "whether VecNormalize was used; if so, give --normalizer")
            )
        return Normalizer(notes=notes)
    if (
        path == found
        and request.normalizer is None
        and checkpoint.path
        and path.name in _NAMES
        and path.parent.name != checkpoint.path.stem
    ):
        warning = f"{path.name} is shared by the run's checkpoints, so it may be from another step"
        notes.append(ir.Note("warning", "observation", warning))
    return Normalizer(path.name, _load(path, request), frames, notes)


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


def _zoo_folder(model: Path) -> Path | None:
    """rl-zoo keeps a run's settings and statistics in a folder named after the environment."""
    if (model.parent / model.stem).is_dir():
        return model.parent / model.stem
    is_zoo_name = re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem)
    runs = sorted(path.parent for path in model.parent.glob("*/args.yml")) if is_zoo_name else []
    return runs[0] if len(runs) == 1 else None


def _near(model: Path) -> Path | None:
    own = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", model.stem)
    candidates = [model.with_name(f"{own}.pkl")] if own != model.stem else []
    candidates += [
        folder / name for folder in (_zoo_folder(model), model.parent) if folder for name in _NAMES
    ]
    return next((path for path in candidates if path.is_file()), None)


def _zoo_config(model: Path | None, request: Request) -> Config | None:
    if request.config:
        return read_config(request.config, request.files)
    folder = _zoo_folder(model) if model and not request.no_config else None
    return (
        read_config(folder / "config.yml", request.files)
        if folder and (folder / "config.yml").is_file()
        else None
    )


def _wrapper_notes(config: Config, frames: int) -> list[ir.Note]:
    duties = [
        f"apply the run's {key}: {dig(config.tree, key)}"
        for key in ("env_wrapper", "vec_env_wrapper")
        if dig(config.tree, key)
    ]
    if frames > 1:
        duties.append(
            f"stack the last {frames} observations; under VecNormalize, fill missing ones with its mean"
        )
    return [ir.Note("caller", "observation", duty) for duty in duties]
