"""safetensors files, alone or as shards under an index."""

import json
import re
from pathlib import Path

from safetensors import safe_open

from ...errors import RefusedError
from ...files import Files, is_safe_name
from ...ir.tensor import Tensor
from .blob import Blob
from .checkpoint import Checkpoint, Extras

_DTYPES = {
    "C64": "complex64",
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


def read(blob: Blob) -> Checkpoint:
    # The library validates the layout. It would map the whole file, so tensors are read by their offsets.
    with safe_open(blob.store, framework="numpy") as file:
        metadata = file.metadata() or {}
    size = int.from_bytes(blob.head(8), "little")
    tensors = {}
    for name, entry in sorted(json.loads(blob.part(8, size).small_bytes()).items()):
        if name != "__metadata__":
            start, stop = entry["data_offsets"]
            data = blob.part(8 + size + start, stop - start)
            tensors[name] = data.tensor(tuple(entry["shape"]), _DTYPES[entry["dtype"]])
    # `save_model` stores a shared tensor once, and records its other names.
    aliases = {name: kept for name, kept in metadata.items() if kept in tensors and name not in tensors}
    tensors |= {name: tensors[aliases[name]] for name in _second_uses(aliases, tensors)}
    tree = {"__metadata__": metadata, **dict(sorted(tensors.items()))}
    return Checkpoint(blob.name, "safetensors", tree, extras=Extras(aliases=aliases))


def _second_uses(aliases: dict[str, str], tensors: dict[str, Tensor]) -> list[str]:
    """The aliases under which a layer may run again, as opposed to those that only name it again.

    `net.4` for `net.2` is another place in one series. `head` for `net.4` is a second name if that layer
    changes the width, since it then cannot follow itself.
    """
    renamed = {name for name, kept in aliases.items() if re.sub(r"\d+", "", name) != re.sub(r"\d+", "", kept)}
    shapes = [tensors[aliases[name]].shape for name in renamed]
    if any(len(shape) > 1 and shape[0] != shape[1] for shape in shapes):
        return [name for name in aliases if name not in renamed]
    return list(aliases)


def read_shards(index: Path, files: Files) -> Checkpoint:
    files.add_inside(index, index.parent)
    shard_of = json.loads(Blob.of(index.name, index).small_bytes())["weight_map"]
    shards = {}
    aliases: dict[str, str] = {}
    for name in sorted(set(shard_of.values())):
        if not is_safe_name(name):
            raise RefusedError(
                f"{index.name} names the shard '{name}', outside the checkpoint, which is not read. "
                "Put the shards beside the index and name them plainly."
            )
        if not (index.parent / name).exists():
            raise RefusedError(f"the shard {name} that {index.name} lists is missing. Download it too.")
        opened = read(Blob.of(name, files.add_inside(index.parent / name, index.parent).path))
        shards[name] = opened.tree
        aliases |= opened.extras.aliases
    tree = {name: shards[shard][name] for name, shard in shard_of.items()}
    for shard in shards.values():
        tree = shard | tree
    return Checkpoint(index.parent.name, "safetensors", tree, extras=Extras(aliases=aliases))
