"""Which objects a checkpoint needs: its chosen step, and the settings that lie near it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..adapters import errors
from ..adapters.formats.configs import search
from ..adapters.formats.containers import blob, detect, mlagents_run, steps
from ..release import manifest
from ..system import urls
from .bucket import DeniedError
from .mirror import Mirror

Source = TypeVar("Source")

# The files whose content, and not only their name, says what kind of folder holds them.
_MARKERS = ("checkpoint", "_CHECKPOINT_METADATA", "configuration.yaml")
_PICKLED_SETTINGS = re.compile(r"(.*vec_?normalize.*|cfgs)\.pkl", re.IGNORECASE)
_MLAGENTS_NAME = re.compile(r"checkpoint\.pt|.+-\d+\.pt")
_LARGEST_STRAY = 1 << 20


def fetch_checkpoint(mirror: Mirror, source: Source, step: int | None) -> Source | Path:
    """The local path for a URL, with all that an export will read. Any other source is given back.

    What is wrong with a run, such as a step that it lacks, is left for the local code to say.
    """
    if not (url := urls.parse(source, "the checkpoint")):
        return source
    root = mirror.path(url)
    outline_checkpoint(mirror, root, is_folder=urls.ends_in_slash(source))
    fetch_settings(mirror, root, step)
    fetch_weights(mirror, root, step)
    return root


def outline_checkpoint(mirror: Mirror, root: Path, *, is_folder: bool) -> None:
    """Enough to tell what is at this path, and which steps it has."""
    if is_folder or not _is_file(mirror, root):
        _outline_run(mirror, root)
    if not root.exists():
        mirror.outline(root.parent)  # a pointer may lie in its place


def fetch_settings(mirror: Mirror, root: Path, step: int | None) -> None:
    """The configs and the normalisers that the libraries look for."""
    for path in _choose(root, step):
        _fetch_near(mirror, path)


def fetch_weights(mirror: Mirror, root: Path, step: int | None) -> list[Path]:
    """Gives the files that the step consists of."""
    needed: list[Path] = []
    for path in _choose(root, step):
        needed += _fetch_folder(mirror, path) if path.is_dir() else _fetch_file(mirror, path)
    return needed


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
    is_mlagents = (root / "configuration.yaml").exists()  # it has a folder for each behavior
    for folder in folders:
        if is_mlagents or steps.is_final_folder(folder):
            mirror.outline(folder)
    records = [folder / "_CHECKPOINT_METADATA" for folder in folders if steps.step_of(folder) is not None]
    mirror.fetch_if_there(records)
    if inner := steps.inner_folder(root):
        _outline_run(mirror, inner)


def _choose(root: Path, step: int | None) -> list[Path]:
    """The file or folder that is read. ML-Agents has one for each behavior."""
    if not root.is_dir():
        return [root] if root.exists() else []
    with suppress(errors.RefusedError), errors.parsing(root.name):
        if behaviors := mlagents_run.behaviors(root):
            return [mlagents_run.chosen(folder, step) for folder in behaviors]
        return [detect.choose(root, step if detect.run_members(root) else None)]
    return []


def _fetch_file(mirror: Mirror, path: Path) -> list[Path]:
    mirror.fetch([path])
    companions: list[Path] = []
    if path.name.endswith(".index.json"):
        mirror.outline(path.parent, is_needed=True)
        companions += path.parent.glob("*.safetensors")
    elif _MLAGENTS_NAME.fullmatch(path.name) and any(path.parent.glob("*-*.onnx")):
        with suppress(errors.RefusedError), errors.parsing(path.name):
            saved = detect.open_blob(blob.Blob.of(path.name, path)).tree
            if exported := mlagents_run.trainers_export(path, saved):
                companions.append(exported)  # it alone records the sizes of the sensors
    mirror.fetch(companions)
    return [path, *companions]


def _fetch_folder(mirror: Mirror, folder: Path) -> list[Path]:
    """A folder that is no checkpoint may hold anything, and is not downloaded."""
    listing = mirror.outline_below(folder)
    mirror.fetch([folder / "checkpoint", *folder.glob("*/checkpoint")])
    shards, indexes = list(folder.glob("*.safetensors")), list(folder.glob("*.safetensors.index.json"))
    needed: list[Path] = []
    if detect.is_read_whole(folder):
        needed = list(folder.rglob("*"))
    elif indexes or len(shards) == 1:
        needed = [*indexes, *shards]
    mirror.fetch(needed)
    mirror.check_unchanged(folder, listing)
    return needed


def _fetch_near(mirror: Mirror, checkpoint: Path) -> None:
    near = [folder for folder in search.folders(checkpoint) if mirror.holds(folder)]
    for folder in near:
        mirror.outline(folder)
        if folder in mirror.closed:
            mirror.fetch_if_there([folder / name for name in _usual_names(checkpoint)])
        for layout in search.LAYOUTS:
            _outline_down(mirror, folder, Path(layout).parent.parts)
        configs = list(search.candidates(folder, checkpoint))
        mirror.fetch(path for path, is_stray in configs if not is_stray)
        strays = [
            path for path, is_stray in configs if is_stray and mirror.stored[path].size <= _LARGEST_STRAY
        ]
        mirror.fetch(strays, is_needed=False)
        mirror.fetch(folder.glob("params/*.yaml"))
        # A class that lies near may contradict a guess. It is read, and never run.
        code = [path for path in (*folder.glob("*.py"), *folder.glob("*.ipynb")) if path in mirror.stored]
        mirror.fetch([path for path in code if mirror.stored[path].size <= _LARGEST_STRAY], is_needed=False)
    if checkpoint.suffix == ".zip":  # rl-zoo keeps a run's settings in a folder beside the model
        for folder in _zoo_folders(checkpoint):
            mirror.outline(folder)
            mirror.fetch([folder / "config.yml", folder / "args.yml"])
            near.append(folder)
    mirror.fetch(path for folder in near for path in _pickled_settings(mirror, folder, checkpoint))


def _usual_names(checkpoint: Path) -> list[str]:
    """The settings to ask for by name in a folder that may not be listed."""
    names = [*search.LAYOUTS, "params/env.yaml", "config.yaml", "config.json", "cfgs.pkl"]
    if checkpoint.suffix != ".zip":
        return names
    stem = checkpoint.stem
    for statistics in ("vecnormalize.pkl", "vec_normalize.pkl"):
        names += [statistics, f"{stem}_{statistics}", f"{stem}/{statistics}"]
    if step := re.fullmatch(r"(.+)_(\d+_steps)", stem):
        names += [f"{step[1]}_vecnormalize_{step[2]}.pkl", f"{step[1]}_vecnormalize.pkl"]
    return [*names, f"{stem}/config.yml"]


def unseen(mirror: Mirror, source: object, read: Iterable[str]) -> list[str]:
    """A warning if a file's folder may not be listed, and no settings are among the roles in `read`."""
    if not isinstance(source, Path) or source.parent not in mirror.closed or not source.is_file():
        return []
    if {"config", "normalizer", "spec"}.intersection(read):
        return []
    return [
        f"{mirror.shown(source.parent)} may not be listed, so a config or a normaliser in it may have been "
        "missed. Allow listing it, or give such a file with --config or --normalizer."
    ]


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


def _pickled_settings(mirror: Mirror, folder: Path, checkpoint: Path) -> list[Path]:
    """A zip's statistics may have any name. Of those for other steps, one shows that the run had some."""
    numbers = set(re.findall(r"\d+", checkpoint.name))
    found = [
        path
        for path in sorted(folder.glob("*.pkl"))
        if _PICKLED_SETTINGS.fullmatch(path.name)
        or (checkpoint.suffix == ".zip" and path.is_file() and mirror.stored[path].size <= _LARGEST_STRAY)
    ]
    others = {path for path in found if not numbers.issuperset(re.findall(r"(\d+)_steps", path.name))}
    own = [path for path in found if path not in others]
    return own or found[-1:]
