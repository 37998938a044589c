"""SLSA provenance: which builder made these files, from which, with what options.

It holds no time and no run id, so it is the same on every run. It claims no SLSA level: that is a property
of the builder, which we cannot see.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from ..system.hashing import Digest
from . import manifest, sizes, statements

_PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
_BUILD_TYPE = "urn:ckpt2onnx:export:v1"


class _Dependency(Struct, frozen=True):
    name: str
    digest: statements.Hashes
    annotations: dict[str, str]


class _Definition(Struct, frozen=True, rename="camel"):
    build_type: str
    external_parameters: dict[str, object]
    resolved_dependencies: list[_Dependency]


class _Builder(Struct, frozen=True):
    id: str
    version: dict[str, str]


class _Run(Struct, frozen=True):
    builder: _Builder


class _Provenance(Struct, frozen=True, rename="camel"):
    build_definition: _Definition
    run_details: _Run


def encode(record: manifest.Manifest, manifest_file: Digest) -> bytes:
    """All of it follows from the manifest, whose options name the builder."""
    options = dict(record.options)
    builder = _Builder(options.pop("provenance"), record.versions)
    written: Sequence[Digest | manifest.Written] = [*record.files, manifest_file]
    subjects = [statements.Subject(file.name, statements.Hashes(file.sha256)) for file in written]
    read = [
        _Dependency(file.name, statements.Hashes(file.sha256), {"role": file.role})
        for file in record.source.files
    ]
    parameters = {"checkpoint": record.source_checkpoint, "output": record.model_file, "options": options}
    predicate = _Provenance(_Definition(_BUILD_TYPE, dict(parameters), read), _Run(builder))
    return manifest.to_json(statements.Statement(statements.TYPE, subjects, _PREDICATE_TYPE, predicate))


def follows_from(record: manifest.Manifest, path: Path) -> bool:
    """Whether the file is the provenance of a manifest with this content, however that is laid out."""
    name = f"{Path(record.model_file).stem}.json"
    if "provenance" not in record.options or not (sha256 := (listed_hashes(path) or {}).get(name)):
        return False
    return bool(json.loads(sizes.read(path)) == json.loads(encode(record, Digest(name, 0, sha256))))


def listed_hashes(path: Path) -> dict[str, str] | None:
    """The subjects of an in-toto statement, whoever wrote it. None if the file is none."""
    try:
        statement = msgspec.convert(json.loads(sizes.read(path)), statements.Statement[object])
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
    return {subject.name: subject.digest.sha256 for subject in statement.subject}
