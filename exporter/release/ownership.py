"""The one rule for every output: replace or remove only what is provably ours and unedited."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..adapters import errors
from ..system.hashing import Digest
from . import manifest, suffixes


def refuse_unless_ours(path: Path, is_ours: bool, force: bool) -> None:
    if not (is_ours or force) and holds_something(path):
        raise errors.RefusedError(
            f"this would overwrite {path}, and nothing shows that ckpt2onnx wrote it as it is now. "
            "Move that file, choose another output, or give --force to replace it."
        )


def holds_something(path: Path) -> bool:
    """An empty file is as good as none. In object storage, it is what remains if we may not delete one."""
    return path.exists() and path.stat().st_size > 0


def is_data_of(model: Path, name: str) -> bool:
    return re.fullmatch(rf"{re.escape(model.stem)}\.[0-9a-f]{{12}}\.data", name) is not None


def is_side_name(model: Path, name: str) -> bool:
    """Whether an export to this model may write a file of this name, and may leave it out."""
    sides = (suffixes.VECTORS, suffixes.PROVENANCE, suffixes.SIGNATURE)
    return is_data_of(model, name) or name in {model.with_suffix(suffix).name for suffix in sides}


class Earlier:
    """What earlier exports to a model's name wrote.

    The manifest vouches for itself, and for the model, its test vectors and its provenance. A data file has
    its hash in its name, and a signature has the hash of its own list.
    """

    def __init__(self, model: Path) -> None:
        self._model = model
        self._manifests = [model.with_suffix(".json"), model.with_suffix(suffixes.EARLIER_MANIFEST)]

    def wrote(self, name: str) -> bool:
        """Whether the file of this name beside the model is one of theirs, unedited."""
        model, path = self._model, self._model.with_name(name)
        if not path.is_file():
            return False
        if path in self._manifests:
            return manifest.is_unedited(path)
        if path == model.with_suffix(suffixes.SIGNATURE):
            from . import signing

            return signing.own_hashes(model) is not None
        try:
            if path == model.with_suffix(suffixes.PROVENANCE):
                from . import provenance

                return any(provenance.follows_from(record, path) for record in self._records)
            if is_data_of(model, name):
                return Digest.of(name, path).sha256.startswith(name.split(".")[-2])
            size = path.stat().st_size
            listed = {x.sha256 for record in self._records for x in record.files if x.size_bytes == size}
            return bool(listed) and Digest.of(name, path).sha256 in listed
        except (errors.RefusedError, OSError):
            return False

    @cached_property
    def _records(self) -> list[manifest.Manifest]:
        records = []
        for path in self._manifests:
            with suppress(errors.RefusedError, OSError):
                records.append(manifest.read(path))
        return records
