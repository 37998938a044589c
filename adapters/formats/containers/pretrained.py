"""A folder that `save_pretrained` wrote, as transformers, sentence-transformers and LeRobot lay it out."""

import json
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ...errors import RefusedError, parsing
from ...files import Files, is_safe_name
from .blob import Blob
from .checkpoint import Checkpoint, Data

CONFIG, MODULES = "config.json", "modules.json"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
PREPROCESSOR = "policy_preprocessor.json"
_ADAPTER = "adapter_config.json"
_OF_SENTENCES = "config_sentence_transformers.json"


def weights_in(folder: Path) -> Path | None:
    """Of a folder that has a config. Other files of tensors may lie beside them."""
    found = (folder / name for name in _WEIGHTS if (folder / name).exists())
    return next(found, None) if (folder / CONFIG).exists() else None


def of_a_step(step: Path) -> Path:
    """LeRobot keeps the model of a step in a folder beside the optimiser's. Any other step is its model."""
    model, averaged = step / "pretrained_model", step / "pretrained_model_ema"
    if not (model / CONFIG).exists():
        return step
    if averaged.is_dir():
        raise RefusedError(
            f"{step.name} holds two policies: the trained weights in {model.name}, and their moving average "
            f"in {averaged.name}. Point --checkpoint at one of these folders."
        )
    return model


def folder_of(checkpoint: Path) -> Path | None:
    """The folder itself, or that of its file of weights."""
    if checkpoint.is_dir():
        return checkpoint
    return checkpoint.parent if checkpoint.name.removesuffix(".index.json") in _WEIGHTS else None


def library_of(checkpoint: Path) -> str | None:
    """The one that would open it."""
    folder = folder_of(checkpoint)
    if folder is None or not (folder / CONFIG).is_file():
        return None
    if (folder / MODULES).is_file():
        return "sentence_transformers"
    try:
        config = _json(folder / CONFIG)
    except RefusedError:
        return None
    keys = config.keys() if isinstance(config, dict) else set()
    if {"type", "input_features"} <= keys:
        return "lerobot"
    return "transformers" if "model_type" in keys else None


def has_parts(folder: Path) -> bool:
    """Whether more than its config says what the model computes."""
    return (folder / MODULES).is_file() or (
        (folder / PREPROCESSOR).is_file() and library_of(folder) == "lerobot"
    )


def require_no_adapter(checkpoint: Path) -> None:
    """The library adds a PEFT adapter that lies beside the weights, so these alone are another model."""
    if (folder := folder_of(checkpoint)) and (folder / _ADAPTER).is_file():
        raise RefusedError(
            f"{folder.name} has a PEFT adapter, which is not applied, so the export would be the base model. "
            "Merge it with the model's merge_and_unload(), and save that to a new folder. For the base "
            f"model, move {_ADAPTER} away."
        )


def module_folders(folder: Path) -> list[str]:
    """The folder of each module of a sentence-transformers model. The first is usually this one, as ""."""
    if not (folder / MODULES).is_file():
        return []
    with parsing(MODULES):
        places = [str(module["path"]) for module in _json(folder / MODULES)]
    if unsafe := [place for place in places if place and not is_safe_name(place)]:
        raise RefusedError(f"{MODULES} names the folder '{unsafe[0]}', outside the model, which is not read.")
    return places


def with_modules(first: Checkpoint, folder: Path, open_file: Callable[[Path], Checkpoint]) -> Checkpoint:
    """With the weights of each module that has a folder of its own, under that folder's name."""
    tree = first.tree
    for place in filter(None, module_folders(folder)):
        if path := weights_in(folder / place):
            own = {f"{place}.{key}": x for key, x in open_file(path).tree.items() if key != "__metadata__"}
            tree = {**tree, **own}
    return replace(first, tree=tree)


def settings(folder: Path, files: Files) -> dict[str, Data]:
    """The config, with the kind and the config of each module of sentence-transformers or step of LeRobot."""

    def read(name: str) -> Data:
        return _json(files.add(folder / name, "config", name).path) if (folder / name).is_file() else {}

    config = read(CONFIG)
    if not isinstance(config, dict):
        raise RefusedError(f"{CONFIG} holds no settings. Correct it.")
    if library_of(folder) == "lerobot":
        from . import lerobot_folder

        return config | lerobot_folder.settings(folder, files)
    if not (places := module_folders(folder)):
        return config
    with parsing(MODULES):
        kinds = [str(module["type"]).rpartition(".")[2] for module in read(MODULES)]
        modules = {place: read(f"{place}/{CONFIG}") for place in places if place}
        whole = {"modules": kinds, "truncate_dim": read(_OF_SENTENCES).get("truncate_dim")}
    return config | modules | whole


def _json(path: Path) -> Data:
    with parsing(path.name, "Correct it."):
        return json.loads(Blob.of(path.name, path).small_bytes())
