"""Holds an export's files against its manifest, and against what vouches for them.

Each difference is one line of text.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..adapters import errors, files
from ..adapters.files import folders
from ..release import checksums, manifest, ownership, sizes, suffixes
from ..system.hashing import Digest
from . import claims

if TYPE_CHECKING:
    from ..release import keys


def differences(record: manifest.Manifest, path: Path) -> list[str]:
    """`record` is the manifest at `path`."""
    model = Digest(record.model_file, record.model_size_bytes, record.model_sha256)
    listed = [Digest(file.name, file.size_bytes, file.sha256) for file in record.files]
    by_file = {
        file: list(file_differences(file, inside(path.parent, file.name)))
        for file in dict.fromkeys([model, *listed])
    }
    found = [line for lines in by_file.values() for line in lines]
    if record.model_file not in {file.name for file in record.files if file.role == "model"}:
        found.append(f"the manifest's list of files lacks the model, {record.model_file}")
    if not by_file[model]:
        found += claims.differences(record, path.parent / record.model_file)
    if "provenance" in record.options:
        found += _provenance_differences(record, path)
    return found


def inside(folder: Path, name: str) -> Path:
    """The path of a listed file, which must not lead out of its folder, even through a link."""
    path = folder / name
    if "\0" in name or not files.stays_inside(path, folder):
        raise errors.RefusedError(
            f"the file '{name}' leads outside its folder and is not read. Keep an export's files together "
            "as real files."
        )
    return path


def file_differences(listed: Digest, path: Path) -> Iterator[str]:
    if not path.is_file():
        yield f"{listed.name} is missing"
    elif (size := path.stat().st_size) != listed.size_bytes:
        yield f"{listed.name} has a size of {size:,} bytes, not {listed.size_bytes:,}, and so another sha256"
    elif (found := Digest.of(listed.name, path).sha256) != listed.sha256:
        yield f"{listed.name} has sha256 {found}, not {listed.sha256}"


def unlisted_names(record: manifest.Manifest, path: Path) -> list[str]:
    """The manifest and the provenance: files of the export whose hashes the manifest cannot hold."""
    if "provenance" in record.options:
        return [path.name, _beside(record, path, suffixes.PROVENANCE).name]
    return [path.name]


def signature_of(record: manifest.Manifest, path: Path) -> Path:
    """The signature beside a manifest. If there is none, where it should be."""
    from ..release import signing

    usual = [inside(path.parent, x.name) for x in signing.usual_paths(_beside(record, path, ".onnx"))]
    return next(filter(ownership.holds_something, usual), usual[0])


def unsigned_files(record: manifest.Manifest, path: Path, signature: Path) -> tuple[list[str], bool]:
    """The files round an export that a signature leaves out, and whether it claims to be of them all."""
    from ..release import signing

    scope, folder = signing.scope(signature, Path(record.model_file)), path.parent
    # Unlike `entries`, `matching` passes over a folder that may be read from but not listed.
    found = (
        folders.below(folder)
        if scope.is_whole_folder
        else filter(Path.is_file, folders.matching(folder, "*"))
    )
    names = {file.relative_to(folder).as_posix(): file for file in found}
    left = filter(scope.leaves_unsigned, names)
    return [name for name in left if names[name].resolve() != signature.resolve()], scope.is_whole_folder


def signature_differences(
    record: manifest.Manifest, path: Path, signature: Path, key: keys.PublicKey
) -> list[str]:
    """A signature that model-signing made of a whole folder may cover more files. They must match too."""
    from ..release import signing

    try:
        signed = signing.signed_hashes(signature, key)
    except errors.CheckError as error:
        return [str(error)]
    listed = {file.name: file.sha256 for file in record.files}  # `differences` holds the files to these
    needed = [*listed, *unlisted_names(record, path)]
    found = [f"{signature.name} does not cover {name}" for name in needed if name not in signed]
    for name, sha256 in signed.items():
        file = inside(path.parent, name)
        if not file.is_file():
            found.append(f"{name} was signed, and is missing")
        elif (listed.get(name) or Digest.of(name, file).sha256) != sha256:
            found.append(f"{name} has changed since it was signed")
    return found


def unsigned_differences(record: manifest.Manifest, path: Path) -> tuple[list[str], list[str]]:
    """Hold the files against the hashes in any signature, provenance and checksums beside them.

    That needs no key. Gives the names of those that were read, and the differences.
    """
    from ..release import provenance, signing

    signature, statement = (_beside(record, path, x) for x in (suffixes.SIGNATURE, suffixes.PROVENANCE))
    # `differences` holds the listed files to their hashes.
    digests = [Digest(file.name, file.size_bytes, file.sha256) for file in record.files]
    digests += [Digest.of(file.name, sizes.read(file)) for file in (signature, statement) if file.is_file()]
    digests.append(Digest.of(signature.with_suffix(".json").name, path))
    names = [digest.name for digest in digests]
    read, found = [], []
    for file, hashes_in in (
        (signature, signing.listed_hashes),
        (statement, provenance.listed_hashes),
        (inside(path.parent, checksums.NAME), lambda file: checksums.listed_hashes(path.parent, names)),
    ):
        try:
            hashes = (hashes_in(file) if file.is_file() else None) or {}
        except errors.CheckError as error:
            found.append(str(error))
            continue
        changed = [x.name for x in digests if hashes.get(x.name, x.sha256) != x.sha256]
        read += [file.name] if hashes.keys() & names and not changed else []
        if names[-1] in changed and _is_listed(record, path, hashes[names[-1]]):
            changed.remove(names[-1])
        found += [f"{name} has another sha256 than {file.name} lists" for name in changed]
    return read, found


def _beside(record: manifest.Manifest, path: Path, suffix: str) -> Path:
    return inside(path.parent, Path(record.model_file).stem + suffix)


def _provenance_differences(record: manifest.Manifest, path: Path) -> Iterator[str]:
    from ..release import provenance

    file = _beside(record, path, suffixes.PROVENANCE)
    if not file.is_file():
        yield f"{file.name} is missing"
    elif not provenance.follows_from(record, file) or not _is_listed(
        record, path, (provenance.listed_hashes(file) or {})[f"{Path(record.model_file).stem}.json"]
    ):
        yield f"{file.name} is not the provenance of this manifest"


def _is_listed(record: manifest.Manifest, path: Path, sha256: str) -> bool:
    """Whether that is the manifest's hash, or was before it was laid out anew."""
    contents: list[bytes | Path] = [path, *manifest.as_written(record, path)]
    return any(Digest.of("", content).sha256 == sha256 for content in contents)
