"""Spaces from pickled gym and gymnasium objects, and from RLlib's serialised form."""

import base64
import zlib

import numpy as np

from .. import limits
from ..errors import RefusedError
from ..formats.containers.blob import Blob
from ..formats.containers.checkpoint import Data, Instance, dig
from ..formats.containers.npz import read_array
from ..ir.spaces import Box, Discrete, MultiBinary, Space, Spaces
from ..ir.tensor import Array, Tensor


def array(stored: Data) -> Array:
    """Numbers from a tensor, from plain data, or from RLlib's text: base64, then zlib, then .npy."""
    if isinstance(stored, str):
        data = zlib.decompressobj().decompress(base64.b64decode(stored), limits.TEXT_BYTES.most)
        stored = read_array(Blob.of("a serialised array", data))
    if isinstance(stored, list | tuple) and not all(
        isinstance(item, int | float | Tensor) for item in stored
    ):
        raise ValueError("an array is a nested list")
    if isinstance(stored, list | tuple):
        return np.array([item.read() if isinstance(item, Tensor) else item for item in stored])
    return stored.read() if isinstance(stored, Tensor) else np.asarray(stored)


def leaves(space: Data, lone: str, is_sorted: bool = False, name: str = "") -> Spaces:
    """A space's parts by port name: `lone` for a simple one, keys for a Dict, `lone_0` on for a Tuple."""
    limits.NESTING.check(name.count("."), "a space")
    kind = _kind(space)
    if kind not in ("dict", "tuple"):
        return {name or lone: _leaf(space, kind)}
    parts = dig(space, "spaces")
    keys: list[Data] = (
        list(range(len(parts))) if kind == "tuple" else sorted(parts) if is_sorted else list(parts)
    )
    found: Spaces = {}
    for key in keys:
        own = f"{name}.{key}" if name else key if kind == "dict" else f"{lone}_{key}"
        found |= leaves(parts[key], lone, is_sorted, own)
        limits.OPERATIONS.check(len(found), "a space")
    return found


def _kind(space: Data) -> str:
    return str(space.kind.name if isinstance(space, Instance) else space["space"]).lower().replace("-", "")


def _leaf(space: Data, kind: str) -> Space:
    if kind == "box":
        low, high = array(dig(space, "low")), array(dig(space, "high"))
        return Box(low.astype(np.float64), high.astype(np.float64).reshape(low.shape), low.dtype.name)
    if kind == "discrete":
        return Discrete((int(array(dig(space, "n"))),), True, int(array(dig(space, "start", default=0))))
    if kind == "multibinary":
        return MultiBinary(tuple(np.ravel(array(dig(space, "n"))).tolist()))
    starts = np.unique(array(dig(space, "start", default=0)))
    if kind == "multidiscrete" and (sizes := array(dig(space, "nvec"))).ndim == 1 and len(starts) == 1:
        return Discrete(tuple(sizes.tolist()), start=int(starts[0]))
    raise RefusedError(
        f"the policy has a {kind} space of a kind that is not supported. Box, Discrete, flat MultiDiscrete, "
        "MultiBinary, Dict and Tuple are; for others use the library's own export."
    )
