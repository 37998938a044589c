"""`verify`: are these the files that the manifest describes, and do they still behave as they did?"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..adapters import errors, files
from ..hashing import Digest, source_digest
from ..options import PathLike, as_path
from ..release import manifest as manifests


def verify(manifest: PathLike, *, checkpoint: PathLike | None = None, run: bool = False) -> dict[str, Any]:
    """Check an export against its manifest, and say what was checked.

    Raises `CheckError`, listing every difference, if anything does not match.
    """
    path = as_path(manifest, "the manifest")
    record = manifests.read(path)
    with errors.parsing(path.name, "Check that its files can be read."):
        differences = list(output_differences(record, path.parent))
        is_whole = not differences
        if checkpoint is not None:
            differences += _source_differences(record, as_path(checkpoint, "--checkpoint"))
    if run and not any(file.role == "test_vectors" for file in record.files):
        raise errors.RefusedError(f"{path.name} lists no test vectors to run. Export with --test-vectors.")
    error = None
    if run and is_whole:
        from .replay import replay

        error, failures = replay(record, path.parent)
        differences += failures
    if differences:
        raise errors.CheckError(
            "\n  ".join([f"{path.name} does not match. Restore these files, or export again:", *differences])
        )
    return {
        "files": [file.name for file in record.files],
        "source_checked": checkpoint is not None,
        "run_max_abs_error": error,
    }


def render(found: dict[str, Any]) -> str:
    lines = [f"verified {', '.join(found['files'])}"]
    lines.append(
        "the source matches"
        if found["source_checked"]
        else "the source was not checked; give --checkpoint for that"
    )
    if found["run_max_abs_error"] is not None:
        lines.append(f"replayed the test vectors in onnxruntime: max error {found['run_max_abs_error']:.1e}")
    return "\n".join(lines)


def output_differences(record: manifests.Manifest, folder: Path) -> Iterator[str]:
    headline = Digest(record.model_file, record.model_size_bytes, record.model_sha256)
    for file in dict.fromkeys(
        [headline, *(Digest(file.name, file.size_bytes, file.sha256) for file in record.files)]
    ):
        yield from _differences(file, _inside(folder, file.name))


def _inside(folder: Path, name: str) -> Path:
    """The path of a listed file, which must not lead out of its folder, even through a link."""
    path = folder / name
    if (
        "\0" in name
        or Path(name).anchor
        or ".." in name.replace("\\", "/").split("/")
        or not Path(os.path.realpath(path)).is_relative_to(folder.resolve())
    ):
        raise errors.RefusedError(
            f"the manifest lists '{name}', which leads outside its folder and is not read. Keep an export's "
            "files together as real files."
        )
    return path


def _differences(listed: Digest, path: Path) -> Iterator[str]:
    if not path.is_file():
        yield f"{listed.name} is missing"
    elif (size := path.stat().st_size) != listed.size_bytes:
        yield f"{listed.name} has a size of {size:,} bytes, not {listed.size_bytes:,}, and so another sha256"
    elif (found := Digest.of(listed.name, path).sha256) != listed.sha256:
        yield f"{listed.name} has sha256 {found}, not {listed.sha256}"


def _source_differences(record: manifests.Manifest, checkpoint: Path) -> Iterator[str]:
    source = record.source
    listed = [
        Digest(file.name, file.size_bytes, file.sha256) for file in source.files if file.role == "checkpoint"
    ]
    if not listed:
        raise errors.RefusedError(
            "this model was exported from a live object, so it has no source to check. "
            "Leave --checkpoint out."
        )
    if not checkpoint.exists():
        raise errors.RefusedError(f"the checkpoint {checkpoint} does not exist. Check the path.")
    if source_digest(listed) != source.sha256:
        yield "the manifest's source digest does not match its own list of files"
    if checkpoint.is_file() and len(listed) == 1:
        yield from (f"the source {text}" for text in _differences(listed[0], checkpoint))
        return
    root = (
        checkpoint.parent
        if checkpoint.is_file() or source.folder == checkpoint.name != record.source_checkpoint
        else checkpoint
    )
    for file in listed:
        yield from (f"the source's {text}" for text in _differences(file, _inside(root, file.name)))
    if source.folder is not None:
        present = {path.relative_to(root).as_posix() for path in files.below(_inside(root, source.folder))}
        yield from (
            f"the source has an extra file, {name}"
            for name in sorted(present - {file.name for file in listed})
        )
