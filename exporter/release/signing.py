"""Signatures in the OpenSSF model-signing format.

The file is a Sigstore bundle. It holds a DSSE envelope, whose payload is an in-toto statement that lists
each signed file with its hash.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from ..adapters import errors
from ..system.hashing import Digest
from . import checksums, manifest, sizes, statements, suffixes

if TYPE_CHECKING:
    from . import keys

_MEDIA_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_PREDICATE_TYPE = "https://model_signing/signature/v1.0"


class _Resource(Struct, frozen=True):
    name: str
    algorithm: str
    digest: manifest.Sha256


class _Listing(Struct, frozen=True):
    serialization: dict[str, Any]
    resources: list[_Resource]


class _Signature(Struct, frozen=True):
    sig: bytes
    keyid: str | None = ""


class _Envelope(Struct, frozen=True, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_Signature]

    @property
    def message(self) -> bytes:
        """The bytes that DSSE signs."""
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(self.payload), self.payload)


class _Bundle(Struct, frozen=True, rename="camel"):
    media_type: str
    verification_material: dict[str, Any]
    dsse_envelope: _Envelope


class Scope(Struct, frozen=True):
    """An export signs its own files, and may share its folder. model-signing signs all that is in one."""

    names: frozenset[str] = frozenset()
    ignored: tuple[str, ...] = ()
    is_whole_folder: bool = False

    def leaves_unsigned(self, name: str) -> bool:
        return name not in self.names and not any(map(PurePosixPath(name).is_relative_to, self.ignored))


def encode(model_name: str, files: Iterable[Digest], key: keys.PrivateKey) -> bytes:
    resources = [_Resource(file.name, "sha256", file.sha256) for file in sorted(files)]
    serialization = {
        "method": "files",
        "hash_type": "sha256",
        "allow_symlinks": False,
        # The list of checksums has a line for the signature, so the signature cannot cover it.
        "ignore_paths": [checksums.NAME, Path(model_name).with_suffix(suffixes.SIGNATURE).name],
    }
    # model-signing puts the folder's name here, which would make the bytes depend on the folder.
    subject = statements.Subject(model_name, statements.Hashes(_root_digest(resources)))
    listing = _Listing(serialization, resources)
    payload = manifest.to_json(statements.Statement(statements.TYPE, [subject], _PREDICATE_TYPE, listing))
    signature = _Signature(key.sign(_Envelope(payload, _PAYLOAD_TYPE, []).message))
    material = {"publicKey": {"hint": key.public.hint}, "tlogEntries": []}
    return manifest.to_json(_Bundle(_MEDIA_TYPE, material, _Envelope(payload, _PAYLOAD_TYPE, [signature])))


def signed_hashes(path: Path, key: keys.PublicKey) -> Mapping[str, str]:
    """The hash of each file that `key` signed, by name. Raises `CheckError` if the signature is not valid."""
    if not (path.is_file() and path.stat().st_size):
        raise errors.CheckError(
            f"the signature {path.name} is missing; an export writes it under --sign, and --signature names "
            "another"
        )
    bundle, statement = _read(path)
    envelope = bundle.dsse_envelope
    if not any(key.accepts(signature.sig, envelope.message) for signature in envelope.signatures):
        raise errors.CheckError(f"the signature {path.name} was not made by {key.name}'s key, or was altered")
    return _hashes(statement, path)


def _lists_whole_files(statement: statements.Statement[_Listing]) -> bool:
    serialization = statement.predicate.serialization
    return (serialization.get("method"), serialization.get("hash_type")) == ("files", "sha256")


def _hashes(statement: statements.Statement[_Listing], path: Path) -> dict[str, str]:
    resources = statement.predicate.resources
    if not _lists_whole_files(statement):
        raise errors.CheckError(f"the signature {path.name} does not list whole files by their sha256")
    if [subject.digest.sha256 for subject in statement.subject] != [_root_digest(resources)]:
        raise errors.CheckError(f"the signature {path.name} does not match its own list of files")
    return {resource.name: resource.digest for resource in resources}


def own_hashes(model: Path) -> Mapping[str, str] | None:
    """What the signature beside a model lists. None unless it is as an export to this name wrote it."""
    path = model.with_suffix(suffixes.SIGNATURE)
    try:
        bundle, statement = _read(path)
        hashes = _hashes(statement, path)
        is_unedited = path.read_bytes().splitlines() == manifest.to_json(bundle).splitlines()
    except (errors.ExportError, OSError):
        return None
    is_ours = [subject.name for subject in statement.subject] == [model.name] and model.name in hashes
    return hashes if is_ours and is_unedited else None


def listed_hashes(path: Path) -> Mapping[str, str] | None:
    """What a signature lists, whoever made it. None for one of another kind, such as GnuPG's.

    Raises `CheckError` if it is damaged.
    """
    content = sizes.read(path)
    if _MEDIA_TYPE.encode() not in content or b'"dsseEnvelope"' not in content:
        return None
    _, statement = _read(path)
    return _hashes(statement, path) if _lists_whole_files(statement) else None


def usual_paths(model: Path) -> list[Path]:
    """Where an export puts a model's signature, and where `model_signing sign` does by default."""
    return [model.with_suffix(suffixes.SIGNATURE), model.with_name("model.sig")]


def scope(path: Path, model: Path) -> Scope:
    """What a signature says that it covers, unchecked. Nothing, if it cannot be read."""
    try:
        _, statement = _read(path)
    except (errors.ExportError, OSError):
        return Scope()
    ignored = statement.predicate.serialization.get("ignore_paths")
    return Scope(
        frozenset(resource.name for resource in statement.predicate.resources),
        tuple(map(str, ignored)) if isinstance(ignored, list) else (),
        is_whole_folder=[subject.name for subject in statement.subject] != [model.name],
    )


def _read(path: Path) -> tuple[_Bundle, statements.Statement[_Listing]]:
    unknown = errors.CheckError(f"the signature {path.name} is damaged, or not in the model-signing format")
    try:
        bundle = msgspec.json.decode(sizes.read(path), type=_Bundle)
        envelope = bundle.dsse_envelope
        statement = msgspec.convert(json.loads(envelope.payload), statements.Statement[_Listing])
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise unknown from error
    kinds = (bundle.media_type, envelope.payload_type, statement.predicate_type)
    if kinds != (_MEDIA_TYPE, _PAYLOAD_TYPE, _PREDICATE_TYPE):
        raise unknown
    return bundle, statement


def _root_digest(resources: Iterable[_Resource]) -> str:
    return hashlib.sha256(b"".join(bytes.fromhex(resource.digest) for resource in resources)).hexdigest()
