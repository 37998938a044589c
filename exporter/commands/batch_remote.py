"""Plans a batch whose sources or output are in object storage."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from .. import remote, urls
from ..adapters import errors
from ..options import Options, PathLike
from . import batch_plan
from .batch_plan import Job, Listed


def plan(mirror: remote.Mirror, sources: Listed, folder: Path, options: Options) -> list[Job]:
    """The jobs, with their files fetched. A source that cannot be fetched fails its own jobs only."""
    problems: dict[Path, str] = {}

    def fetched(source: PathLike) -> PathLike:
        if not (url := urls.parse(source, "a source")):
            return source
        try:
            remote.fetch_checkpoint(mirror, source, options.step, every_step=True)
        except errors.RefusedError as error:
            problems[mirror.path(url)] = mirror.public(str(error))
        return mirror.path(url)

    local: Listed
    if isinstance(sources, Mapping):
        local = {name: fetched(source) for name, source in sources.items()}
    else:
        local = [fetched(source) for source in sources]
    jobs = batch_plan.plan(local, folder, options)
    remote.prepare_batch(mirror, folder / batch_plan.INDEX, [job.folder for job in jobs])
    # A job's source is what the user named, or one file of that run.
    return [replace(job, problem=problems.get(job.source, problems.get(job.source.parent))) for job in jobs]
