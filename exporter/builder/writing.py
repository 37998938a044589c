"""Writes a built model, with its weights inside it or beside it.

Weights go from the checkpoint to the file one at a time. protobuf would first copy them all, three times
over, so the messages that hold them are framed here. The bytes are those that protobuf would write.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from onnx import GraphProto, ModelProto, TensorProto

from ..system.hashing import Digest
from .graph import Initializer, element_type
from .model import Built

_ALIGNMENT = 1 << 16  # what Windows needs to map a tensor; Linux and macOS need less
_FEW_BYTES = 1 << 16
_SYNCED_LATER = 1 << 27  # about what a disk takes in while the model is checked

Message = TypeVar("Message", ModelProto, GraphProto)


class Written(Struct, frozen=True):
    """`files` has the data file first, if there is one.

    `outline` is the model without its large initializers, each of which names its place in those files.
    """

    files: list[Digest]
    outline: ModelProto


class _Place(NamedTuple):
    location: str
    offset: int
    length: int


def write(built: Built, path: Path, is_external: bool, progress: Callable[[str], None]) -> Written:
    outside = [initializer for initializer in built.initializers if is_external and initializer.is_matrix]
    data, places = _write_data(outside, path, progress) if outside else (None, {})
    outline = ModelProto()
    outline.CopyFrom(built.proto)
    tensors = [_described(initializer, places.get(initializer.name)) for initializer in built.initializers]
    heads = [_head(*pair) for pair in zip(tensors, built.initializers, strict=True)]
    model_start, model_end = _around(built.proto, ModelProto.GRAPH_FIELD_NUMBER)
    graph_start, graph_end = _around(built.proto.graph, GraphProto.INITIALIZER_FIELD_NUMBER)
    inside = sum(
        initializer.size_bytes for initializer in built.initializers if initializer.name not in places
    )
    graph_size = len(graph_start) + sum(map(len, heads)) + inside + len(graph_end)
    with _hashed(path) as file:
        file.write(model_start + _field(ModelProto.GRAPH_FIELD_NUMBER, graph_size) + graph_start)
        for initializer, described, head in zip(built.initializers, tensors, heads, strict=True):
            values = None if initializer.name in places else _bytes_of(initializer)
            file.write(head)
            if values is not None:
                if len(values) < _FEW_BYTES:
                    described.raw_data = bytes(values)
                else:
                    described = _described(initializer, _Place(path.name, file.size, len(values)))
                file.write(values)
            outline.graph.initializer.append(described)
        file.write(graph_end + model_end)
        return Written([*filter(None, [data]), Digest(path.name, file.size, file.sha256())], outline)


def _write_data(
    initializers: Sequence[Initializer], model: Path, progress: Callable[[str], None]
) -> tuple[Digest, Mapping[str, _Place]]:
    offsets, total = [], sum(initializer.size_bytes for initializer in initializers)
    with _hashed(model.with_suffix(".data")) as file:
        for index, initializer in enumerate(initializers):
            progress(f"writing weight {index + 1} of {len(initializers)}")
            values = _bytes_of(initializer)
            file.write(bytes(-file.size % _ALIGNMENT))
            offsets.append(file.size)
            file.write(values)
            if total - file.size > _SYNCED_LATER:
                file.start_sync()
        data = Digest(f"{model.stem}.{file.sha256()[:12]}.data", file.size, file.sha256())
    model.with_suffix(".data").rename(model.with_name(data.name))
    pairs = zip(initializers, offsets, strict=True)
    return data, {x.name: _Place(data.name, offset, x.size_bytes) for x, offset in pairs}


def _bytes_of(initializer: Initializer) -> memoryview:
    little_endian = np.dtype(initializer.dtype).newbyteorder("<")
    return np.ascontiguousarray(initializer.load(), little_endian).reshape(-1).view(np.uint8).data


def _described(initializer: Initializer, place: _Place | None) -> TensorProto:
    """All of a tensor but its numbers. `place` says where those are, if they do not follow."""
    tensor = TensorProto(
        name=initializer.name, data_type=element_type(initializer.dtype), dims=initializer.shape
    )
    if place:
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in place._asdict().items():
            tensor.external_data.add(key=key, value=str(value))
    return tensor


def _head(tensor: TensorProto, initializer: Initializer) -> bytes:
    """An initializer's entry in the graph, up to its numbers."""
    start: bytes = tensor.SerializeToString(deterministic=True)
    size = 0
    if not tensor.external_data:
        size = initializer.size_bytes
        start += _field(TensorProto.RAW_DATA_FIELD_NUMBER, size)
    return _field(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + size) + start


def _around(message: Message, number: int) -> tuple[bytes, bytes]:
    """The bytes of a message's fields before the one of this number, and of those after it."""
    fields = message.ListFields()
    before = type(message)(**{field.name: value for field, value in fields if field.number < number})
    after = type(message)(**{field.name: value for field, value in fields if field.number > number})
    return before.SerializeToString(deterministic=True), after.SerializeToString(deterministic=True)


def _field(number: int, size: int) -> bytes:
    """What stands before a field of so many bytes: its number with the wire type 2, and its size."""
    return _varint(number << 3 | 2) + _varint(size)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


class _HashedFile:
    """One tensor is hashed while the next is read, so no more than two are in memory at once."""

    def __init__(self, file: BinaryIO, threads: ThreadPoolExecutor) -> None:
        self._file, self._threads = file, threads
        self._digest = hashlib.sha256()
        self._hashing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self.size = 0

    def write(self, content: bytes | memoryview) -> None:
        self._wait()
        if len(content) < _FEW_BYTES:
            self._digest.update(content)
        else:
            self._hashing = self._threads.submit(self._digest.update, content)
        self.size += self._file.write(content)

    def sha256(self) -> str:
        self._wait()
        return self._digest.hexdigest()

    def _wait(self) -> None:
        if self._hashing:
            self._hashing.result()

    def start_sync(self) -> None:
        """Keep the disk busy meanwhile, which leaves the sync before publishing little to wait for."""
        if self._syncing is None or self._syncing.done():
            self.finish_sync()
            self._syncing = self._threads.submit(os.fsync, self._file.fileno())

    def finish_sync(self) -> None:
        """The system reports a failed write to one sync only, so none may go unheard."""
        if self._syncing:
            self._syncing.result()


@contextmanager
def _hashed(path: Path) -> Iterator[_HashedFile]:
    with path.open("wb") as file, ThreadPoolExecutor(2) as threads:
        hashed = _HashedFile(file, threads)
        yield hashed
        hashed.finish_sync()
