"""A pickled VecNormalize: how to know one, and what it does to an observation."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ...errors import RefusedError, parsing
from ...formats.containers.blob import Blob
from ...formats.containers.checkpoint import Data, Instance, dig
from ...formats.containers.unpickle import unpickle
from ...ir.tensor import Array, Tensor
from .. import parts

# Batches by the name of their observation.
Observations: TypeAlias = Mapping[str, Array]

_HEAD_BYTES = 512


def is_saved_in(path: Path) -> bool:
    """Whether a file begins as VecNormalize.save writes it. A subclass shows by its first attributes."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    is_subclass = b"num_envs" in head and b"observation_space" in head
    return head.startswith(b"\x80") and (b"VecNormalize" in head or is_subclass)


def load(path: Path) -> Instance | None:
    """What a file holds, if that is a VecNormalize or a subclass."""
    with parsing(path.name, "Give --normalizer the file that VecNormalize.save wrote, or say `none`."):
        blob = Blob.of(path.name, path)
        state = unpickle(blob) if blob.head(1) == b"\x80" else None
    return state if isinstance(state, Instance) and "clip_obs" in state.attributes else None


def checked(state: Instance | None, name: str) -> Instance:
    if state is None:
        raise RefusedError(
            f"{name} is not a pickled VecNormalize. Give the file that VecNormalize.save wrote."
        )
    if state.kind.name != "VecNormalize":
        raise parts.unknown("normaliser class", state.kind.name, name)
    return state


def running(state: Data) -> dict[str, Data]:
    """The running statistics that are applied, by the name of their observation."""
    stored = dig(state, "obs_rms")
    if stored is None or not dig(state, "norm_obs", default=True):
        return {}
    if not isinstance(stored, dict):
        return {"obs": stored}
    return {key: stored[key] for key in dig(state, "norm_obs_keys", default=stored)}


def epsilon(state: Data) -> float:
    return float(dig(state, "epsilon", default=1e-8))


def clip(state: Data) -> float:
    return float(dig(state, "clip_obs", default=10.0))


def moments(state: Data, key: str) -> tuple[Array, Array]:
    """The mean and the variance of one observation."""
    stored = running(state)[key]
    return dig(stored, "mean").exact(), dig(stored, "var").exact()


def normalised(state: Data, x: Array, mean: Array, variance: Array) -> Array:
    """As `normalize_obs`. Where `x` is a stack of frames, each is normalised by itself."""
    repeats = [whole // part for whole, part in zip(x.shape[x.ndim - mean.ndim :], mean.shape, strict=True)]
    with np.errstate(all="ignore"):
        scaled = (x - np.tile(mean, repeats)) / np.tile(np.sqrt(variance + epsilon(state)), repeats)
    return np.asarray(np.clip(scaled, -clip(state), clip(state)), np.float32)


def observations(stored: Data) -> dict[str, Array]:
    """A saved batch of observations. It is empty if none was saved."""
    named = stored if isinstance(stored, dict) else {"obs": stored}
    return {key: x.read() for key, x in named.items() if isinstance(x, Tensor) and x.ndim and x.size}
