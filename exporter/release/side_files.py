"""What lies beside a model when it is exported again: which files are ours, and which go stale.

Our own are replaced or removed. Anyone else's are never touched, but are mentioned when they go stale.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..adapters import errors
from ..hashing import Digest
from . import checksums, manifest
from .suffixes import PROVENANCE, SIGNATURE, VECTORS

# What other tools add to the name of a file that they vouch for.
_VOUCHING = (".sig", ".asc", ".minisig", ".sha256", ".sigstore", ".sigstore.json", ".intoto.jsonl")
_LARGEST_WITH_DATA = 64 << 20  # a larger model holds its own weights


def check_manifest_is_ours(model: Path) -> None:
    path = model.with_suffix(".json")
    if path.exists() and not manifest.format_of(path).startswith("ckpt2onnx-manifest"):
        raise errors.RefusedError(
            f"the manifest would overwrite {path}, which is not a ckpt2onnx manifest. "
            "Give --output another name, or move that file."
        )


def may_be_vouched_for(model: Path) -> bool:
    """Whether another tool has left a signature or a checksum beside this model."""
    from . import signing

    names = {f"{name}{suffix}" for name in (model.name, model.stem) for suffix in _VOUCHING}
    if signing.own_hashes(model):
        names.remove(f"{model.stem}{SIGNATURE}")
    return any(model.with_name(name).exists() for name in names)


class Survey:
    """A model's folder as it is just before the files in `written` go into it."""

    def __init__(self, model: Path, written: Sequence[Digest]) -> None:
        self.model, self.folder = model, model.parent
        self.written = {file.name: file for file in written}
        self.present = {path.name for path in self.folder.iterdir()}

    def check_overwrites(self) -> None:
        check_manifest_is_ours(self.model)
        for suffix in (VECTORS, PROVENANCE, SIGNATURE):
            name = self._name(suffix)
            if name in self.written and self._changes(name) and not self._is_ours(suffix):
                raise errors.RefusedError(
                    f"the export would overwrite {self.folder / name}, which is damaged or was not written "
                    "by ckpt2onnx. Move that file, or give --output another name."
                )

    def stale(self) -> list[str]:
        """Our own files of earlier exports to this name, which this one has no use for."""
        names = self._unused_data()
        for suffix in (VECTORS, PROVENANCE, SIGNATURE):
            if self._is_left(suffix) and self._is_ours(suffix) and not self._is_worth_keeping(suffix):
                names.append(self._name(suffix))
        return names

    def warnings(self, stale: Sequence[str], renews_checksums: bool) -> Iterator[str]:
        changed = [name for name in self.written if self._changes(name)]
        for suffix, flag in ((PROVENANCE, "--provenance"), (SIGNATURE, "--sign")):
            path = self.folder / self._name(suffix)
            if path.name in stale:
                yield f"removed {path}, which was for the earlier export. Give {flag} to write a new one."
            elif changed and self._is_left(suffix) and not self._is_ours(suffix):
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
        for name in sorted(vouching & self.present):
            yield _made_by_another(self.folder / name)

    def _name(self, suffix: str) -> str:
        return f"{self.model.stem}{suffix}"

    def _is_left(self, suffix: str) -> bool:
        return self._name(suffix) in self.present and self._name(suffix) not in self.written

    def _changes(self, name: str) -> bool:
        """Whether a file that we write takes the place of a different one."""
        path, new = self.folder / name, self.written[name]
        if name not in self.present or name.endswith(".data"):  # data is named after its hash
            return False
        try:
            return path.stat().st_size != new.size_bytes or Digest.of(name, path) != new
        except OSError:
            return True

    def _is_ours(self, suffix: str) -> bool:
        path = self.folder / self._name(suffix)
        if not path.is_file():
            return False
        if suffix == VECTORS:
            return self._earlier_hash(path.name) is not None
        from . import provenance, signing

        return provenance.is_ours(path) if suffix == PROVENANCE else bool(signing.own_hashes(self.model))

    def _earlier_hash(self, name: str) -> str | None:
        try:
            earlier = manifest.read(self.model.with_suffix(".json"))
        except errors.RefusedError:
            return None
        return next((file.sha256 for file in earlier.files if file.name == name), None)

    def _is_worth_keeping(self, suffix: str) -> bool:
        """Vectors that someone has edited are, and so is a signature of the very bytes that we write."""
        name = self._name(suffix)
        if suffix == VECTORS:
            return Digest.of(name, self.folder / name).sha256 != self._earlier_hash(name)
        if suffix == PROVENANCE:
            return False
        from . import signing

        return signing.own_hashes(self.model) == {name: file.sha256 for name, file in self.written.items()}

    def _outdated_checksums(self, stale: Sequence[str]) -> list[str]:
        with suppress(OSError):  # a list that we were not asked to write must not stop the export
            return checksums.outdated(self.folder, list(self.written.values()), stale)
        return []

    def _unused_data(self) -> list[str]:
        """Data that another model still points to is kept."""
        pattern = re.compile(rf"{re.escape(self.model.stem)}\.[0-9a-f]{{12}}\.data")
        unused = sorted(name for name in self.present - self.written.keys() if pattern.fullmatch(name))
        others = [self.folder / name for name in self.present - {self.model.name} if name.endswith(".onnx")]
        for other in others:
            if unused and other.is_file() and other.stat().st_size < _LARGEST_WITH_DATA:
                content = other.read_bytes()
                unused = [name for name in unused if name.encode() not in content]
        return unused


def _made_by_another(path: Path) -> str:
    return f"{path} was made by another tool, before this export changed the files. Renew it or remove it."
