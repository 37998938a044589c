"""The settings that a training script saved beside the weights, and whether a spec still agrees with them."""

import hashlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

from ...errors import RefusedError
from ...ir import activations
from ...ir.tensor import Tensor
from ..containers.checkpoint import Checkpoint, Data, Global, Instance, Keys, leaves
from ..containers.pretrained import CONFIG as CONFIG
from .layers import parent
from .models import is_module
from .names import role

Setting: TypeAlias = bool | int | float | str | list[bool | int | float | str] | None

# The keys under which training scripts save a constructor's arguments, the most particular first.
_KEYS = (
    "init_args", "init_kwargs", "model_args", "model_kwargs", "model_config", "hparams", "hyper_parameters",
    "hyperparameters", "hyperparams", "kwargs", "config", "cfg", "args",
)  # fmt: skip
_PRETRAINED = r"(pytorch_|diffusion_pytorch_|flax_)?model\.(safetensors|bin|msgpack)"
_WIDTH = r"size|dim|width|hidden|features|channel|unit"
# The sections whose settings are another object's, whatever they are called.
_OF_TRAINING = r"(?i)(^|/)\w*(optim|sched|scaler|callbacks|loops|logger)\w*/"
# What transformers and LeRobot write of the saving and the training, and of labels and generation.
_OF_THE_FOLDER = (
    r"config\.json/(_|(torch_)?dtype$|\w*version$|use_cache|id2label|label2id|task_specific|problem_type"
    r"|\w*drop|(.*/)?device$|repo_id|pretrained_(path|revision)|push_to_hub|optimizer_|scheduler_warmup)"
)
_OF_A_NORM = {"scale", "weight", "bias", "mean", "var"}
_GRAPHS = ("keras", "torchscript", "torch.export")
_MOST_ITEMS = 64
_MOST_DEPTH = 4  # of a module within a module


def tables(checkpoint: Checkpoint) -> Iterator[dict[Data, Data]]:
    """Each dict that may hold a constructor's arguments, the likeliest first."""
    top = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    saved = [*(top.get(key) for key in _KEYS), checkpoint.extras.header]
    for table in saved:
        if isinstance(table, Instance):
            table = table.entries or table.attributes
        if isinstance(table, dict):
            yield from (table[key] for key in ("model", "network") if isinstance(table.get(key), dict))
            yield table
    yield {key: x for key, x in top.items() if key in _KEYS or isinstance(x, str | int | float)}


def by_path(tree: Data, source: str) -> dict[str, Setting]:
    """The plain values in a tree, however deep they lie. A class or a function counts as its name."""
    found: dict[str, Setting] = {}
    for keys, value in leaves(tree, source, _is_no_table):
        if isinstance(value, Tensor) and value.ndim < 2 and value.size <= _MOST_ITEMS and "." not in keys[-1]:
            value = None if value.is_complex else value.read().tolist()
        elif isinstance(value, Global):
            value = value.name
        if isinstance(value, int | float | str | list | tuple | None):
            found["/".join(keys).lower()] = list(value) if isinstance(value, tuple) else value
    return found


def _is_no_table(keys: Keys, node: Data) -> bool:
    """Whether it is an optimiser's state, a module, a state_dict or a layer's weights."""
    if isinstance(node, Instance):
        return is_module(node) or node.kind.module.startswith(("optax", "torch.optim"))
    if not isinstance(node, dict):
        return False
    ranks = [x.ndim if isinstance(x, Tensor) else 0 for x in node.values()]
    is_norm = bool(keys) and node.keys() <= _OF_A_NORM and all(ranks)
    return "param_groups" in node or is_norm or any(rank > 1 for rank in ranks)


def _attributes(module: Data, depth: int = 0) -> dict[Data, Data]:
    """The plain ones of a pickled module, and under their names those of its children."""
    held = {} if module.kind.module.startswith("torch.") else module.attributes
    found = {name: x for name, x in held.items() if str(name)[:1] != "_" and not isinstance(x, Tensor)}
    children = module.attributes["_modules"].items() if depth < _MOST_DEPTH else ()
    return found | {name: _attributes(x, depth + 1) for name, x in children if is_module(x)}


def saved(checkpoint: Checkpoint, model_config: Data, run_config: Data) -> dict[str, Setting]:
    """Each saved value by its path in lower case. Where two have one path, the likelier one speaks."""
    is_tree = isinstance(checkpoint.tree, dict) and not checkpoint.format.startswith(_GRAPHS)
    sections = {key: x for key, x in checkpoint.tree.items() if isinstance(key, str)} if is_tree else {}
    found: dict[str, Setting] = {}
    parts = [{key: x} for key, x in sections.items()]
    modules = [_attributes(x) for x in (checkpoint.tree, *sections.values()) if is_module(x)]
    for table in (*modules, *tables(checkpoint), *parts, model_config, run_config):
        found = by_path(table or {}, checkpoint.name) | found
    return found | by_path({CONFIG: model_config or {}}, CONFIG)


