"""What lies beside a model when it is exported again: what is replaced, is removed, or goes stale."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..adapters import errors
from ..system.hashing import Digest
from . import checksums, ownership
from .suffixes import EARLIER_MANIFEST, PROVENANCE, SIGNATURE, VECTORS

# What other tools add to the name of a file that they vouch for.
_VOUCHING = (".sig", ".asc", ".minisig", ".sha256", ".sigstore", ".sigstore.json", ".intoto.jsonl")
_ONNX_START = b"\x08"  # the tag of ir_version


class Survey:
    """A model's folder as it is just before the files in `written` go into it."""

    def __init__(self, model: Path, written: Sequence[Digest]) -> None:
        self.model, self.folder = model, model.parent
        self.written = {file.name: file for file in written}
        self.present = {path.name for path in self.folder.iterdir()}
        self._earlier = ownership.Earlier(model)
        # A file that already has the bytes which we write loses nothing. That is what a crash leaves.
        self._changed = [name for name in self.written if self._changes(name)]

    def check_overwrites(self, force: bool) -> None:
        for name in self._changed:
            ownership.refuse_unless_ours(self.folder / name, self._earlier.wrote(name), force)

    def stale(self) -> list[str]:
        """Our own unedited files of earlier exports to this name, which this one has no use for."""
        sides = [suffix for suffix in (VECTORS, PROVENANCE, EARLIER_MANIFEST) if self._is_left(suffix)]
        if self._is_left(SIGNATURE) and not self._is_still_signed():
            sides.append(SIGNATURE)
        return [name for name in (*self._unused_data(), *map(self._name, sides)) if self._earlier.wrote(name)]

    def weights(self) -> list[Path]:
        """The files that hold the earlier model."""
        data = sorted(name for name in self.present if ownership.is_data_of(self.model, name))
        return [self.model, *(self.folder / name for name in data)]

    def warnings(self, stale: Sequence[str], renews_checksums: bool) -> Iterator[str]:
        changed = list(self._changed)
        for suffix, flag in ((PROVENANCE, "--provenance"), (SIGNATURE, "--sign")):
            path = self.folder / self._name(suffix)
            if path.name in stale:
                yield f"removed {path}, which was for the earlier export. Give {flag} to write a new one."
            elif changed and self._is_left(suffix):
                yield _made_by_another(path)
        if renews_checksums and not checksums.covers(self.folder, list(self.written.values())):
            changed.append(checksums.NAME)
        if not renews_checksums and (outdated := self._outdated_checksums(stale)):
            yield (
                f"{self.folder / checksums.NAME} is out of date for {errors.listing(outdated)}. "
                "Give --checksums to renew it."
            )
        vouching = {f"{name}{suffix}" for name in changed for suffix in _VOUCHING}
        if self.model.name in changed:
            vouching |= {self._name(suffix) for suffix in _VOUCHING if suffix != SIGNATURE}
        for name in sorted(vouching):
            if os.path.lexists(self.folder / name):
                yield _made_by_another(self.folder / name)

    def _name(self, suffix: str) -> str:
        return f"{self.model.stem}{suffix}"

    def _is_left(self, suffix: str) -> bool:
        """The disk is asked, since it may take Policy.sig for policy.sig."""
        name = self._name(suffix)
        with suppress(OSError):  # the name is too long to be there
            return name not in self.written and ownership.holds_something(self.folder / name)
        return False

    def _changes(self, name: str) -> bool:
        """Whether a file that we write takes the place of a different one."""
        path, new = self.folder / name, self.written[name]
        if not path.exists():
            return False
        try:
            return path.stat().st_size != new.size_bytes or Digest.of(name, path) != new
        except OSError:
            return True

    def _is_still_signed(self) -> bool:
        """Whether the earlier signature is of the very bytes that we write."""
        from . import signing

        return signing.own_hashes(self.model) == {name: file.sha256 for name, file in self.written.items()}

    def _outdated_checksums(self, stale: Sequence[str]) -> list[str]:
        # A list that we were not asked to write must not stop the export.
        with suppress(errors.RefusedError, OSError):
            return checksums.outdated(self.folder, list(self.written.values()), stale)
        return []

    def _unused_data(self) -> list[str]:
        """Data that another model still points to is kept, whatever that model is called."""
        unused = [path.name for path in self.weights()[1:] if path.name not in self.written]
        for other in self.present - {self.model.name, *unused}:
            unused = unused and _not_named_in(self.folder / other, unused)
        return unused


def _not_named_in(path: Path, names: Sequence[str]) -> list[str]:
    try:
        if not path.is_file():
            return list(names)
        with path.open("rb") as file:
            if file.read(1) != _ONNX_START:
                return list(names)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return [name for name in names if content.find(name.encode()) < 0]
    except OSError:  # it may need any of them
        return []


def _made_by_another(path: Path) -> str:
    return f"{path} was made by another tool or edited, and is of the earlier files. Renew it or remove it."
