"""Looks for the config that a run left near its checkpoint."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..containers import text
from ..containers.checkpoint import Checkpoint, Data, leaves
from ..containers.steps import step_of
from ..decisions import Basis
from ..errors import RefusedError, listing, parsing
from ..files import Files
from ..ir.tensor import Tensor
from . import ties
from .config import Config

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
LAYOUTS = (
    "params/agent.yaml",
    ".hydra/config.yaml",
    "files/config.yaml",
    "wandb/latest-run/files/config.yaml",
)
_LARGEST_STRAY = 1 << 20  # anything larger is a log or a data set
# Parts of the keys that describe a network. A log has none of them, or has them on every line.
_TELLING = re.compile(r"act(?![io])|activation|hidden|layer|nonlin", re.IGNORECASE)
_MOST_TELLING = 500
_SETTINGS = ("activation", "final_activation", "depth", "width")


class Search(Struct, frozen=True):
    """The config that was found, if any, and what the user should know of the search."""

    config: Config | None
    warnings: list[str]


def read_config(path: Path, files: Files) -> Config:
    files.add(path, "config")
    with parsing(path.name, "Correct it."):
        tree = text.read(path)
    if not isinstance(tree, dict):
        raise RefusedError(f"{path.name} holds no settings. Give --config the run's YAML, JSON or TOML file.")
    return Config(path.name, Basis.CONFIG, tree)


def find_config(
    checkpoint: Checkpoint, path: Path, files: Files, is_wanted: Callable[[Config], bool]
) -> Search:
    """The nearest config that is wanted. If one of the run's own cannot be used, the search ends there."""
    for folder in folders(path):
        configs, warnings = _read_folder(folder, path)
        wanted = {
            place: config
            for place, config in configs.items()
            if not (config.is_stray and _has_other_widths(config, checkpoint)) and is_wanted(config)
        }
        named = [place for place in wanted if ties.is_named_after(place, path)]
        best = named or [place for place, config in wanted.items() if not config.is_stray]
        if not best and not warnings:
            best = [place for place, config in wanted.items() if config.widths()]
        if not best and not warnings and wanted:
            best = list(wanted)
            warnings.append(
                f"read the settings in {best[0].name}, though nothing but its place ties it to {path.name}. "
                "Confirm it with --config, or leave it out with --no-config."
            )
        if best:
            _check_agreement({place: wanted[place] for place in best}, path)
            return Search(replace(wanted[best[0]], tree=read_config(best[0], files).tree), warnings)
        if warnings:
            return Search(None, warnings)
    return Search(None, [])


def folders(checkpoint: Path) -> list[Path]:
    """The checkpoint's folder and its parent. A step's folder counts as part of its run's."""
    own = checkpoint if checkpoint.is_dir() else checkpoint.parent
    is_step = checkpoint.is_dir() and step_of(checkpoint) is not None
    is_deeper = is_step or own.name == "milestones"  # Sample Factory's, inside its checkpoint folder
    return [own, own.parent, own.parent.parent] if is_deeper else [own, own.parent]


def candidates(folder: Path, checkpoint: Path) -> Iterator[tuple[Path, bool]]:
    """The files that may be its config, going by names and sizes, each with whether it is a stray."""
    try:
        names = set(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return
    for path in sorted(folder / name for name in names if name.lower().endswith(_SUFFIXES)):
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a closed folder)
            continue
        if ties.has_own_name(path, checkpoint):
            yield path, False
        elif not ties.has_anothers_name(path, checkpoint, names) and path.stat().st_size <= _LARGEST_STRAY:
            yield path, True
    yield from ((folder / name, False) for name in LAYOUTS if os.path.isfile(folder / name))  # noqa: PTH113


def _read_folder(folder: Path, checkpoint: Path) -> tuple[dict[Path, Config], list[str]]:
    """A folder's configs, and a warning for each of the run's own that cannot be used."""
    configs, warnings = {}, []
    for path, is_stray in candidates(folder, checkpoint):
        try:
            with parsing(path.name, "Correct it."):
                if config := _read_found(path, is_stray):
                    configs[path] = config
        except RefusedError as error:
            if not is_stray:
                warnings.append(f"the run's config {path.name} was not used, because {error}")
    return configs, warnings


def _read_found(path: Path, is_stray: bool) -> Config | None:
    content = text.skim(path)
    if ties.is_ours(content) or content.lstrip().startswith(("- ", "[{")):  # a list is a log
        return None
    if is_stray and not 0 < len(_TELLING.findall(content)) <= _MOST_TELLING:
        return None
    tree = text.read(path)
    if tree is None:
        raise RefusedError(f"{path.name} is empty. Restore it, or give the right file with --config.")
    if not isinstance(tree, dict) or ties.is_sweep_or_spec(tree):
        return None
    config = Config(path.name, Basis.FOUND_CONFIG, tree, is_stray)
    config.describes_network()  # a tree that is past the limits is refused here
    return config


def _has_other_widths(config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the config gives hidden widths, and none of its networks has those of these weights."""
    if not (networks := config.widths()):
        return False
    tensors = (leaf for _, leaf in leaves(checkpoint.tree, checkpoint.name) if isinstance(leaf, Tensor))
    sizes = {size for tensor in tensors if tensor.ndim > 1 for size in tensor.shape}
    return not any(widths <= sizes for widths in networks)


def _check_agreement(configs: dict[Path, Config], checkpoint: Path) -> None:
    if len({repr([_value(config, setting) for setting in _SETTINGS]) for config in configs.values()}) > 1:
        raise RefusedError(
            f"several configs lie beside {checkpoint.name} and they differ: "
            f"{listing(path.name for path in configs)}. Choose with --config, or use --no-config."
        )


def _value(config: Config, setting: str) -> Data:
    try:
        return (config.setting(setting) or ("", None))[1]
    except RefusedError:
        return config.name
