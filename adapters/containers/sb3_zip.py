"""Stable-Baselines3's zip: JSON with pickled values, beside torch files."""

import base64
import json

from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint
from .torch_file import read_nested
from .unpickle import unpickle

# The other pickled values are schedules and buffers, which can be large and say nothing of the policy.
_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")


def read(archive: Archive) -> Checkpoint:
    data = json.loads(archive.member("data").read())
    for key in _NEEDED:
        if isinstance(data.get(key), dict) and ":serialized:" in data[key]:
            data[key] = unpickle(
                Blob.of(f"{key} in {archive.name}", base64.b64decode(data[key][":serialized:"]))
            )
    weights = read_nested(archive.member("policy.pth")).tree
    return Checkpoint(archive.name, "stable-baselines3", weights, ordered=True, extras=data)
