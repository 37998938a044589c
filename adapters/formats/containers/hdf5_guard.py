"""Catches, as HDF5 reads a file, the damaged strings and heaps that would hang it or exhaust memory."""

import io
import re
import struct

from .blob import Blob
from .checkpoint import Data

TEXT_ATTRIBUTES = ("model_config", "keras_version", "layer_names", "weight_names", "name")

_HEAP = b"GCOL"
_HEAP_OBJECT = struct.Struct("<H6xQ")  # an index and a size; the heap's own header is as long
_NAMES = b"HEAP\0\0\0\0"
_NAMES_HEADER = struct.Struct("<8xQQQ")  # the heap's size, its first free block, and its address
_LAST_BLOCK = 1
# An attribute message of version 1, up to its name. Later versions are under a checksum.
_ATTRIBUTE = re.compile(rb"\x01\x00(.{6})(?:%b)\d*\x00" % "|".join(TEXT_ATTRIBUTES).encode(), re.DOTALL)
_OVERLAP = 32  # a match may straddle two reads
_VARIABLE_LENGTH = 9  # a class of data type
_STRING = struct.Struct("<I12x")  # a length, and a place in a heap


class GuardedFile(io.BufferedReader):
    """A blob as a file for h5py."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob.open().detach())
        self._blob = blob

    def readinto(self, buffer: Data) -> int:
        start, count = self.tell(), super().readinto(buffer)
        if bytes(buffer[:4]) == _HEAP:
            _check_heap(self._blob.part(start, int.from_bytes(buffer[8:16], "little")).small_bytes())
        elif bytes(buffer[:8]) == _NAMES:
            self._check_free_blocks(*_NAMES_HEADER.unpack_from(buffer))
        elif count:
            first = max(start - _OVERLAP, 0)
            data = self._blob.part(first, start - first).read() + bytes(buffer[:count])
            for match in _ATTRIBUTE.finditer(data):
                self._check_lengths(first + match.end(1), *map(_padded, struct.unpack("<3H", match[1])))
        return count

    def _check_free_blocks(self, size: int, block: int, address: int) -> None:
        """HDF5 allocates for each free block among a group's names, for ever if they form a ring."""
        seen = set()
        while block != _LAST_BLOCK and block < size and address + size <= self._blob.size:
            if block in seen:
                raise ValueError("a heap of names is corrupt")
            seen.add(block)
            block = int.from_bytes(self._blob.part(address + block, 8).read(), "little")

    def _check_lengths(self, start: int, name_size: int, type_size: int, shape_size: int) -> None:
        """HDF5 allocates and clears a string's declared length before it looks at the string."""
        header = self._blob.part(start + name_size, type_size + shape_size)
        kind, shape = header.head(1), header.part(type_size, shape_size).read()
        if kind[0] & 15 == _VARIABLE_LENGTH:
            count = int.from_bytes(shape[8:16], "little") if shape[1] else 1
            strings = self._blob.part(start + name_size + header.size, count * _STRING.size).small_bytes()
            if any(length > self._blob.size for (length,) in _STRING.iter_unpack(strings)):
                raise ValueError("a string is declared longer than the file")


def _check_heap(heap: bytes) -> None:
    """HDF5 walks a heap by its objects' sizes, for ever if one does not lead forwards."""
    position = _HEAP_OBJECT.size
    while position + _HEAP_OBJECT.size <= len(heap):
        index, size = _HEAP_OBJECT.unpack_from(heap, position)
        step = _HEAP_OBJECT.size + _padded(size) if index else size  # object 0 is the free space
        if not _HEAP_OBJECT.size <= step <= len(heap) - position:
            raise ValueError("a heap of strings is corrupt")
        position += step


def _padded(size: int) -> int:
    return -(-size // 8) * 8
