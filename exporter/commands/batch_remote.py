"""A batch whose sources or output are in object storage. Only the running jobs' files are on the disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from .. import remote
from ..adapters import errors, files
from ..adapters.files import folders
from ..options import Options, PathLike
from ..release import ownership, sizes
from ..system import urls
from . import batch_index, batch_plan
from .batch_plan import Job, Listed


class RemoteBatch:
    """A source that cannot be fetched fails its own jobs only.

    The settings come first and stay, since the jobs of a run share them and read them at any time.
    """

    def __init__(self, mirror: remote.Mirror, sources: Listed, folder: Path, options: Options) -> None:
        self._mirror, self._index = mirror, folder / batch_index.NAME
        self._earlier = folder / batch_index.EARLIER
        self._problems: dict[Path, str] = {}
        self._in_use: dict[str, list[Path]] = {}  # by the name of a running job
        local: Listed
        if isinstance(sources, Mapping):
            local = {name: self._outlined(source) for name, source in sources.items()}
        else:
            local = [self._outlined(source) for source in sources]
        self._memory: folders.Memory = {}
        with folders.remembering(self._memory):
            self.jobs = [self._with_settings(job) for job in batch_plan.plan(local, folder, options)]
        if mirror.holds(self._index):
            mirror.make_folder(folder)
            mirror.fetch_if_there([self._index, self._earlier], most=sizes.MANIFEST.most)
        self._kept = mirror.fetched
        self._was_set_aside = False

    def start(self, job: Job) -> Job:
        """Fetch the job's weights, and its earlier exports."""
        if job.problem:
            return job
        try:
            if self._mirror.holds(job.source):
                with folders.remembering(self._memory):
                    self._in_use[job.name] = remote.fetch_weights(self._mirror, job.source, job.options.step)
            remote.prepare_job(self._mirror, job.folder, job.options.force)
        except errors.RefusedError as error:
            return replace(job, problem=self._mirror.public(str(error)))
        return job

    def end(self, job: Job, written: Sequence[Path], skipped: Sequence[Path]) -> None:
        """Upload the models that the job wrote, and give back the room that it took."""
        if written:
            if self._index in self._mirror.stored and self._mirror.stored[self._index].size:
                with remote.unfinished(self._mirror, self._index.parent):
                    self._mirror.upload(self._earlier)
                    self._mirror.delete(self._index)
                self._was_set_aside = True
            remote.publish(self._mirror, written)
        own = set(self._in_use.pop(job.name, ()))
        for model in filter(self._mirror.holds, (*written, *skipped)):
            own.update(model.parent.iterdir())
        self._mirror.discard(own.difference(self._kept, *self._in_use.values()))

    def fetch_rivals(self, own: Sequence[batch_index.Row]) -> bool:
        """If another batch has written an index meanwhile, fetch that, and all the manifests as they now are.

        Gives whether the manifests are on the disk.
        """
        mirror, folder = self._mirror, self._index.parent
        if not mirror.holds(self._index):
            return True
        seen = mirror.stored.get(self._index)
        mirror.forget(self._index)
        mirror.fetch_if_there([self._index], most=sizes.MANIFEST.most)
        if not ownership.holds_something(self._index) or (
            seen and seen.tag == mirror.stored[self._index].tag
        ):
            return False
        names = {row.manifest for row in (*own, *batch_index.read(folder)) if row.manifest}
        paths = [folder / name for name in sorted(names) if files.is_safe_name(name)]
        for path in paths:
            mirror.forget(path)
        mirror.fetch_if_there(paths, most=sizes.MANIFEST.most)
        return True

    def finish(self) -> None:
        """Upload the index."""
        if self._mirror.holds(self._index):
            with remote.unfinished(self._mirror, self._index.parent):
                self._mirror.upload(self._index)
                if self._was_set_aside or self._earlier in self._mirror.stored:
                    self._mirror.forget(self._earlier)
                    self._mirror.look(self._earlier)
                    self._mirror.delete(self._earlier)

    def _outlined(self, source: PathLike) -> PathLike:
        if not (url := urls.parse(source, "a source")):
            return source
        root = self._mirror.path(url)
        try:
            remote.outline_checkpoint(self._mirror, root, is_folder=urls.ends_in_slash(source))
        except errors.RefusedError as error:
            self._problems[root] = self._mirror.public(str(error))
        return root

    def _with_settings(self, job: Job) -> Job:
        # A job's source is what the user named, or one file of that run.
        problem = self._problems.get(job.source, self._problems.get(job.source.parent))
        if problem is None and self._mirror.holds(job.source):
            try:
                remote.fetch_settings(self._mirror, job.source, job.options.step)
            except errors.RefusedError as error:
                problem = self._mirror.public(str(error))
        return replace(job, problem=problem)
