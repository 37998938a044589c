"""`verify`: are these the files that the manifest describes, and do they still behave as they did?"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

import msgspec

from ..adapters import decisions, errors, printing
from ..options import PathLike, as_path, parse
from ..options.values import key_path
from ..release import manifest as manifests
from ..system import os_errors, urls
from . import integrity, source_check


class Verification(TypedDict):
    """What was checked and what was not. A file has a `role`, a `name` and perhaps a `reason`."""

    evidence: decisions.Level
    files: list[str]
    hashes_checked: list[str]
    signature_checked: bool
    not_signed: list[str]
    source_checked: bool
    also_checked: list[dict[str, str]]
    not_checked: list[dict[str, str]]
    run_max_abs_error: float | None
    run_note: str | None


def verify(
    manifest: PathLike,
    *,
    checkpoint: PathLike | None = None,
    sources: Iterable[PathLike] | PathLike = (),
    key: PathLike | None = None,
    signature: PathLike | None = None,
    ignore_unsigned_files: bool = False,
    run: bool = False,
    require: str | None = None,
) -> Verification:
    """Check an export against its manifest, and say what was checked and what was not.

    `sources` are files that the export read besides the checkpoint, and `key` is the public key that must
    have signed it, in `signature` if that is not beside it. A signature of a whole folder allows no other
    file there, unless you `ignore_unsigned_files`. `require` is the least evidence that will do.

    Raises `CheckError`, listing every difference, if anything does not match.
    """
    listed: list[PathLike] = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if key is None and (signature is not None or ignore_unsigned_files):
        raise errors.RefusedError("a signature can only be checked with its public key. Give --key too.")
    if urls.are_among(manifest, checkpoint, signature, *listed):
        from .. import remote

        with remote.mirrored() as mirror:
            path = remote.fetch_export(mirror, manifest)
            if key is not None:
                signature = remote.fetch_signed(mirror, path, signature)
            if checkpoint is not None:
                checkpoint = remote.fetch_origin(mirror, checkpoint, manifests.read(path).source)
            given = [mirror.file(source, "--source") for source in listed]
            found = verify(
                path,
                checkpoint=checkpoint,
                sources=given,
                key=key,
                signature=signature,
                ignore_unsigned_files=ignore_unsigned_files,
                run=run,
                require=require,
            )
        for file in found["not_checked"]:
            file["reason"] = mirror.public(file["reason"])
        return found
    path = as_path(manifest, "the manifest")
    origin = None if checkpoint is None else as_path(checkpoint, "--checkpoint")
    given = [as_path(source, "--source") for source in listed]
    required = parse({"require": require}).require
    with os_errors.refused():
        record = manifests.read(path)
        if run and not any(file.role == "test_vectors" for file in record.files):
            raise errors.RefusedError(
                f"{path.name} lists no test vectors to run. Export with --test-vectors."
            )
        differences = integrity.differences(record, path)
        vouching, unvouched = integrity.unsigned_differences(record, path)
        differences += unvouched
        unsigned: list[str] = []
        if key is not None:
            named = None if signature is None else as_path(signature, "--signature")
            lines, unsigned = _check_signature(
                record, path, named, key_path(key, "--key"), ignore_unsigned_files
            )
            differences += lines
        error, note = None, None
        if run and not differences:  # a model that is not the one described is never run
            from .replay import replay

            error, differences, note = replay(record, path.parent)
        read = source_check.check(record, origin, given)
        differences += read.differences
        if not manifests.keeps_its_claims(record, path):
            differences.append(f"{path.name} was edited: its keys no longer give its content_sha256")
    if differences:
        heading = f"{path.name} does not match. Restore these files, or repeat the export with --force:"
        raise errors.CheckError(heading, *dict.fromkeys(differences))
    if not decisions.meets(record.evidence, required):
        raise errors.CheckError(
            f"--require {required} is not met, as the evidence for "
            f"{printing.printable(record.model_file)} is "
            f"'{record.evidence}'. Export it again with --require {required}, which says what is missing."
        )
    return {
        "evidence": record.evidence,
        "files": [*(file.name for file in record.files), *integrity.unlisted_names(record, path)[1:]],
        "hashes_checked": vouching,
        "signature_checked": key is not None,
        "not_signed": unsigned,
        "source_checked": checkpoint is not None,
        "also_checked": [{"role": file.role, "name": file.name} for file in read.matched],
        "not_checked": msgspec.to_builtins(read.unchecked),
        "run_max_abs_error": error,
        "run_note": note,
    }


def _check_signature(
    record: manifests.Manifest, path: Path, signature: Path | None, key: Path, allows_unsigned: bool
) -> tuple[list[str], list[str]]:
    """The differences, and the files round the export that were not signed."""
    from ..release import keys

    signature = signature or integrity.signature_of(record, path)
    differences = integrity.signature_differences(record, path, signature, keys.read_public(key))
    unsigned, is_whole_folder = integrity.unsigned_files(record, path, signature)
    if unsigned and is_whole_folder and not allows_unsigned:
        differences.append(
            f"{signature.name} is of the whole folder, but does not cover {errors.listing(unsigned)} "
            "(if that is expected, give --ignore-unsigned-files)"
        )
    return differences, unsigned


def render(found: Verification) -> str:
    return printing.as_text(_lines(found))


def _lines(found: Verification) -> Iterator[str]:
    yield f"verified {', '.join(found['files'])}"
    yield f"evidence: {found['evidence']}"
    if found["hashes_checked"]:
        yield f"the hashes in {', '.join(found['hashes_checked'])} match"
    if found["signature_checked"]:
        yield "the signature is valid"
        if found["not_signed"]:
            yield f"it does not cover {errors.listing(found['not_signed'])}, in the same folder"
    else:
        yield "no signature was checked; give --key for that"
    if not found["source_checked"]:
        yield "the source was not checked; give --checkpoint for that"
    elif found["not_checked"]:
        yield "the checkpoint matches"
    else:
        yield "the source matches"
    for file in found["also_checked"]:
        yield f"the {file['role']} {file['name']} matches"
    for file in found["not_checked"]:
        yield f"the {file['role']} {file['name']} was not checked ({file['reason']}); give --source for that"
    if found["run_max_abs_error"] is not None:
        yield f"replayed the test vectors in onnxruntime: max error {found['run_max_abs_error']:.1e}"
    if found["run_note"]:
        yield found["run_note"]
