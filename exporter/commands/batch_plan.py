"""Turns a batch's sources into jobs, each with a name and a folder of its own."""

import itertools
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from ..adapters import errors, files
from ..adapters.formats.containers import detect
from ..adapters.lifting import files as code_files
from ..options import BatchModel, Options, PathLike, as_path
from ..system import patterns
from . import batch_index

Sources: TypeAlias = Iterable[PathLike] | Mapping[str, PathLike] | PathLike
Listed: TypeAlias = list[PathLike] | Mapping[str, PathLike]


class Job(Struct, frozen=True):
    """One checkpoint, whose files go to `folder`. `problem` says why it could not be fetched.

    `owns_folder` is true if the index says that the exports there came from this source.
    """

    name: str
    source: Path
    folder: Path
    options: Options
    batch_id: str
    problem: str | None = None
    owns_folder: bool = False


def listed(sources: Sources) -> Listed:
    if isinstance(sources, Mapping):
        return sources
    paths: list[PathLike] = []
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        paths += patterns.expanded(source) if isinstance(source, str) else [source]
    return paths


def plan(sources: Listed, folder: Path, options: Options) -> list[Job]:
    """A job for each source, or for each step of one that is a run."""
    named = _named(sources)
    if unsafe := [
        name
        for name in named
        if not files.is_safe_name(name) or name.casefold() in (batch_index.NAME, batch_index.EARLIER)
    ]:
        raise errors.RefusedError(
            f"{errors.listing(unsafe)} cannot name a folder inside the output folder. Rename it."
        )
    batch_id = uuid.uuid4().hex
    # Workers may stand in another folder.
    folder = folder.absolute()
    paths: dict[str, Any] = {name: path.absolute() for name, path in options.paths().items()}
    options = replace(options, **paths)
    if isinstance(options.model, str):
        where, _ = code_files.split_option(text := options.model)
        if where.endswith(code_files.SUFFIXES):
            text = f"{Path(where).absolute()}{text.removeprefix(where)}"
        options = replace(options, model=BatchModel(text, batch_id))
    jobs = []
    for name, path in named.items():
        members = detect.run_members(path) if options.step is None else []
        for member in members:
            whole, stepped = f"{name}/{member.name}", replace(options, step=member.step)
            jobs.append(Job(whole, member.source, folder / whole, stepped, batch_id))
        if not members:
            jobs.append(Job(name, path, folder / name, options, batch_id))
    counts = Counter(job.name.casefold() for job in jobs)
    if alike := [job.name for job in jobs if counts[job.name.casefold()] > 1]:
        raise errors.RefusedError(
            f"{errors.listing(alike)} would share a folder on a disk that ignores letter case. "
            "Rename one, or list the checkpoints one by one."
        )
    return jobs


def _named(sources: Listed) -> dict[str, Path]:
    if isinstance(sources, Mapping):
        return {str(name): as_path(path, "a source").absolute() for name, path in sources.items()}
    paths = list(dict.fromkeys(Path(os.path.abspath(as_path(path, "a source"))) for path in sources))
    names = _distinct_names(paths)
    return {names[path]: path for path in paths}


def _distinct_names(paths: list[Path]) -> dict[Path, str]:
    """Base names, with as many of their folders in front as it takes to tell them apart."""
    names: dict[Path, str] = {}
    taken: set[str] = set()
    for depth in range(max((len(path.parts) for path in paths), default=0)):
        tried = {path: _name(path, depth) for path in paths if path not in names}
        counts = Counter(text.casefold() for text in tried.values())
        clashing = {path.stem.casefold() for path, text in tried.items() if counts[text.casefold()] > 1}
        for path, text in tried.items():
            if path.stem.casefold() not in clashing and text.casefold() not in taken:
                names[path] = text
                taken.add(text.casefold())
    for path in paths:
        if path not in names:  # it differs from another only in its suffix or in letter case
            whole = path.name.replace(".", "-")
            choices = itertools.chain([whole], (f"{whole}-{number}" for number in itertools.count(1)))
            names[path] = next(text for text in choices if text.casefold() not in taken)
            taken.add(names[path].casefold())
    return names


def _name(path: Path, depth: int) -> str:
    # Path.is_dir would raise in a closed folder, which is for the job to report.
    stem = path.name if os.path.isdir(path) else path.stem  # noqa: PTH112
    return "-".join([*path.parts[1:-1][-depth:], stem]) if depth else stem
