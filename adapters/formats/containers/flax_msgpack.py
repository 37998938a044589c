"""What `flax.serialization.to_bytes` writes."""

import msgpack
import numpy as np

from ...ir.tensor import Tensor
from .blob import Blob
from .checkpoint import Checkpoint, Data

_ARRAY, _SCALAR = 1, 3


def _extension(code: int, payload: bytes) -> Tensor | None:
    if code not in (_ARRAY, _SCALAR):
        return None
    shape, dtype, data = msgpack.unpackb(payload)
    if not all(isinstance(n, int) for n in shape) or not isinstance(data, bytes):
        raise ValueError("an array has no shape or no data")
    return Blob.of("an array", data).tensor(tuple(shape), str(dtype))


def _join_chunks(table: dict[Data, Data]) -> Data:
    if "__msgpack_chunked_array__" not in table:
        return table
    shape = tuple(int(n) for n in table["shape"].values())
    chunks = [table["chunks"][str(i)] for i in range(len(table["chunks"]))]
    return Tensor(shape, chunks[0].dtype, lambda: np.concatenate([chunk.load() for chunk in chunks]))


def read(blob: Blob) -> Checkpoint:
    tree = msgpack.unpackb(blob.read(), ext_hook=_extension, object_hook=_join_chunks, strict_map_key=False)
    return Checkpoint(blob.name, "flax msgpack", tree, ordered=True)
