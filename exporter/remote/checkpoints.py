"""Which objects a checkpoint needs: its chosen step, and the settings that lie near it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..adapters import environments, errors
from ..adapters.files import folders
from ..adapters.formats.configs import search
from ..adapters.formats.containers import blob, detect, mlagents_run, pretrained, steps
from ..release import manifest
from ..system import urls
from .failures import DeniedError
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
        if mirror.look(path) and not mirror.stored[path].size:
            mirror.outline(path)  # an empty object may mark the folder of its name
        return path in mirror.stored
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
    if odd := [
        path for path in mirror.passed_over if path.parent == root and steps.step_of(path) is not None
    ]:
        raise errors.RefusedError(
            f"{mirror.shown(odd[0])} may be a step, and the temporary folder's disk cannot hold its name "
            "beside the others. Rename it, or give the URL of one step."
        )
    mirror.outline(root.parent)
    mirror.fetch([*(root / name for name in _MARKERS), root.parent / "configuration.yaml"])
    inside = _folders_in(root)
    is_mlagents = (root / "configuration.yaml").exists()  # it has a folder for each behavior
    for folder in inside:
        if is_mlagents or steps.is_final_folder(folder):
            mirror.outline(folder)
    records = [folder / "_CHECKPOINT_METADATA" for folder in inside if steps.step_of(folder) is not None]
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
        return [detect.choose(root, step if detect.run_at(root).steps else None)]
    return []


def _fetch_file(mirror: Mirror, path: Path) -> list[Path]:
    mirror.fetch([path])
    companions: list[Path] = []
    if path.name.endswith(".index.json"):
        mirror.outline(path.parent, is_needed=True)
        companions += folders.matching(path.parent, "*.safetensors")
    elif _MLAGENTS_NAME.fullmatch(path.name) and _nearby(path.parent, "*-*.onnx"):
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
    needed = list(folder.rglob("*")) if detect.is_read_whole(folder) else _model_files(mirror, folder)
    mirror.fetch(needed)
    mirror.check_unchanged(folder, listing)
    return needed


def _model_files(mirror: Mirror, step: Path) -> list[Path]:
    """Of a folder of safetensors, or one that `save_pretrained` wrote."""
    folder = pretrained.of_a_step(step)
    shards = folders.matching(folder, "*.safetensors")
    indexes = folders.matching(folder, "*.safetensors.index.json")
    weights = pretrained.weights_in(folder)
    if not (indexes or weights):
        return shards if len(shards) == 1 else []
    mirror.fetch([folder / pretrained.CONFIG, folder / pretrained.MODULES])
    needed = [weights] if weights and not indexes else [*indexes, *shards]
    if any((folder / name).is_file() for name in (pretrained.MODULES, pretrained.PREPROCESSOR)):
        needed += [*shards, *folders.matching(folder, "*.json")]
        for place in filter(None, pretrained.module_folders(folder)):
            needed += filter(
                None, [folder / place / pretrained.CONFIG, pretrained.weights_in(folder / place)]
            )
    return needed


def _fetch_near(mirror: Mirror, checkpoint: Path) -> None:
    near = [folder for folder in search.folders(checkpoint) if mirror.holds(folder)]
    for folder in near:
        mirror.outline(folder)
        if folder in mirror.closed or folder in mirror.partial:
            mirror.fetch_if_there([folder / name for name in _usual_names(checkpoint)])
        for layout in (*search.LAYOUTS, *environments.DESCRIPTORS):
            _outline_down(mirror, folder, Path(layout).parent.parts)
        configs = list(search.candidates(folder, checkpoint))
        mirror.fetch(path for path, is_stray in configs if not is_stray)
        strays = [
            path for path, is_stray in configs if is_stray and mirror.stored[path].size <= _LARGEST_STRAY
        ]
        mirror.fetch(strays, is_needed=False)
        mirror.fetch(folders.matching(folder, "params/*.yaml"))
        mirror.fetch(folder / name for name in environments.DESCRIPTORS if folder / name in mirror.stored)
        # A class that lies near may contradict a guess. It is read, and never run.
        code = [
            path for path in (*_nearby(folder, "*.py"), *_nearby(folder, "*.ipynb")) if path in mirror.stored
        ]
        mirror.fetch([path for path in code if mirror.stored[path].size <= _LARGEST_STRAY], is_needed=False)
    if checkpoint.suffix == ".zip":  # rl-zoo keeps a run's settings in a folder beside the model
        for folder in _zoo_folders(checkpoint):
            mirror.outline(folder)
            mirror.fetch([folder / "config.yml", folder / "args.yml"])
            near.append(folder)
    mirror.fetch(path for folder in near for path in _pickled_settings(mirror, folder, checkpoint))


def _usual_names(checkpoint: Path) -> list[str]:
    """The settings to ask for by name in a folder that may not be listed."""
    names = [
        *search.LAYOUTS,
        environments.ENV,
        *environments.DESCRIPTORS,
        "config.yaml",
        "config.json",
        "cfgs.pkl",
    ]
    if checkpoint.suffix != ".zip":
        return names
    stem = checkpoint.stem
    for statistics in ("vecnormalize.pkl", "vec_normalize.pkl"):
        names += [statistics, f"{stem}_{statistics}", f"{stem}/{statistics}"]
    if step := re.fullmatch(r"(.+)_(\d+_steps)", stem):
        names += [f"{step[1]}_vecnormalize_{step[2]}.pkl", f"{step[1]}_vecnormalize.pkl"]
    return [*names, f"{stem}/config.yml"]


def unseen(mirror: Mirror, source: object, read: Iterable[str]) -> list[str]:
    """A warning if a file's folder could not be listed, and no settings are among the roles in `read`."""
    if not isinstance(source, Path) or source.parent not in mirror.closed or not source.is_file():
        return []
    if {"config", "normalizer", "spec"}.intersection(read):
        return []
    missed = "a config or a normaliser in it may have been missed"
    remedy = "give such a file with --config or --normalizer."
    if isinstance(cause := mirror.closed[source.parent], DeniedError):
        return [
            f"{mirror.shown(source.parent)} may not be listed, so {missed}. Allow listing it, or {remedy}"
        ]
    return [f"{cause} Until then {missed}; {remedy}"]


