"""Catches, as HDF5 reads a file, the damaged strings that would hang it or exhaust memory."""

import io
import struct

import numpy as np

from .blob import Blob
from .checkpoint import Data

_HEAP = b"GCOL"
_HEAP_OBJECT = struct.Struct("<H6xQ")  # an index and a size; the heap's own header is as long
_STRING = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])


class GuardedFile(io.BufferedReader):
    """A blob as a file for h5py."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob.open().detach())
        self._blob = blob

    def readinto(self, buffer: Data) -> int:
        start, count = self.tell(), super().readinto(buffer)
        if bytes(buffer[:4]) == _HEAP:
            _check_heap(self._blob.part(start, int.from_bytes(buffer[8:16], "little")).text())
        elif count:
            before = min(start, _STRING.itemsize)  # a string's record may straddle two reads
            self._check_lengths(self._blob.part(start - before, before + count).read())
        return count

    def _check_lengths(self, data: bytes) -> None:
        """HDF5 allocates and clears a string's declared length before it looks at the string."""
        records = np.ndarray(max(len(data) - _STRING.itemsize + 1, 0), _STRING, data, strides=(1,))
        is_suspect = (records["length"] > self._blob.size) & (records["heap"] < self._blob.size - len(_HEAP))
        for address in np.unique(
            records["heap"][is_suspect & (records["index"] > 0) & (records["index"] < 1 << 16)]
        ):
            if self._blob.part(int(address), len(_HEAP)).read() == _HEAP:
                raise ValueError("a string is declared longer than the file")


def _check_heap(heap: bytes) -> None:
    """HDF5 walks a heap by its objects' sizes, for ever if one does not lead forwards."""
    position = _HEAP_OBJECT.size
    while position + _HEAP_OBJECT.size <= len(heap):
        index, size = _HEAP_OBJECT.unpack_from(heap, position)
        step = _HEAP_OBJECT.size + -(-size // 8) * 8 if index else size  # object 0 is the free space
        if not _HEAP_OBJECT.size <= step <= len(heap) - position:
            raise ValueError("a heap of strings is corrupt")
        position += step
