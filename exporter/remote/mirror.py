"""A temporary folder that stands for object storage: s3://bucket/key is <folder>/s3/bucket/key.

A listing makes an empty placeholder for each object. That is enough for the local code to choose among
them by name, and only the chosen ones are then fetched.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..adapters import errors, files
from ..adapters.files import folders
from ..options import PathLike, as_path
from ..system import os_errors, urls
from . import scratch, transfers
from .bucket import Bucket, Stored
from .failures import DeniedError, MissingError, OddKeyError, changed

# What Windows allows in no name is moved to Unicode's private area, as WSL does it.
_TO_DISK = {ord(c): 0xF000 + ord(c) for c in '<>:"|?*\\' if sys.platform == "win32"}
_TO_KEY = {moved: original for original, moved in _TO_DISK.items()}


@contextmanager
def mirrored() -> Iterator["Mirror"]:
    """A mirror for the length of one command. Errors that leave it name URLs in place of its paths."""
    with os_errors.refused(), scratch.folder() as root:
        mirror = Mirror(root)
        try:
            with os_errors.refused():
                yield mirror
        except errors.ExportError as error:
            mirror.reword(error)
            raise


class _CaseError(errors.RefusedError):
    """Two objects would be one file."""


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return (status.st_ino, status.st_size, status.st_mtime_ns)


class Mirror:
    """`stored` has the object behind each placeholder or fetched file.

    `closed` has why a folder could not be listed, and `partial` those of which a few names may be missing.
    `passed_over` has the paths that this disk cannot hold. `changes` counts the uploads and deletions.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.stored: dict[Path, Stored] = {}
        self.closed: dict[Path, errors.RefusedError] = {}
        self.partial: set[Path] = set()
        self.passed_over: list[Path] = []
        self.changes = 0
        # Each path that was seen, by its folder and then in lower case.
        self._seen: dict[Path, dict[str, list[Path]]] = defaultdict(dict)
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._fetched: set[Path] = set()
        self._outlined: set[Path] = set()
        self._buckets: dict[tuple[str, str], Bucket] = {}

    def path(self, url: urls.Url) -> Path:
        return self.root / url.scheme / url.bucket / url.key.translate(_TO_DISK)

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
        return text.translate(_TO_KEY)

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
        self._check_case(path)
        if path not in self.stored and key:
            with suppress(MissingError):
                self._add(path, bucket.head(key))
        return path in self.stored

    def objects_in(self, folder: Path) -> list[Path]:
        """Those seen directly in a folder."""
        return [path for alike in self._seen[folder].values() for path in alike if path in self.stored]

    def make_folder(self, folder: Path) -> None:
        """Some tools mark a folder with an empty object of its name, which gives way."""
        for path in (folder, *folder.parents):
            if path in self.stored and not self.stored[path].size:
                path.unlink()
                self.forget(path)
        folder.mkdir(parents=True, exist_ok=True)

    def spare(self, path: Path, most: int | None) -> None:
        """An object that is too large is not downloaded. Its placeholder gets its size, to be refused for."""
        if most is not None and path in self.stored and self.stored[path].size > most:
            os.truncate(path, self.stored[path].size)
            self._settle(path)
            self._fetched.add(path)

    def fetch_if_there(
        self, paths: Sequence[Path], *, is_needed: bool = True, most: int | None = None
    ) -> None:
        """Fetch objects that need not exist. To someone who may not list, S3 denies a missing one."""

        def look(path: Path) -> None:
            with suppress(DeniedError):
                self.look(path)
            self.spare(path, most)

        transfers.in_parallel(look, paths)
        self.fetch(paths, is_needed=is_needed)

    def outline(self, folder: Path, *, is_needed: bool = False) -> None:
        """Make placeholders for what is directly in a folder. One that is closed to us may stay unseen."""
        is_object = folder in self.stored and self.stored[folder].size > 0
        if folder in self._outlined or not self.holds(folder) or is_object:
            return
        if folder in self.closed and not is_needed:
            return
        try:
            objects, inner = self._children(folder)
        except (DeniedError, OddKeyError) as error:
            if is_needed:
                raise
            self.closed[folder] = error
            return
        self._outlined.add(folder)
        bucket, _ = self._place(folder)
        listed = {stored.key: stored for stored in objects} | dict.fromkeys(inner)
        for key, stored in listed.items():
            if files.is_safe_name(key) and not folders.is_clutter(key):
                path = self.path(bucket.url(key))
                try:
                    if stored is None:
                        self.make_folder(path)
                    elif not path.is_dir():
                        self._add(path, stored)
                except (OSError, _CaseError):  # such as a name that is too long
                    self.passed_over.append(path)

    def _children(self, folder: Path) -> tuple[list[Stored], list[str]]:
        bucket, key = self._place(folder)
        try:
            return bucket.children(key)
        except OddKeyError:
            self.partial.add(folder)
            return bucket.plain_children(key)

    def outline_below(self, folder: Path) -> list[Stored]:
        """Make placeholders for all that is in a folder, at any depth. Gives the listing."""
        bucket, key = self._place(folder)
        objects = bucket.below(key)
        for stored in objects:
            if not files.is_safe_name(stored.key):
                raise errors.RefusedError(
                    f"{bucket.url(stored.key)} has a name that leads outside the download folder. Rename it."
                )
        paths = {self.path(bucket.url(x.key)): x for x in objects if not folders.is_clutter(x.key)}
        parents = {parent for path in paths for parent in path.parents}
        for path, stored in paths.items():
            # Some tools mark a folder with an empty object `name/`, which obstore lists as `name`.
            if stored.size == 0 and (path in parents or not self.look(path)):
                self.make_folder(path)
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

    def file(self, value: PathLike, flag: str, most: int | None = None) -> Path:
        """The local path for a URL, whose object is fetched and must exist, or for a path."""
        if not (url := urls.parse(value, flag)):
            return as_path(value, flag)
        if not self.look(path := self.path(url)):
            raise MissingError(f"{flag} {url} does not exist, or is a folder. Check the bucket and the key.")
        self.spare(path, most)
        self.fetch([path])
        return path

    def written(self, folder: Path) -> list[Path]:
        """The files directly in a folder that the local code has made or replaced."""
        return sorted(
            path for path in folder.iterdir() if path.is_file() and self._stamps.get(path) != _stamp(path)
        )

    def removed(self, folder: Path) -> list[Path]:
        """The objects directly in a folder whose files the local code has removed."""
        return [path for path in self.objects_in(folder) if not path.exists()]

    def upload(self, path: Path) -> None:
        bucket, key = self._place(path)
        with transfers.counted(f"uploading {path.name}", path.stat().st_size) as advance:
            bucket.upload(path, key, advance)
        self.changes += 1
        self._stamps[path] = _stamp(path)

    def copy(self, path: Path, target: Path) -> None:
        """Copy the object behind a path, as it was seen."""
        bucket, key = self._place(target)
        bucket.download(self.stored[path], target, lambda size: None)
        self.upload(target)
        self._note(target, bucket.head(key))
        self._fetched.add(target)

    def was_replaced(self, path: Path) -> bool:
        """Whether the object behind a path is no longer the one that was seen."""
        bucket, key = self._place(path)
        return bucket.head(key).tag != self.stored[path].tag

    def delete(self, path: Path) -> None:
        """Delete the object behind a path, if one was seen."""
        if path in self.stored:
            self._place(path)[0].delete(self.stored[path])
            self.changes += 1
            self.forget(path)

    def forget(self, path: Path) -> None:
        """The next look at this path asks the store again."""
        self.stored.pop(path, None)
        self._fetched.discard(path)

    def _add(self, path: Path, stored: Stored) -> None:
        self._check_case(path)
        if path in self._fetched:
            if stored.tag != self.stored[path].tag:
                raise changed(self._place(path)[0].url(stored.key))
            return
        self.make_folder(path.parent)
        path.write_bytes(b"")
        self._note(path, stored)
        self._settle(path)

    def _note(self, path: Path, stored: Stored) -> None:
        self.stored[path] = stored
        if path not in (alike := self._seen[path.parent].setdefault(str(path).casefold(), [])):
            alike.append(path)

    def _check_case(self, path: Path) -> None:
        """Keys that differ only in case are two objects, but may be one file on this disk."""
        for other in self._seen[path.parent].get(str(path).casefold(), ()):
            if str(other) != str(path) and path.exists() and other.exists() and path.samefile(other):
                raise _CaseError(
                    f"{self.shown(other)} and {self.shown(path)} differ only in letter case, which the "
                    "temporary folder's disk ignores. Rename one of them."
                )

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
        return self._buckets[scheme, name], "/".join(parts).translate(_TO_KEY)
