"""`batch` and `export_many`: many checkpoints, each on its own, with an index of what came out."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Literal, Unpack

from msgspec import Struct
from msgspec.structs import replace

from .. import api
from ..adapters import errors, printing
from ..adapters.files import folders
from ..describing import source_hashes
from ..options import BatchModel, Options, PathLike, as_path, parse
from ..options.keywords import Keywords
from ..options.privacy import without_raised_text, without_strings_of
from ..release import manifest, privacy, publish
from ..sources import OpenedPolicy
from ..system import os_errors, streams, urls
from . import batch_index, batch_skipping, workers
from .batch_plan import Job, Listed, Sources, listed, plan

Result = api.Export | errors.ExportError


class Outcome(Struct, frozen=True):
    """What became of one policy of a job."""

    name: str
    result: Result
    was_skipped: bool = False

    @property
    def status(self) -> Literal["exported", "skipped", "failed"]:
        if isinstance(self.result, errors.ExportError):
            return "failed"
        return "skipped" if self.was_skipped else "exported"


class Finished(Struct, frozen=True):
    """A batch that ran to its end. `index` is the content of the file at `index_path`."""

    outcomes: list[Outcome]
    index_path: Path | str
    index: dict[str, Any]


class _Place(Struct, frozen=True):
    """What a batch does besides exporting. On a disk that is nothing, and object storage needs all of it."""

    start: Callable[[Job], Job] = lambda job: job
    end: Callable[[Job, Sequence[Outcome]], Sequence[Outcome]] = lambda job, outcomes: outcomes
    # The URL that a path stands for, or else the path.
    shown: Callable[[Path], Path | str] = lambda path: path
    # Whether the manifests of these rows and of the index are on the disk, to hold the rows against.
    has_manifests: Callable[[Sequence[batch_index.Row]], bool] = lambda rows: True


def export_many(
    sources: Sources,
    output_dir: PathLike,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[Keywords],
) -> dict[str, Result]:
    """Export each source, or each step of a run, to `<output_dir>/<name>/model.onnx`.

    The work is done in this process, in `jobs` processes, or on any `concurrent.futures` executor whose
    workers see the same files. The result has an `Export` or an `ExportError` for each name.
    """
    done = run(sources, output_dir, parse(options), jobs, executor)
    results = {outcome.name: outcome.result for outcome in done.outcomes}
    exported = [result for result in results.values() if isinstance(result, api.Export)]
    for text in dict.fromkeys(text for result in exported for text in result.warnings):
        warnings.warn(printing.printable(text), errors.ExportWarning, stacklevel=2)
    return results


def run(
    sources: Sources,
    output_dir: PathLike,
    options: Options,
    jobs: int | None,
    executor: Executor | None,
    tell: Callable[[Outcome], None] = lambda outcome: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    say: Callable[[str], None] = lambda text: None,
) -> Finished:
    """Export without printing or warning. `tell` gets each outcome as it arrives, and `say` why it waits."""
    if jobs is not None and (type(jobs) is not int or jobs < 1 or executor):
        raise errors.RefusedError(
            f"--jobs cannot be {jobs!r} here. Give a whole number of at least 1, or an executor."
        )
    streams.fill_closed()
    sources = listed(sources)

    def execute(planned: list[Job], folder: Path, place: _Place) -> Finished:
        inputs = [*options.paths().values(), *(job.source for job in planned)]
        where, shown = place.shown(folder.absolute()), place.shown
        begun = {job.name: batch_index.row_for(job.name, shown(job.source), where) for job in planned}
        rows: list[batch_index.Row] = []

        def note(job: Job, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
            rows.extend(_row(outcome, job, folder.absolute(), begun[job.name]) for outcome in outcomes)
            return place.end(job, outcomes)

        with batch_index.taking_turns(folder, lambda: say(f"waiting for another batch in {folder} to end")):
            owners = batch_index.owners(batch_index.set_aside(folder, inputs, options.force))
            planned = [
                replace(job, owns_folder=batch_index.owned(begun[job.name], owners, shown(job.source), where))
                for job in planned
            ]
            if isinstance(where, Path):
                batch_index.reserve(folder, list(begun.values()))
            outcomes = _execute(planned, replace(place, end=note), jobs, executor, tell, progress)
            index = batch_index.write(folder, rows, has_manifests=place.has_manifests(rows))
        return Finished(outcomes, folder / batch_index.NAME, index)

    with os_errors.refused():
        _check_key(options)
    locations = sources.values() if isinstance(sources, Mapping) else sources
    if urls.are_among(*locations, output_dir, *options.paths().values()):
        return _run_remotely(sources, output_dir, options, execute)
    folder = as_path(output_dir, "--output-dir")
    with os_errors.refused():
        planned = plan(sources, folder, options)
    return execute(planned, folder, _Place())


def _run_remotely(
    sources: Listed,
    output_dir: PathLike,
    options: Options,
    execute: Callable[[list[Job], Path, _Place], Finished],
) -> Finished:
    """Each export is uploaded as it ends, and the index after them all."""
    from .. import remote
    from .batch_remote import RemoteBatch

    def end(job: Job, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        batch.end(job, _models(outcomes, "exported"), _models(outcomes, "skipped"))
        return [with_urls(outcome) for outcome in outcomes]

    def with_urls(outcome: Outcome) -> Outcome:
        if isinstance(outcome.result, errors.ExportError):
            mirror.reword(outcome.result)
            return outcome
        return replace(outcome, result=api.with_urls(outcome.result, mirror))

    with remote.mirrored() as mirror:
        folder = mirror.output(output_dir, "--output-dir")
        batch = RemoteBatch(mirror, sources, folder, remote.fetch_options(mirror, options))
        done = execute(batch.jobs, folder, _Place(batch.start, end, mirror.shown, batch.fetch_rivals))
        batch.finish()
    return replace(done, index_path=mirror.shown(folder / batch_index.NAME))


def _models(outcomes: Sequence[Outcome], status: str) -> list[Path]:
    results = [outcome.result for outcome in outcomes if outcome.status == status]
    return [Path(result.model_path) for result in results if isinstance(result, api.Export)]


def _execute(
    planned: list[Job],
    place: _Place,
    jobs: int | None,
    executor: Executor | None,
    tell: Callable[[Outcome], None],
    progress: Callable[[int, int], None],
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    unfinished = {job.name: job for job in planned}

    def receive(job: Job, result: Sequence[Outcome] | workers.Failure) -> None:
        if isinstance(result, workers.Failure):
            publish.sweep(job.folder)
            problem = f"the worker died or failed ({result.cause}). Export it alone to see why."
            result = [Outcome(job.name, errors.RefusedError(problem))]
        for outcome in place.end(job, result):
            outcomes.append(outcome)
            tell(outcome)
        unfinished.pop(job.name, None)
        progress(len(planned) - len(unfinished), len(planned))

    progress(0, len(planned))
    try:
        workers.each(export_one, map(place.start, planned), receive, jobs, executor)
    finally:
        for job in unfinished.values():  # its worker may have been killed before it could clean up
            publish.sweep(job.folder)
    return sorted(outcomes, key=lambda outcome: outcome.name)


def _check_key(options: Options) -> None:
    """A bad key would fail every job, so it is refused once."""
    if options.sign and options.sign.exists() and not options.sign.is_file():
        raise errors.RefusedError(
            f"the key {options.sign} is not a regular file, and each export of a batch reads it again. "
            "Write it to a file."
        )
    api.signing_key(options)


def _row(outcome: Outcome, job: Job, folder: Path, begun: batch_index.Row) -> batch_index.Row:
    row = batch_index.Row(outcome.name, outcome.status, job.source.name)
    own = replace(row, source_id=begun.source_id, target_id=begun.target_id)
    if isinstance(result := outcome.result, errors.ExportError):
        # The lines alone, without any command that the error ends with.
        message = str(errors.ExportError(*result.args))
        if job.options.model is not None or job.options.reference is not None:
            message = without_raised_text(message)
        if isinstance(job.options.model, BatchModel):
            message = without_strings_of(job.options.model.text, message)
        private = [folder, *(path.parent for path in (job.source, *job.options.paths().values()))]
        error = privacy.without_folders(message, private)
        return replace(own if job.owns_folder else row, error=error)
    return replace(
        own,
        model=Path(result.model_path).relative_to(folder).as_posix(),
        manifest=Path(result.manifest_path).relative_to(folder).as_posix(),
        model_sha256=result.manifest["model_sha256"],
        source_sha256=result.manifest["source"]["sha256"],
    )


def export_one(job: Job) -> Sequence[Outcome]:
    """Runs in a worker."""
    if job.problem:
        return [Outcome(job.name, errors.RefusedError(job.problem))]
    try:
        with os_errors.refused(), folders.remembering(_memory(job.batch_id)):
            key, todo = api.signing_key(job.options), _policies(job)
            current = {
                name: batch_skipping.current(policy, model, key) for name, (policy, model) in todo.items()
            }
            outdated = {name: todo[name] for name in todo if current[name] is None}
            if not (job.owns_folder or job.options.force):
                for policy, model in outdated.values():
                    _check_same_source(policy, model)
            fresh = api.publish_all(outdated, key, lambda text: None)
    except errors.ExportError as error:
        return [Outcome(job.name, error.with_traceback(None))]
    return [Outcome(name, current[name] or fresh[name], name not in fresh) for name in todo]


@functools.lru_cache(maxsize=4)  # an executor's workers may serve several batches at once
def _memory(batch_id: str) -> folders.Memory:
    """What this process has seen of the folders round a batch's sources."""
    return {}


def _check_same_source(policy: OpenedPolicy, model: Path) -> None:
    """A source takes its folder by its base name, which another source may have had in an earlier batch."""
    path = model.with_suffix(".json")
    if manifest.format_of(path) != manifest.FORMAT:
        return
    hashes = [
        sorted(file.sha256 for file in read if file.role == "checkpoint")
        for read in (manifest.read(path).source.files, source_hashes.of(policy.read))
    ]
    if hashes[0] != hashes[1]:
        raise errors.RefusedError(
            f"{model} is the export of another checkpoint, and the index does not say that it came from this "
            "place. Choose another --output-dir, or give --force to replace it."
        )


def _policies(job: Job) -> dict[str, tuple[OpenedPolicy, Path]]:
    """Each of the job's policies with the path of its model, by its name in the index."""
    lone_model = job.folder / "model.onnx"
    output = f"{job.folder}/" if job.options.policy is None else lone_model
    policies, is_lone = api.plan(job.source, output, job.options)
    if is_lone:
        [(policy, _)] = policies.values()
        return {job.name: (policy, lone_model)}
    return {f"{job.name}/{name}": planned for name, planned in policies.items()}
