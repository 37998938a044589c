"""Tells whether an export that is already there is the one that a job would make."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from .. import api, pipeline
from ..adapters import errors
from ..describing import source_hashes
from ..options import BatchModel, Options
from ..release import checksums, manifest, ownership, suffixes
from ..resolve.choices import build_candidate
from ..sources import OpenedPolicy
from ..system import os_errors
from ..system.hashing import Digest
from ..version import __version__
from . import integrity

if TYPE_CHECKING:
    from ..release import keys


def current(policy: OpenedPolicy, model: Path, key: keys.PrivateKey | None) -> api.Export | None:
    """The export that is already there, if this one would only repeat it."""
    path = model.with_suffix(".json")
    try:
        with os_errors.refused():
            record = manifest.read(path)
            if _is_the_same(record, policy, model) and _is_complete(record, path, policy.options, key):
                return api.result(model, record)
    except errors.ExportError:
        pass  # exporting again mends it, or says what is wrong
    return None


def _is_the_same(record: manifest.Manifest, policy: OpenedPolicy, model: Path) -> bool:
    options = policy.options
    if record.versions.get("ckpt2onnx") != __version__ or record.options != options.recorded():
        return False
    if options.reference is not None or not isinstance(options.model, BatchModel | None):  # no hash of it
        return False
    # Each branch also looks for the config, which is only read once it is needed.
    if options.model is not None:  # code can read anything, so only a new trace tells what it does now
        if pipeline.model_sha256(policy, model) != record.model_sha256:
            return False
    elif options.expect and record.evidence != "guessed":  # the same search would end as it did
        build_candidate(policy.reading, options.activation, {})
    elif policy.resolve().evidence != record.evidence:  # a guess is refused if new code nearby belies it
        return False
    if options.config:
        policy.read.add(options.config, "config")
    return record.source.files == source_hashes.of(policy.read)


def _is_complete(
    record: manifest.Manifest, path: Path, options: Options, key: keys.PrivateKey | None
) -> bool:
    """Whether every file that was asked for is there, and true."""
    if ownership.holds_something(path.with_suffix(suffixes.EARLIER_MANIFEST)):  # an upload stopped
        return False
    signature = path.with_suffix(suffixes.SIGNATURE)
    if integrity.differences(record, path) or (
        key and integrity.signature_differences(record, path, signature, key.public)
    ):
        return False
    if not options.checksums:
        return True
    names = integrity.unlisted_names(record, path)
    if key:
        names.append(signature.name)
    digests = [Digest(file.name, file.size_bytes, file.sha256) for file in record.files]
    return checksums.covers(path.parent, [*digests, *(Digest.of(name, path.parent / name) for name in names)])
