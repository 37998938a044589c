"""A temporary folder that stands for object storage: s3://bucket/key is <folder>/s3/bucket/key.

A listing makes an empty placeholder for each object. That is enough for the local code to choose among
them by name, and only the chosen ones are then fetched.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..adapters import errors, files
from ..options import PathLike, as_path
from ..system import interrupts, os_errors, urls
from . import transfers
from .bucket import Bucket, DeniedError, MissingError, Stored, changed


@contextmanager
def mirrored() -> Iterator["Mirror"]:
    """A mirror for the length of one command. Errors that leave it name URLs in place of its paths."""
    with os_errors.refused():
        mirror = Mirror(Path(tempfile.mkdtemp(prefix="ckpt2onnx-")).resolve())
    try:
        with os_errors.refused():
            yield mirror
    except errors.ExportError as error:
        mirror.reword(error)
        raise
    finally:
        with interrupts.held():
            shutil.rmtree(mirror.root, ignore_errors=True)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return (status.st_ino, status.st_size, status.st_mtime_ns)


class Mirror:
    """`stored` has the object behind each placeholder or fetched file. `closed` folders may not be listed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stored: dict[Path, Stored] = {}
        self.closed: set[Path] = set()
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._fetched: set[Path] = set()
        self._outlined: set[Path] = set()
        self._buckets: dict[tuple[str, str], Bucket] = {}

    def path(self, url: urls.Url) -> Path:
        return self.root / url.scheme / url.bucket / url.key

    def output(self, value: PathLike, flag: str) -> Path:
        """The local path at which to write for a URL or a path."""
        url = urls.parse(value, flag)
        return self.path(url) if url else as_path(value, flag)

    def holds(self, path: Path) -> bool:
        """Whether a path stands for a bucket or for something in one."""
        return self.root in path.parents[1:]

    def public(self, text: str) -> str:
        """A text with URLs for the mirror's paths."""
        for scheme in urls.SCHEMES:
            text = text.replace(f"{self.root / scheme}{os.sep}", f"{scheme}://")
        return text

    def reword(self, error: errors.ExportError) -> None:
        error.args = tuple(map(self.public, error.args))

    def shown(self, path: Path) -> Path | str:
        """The URL of a path in the mirror. Any other path stays as it is."""
        if not self.holds(path):
            return path
        bucket, key = self._place(path)
        return str(bucket.url(key))

    def look(self, path: Path) -> bool:
        """Whether there is an object for this path. If so, it gets its placeholder."""
        bucket, key = self._place(path)
        if path not in self.stored and key:
            with suppress(MissingError):
                self._add(path, bucket.head(key))
        return path in self.stored

    def fetch_if_there(self, paths: Sequence[Path], *, is_needed: bool = True) -> None:
        """Fetch objects that need not exist. To someone who may not list, S3 denies a missing one."""

        def look(path: Path) -> None:
            with suppress(DeniedError):
                self.look(path)

        transfers.in_parallel(look, paths)
        self.fetch(paths, is_needed=is_needed)

    def outline(self, folder: Path, *, is_needed: bool = False) -> None:
        """Make placeholders for what is directly in a folder. One that is closed to us may stay unseen."""
        if folder in self._outlined or not self.holds(folder) or folder.is_file():
            return
        bucket, key = self._place(folder)
        try:
            objects, folders = bucket.children(key)
        except DeniedError:
            if is_needed:
                raise
            self.closed.add(folder)
            return
        self._outlined.add(folder)
        for name in filter(files.is_safe_name, folders):
            self.path(bucket.url(name)).mkdir(parents=True, exist_ok=True)
        for stored in objects:
            if files.is_safe_name(stored.key) and not (path := self.path(bucket.url(stored.key))).is_dir():
                self._add(path, stored)

    def outline_below(self, folder: Path) -> list[Stored]:
        """Make placeholders for all that is in a folder, at any depth. Gives the listing."""
        bucket, key = self._place(folder)
        objects = bucket.below(key)
        for stored in objects:
            if not files.is_safe_name(stored.key):
                raise errors.RefusedError(
                    f"{bucket.url(stored.key)} has a name that leads outside the download folder. Rename it."
                )
        paths = {self.path(bucket.url(stored.key)): stored for stored in objects}
        parents = {parent for path in paths for parent in path.parents}
        for path, stored in paths.items():
            # Some tools mark a folder with an empty object `name/`, which obstore lists as `name`.
            if stored.size == 0 and (path in parents or not self.look(path)):
                path.mkdir(parents=True, exist_ok=True)
            else:
                self._add(path, stored)
        return objects

    def check_unchanged(self, folder: Path, listing: list[Stored]) -> None:
        bucket, key = self._place(folder)
        if bucket.below(key) != listing:
            raise changed(bucket.url(key))

    def fetch(self, paths: Iterable[Path], *, is_needed: bool = True) -> None:
        """Fill those of these paths that are placeholders. Unless needed, a denied one stays empty."""
        wanted = [path for path in dict.fromkeys(paths) if path in self.stored and path not in self._fetched]
        with transfers.counted("downloading", sum(self.stored[path].size for path in wanted)) as advance:

            def download(path: Path) -> None:
                try:
                    self._place(path)[0].download(self.stored[path], path, advance)
                except DeniedError:
                    if is_needed:
                        raise
                    return
                self._settle(path)
                self._fetched.add(path)

            transfers.in_parallel(download, wanted)

    @property
    def fetched(self) -> frozenset[Path]:
        return frozenset(self._fetched)

    def discard(self, paths: Iterable[Path]) -> None:
        """Give back the room of these files. Those that were fetched become placeholders again."""
        for path in paths:
            if path in self.stored:
                self._fetched.discard(path)
                self._add(path, self.stored[path])
            elif path.is_file():
                path.unlink()

    def file(self, value: PathLike, flag: str) -> Path:
        """The local path for a URL, whose object is fetched and must exist, or for a path."""
        if not (url := urls.parse(value, flag)):
            return as_path(value, flag)
        if not self.look(path := self.path(url)):
            raise MissingError(f"{flag} {url} does not exist, or is a folder. Check the bucket and the key.")
        self.fetch([path])
        return path

    def written(self, folder: Path) -> list[Path]:
        """The files directly in a folder that the local code has made or replaced."""
        return sorted(
            path for path in folder.iterdir() if path.is_file() and self._stamps.get(path) != _stamp(path)
        )

    def removed(self, folder: Path) -> list[Path]:
        """The objects directly in a folder whose files the local code has removed."""
        return [path for path in self.stored if path.parent == folder and not path.exists()]

    def upload(self, path: Path) -> None:
        bucket, key = self._place(path)
        with transfers.counted(f"uploading {path.name}", path.stat().st_size) as advance:
            bucket.upload(path, key, advance)
        self._stamps[path] = _stamp(path)

    def copy(self, path: Path, target: Path) -> None:
        """Copy the object behind a path, as it was seen."""
        bucket, key = self._place(target)
        bucket.download(self.stored[path], target, lambda size: None)
        self.upload(target)
        self.stored[target] = bucket.head(key)
        self._fetched.add(target)

    def was_replaced(self, path: Path) -> bool:
        """Whether the object behind a path is no longer the one that was seen."""
        bucket, key = self._place(path)
        return bucket.head(key).tag != self.stored[path].tag

    def delete(self, path: Path) -> None:
        """Delete the object behind a path, if one was seen."""
        if path in self.stored:
            bucket, key = self._place(path)
            bucket.delete(key)
            del self.stored[path]
            self._fetched.discard(path)

    def _add(self, path: Path, stored: Stored) -> None:
        if path in self._fetched:
            if stored.tag != self.stored[path].tag:
                raise changed(self._place(path)[0].url(stored.key))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.stored[path] = stored
        self._settle(path)

    def _settle(self, path: Path) -> None:
        """Date a file like its object, and note its state so that a later write shows."""
        modified = self.stored[path].modified.timestamp()
        os.utime(path, (modified, modified))
        self._stamps[path] = _stamp(path)

    def _place(self, path: Path) -> tuple[Bucket, str]:
        """The bucket and the key that a path stands for."""
        scheme, name, *parts = path.relative_to(self.root).parts
        if (scheme, name) not in self._buckets:
            self._buckets[scheme, name] = Bucket(scheme, name)
        return self._buckets[scheme, name], "/".join(parts)
