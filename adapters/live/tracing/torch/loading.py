"""Loads a checkpoint into a copy of a torch module as torch does: the weights first, and then `eval()`.

Either step may run the module's own code, which can merge weights, fill a cache or set a flag.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from msgspec import Struct

from ... import torch_objects
from ...blame import call_model
from ...kinds import Live
from ...torch_copies import copy_of, in_evaluation_mode, is_same
from ...trees import to_numpy


class Loaded(Struct, frozen=True):
    """`intact` are the keys of its state_dict that still hold the checkpoint's numbers."""

    module: Live
    intact: frozenset[str]


def load(module: Live, state: Mapping[str, Live]) -> Loaded:
    copy = copy_of(module)
    call_model(copy.load_state_dict, dict(state), strict=False)
    return _compared(in_evaluation_mode(copy), state)


def as_it_is(module: Live) -> Loaded:
    """A live module has been loaded already, and may have been through `eval()` too."""
    return _compared(torch_objects.evaluation_copy(module), torch_objects.state_of(module))


def _compared(module: Live, state: Mapping[str, Live]) -> Loaded:
    now = torch_objects.state_of(module)
    return Loaded(module, frozenset(k for k, x in now.items() if k in state and is_same(x, state[k].to(x))))


def fingerprint(loaded: Loaded) -> str:
    """A hash of what a trace holds as constants: each attribute that is not one of the intact weights."""
    state = torch_objects.state_of(loaded.module)
    weights = {id(state[key]) for key in loaded.intact}
    digest = hashlib.sha256(repr(sorted(loaded.intact)).encode())
    pending = [vars(part) for part in loaded.module.modules()]
    seen = set(weights)
    while pending:
        value = pending.pop()
        if isinstance(value, str | int | float | None):
            digest.update(repr(value).encode())
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict | list | tuple):
                pending += value.values() if isinstance(value, dict) else value
            elif isinstance(value, torch.Tensor) and not value.is_meta:
                digest.update(to_numpy(value.to_dense()).tobytes())
            elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
                digest.update(value.tobytes())
    return digest.hexdigest()
