"""Holds the files that an export read against their hashes in its manifest, wherever they now lie."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec import Struct, field

from ..adapters import errors, files
from ..adapters.files import folders
from ..release import manifest
from ..system.hashing import Digest, source_digest
from .integrity import file_differences, inside

# Where trainers keep a run's settings, below the checkpoint's folder or one above it.
_SETTINGS_FOLDERS = ("", "params", "io_descriptors", "exported", ".hydra", "files", "wandb/latest-run/files")
_LEVELS_UP = 3


class Unchecked(Struct, frozen=True):
    role: str
    name: str
    reason: str


class Findings(Struct):
    """Of the files that were read besides the checkpoint, each ends up in one of these."""

    differences: list[str] = field(default_factory=list)
    matched: list[manifest.Read] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


class _Layout(Struct, frozen=True):
    """A place for the checkpoint's files: `root` stands for the folder `prefix` of their listed names."""

    root: Path
    prefix: str = "."

    def path(self, name: str) -> Path:
        return inside(self.root, PurePosixPath(name).relative_to(self.prefix).as_posix())


def check(record: manifest.Manifest, checkpoint: Path | None, given: Sequence[Path]) -> Findings:
    """`given` are files that the caller named. The others are looked for near the checkpoint."""
    found = Findings()
    near: list[Path] = []
    if checkpoint is not None:
        found.differences += _checkpoint_differences(record, checkpoint)
        stored = (file.name for file in record.source.files if file.role == "checkpoint")
        step = record.source.folder or str(PurePosixPath(next(stored, "")).parent)
        near = _folders_near(checkpoint.absolute(), step)
    others = [file for file in record.source.files if file.role != "checkpoint"]
    named = _check_given(others, given, found)
    for file in others:
        if file in named:
            continue
        if checkpoint is None:
            found.unchecked.append(Unchecked(file.role, file.name, "not looked for"))
        elif _was_an_option(file, record):
            _look_for(file, [*near, *_subfolders(checkpoint), Path()], found)
        else:
            _look_for(file, near, found)
    return found


def _digest(file: manifest.Read) -> Digest:
    return Digest(file.name, file.size_bytes, file.sha256)


def _check_given(
    others: Sequence[manifest.Read], given: Sequence[Path], found: Findings
) -> set[manifest.Read]:
    """Each path is paired with a listed file by its hash, or else by its name. Gives the files so paired."""
    paired: set[manifest.Read] = set()
    for path in given:
        if not path.is_file():
            raise errors.RefusedError(f"--source {path} does not exist or is not a file. Check the path.")
        sha256 = Digest.of(path.name, path).sha256
        equal = [file for file in others if file.sha256 == sha256]
        namesakes = [file for file in others if PurePosixPath(file.name).name == path.name]
        if equal:
            found.matched += [file for file in equal if file not in found.matched]
        elif namesakes:
            role = namesakes[0].role
            found.differences += [f"the {role} {x}" for x in file_differences(_digest(namesakes[0]), path)]
        else:
            found.differences.append(f"{path} is none of the files that were read besides the checkpoint")
        paired.update(equal or namesakes)
    return paired


def _was_an_option(file: manifest.Read, record: manifest.Manifest) -> bool:
    """Options record a file by its base name, as in `config.yaml` or `model.py:Actor()`."""
    return any(str(value).partition(":")[0] == file.name for value in record.options.values())


def _look_for(file: manifest.Read, places: Sequence[Path], found: Findings) -> None:
    namesakes = [folder / file.name for folder in places if files.is_safe_name(file.name)]
    namesakes = [path for path in namesakes if _is_readable(path)]
    if any(not list(file_differences(_digest(file), path)) for path in namesakes):
        found.matched.append(file)
    elif not namesakes:
        found.unchecked.append(Unchecked(file.role, file.name, "not found near the checkpoint"))
    else:
        hint = f"(if {namesakes[0]} is not the one that was read, give that with --source)"
        found.differences += [
            f"the {file.role} {x} {hint}" for x in file_differences(_digest(file), namesakes[0])
        ]


def _is_readable(path: Path) -> bool:
    try:
        if path.is_file():
            path.open("rb").close()
            return True
    except OSError:
        pass
    return False


def _subfolders(checkpoint: Path) -> list[Path]:
    return folders.matching(checkpoint if checkpoint.is_dir() else checkpoint.parent, "*/")


def _folders_near(checkpoint: Path, step_folder: str | None) -> list[Path]:
    """The places where an export finds files by itself, nearest first."""
    own = checkpoint if checkpoint.is_dir() else checkpoint.parent
    near = [own / step_folder] if step_folder and files.is_safe_name(step_folder) else []
    # rl-zoo keeps a run's settings and statistics in a folder named after the environment.
    near += [own / checkpoint.stem, *(path.parent for path in folders.matching(own, "*/args.yml"))]
    for level in (own, *own.parents[:_LEVELS_UP]):
        near += [level / name for name in _SETTINGS_FOLDERS]
    return list(dict.fromkeys(near))


def _checkpoint_differences(record: manifest.Manifest, checkpoint: Path) -> Iterator[str]:
    source = record.source
    listed = [_digest(file) for file in source.files if file.role == "checkpoint"]
    if not listed:
        raise errors.RefusedError(
            "this model was exported from a live object, so it has no source to check. "
            "Leave --checkpoint out."
        )
    if not checkpoint.exists():
        raise errors.RefusedError(f"the checkpoint {checkpoint} does not exist. Check the path.")
    if source_digest(listed) != source.sha256:
        yield "the manifest's source digest does not match its own list of files"
    if checkpoint.is_file() and len(listed) == 1:
        yield from (f"the source {text}" for text in file_differences(listed[0], checkpoint))
        return
    if source.folder is not None:  # releases 0.1.0 and 0.2.0 listed these too
        listed = [file for file in listed if not folders.is_clutter(file.name)] or listed
    layout = max(
        _layouts(source, listed, checkpoint),
        key=lambda layout: sum(layout.path(file.name).is_file() for file in listed),
    )
    for file in listed:
        yield from (f"the source's {text}" for text in file_differences(file, layout.path(file.name)))
    if source.folder is not None:
        expected = {layout.path(file.name) for file in listed}
        for path in folders.below(layout.path(source.folder)):
            if path not in expected:
                yield f"the source has an extra file, {path.relative_to(layout.root).as_posix()}"


def _layouts(source: manifest.Source, listed: Sequence[Digest], checkpoint: Path) -> Iterator[_Layout]:
    """The caller may name what was exported, the run round it, or its step's folder under any name."""
    root = checkpoint if checkpoint.is_dir() else checkpoint.parent
    yield _Layout(root)
    whole = [] if source.folder is None else [PurePosixPath(source.folder)]
    holders = [*whole, *(PurePosixPath(file.name).parent for file in listed)]
    for prefix in (holders[0], *holders[0].parents):
        if all(holder.is_relative_to(prefix) for holder in holders):
            yield _Layout(root, str(prefix))
    if source.step is not None:  # shards are listed by their names within the step's folder
        for folder in folders.entries(root):
            if folder.is_dir() and re.search(rf"(?<!\d)0*{source.step}(?!\d)", folder.name):
                yield _Layout(folder)
