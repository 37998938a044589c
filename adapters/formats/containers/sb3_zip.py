"""Stable-Baselines3's zip: JSON with pickled values, beside torch files. SBX pickles its weights in there."""

import base64
import json

from ...errors import RefusedError
from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras, dig
from .torch_file import read_nested
from .unpickle import unpickle

# The other pickled values are schedules and buffers, which can be large and say nothing of the policy.
_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")
# Where a Flax train state keeps arrays, and what each adds to the name of its network.
_COLLECTIONS = {"params": "", "target_params": "_target", "batch_stats": "_batch_stats"}


def read(archive: Archive) -> Checkpoint:
    data = json.loads(archive.member("data").read())
    data |= {key: decoded(data[key], f"{key} in {archive.name}") for key in _NEEDED if key in data}
    if "policy.pth" in archive:
        weights = read_nested(archive.member("policy.pth")).tree
    elif "policy" in data:
        data["policy"] = decoded(data["policy"], f"policy in {archive.name}")
        weights = _flax_weights(data["policy"])
    else:
        raise RefusedError(
            f"{archive.name} is a Stable-Baselines3 zip without its policy. Save the model again, and do not "
            "exclude `policy`."
        )
    return Checkpoint(archive.name, "stable-baselines3", weights, ordered=True, extras=Extras(settings=data))


def decoded(value: Data, name: str) -> Data:
    """An entry of the zip's JSON, unpickled if it was pickled."""
    if isinstance(value, dict) and ":serialized:" in value:
        return unpickle(Blob.of(name, base64.b64decode(value[":serialized:"])))
    return value


def _flax_weights(policy: Data) -> dict[str, Data]:
    """The arrays of each train state: `actor_state` gives `actor`, `actor_target` and so on."""
    weights = {}
    for name, state in policy.attributes.items():
        for collection, suffix in _COLLECTIONS.items():
            if name.endswith("_state") and (arrays := dig(state, collection)):
                weights[name.removesuffix("_state") + suffix] = dig(arrays, "params", default=arrays)
    return weights
