"""HDF5 files as Keras writes them, and the .keras zip round one."""

import json

import h5py
import numpy as np

from ... import limits
from ...errors import RefusedError
from ...ir.tensor import Array, Tensor
from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras, Table
from .hdf5_guard import TEXT_ATTRIBUTES, GuardedFile

_BUILT_IN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)


def read(blob: Blob) -> Checkpoint:
    """Groups become Tables, with the attributes that Keras uses."""
    with h5py.File(GuardedFile(blob), "r") as file:
        tree = _Walk(blob).group(file, depth=0)
    config = tree.attributes.get("model_config")
    extras = Extras(
        keras_config=json.loads(config) if config else None,
        keras_version=tree.attributes.get("keras_version"),
    )
    return Checkpoint(blob.name, "keras h5", tree, extras=extras)


def read_keras_zip(archive: Archive) -> Checkpoint:
    metadata = json.loads(archive.member("metadata.json").small_bytes()) if "metadata.json" in archive else {}
    config = json.loads(archive.member("config.json").small_bytes())
    extras = Extras(keras_config=config, keras_version=metadata.get("keras_version"))
    return Checkpoint(archive.name, "keras", read(archive.member("model.weights.h5")).tree, extras=extras)


class _Walk:
    """Lists a file without following anything that could lead out of it."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._count = 0
        self._declared = 0

    def group(self, group: Data, depth: int) -> Table:
        limits.NESTING.check(depth, self._blob.name)
        table = Table()
        table.attributes = _attributes(group)
        for name in group:
            self._count += 1
            limits.HDF5_OBJECTS.check(self._count, self._blob.name)
            link = group.get(name, getlink=True)
            if not isinstance(link, h5py.HardLink):
                kind = "an external link" if isinstance(link, h5py.ExternalLink) else "a soft link"
                raise self._outside(name, kind)
            child = group[name]
            if isinstance(child, h5py.Group):
                table[name] = self.group(child, depth + 1)
            elif isinstance(child, h5py.Dataset):
                table[name] = self._dataset(child)
        return table

    def _dataset(self, dataset: Data) -> Tensor | None:
        blob, name, shape, dtype = self._blob, dataset.name, dataset.shape, dataset.dtype
        if dataset.external is not None:
            raise self._outside(name, "kept in external storage")
        if dataset.is_virtual:
            raise self._outside(name, "a virtual data set")
        is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2
        if shape is None or not (dtype.kind in "biufc" or is_bfloat16):
            return None
        self._declared += dataset.nbytes
        limits.check_expansion(self._declared, blob.size, f"the data set '{name}' in {blob.name}")
        if (offset := dataset.id.get_offset()) is not None and dataset.id.get_storage_size():
            return blob.part(offset, dataset.nbytes).tensor(shape, "bfloat16" if is_bfloat16 else dtype)

        def load() -> Array:
            with h5py.File(GuardedFile(blob), "r") as file:
                return _read_chunked(file[name], blob.name)

        return Tensor(shape, dtype.name, load)

    def _outside(self, name: str, kind: str) -> RefusedError:
        return RefusedError(
            f"'{name}' in {self._blob.name} is {kind}, which can read files outside the checkpoint and is "
            "not followed. Save the model again with Keras, which writes none."
        )


def _read_chunked(dataset: Data, file_name: str) -> Array:
    settings = dataset.id.get_create_plist()
    if any(settings.get_filter(i)[0] not in _BUILT_IN_FILTERS for i in range(settings.get_nfilters())):
        raise RefusedError(
            f"'{dataset.name}' in {file_name} needs an HDF5 filter plug-in, and none is loaded. "
            "Rewrite the file with h5repack -f NONE."
        )
    # HDF5 would read storage that was never written as zeros.
    if dataset.chunks:
        limits.check_expansion(
            int(np.prod(dataset.chunks)) * 8, dataset.nbytes, f"a chunk of '{dataset.name}'"
        )
        is_whole = dataset.id.get_num_chunks() == np.prod(-(-np.array(dataset.shape) // dataset.chunks))
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_whole:
        raise RefusedError(
            f"'{dataset.name}' in {file_name} is incomplete: its data is missing. Save it again."
        )
    return np.asarray(dataset[()])


def _attributes(group: Data) -> dict[str, Data]:
    found: dict[str, Data] = {}
    for key in sorted(group.attrs, key=lambda key: (len(key), key)):
        # Keras splits a long list into layer_names0, layer_names1, ...
        if (name := key.rstrip("0123456789")) in TEXT_ATTRIBUTES:
            # HDF5 crashes on reading a damaged string type. An empty list of names is stored as floats.
            if group.attrs.get_id(key).get_type().get_class() not in (h5py.h5t.STRING, h5py.h5t.FLOAT):
                raise ValueError(f"the attribute {key} is not text")
            value = group.attrs[key]
            if isinstance(value, np.ndarray):
                found.setdefault(name, []).extend(map(_text, value))
            else:
                found[name] = _text(value)
    return found


def _text(value: Data) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
