"""Runs an export's test vectors in onnxruntime."""

from pathlib import Path

import numpy as np

from ..adapters import errors, files
from ..adapters.containers import samples_file
from ..adapters.ir import stepping
from ..checks import engines
from ..release import manifest
from ..release.publish import check_is_utf8


def replay(record: manifest.Manifest, folder: Path) -> tuple[float, list[str]]:
    """The largest error, and a line for each output that is beyond the recorded bound."""
    name = next(file.name for file in record.files if file.role == "test_vectors")
    arrays = samples_file.read_arrays(folder / name, files.Files())
    arrays = arrays if record.checks.steps > 1 else {key: values[None] for key, values in arrays.items()}
    check_is_utf8(folder / record.model_file)
    ports = {port.name: port for port in record.inputs}
    feeds = {key: values for key, values in arrays.items() if key in ports}
    names = [key for key in arrays if key not in ports]
    with errors.parsing(f"{record.model_file} or {name}", "Export again."):
        engine = engines.runtime(folder / record.model_file)
        total, declared = next(iter(feeds.values())).shape[1], record.inputs[0].shape[0]
        size = declared if isinstance(declared, int) else total
        state = {
            (piece.input, piece.output): np.zeros(
                [n if isinstance(n, int) else size for n in ports[piece.input].shape],
                ports[piece.input].dtype,
            )
            for piece in record.state
        }
        results = engines.in_turns(
            lambda part: stepping.step_through(engine, names, part, state), feeds, size
        )
        gaps = {key: np.abs(results[key] - arrays[key].astype(np.float64)) for key in names}
    checks, failures = record.checks, []
    for key, gap in gaps.items():
        is_float = arrays[key].dtype.kind == "f"  # integers and bools must be equal
        allowed = checks.error_scale * (checks.atol + checks.rtol * np.abs(arrays[key])) if is_float else 0
        if not (gap <= allowed).all():
            failures.append(f"'{key}' is off by up to {gap.max():.3g} on the test vectors")
    return max((float(gap.max()) for gap in gaps.values()), default=0.0), failures
