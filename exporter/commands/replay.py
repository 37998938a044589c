"""Runs an export's test vectors in onnxruntime."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ..adapters import errors, files
from ..adapters.formats.containers import samples_file
from ..checks import changes, engines
from ..release import manifest
from . import foreign_model

_FUSED = (
    "that was with session.disable_prepacking, as in the release that wrote this model. A plain session "
    "fuses its DequantizeLinear and is off by up to {:.1e}; exporting again mends that"
)


def replay(record: manifest.Manifest, folder: Path) -> tuple[float, list[str], str | None]:
    """The largest error, a line for each output that is beyond the recorded bound, and any caveat."""
    path = folder / record.model_file
    model = foreign_model.load(path, {piece.input: piece.output for piece in record.state})
    error, failures = _run(model, record, folder)
    if (
        failures
        and "calibrate" not in record.options
        and any(node.op_type == "DequantizeLinear" for node in model.graph.node)
    ):
        unpacked = replace(model, engine=engines.runtime(path, maps_weights=True))
        return *_run(unpacked, record, folder), _FUSED.format(error)
    return error, failures, None


def _run(model: foreign_model.Model, record: manifest.Manifest, folder: Path) -> tuple[float, list[str]]:
    name = next(file.name for file in record.files if file.role == "test_vectors")
    arrays = samples_file.read_arrays(folder / name, files.Files())
    arrays = arrays if record.checks.steps > 1 else {key: values[None] for key, values in arrays.items()}
    names = [key for key in arrays if key not in model.inputs]
    with errors.parsing(f"{record.model_file} or {name}", "Export again."):
        results = model.run(arrays, names)
        gaps = {key: changes.gap(results[key], arrays[key].reshape(results[key].shape)) for key in names}
    checks, failures = record.checks, []
    for key, gap in gaps.items():
        is_float = arrays[key].dtype.kind == "f"  # integers and bools must be equal
        scale = np.where(np.isinf(arrays[key]), 0, np.abs(arrays[key])).reshape(gap.shape)
        allowed = checks.error_scale * (checks.atol + checks.rtol * scale) if is_float else 0
        if not (gap <= allowed).all():
            failures.append(f"'{key}' is off by up to {gap.max():.3g} on the test vectors")
    return max((float(gap.max()) for gap in gaps.values()), default=0.0), failures
