"""The shapes of the inputs of a model that a trainer exported. Nothing else of it is used."""

from pathlib import Path

import onnx

from ...errors import parsing


def read(path: Path, producer: str) -> dict[str, tuple[int, ...]]:
    """One row of each input whose sizes are literal. Empty if another program wrote the file."""
    with parsing(path.name, "Use --no-config to do without it."):
        model = onnx.load(path, load_external_data=False)
    if model.producer_name != producer:
        return {}
    rows = {
        port.name: tuple(size.dim_value for size in port.type.tensor_type.shape.dim[1:])
        for port in model.graph.input
    }
    return {name: row for name, row in rows.items() if all(size > 0 for size in row)}
