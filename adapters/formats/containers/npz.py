"""NumPy's .npz and .npy, and Equinox's files, which are .npy arrays one after another."""

import json
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ... import limits
from ...ir.tensor import Tensor
from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras
from .unpickle import unpickle


def _header(blob: Blob) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    """A .npy's shape, whether it is in Fortran's order, its dtype, and where its data begins."""
    with blob.open() as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        return (*header(file), file.tell())


def read_array(blob: Blob) -> Data:
    """The tensor in a .npy. An array of objects is a pickle, and is read as inertly as any other."""
    shape, is_fortran, dtype, start = _header(blob)
    data = blob.part(start, blob.size - start)
    if dtype.hasobject:
        items = unpickle(data).state[-1]
        return items[0] if math.prod(shape) == 1 else items
    if dtype.kind in "SU":
        return data.array().view(dtype).astype(str).reshape(shape).tolist() if dtype.itemsize else ""
    if dtype.kind == "V" and dtype.itemsize == 2:  # all that NumPy can say of bfloat16
        return data.tensor(shape, "bfloat16")
    if is_fortran:
        return data.tensor(shape[::-1], dtype).transpose(*range(len(shape))[::-1])
    return data.tensor(shape, dtype)


def read_npz(archive: Archive) -> Checkpoint:
    tree = {name.removesuffix(".npy"): read_array(archive.member(name)) for name in archive.names()}
    return Checkpoint(archive.name, "npz", tree, ordered=True)


def read_npy(blob: Blob) -> Checkpoint:
    """One array, or Equinox's leaves by position. Those may follow a line of JSON, the hyperparameters."""
    with blob.open() as file:
        header = file.readline() if blob.head(1) == b"{" else b""
    position = len(header)
    arrays: list[Data] = []
    while position < blob.size:
        limits.ENTRIES.check(len(arrays), blob.name)
        rest = blob.part(position, blob.size - position)
        shape, _, dtype, start = _header(rest)
        size = rest.size if dtype.hasobject else start + abs(math.prod(shape)) * dtype.itemsize
        arrays.append(read_array(rest.part(0, size)))
        position += size
    if len(arrays) > 1:
        leaves = {str(i): x for i, x in enumerate(arrays)}
        extras = Extras(header=json.loads(header) if header else None)
        return Checkpoint(blob.name, "equinox", leaves, ordered=True, extras=extras)
    tree = {"array": arrays[0]} if isinstance(arrays[0], Tensor) else arrays[0]
    return Checkpoint(blob.name, "npy", tree, ordered=True)
