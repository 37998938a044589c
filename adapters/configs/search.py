"""Looks for the config that a run left near its checkpoint."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ..containers import text
from ..containers.checkpoint import Data
from ..containers.steps import step_of
from ..decisions import Basis
from ..errors import RefusedError, listing, parsing
from ..files import Files
from .config import Config

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_LAYOUTS = (
    "params/agent.yaml",
    ".hydra/config.yaml",
    "files/config.yaml",
    "wandb/latest-run/files/config.yaml",
)
_LARGEST = 1 << 20  # anything larger is a log or a data set
_TELLING = re.compile(r"act|hidden|layer|nonlin", re.IGNORECASE)
_SETTINGS = ("activation", "final_activation", "depth", "width")


def read_config(path: Path, files: Files) -> Config:
    files.add(path, "config")
    with parsing(path.name, "Correct it."):
        tree = text.parse(text.read_text(path), path.name)
    if not isinstance(tree, dict):
        raise RefusedError(f"{path.name} holds no settings. Give --config the run's YAML, JSON or TOML file.")
    return Config(path.name, Basis.CONFIG, tree)


def find_config(checkpoint: Path, files: Files, is_wanted: Callable[[Config], bool]) -> Config | None:
    """The nearest config that is wanted. Several at one distance must agree."""
    for folder in _folders(checkpoint):
        candidates = [(path, config) for path, config in _configs(folder) if is_wanted(config)]
        named = [(path, config) for path, config in candidates if path.stem == checkpoint.stem]
        candidates = named or candidates
        if len({repr([_value(config, setting) for setting in _SETTINGS]) for _, config in candidates}) > 1:
            raise RefusedError(
                f"several configs lie beside {checkpoint.name} and they differ: "
                f"{listing(path.name for path, _ in candidates)}. Choose with --config, or use --no-config."
            )
        if candidates:
            return Config(
                candidates[0][0].name, Basis.FOUND_CONFIG, read_config(candidates[0][0], files).tree
            )
    return None


def _value(config: Config, setting: str) -> Data:
    try:
        return (config.setting(setting) or ("", None))[1]
    except RefusedError:
        return config.name


def _folders(checkpoint: Path) -> list[Path]:
    """The checkpoint's folder and its parent. A step's folder counts as part of its run's."""
    own = checkpoint if checkpoint.is_dir() else checkpoint.parent
    is_step = checkpoint.is_dir() and step_of(checkpoint) is not None
    return [own, own.parent, own.parent.parent] if is_step else [own, own.parent]


def _configs(folder: Path) -> Iterator[tuple[Path, Config]]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(_SUFFIXES))  # noqa: PTH208
    except OSError:
        return
    for path in (folder / name for name in (*names, *_LAYOUTS)):
        try:
            with parsing(path.name):
                if not path.is_file() or path.stat().st_size > _LARGEST:
                    continue
                content = text.read_text(path)
                if (
                    "ckpt2onnx-" in content
                    or path.name.endswith(".index.json")
                    or not _TELLING.search(content)
                ):
                    continue
                config = Config(path.name, Basis.FOUND_CONFIG, text.parse(content, path.name))
                if not isinstance(config.tree, dict) or _is_spec(config.tree):
                    continue
                config.describes_network()
        except RefusedError:
            continue  # a stray file that nobody asked for is no reason to refuse
        yield path, config


def _is_spec(tree: Data) -> bool:
    layers = tree.get("layers")
    return isinstance(layers, list) and any(isinstance(layer, dict) and "op" in layer for layer in layers)
