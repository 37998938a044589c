"""NumPy's .npz and .npy."""

import math

from numpy.lib import format as npy

from ..ir.tensor import Tensor
from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint, Data
from .unpickle import unpickle


def read_array(blob: Blob) -> Data:
    """The tensor in a .npy. An array of objects is a pickle, and is read as inertly as any other."""
    with blob.open() as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = header(file)
        data = blob.part(file.tell(), blob.size - file.tell())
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
    tree = read_array(blob)
    return Checkpoint(blob.name, "npy", {"array": tree} if isinstance(tree, Tensor) else tree, ordered=True)
