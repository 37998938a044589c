"""Holds an export's files against its manifest and its signature. Each difference is one line of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from ..adapters import errors, files
from ..hashing import Digest
from ..release import manifest, suffixes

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
        found += _model_differences(record, path.parent / record.model_file)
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


def signature_differences(record: manifest.Manifest, path: Path, key: keys.PublicKey) -> list[str]:
    """A signature that model-signing made of a whole folder may cover more files. They must match too."""
    from ..release import signing

    signature = _beside(record, path, suffixes.SIGNATURE)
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


def _beside(record: manifest.Manifest, path: Path, suffix: str) -> Path:
    return inside(path.parent, Path(record.model_file).stem + suffix)


def _provenance_differences(record: manifest.Manifest, path: Path) -> Iterator[str]:
    from ..release import provenance

    file = _beside(record, path, suffixes.PROVENANCE)
    manifest_file = Digest.of(f"{Path(record.model_file).stem}.json", path)
    if not file.is_file():
        yield f"{file.name} is missing"
    elif file.read_bytes() != provenance.encode(record, manifest_file):
        yield f"{file.name} is not the provenance of this manifest"


def _model_differences(record: manifest.Manifest, path: Path) -> Iterator[str]:
    """What the manifest says of the model, against the model itself."""
    with errors.parsing(path.name, "Export again."):
        model = onnx.ModelProto.FromString(path.read_bytes())
        inputs, outputs = (list(map(_shown_port, side)) for side in (model.graph.input, model.graph.output))
    opset = next((entry.version for entry in model.opset_import if not entry.domain), None)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    data = {
        entry.value
        for initializer in model.graph.initializer
        for entry in initializer.external_data
        if entry.key == "location"
    }
    listed_data = {file.name for file in record.files if file.role == "data"}
    facts: list[tuple[str, object, object]] = [
        ("inputs", ", ".join(inputs), _shown_ports(record.inputs)),
        ("outputs", ", ".join(outputs), _shown_ports(record.outputs)),
        ("opset", opset, record.opset),
        ("IR version", model.ir_version, record.ir_version),
        ("data files", ", ".join(sorted(data)), ", ".join(sorted(listed_data))),
        *((f"metadata '{key}'", metadata.get(key), value) for key, value in record.metadata.items()),
    ]
    for what, actual, claimed in facts:
        if actual != claimed:
            yield f"{what}: {path.name} has {actual or 'none'}, but the manifest says {claimed or 'none'}"
    takes, gives = ({info.name for info in side} for side in (model.graph.input, model.graph.output))
    for piece in record.state:
        if piece.input not in takes or piece.output not in gives:
            yield f"state: {path.name} has no '{piece.output}' to feed back into '{piece.input}'"


def _shown_port(info: onnx.ValueInfoProto) -> str:
    kind = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return _shown(info.name, dtype, [size.dim_param or size.dim_value for size in kind.shape.dim])


def _shown_ports(ports: Sequence[manifest.Port]) -> str:
    return ", ".join(_shown(port.name, port.dtype, port.shape) for port in ports)


def _shown(name: str, dtype: str, shape: Sequence[int | str]) -> str:
    return f"'{name}' ({dtype} [{', '.join(map(str, shape))}])"
