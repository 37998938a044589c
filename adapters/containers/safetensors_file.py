"""safetensors files, alone or as shards under an index."""

import json
from pathlib import Path

from safetensors import safe_open

from ..errors import RefusedError
from ..files import Files
from ..ir.tensor import Tensor
from .blob import Blob
from .checkpoint import Checkpoint, is_safe_name

_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


def read(blob: Blob) -> Checkpoint:
    # The library validates the layout. It would map the whole file, so tensors are read by their offsets.
    with safe_open(blob.store, framework="numpy") as file:
        metadata = file.metadata() or {}
    size = int.from_bytes(blob.head(8), "little")
    tree: dict[str, Tensor | dict[str, str]] = {"__metadata__": metadata}
    for name, entry in sorted(json.loads(blob.part(8, size).small_bytes()).items()):
        if name != "__metadata__":
            start, stop = entry["data_offsets"]
            data = blob.part(8 + size + start, stop - start)
            tree[name] = data.tensor(tuple(entry["shape"]), _DTYPES[entry["dtype"]])
    return Checkpoint(blob.name, "safetensors", tree)


def read_shards(index: Path, files: Files) -> Checkpoint:
    files.add_inside(index, index.parent)
    shard_of = json.loads(Blob.of(index.name, index).small_bytes())["weight_map"]
    shards = {}
    for name in sorted(set(shard_of.values())):
        if not is_safe_name(name):
            raise RefusedError(
                f"{index.name} names the shard '{name}', outside the checkpoint, which is not read. "
                "Put the shards beside the index and name them plainly."
            )
        if not (index.parent / name).exists():
            raise RefusedError(f"the shard {name} that {index.name} lists is missing. Download it too.")
        shards[name] = read(Blob.of(name, files.add_inside(index.parent / name, index.parent).path)).tree
    tree = {name: shards[shard][name] for name, shard in shard_of.items()}
    for shard in shards.values():
        tree = shard | tree
    return Checkpoint(index.parent.name, "safetensors", tree)