def _outline_down(mirror: Mirror, folder: Path, parts: Sequence[str]) -> None:
    for part in parts:
        folder /= part
        if not folder.is_dir():
            return
        mirror.outline(folder)


@folders.once_in_a_batch
def _nearby(folder: Path, pattern: str) -> list[Path]:
    return folders.matching(folder, pattern)


@folders.once_in_a_batch
def _folders_in(folder: Path) -> list[Path]:
    return list(filter(Path.is_dir, folders.entries(folder)))


def _zoo_folders(model: Path) -> list[Path]:
    if re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem):
        return _folders_in(model.parent)
    return [model.with_suffix("")] if model.with_suffix("").is_dir() else []


def _pickled_settings(mirror: Mirror, folder: Path, checkpoint: Path) -> list[Path]:
    """A zip's statistics may have any name. Of those for other steps, one shows that the run had some."""
    by_step = _pickles(mirror, folder, checkpoint.suffix == ".zip")
    own = [path for step in ("", *re.findall(r"\d+", checkpoint.name)) for path in by_step.get(step, ())]
    return own or next(reversed(by_step.values()), [])[-1:]


@folders.once_in_a_batch
def _pickles(mirror: Mirror, folder: Path, has_any_name: bool) -> dict[str, list[Path]]:
    """Those that may be settings, by the step in their names."""
    by_step = defaultdict(list)
    for path in filter(Path.is_file, folders.matching(folder, "*.pkl")):
        is_small = path in mirror.stored and mirror.stored[path].size <= _LARGEST_STRAY
        if _PICKLED_SETTINGS.fullmatch(path.name) or (has_any_name and is_small):
            by_step["".join(re.findall(r"(\d+)_steps", path.name)[-1:])].append(path)
    return by_step
