"""Which objects a checkpoint needs: its chosen step, and the settings that lie near it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from .. import urls
from ..adapters import errors
from ..adapters.configs import search
from ..adapters.containers import detect, mlagents_run, steps
from ..release import manifest
from .bucket import DeniedError
from .mirror import Mirror

Source = TypeVar("Source")

# The files whose content, and not only their name, says what kind of folder holds them.
_MARKERS = ("checkpoint", "_CHECKPOINT_METADATA", "configuration.yaml")
_PICKLED_SETTINGS = re.compile(r"(.*vec_?normalize.*|cfgs)\.pkl", re.IGNORECASE)
_LARGEST_STRAY = 1 << 20


def fetch_checkpoint(
    mirror: Mirror, source: Source, step: int | None, *, every_step: bool = False
) -> Source | Path:
    """The local path for a URL, with all that an export will read. Any other source is given back.

    What is wrong with a run, such as a step that it lacks, is left for the local code to say.
    """
    if not (url := urls.parse(source, "the checkpoint")):
        return source
    root = mirror.path(url)
    if not urls.ends_in_slash(source) and _is_file(mirror, root):
        chosen = [root]
    else:
        _outline_run(mirror, root)
        chosen = _choose(root, step, every_step)
    if not root.exists():
        mirror.outline(root.parent)  # a pointer may lie in its place
    mirror.fetch(chosen)
    for path in chosen:
        if path.is_dir():
            _fetch_folder(mirror, path)
        elif path.name.endswith(".index.json"):
            mirror.outline(path.parent, is_needed=True)
            mirror.fetch(path.parent.glob("*.safetensors"))
        _fetch_settings(mirror, path)
    return root


def fetch_origin(mirror: Mirror, source: Source, recorded: manifest.Source) -> Source | Path:
    """The checkpoint that an export was made from, with whatever else it read nearby."""
    root = fetch_checkpoint(mirror, source, recorded.step)
    others = {file.name for file in recorded.files if file.role != "checkpoint"}
    own = [Path(str(root), file.name) for file in recorded.files if file.role == "checkpoint"]
    mirror.fetch([*own, *(path for path in mirror.stored if path.name in others)])
    return root


def _is_file(mirror: Mirror, path: Path) -> bool:
    if path.is_dir():
        return False
    try:
        return mirror.look(path)
    except DeniedError:
        # Credentials for `run/*` may not ask about `run` itself.
        with suppress(DeniedError):
            mirror.outline(path, is_needed=True)
        if path.is_dir():
            return False
        raise


def _outline_run(mirror: Mirror, root: Path) -> None:
    """Enough of a folder to tell whether it is a run, and which of its steps are finished."""
    mirror.outline(root, is_needed=True)
    if not root.is_dir():
        return
    mirror.outline(root.parent)
    mirror.fetch([*(root / name for name in _MARKERS), root.parent / "configuration.yaml"])
    folders = [path for path in root.iterdir() if path.is_dir()]
    if (root / "configuration.yaml").exists():  # ML-Agents has a folder for each behavior
        for folder in folders:
            mirror.outline(folder)
    records = [folder / "_CHECKPOINT_METADATA" for folder in folders if steps.step_of(folder) is not None]
    mirror.glance(records)
    mirror.fetch(records)


def _choose(root: Path, step: int | None, every_step: bool) -> list[Path]:
    if not root.is_dir():
        return []
    members = detect.run_members(root)
    if every_step and members and step is None:
        wanted = [(member.source, member.step) for member in members]
    else:
        is_run = members or mlagents_run.behaviors(root)
        wanted = [(root, step if is_run else None)]
    chosen: list[Path] = []
    for source, number in wanted:
        with suppress(errors.RefusedError), errors.parsing(source.name):
            behaviors = mlagents_run.behaviors(source) if source.is_dir() else []
            chosen += [mlagents_run.chosen(folder, number) for folder in behaviors] or [
                detect.choose(source, number)
            ]
    return chosen


def _fetch_folder(mirror: Mirror, folder: Path) -> None:
    """A folder that is no checkpoint may hold anything, and is not downloaded."""
    listing = mirror.outline_below(folder)
    mirror.fetch(folder.glob("*/checkpoint"))
    mirror.fetch([folder / "checkpoint"])
    shards, indexes = list(folder.glob("*.safetensors")), list(folder.glob("*.safetensors.index.json"))
    if detect.is_read_whole(folder):
        mirror.fetch(folder.rglob("*"))
    elif indexes or len(shards) == 1:
        mirror.fetch([*indexes, *shards])
    mirror.check_unchanged(folder, listing)


def _fetch_settings(mirror: Mirror, checkpoint: Path) -> None:
    """The configs and the normalisers that the libraries look for."""
    near = [folder for folder in search.folders(checkpoint) if mirror.holds(folder)]
    for folder in near:
        mirror.outline(folder)
        for layout in search.LAYOUTS:
            _outline_down(mirror, folder, Path(layout).parent.parts)
        configs = search.candidates(folder, checkpoint)
        mirror.fetch(
            path for path, is_stray in configs if not is_stray or mirror.stored[path].size <= _LARGEST_STRAY
        )
        mirror.fetch(folder.glob("params/*.yaml"))
    if checkpoint.suffix == ".zip":  # rl-zoo keeps a run's settings in a folder beside the model
        for folder in _zoo_folders(checkpoint):
            mirror.outline(folder)
            mirror.fetch([folder / "config.yml", folder / "args.yml"])
            near.append(folder)
    mirror.fetch(path for folder in near for path in _pickled_settings(folder, checkpoint))
    is_mlagents_name = re.fullmatch(r"checkpoint\.pt|.+-\d+\.pt", checkpoint.name)
    if is_mlagents_name and (exported := mlagents_run.trainers_export(checkpoint)):
        mirror.fetch([exported])  # it alone records the sizes of the sensors


def _outline_down(mirror: Mirror, folder: Path, parts: Sequence[str]) -> None:
    for part in parts:
        folder /= part
        if not folder.is_dir():
            return
        mirror.outline(folder)


def _zoo_folders(model: Path) -> list[Path]:
    folders = [path for path in model.parent.iterdir() if path.is_dir()]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem):
        return folders
    return [folder for folder in folders if folder.name == model.stem]


def _pickled_settings(folder: Path, checkpoint: Path) -> Iterable[Path]:
    """Those that are named for another step are left."""
    numbers = set(re.findall(r"\d+", checkpoint.name))
    for path in folder.glob("*.pkl"):
        if _PICKLED_SETTINGS.fullmatch(path.name) and numbers.issuperset(re.findall(r"\d+", path.name)):
            yield path
