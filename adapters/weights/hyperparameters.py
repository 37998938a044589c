"""The settings that a training script saved beside the weights, and whether a spec still agrees with them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from ..containers.checkpoint import Checkpoint, Data, Instance, leaves
from ..errors import RefusedError
from ..ir.tensor import Tensor

Setting: TypeAlias = bool | int | float | str | list[bool | int | float | str] | None

# The keys under which training scripts save a constructor's arguments, the most particular first.
_KEYS = (
    "init_args", "init_kwargs", "model_args", "model_kwargs", "model_config", "hparams", "hyper_parameters",
    "hyperparameters", "hyperparams", "kwargs", "config", "cfg", "args",
)  # fmt: skip
CONFIG = "config.json"
_PRETRAINED = r"(pytorch_|diffusion_pytorch_|flax_)?model\.(safetensors|bin|msgpack)"
# Heads, groups and windows are sizes that no weight's shape need show.
_SIZE = r"(?i)^(?!.*(head|group|window|pool|patch|pad|chunk)).*(size|dim|width|hidden|features|channel|unit)"
_OF_TRAINING = (
    r"(?i)(^|_)(lr|seed|device|cuda|gpus?|epochs?|batch|workers|dir|path|name|optimi[sz]er|scheduler|loss|version"
    r"|verbose|pretrained|momentum|coef|smoothing)(_|$)|learning_?rate|weight_?decay|warm_?up|drop|^init"
)
# What transformers writes of the saving, and of labels and generation.
_OF_A_FOLDER = r"^config\.json/(_|(torch_)?dtype$|use_cache|id2label|label2id|task_specific|problem_type)"


def tables(checkpoint: Checkpoint) -> Iterator[dict[Data, Data]]:
    """Each dict that may hold a constructor's arguments, the likeliest first."""
    top = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    saved = [*(top.get(key) for key in _KEYS), checkpoint.extras.get("header")]
    for table in saved:
        if isinstance(table, Instance):
            table = table.entries or table.attributes
        if isinstance(table, dict):
            yield from (table[key] for key in ("model", "network") if isinstance(table.get(key), dict))
            yield table
    yield {key: x for key, x in top.items() if key in _KEYS or isinstance(x, str | int | float)}


def by_path(table: Mapping[Data, Data], source: str) -> dict[str, Setting]:
    """The plain values in a table, however deep they lie."""
    found: dict[str, Setting] = {}
    for keys, value in leaves(table, source):
        if isinstance(value, Tensor) and value.shape == ():
            value = value.read().item()
        elif isinstance(value, tuple):
            value = list(value)
        if isinstance(value, int | float | str | list | None):
            found["/".join(keys)] = value
    return found


def saved(checkpoint: Checkpoint, config: Mapping[Data, Data]) -> dict[str, Setting]:
    """Each saved value by its path in lower case. `config` is the checkpoint's config.json.

    Where tables disagree, the likeliest one speaks.
    """
    found: dict[str, Setting] = {}
    for table in (*tables(checkpoint), config):
        found = {path.lower(): value for path, value in by_path(table, checkpoint.name).items()} | found
    return found | {f"{CONFIG}/{path}".lower(): x for path, x in by_path(config, CONFIG).items()}


def may_matter(path: str, value: Setting) -> bool:
    """Whether a setting may change the answers, and would not show in the shapes of the weights."""
    name = path.rpartition("/")[2]
    numbers = value if isinstance(value, list) else [value]
    is_size = re.search(_SIZE, name) and all(type(number) is int for number in numbers)
    return not is_size and not re.search(_OF_TRAINING, name) and not re.search(_OF_A_FOLDER, path)


def of_folder(checkpoint: Checkpoint, config: Mapping[Data, Data]) -> dict[str, Setting]:
    """All of a config.json that was saved with the model. A run's own config has much else in it."""
    is_models = "model_type" in config or "architectures" in config or re.match(_PRETRAINED, checkpoint.name)
    is_folder = checkpoint.path and checkpoint.path.is_dir() and checkpoint.format in ("safetensors", "torch")
    settings = by_path(config, CONFIG) if is_models or is_folder else {}
    return {f"{CONFIG}/{path}": x for path, x in settings.items() if may_matter(f"{CONFIG}/{path}", x)}


def is_same(first: Setting, second: Setting) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, str) and isinstance(second, str):
        return first.lower() == second.lower()
    if isinstance(first, int | float) and isinstance(second, int | float):  # one may have been a float32
        return math.isclose(first, second, rel_tol=1e-6) or repr(first) == repr(second)
    return first == second


def check(wanted: Mapping[str, Setting], found: Mapping[str, Setting], source: str, spec_name: str) -> None:
    """Refuse a checkpoint that saved other values than those which a spec was traced with."""
    has_config = any(path.startswith(f"{CONFIG}/") for path in found)
    changed = []
    for path, value in wanted.items():
        if path.lower() in found and not is_same(found[path.lower()], value):
            changed.append(f"'{path}' is {found[path.lower()]!r:.60} in the checkpoint, not {value!r:.60}")
        elif path.lower() not in found and has_config and path.startswith(f"{CONFIG}/"):
            changed.append(f"'{path}' was {value!r:.60}, and is gone or has parts now")
    if changed:
        raise RefusedError(
            f"{spec_name} was traced with other hyperparameters than {source} saved. Write it again "
            "with `inspect --model ... --write-spec`, or delete from its `hyperparameters` any that the "
            "forward does not depend on.",
            *changed,
        )
