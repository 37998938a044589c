"""Live Stable-Baselines3 models."""

import io
import pickle
from pathlib import Path
from typing import NoReturn

import numpy as np
from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError
from ..formats.containers.blob import Blob
from ..formats.containers.detect import open_blob
from ..formats.containers.unpickle import unpickle
from ..ir.tensor import Array
from . import torch_objects
from .blame import blamed_on
from .kinds import Captured, Live, is_a

# Only a whole policy has one of these. Its forward gives sampled actions, which no weights reproduce.
_COMPANIONS = ("value_net", "critic", "q_net_target", "quantile_net_target")


def capture(model: Live, normalizer: Live) -> Captured:
    name, saved = f"the {type(model).__name__} model", io.BytesIO()
    model.save(saved, exclude=["tensorboard_log"])
    checkpoint = open_blob(Blob.of(name, saved.getvalue()))
    given = None if isinstance(normalizer, str | Path) else normalizer
    statistics = model.get_vec_normalize_env() if normalizer is None else given
    if statistics is not None:
        if not is_a(statistics, "stable_baselines3", "VecNormalize"):
            raise RefusedError(
                f"normalizer= is of type {type(statistics).__name__}. "
                "Give a VecNormalize, its file, or 'none'."
            )
        pickled = unpickle(Blob.of("VecNormalize", pickle.dumps(statistics)))
        checkpoint = replace(checkpoint, extras=replace(checkpoint.extras, vec_normalize=pickled))

    def reference(network: ir.Network, feeds: dict[str, Array]) -> dict[str, Array]:
        with (
            torch_objects.modes_kept(model.policy.modules()),
            blamed_on(f"predict of {name}", "Save it and export the file."),
        ):
            return {"action": _predict(model, statistics, feeds)}

    # Statistics in a file could only reach the library's own code by really unpickling them.
    return Captured(checkpoint, lambda policy: None if isinstance(normalizer, Path) else reference)


def is_whole_policy(module: Live) -> bool:
    is_policy = is_a(module, "stable_baselines3", "BasePolicy")
    return is_a(module, "sbx", "BaseJaxPolicy") or (
        is_policy and any(hasattr(module, n) for n in _COMPANIONS)
    )


def capture_policy(policy: Live) -> Captured:
    """`model.policy` is a torch module like any other, but only with a reference or samples of the user's."""
    refusal = RefusedError(
        f"the {type(policy).__name__} is a model's policy, whose forward is no deterministic network. "
        "Pass the model itself, not model.policy."
    )
    if is_a(policy, "sbx", "BaseJaxPolicy"):  # its weights are not torch's
        raise refusal

    def no_reference(_: str | None) -> NoReturn:
        raise refusal

    return torch_objects.capture(policy)._replace(reference=no_reference, model=None)


def _normalised(statistics: Live, observation: Live) -> Live:
    """Each frame normalised by itself, since a VecFrameStack may wrap the VecNormalize."""
    if not isinstance(observation, dict):
        axis, count = _stacking(statistics.observation_space.shape, observation)
        return np.concatenate([statistics.normalize_obs(x) for x in np.split(observation, count, axis)], axis)
    axes, frames = {}, {}
    for key, x in observation.items():
        axes[key], count = _stacking(statistics.observation_space[key].shape, x)
        frames[key] = np.split(x, count, axes[key])
    done = [statistics.normalize_obs({key: frames[key][i] for key in frames}) for i in range(count)]
    return {key: np.concatenate([frame[key] for frame in done], axes[key]) for key in frames}


def _stacking(frame: tuple[int, ...], batch: Array) -> tuple[int, int]:
    """The axis of a batch along which frames lie, and their number."""
    count = batch[0].size // int(np.prod(frame))
    if count == 1:
        return 0, 1
    return 1 + int(np.argmax(np.divide(batch.shape[1:], frame))), count


def _predict(model: Live, statistics: Live, feeds: dict[str, Array]) -> Array:
    actions, state = [], None
    for t in range(len(next(iter(feeds.values())))):
        now = {name: values[t] for name, values in feeds.items()}
        observation = now if hasattr(model.observation_space, "spaces") else now["obs"]
        observation = observation if statistics is None else _normalised(statistics, observation)
        action, state = model.predict(observation, state, deterministic=True)
        actions.append(action)
    return np.stack(actions)
