"""Orbax checkpoints, read through tensorstore."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorstore

from ... import limits
from ...errors import RefusedError
from ...files import folders, is_safe_name
from ...ir.tensor import Array, Tensor
from . import flax_msgpack, unread
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras, Keys, leaves
from .steps import is_orbax_tree

_PLACEHOLDER = "PLACEHOLDER://"


def read(folder: Path, stored: int) -> Checkpoint:
    """One step, whose size on disk is `stored`."""
    try:
        str(folder.resolve()).encode()
    except UnicodeEncodeError:
        raise RefusedError(
            f"the path {folder} is not valid UTF-8, so tensorstore cannot open it. Rename it, or use a copy."
        ) from None
    return read_items(folder, lambda tree: _Tree(tree, stored).read())


def read_items(folder: Path, read_tree: Callable[[Path], Data]) -> Checkpoint:
    """A step is a tree, or a folder of items that are trees or JSON."""
    extras = Extras(settings={x.name: _json(x) for x in folders.matching(folder, "*_network_config.json")})
    if is_orbax_tree(folder):
        return Checkpoint(folder.name, "orbax", read_tree(folder), extras=extras)
    items = {}
    for item in folders.entries(folder):
        if is_orbax_tree(item):
            items[item.name] = read_tree(item)
        elif (item / "metadata").is_file():
            items[item.name] = _json(item / "metadata")
    tree = items["default"] if list(items) == ["default"] else items
    return Checkpoint(folder.name, "orbax", tree, extras=extras)


def _json(path: Path) -> Data:
    return json.loads(Blob.of(path.name, path).small_bytes())


def _aggregated(path: Path) -> Iterator[tuple[Keys, Data]]:
    """The leaves of an aggregate file. Each item of a list is one, since Orbax names and stores it apart."""
    for keys, leaf in leaves(flax_msgpack.read(Blob.of(path.name, path)).tree, path.name):
        if isinstance(leaf, list) and any(isinstance(item, str) for item in leaf):
            yield from (((*keys, str(index)), item) for index, item in enumerate(leaf))
        else:
            yield keys, leaf


class _Tree:
    """The leaves of one saved tree."""

    def __init__(self, folder: Path, stored: int) -> None:
        self._folder = folder.resolve()
        self._stored = stored
        self._context = tensorstore.Context()
        self._is_ocdbt = (folder / "manifest.ocdbt").exists()

    def read(self) -> Data:
        metadata = _json(self._folder / "_METADATA") if (self._folder / "_METADATA").exists() else {}
        entries: dict[Keys, Data] = {}
        if (aggregate := self._folder / "checkpoint").is_file():
            entries.update(_aggregated(aggregate))
        strings = _json(self._folder / "_strings.json") if (self._folder / "_strings.json").exists() else {}
        for entry in metadata.get("tree_metadata", {}).values():
            keys, value = tuple(str(part["key"]) for part in entry["key_metadata"]), entry["value_metadata"]
            if value.get("value_type") == "string":
                entries[keys] = strings.get(".".join(keys))
            elif not value.get("skip_deserialize"):
                entries[keys] = _PLACEHOLDER + ".".join(keys)
        limits.ENTRIES.check(len(entries), self._folder.name)
        opening = {
            keys: self._open(leaf.removeprefix(_PLACEHOLDER), metadata)
            for keys, leaf in entries.items()
            if isinstance(leaf, str) and leaf.startswith(_PLACEHOLDER)
        }
        tree: dict[str, Data] = {}
        for keys, leaf in entries.items():
            branch = tree
            for key in keys[:-1]:
                if not isinstance(branch.get(key), dict):  # _METADATA may go on into a list of numbers
                    branch[key] = {}
                branch = branch[key]
            branch[keys[-1]] = self._tensor(".".join(keys), opening[keys]) if keys in opening else leaf
        return tree

    def _open(self, name: str, metadata: Data) -> Data:
        if not is_safe_name(name):
            raise RefusedError(
                f"the leaf '{name}' of {self._folder.name} has a name that leads outside the checkpoint. "
                "Orbax does not write that; get the checkpoint from a source that you trust."
            )
        base = {"driver": "file", "path": f"{self._folder.as_posix()}/"}
        if self._is_ocdbt:
            store = {"driver": "ocdbt", "base": base, "path": f"{name}/"}
        else:
            store = {"driver": "file", "path": f"{base['path']}{name}/"}
        is_zarr3 = metadata.get("use_zarr3", False)
        # An older Orbax left a chunk of zeros out of zarr 3. In any other checkpoint such a chunk is lost.
        omits_zeros = is_zarr3 and not metadata.get("store_array_data_equal_to_fill_value")
        driver = "zarr3" if is_zarr3 else "zarr"
        spec = {"driver": driver, "kvstore": store, "fill_missing_data_reads": bool(omits_zeros)}
        return tensorstore.open(spec, read=True, context=self._context)

    def _tensor(self, name: str, opening: Data) -> Tensor:
        lost = RefusedError(
            f"the data of '{name}' in {self._folder.name} is missing or damaged, so the checkpoint is "
            "incomplete. Copy the whole folder again, or export another step."
        )
        try:
            array = opening.result()
        except ValueError as error:
            raise lost from error

        def load() -> Array:
            chunk = Tensor(tuple(array.chunk_layout.read_chunk.shape or ()), tensor.dtype, tensor.load)
            declared = max(tensor.size, chunk.size) * array.dtype.numpy_dtype.itemsize
            limits.check_expansion(declared, self._stored, f"the leaf '{name}'")
            # NumPy asks the kernel for huge pages, which are much quicker to fill than tensorstore's own.
            values = np.empty(tensor.shape, array.dtype.numpy_dtype)
            try:
                tensorstore.array(values, copy=False, write=True).write(array).result()
            except ValueError as error:
                unread.refuse_pointers(self._folder)
                raise lost from error
            return values

        tensor = Tensor(tuple(array.shape), array.dtype.numpy_dtype.name, load)
        return tensor