def of_the_model(config: Data) -> dict[str, Setting]:
    """Those of a config of transformers that bear on the forward, by their own names."""
    found = by_path(config, CONFIG)
    return {path: x for path, x in found.items() if not re.match(_OF_THE_FOLDER, f"{CONFIG}/{path}")}


def named(name: str, settings: Mapping[str, Setting]) -> list[Setting]:
    """What was saved under a name: at the top of a table, or else for the actor, or else anywhere."""
    if (name := name.lower()) in settings:
        return [settings[name]]
    paths = [x for x in settings if x.endswith(f"/{name}") and not re.search(_OF_TRAINING, x)]
    for wanted in ("actor", "shared"):
        if found := [settings[path] for path in paths if role(parent(path)) == wanted]:
            return found
    return []


def is_width(name: str, value: Setting, sizes: Collection[int]) -> bool:
    """Whether the shapes of the weights show it. The sizes of heads, kernels and windows may only seem to."""
    numbers = value if isinstance(value, list) else [value]
    is_named = re.search(_WIDTH, name) and not re.search(
        r"head|group|window|pool|kernel|step|chunk|bin", name
    )
    return bool(is_named) and all(type(number) is int and number in sizes for number in numbers)


def is_activation(value: Setting) -> bool:
    return _activation(value) is not None


def _activation(value: Setting) -> object:
    """Stable-Baselines3 saves a class as `<class 'torch.nn.Tanh'>`."""
    return activations.lookup(value.removesuffix("'>")) if isinstance(value, str) else None


def to_write(
    listed: Mapping[str, Setting],
    settings: Mapping[str, Setting],
    checkpoint: Checkpoint,
    words: Collection[str],
) -> dict[str, Setting]:
    """For a spec: these settings, and all of a config.json that was saved with the model."""
    is_folder = checkpoint.path and checkpoint.path.is_dir() and checkpoint.format in ("safetensors", "torch")
    is_models = is_folder or f"{CONFIG}/model_type" in settings or re.match(_PRETRAINED, checkpoint.name)
    paths = [
        x for x in settings if is_models and x.startswith(f"{CONFIG}/") and not re.match(_OF_THE_FOLDER, x)
    ]
    every = {name: x for name, x in listed.items() if f"{CONFIG}/{name}" not in paths}
    every |= {path: settings[path] for path in paths}
    return {path: public(x, words) for path, x in every.items()}


def public(value: Data, words: Collection[str]) -> Data:
    """A text that is not among the `words` of the code may be a path or a token, so it is hashed."""
    if isinstance(value, list | tuple):
        return type(value)(public(item, words) for item in value)
    if isinstance(value, dict):
        return {key: public(item, words) for key, item in value.items()}
    is_private = isinstance(value, str) and value not in words and not is_activation(value)
    return _digest(value) if is_private else value


def _digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.lower().encode(errors='replace')).hexdigest()[:16]}"


def is_same(first: Setting, second: Setting) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, list) and isinstance(second, int | float):  # a limit, saved for each action
        return bool(first) and all(is_same(item, second) for item in first)
    if isinstance(first, str) and isinstance(second, str):
        is_alias = is_activation(first) and _activation(first) == _activation(second)
        return is_alias or second.lower() in (first.lower(), _digest(first))
    if isinstance(first, int | float) and isinstance(second, int | float):  # one may have been a float32
        return math.isclose(first, second, rel_tol=1e-6) or repr(first) == repr(second)
    return first == second


def check(
    wanted: Mapping[str, Setting], settings: Mapping[str, Setting], source: str, spec_name: str
) -> None:
    """Refuse a checkpoint that saved other values than those which a spec was traced with."""
    has_config = any(path.startswith(f"{CONFIG}/") for path in settings)
    changed = []
    for path, value in wanted.items():
        found = named(path, settings)
        if found and not any(is_same(x, value) for x in found):
            changed.append(f"'{path}' is {found[0]!r:.60} in the checkpoint, not {value!r:.60}")
        elif not found and has_config and path.startswith(f"{CONFIG}/"):
            changed.append(f"'{path}' was {value!r:.60}, and is gone or has parts now")
    if changed:
        raise RefusedError(
            f"{spec_name} was traced with other hyperparameters than {source} saved. Write it again "
            "with `inspect --model ... --write-spec`, or delete from its `hyperparameters` any that the "
            "forward does not depend on.",
            *changed,
        )
