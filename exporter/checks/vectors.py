"""Test vectors: inputs with their expected outputs, in an .npz whose bytes depend on nothing else."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from ..adapters import ir
from ..adapters.ir import tensor
from ..adapters.ir.passes import rows as row_analysis
from .inputs import Feeds, is_recurrent


def encode(
    network: ir.Graph,
    feeds: Feeds,
    answers: Mapping[ir.Value, tensor.Array],
    clear: tensor.Array,
    batch_size: int | None,
) -> bytes:
    """Arrays are [batch, ...], or [time, batch, ...] from a zero state. `clear` rows have no near tie."""
    rows, is_rowwise = (
        np.flatnonzero(clear) if clear.any() else np.arange(len(clear)),
        row_analysis.is_rowwise(network),
    )
    if batch_size and is_rowwise:
        rows = np.resize(rows, -(-len(rows) // batch_size) * batch_size)
    arrays = feeds | {port.name: answers[port.value].astype(port.value.dtype) for port in network.outputs}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, values in arrays.items():
            member = io.BytesIO()
            kept = values[:, rows] if is_rowwise else values
            np.save(member, np.array(kept if is_recurrent(network) else kept[0], order="C"))
            entry = zipfile.ZipInfo(f"{name}.npy", date_time=(1980, 1, 1, 0, 0, 0))
            entry.create_system = 3  # or it would tell which system wrote it
            archive.writestr(entry, member.getvalue())
    return content.getvalue()
