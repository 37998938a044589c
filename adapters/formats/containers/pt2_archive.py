"""What `torch.export.save` writes: a graph as JSON, and the bytes of each tensor in a file of their own."""

from functools import partial

import msgspec

from ... import limits
from ...errors import RefusedError
from ...ir.tensor import Tensor
from .archive import Archive
from .checkpoint import Checkpoint, Data, Extras
from .pickled_values import Storage, torch_tensor

_SCHEMA = 8
# The archive numbers dtypes in its own way.
DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 34: "uint32", 35: "uint64",
    29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
}  # fmt: skip
_SAVE_AGAIN = "Export the model again with torch 2.9 or newer, or give its weights with --model."
_CONFIG_BYTES = limits.Limit(
    "bytes in a list of tensors",
    limits.TEXT_BYTES.most,
    "Save the program again. If the model has so many tensors, stack them or export it in parts.",
)


def read(archive: Archive) -> Checkpoint:
    names = archive.names()
    top = next(
        (name.removesuffix("archive_format") for name in names if name.endswith("/archive_format")), ""
    )
    models = [name for name in names if name.startswith(f"{top}models/") and name.endswith(".json")]
    if any(name.startswith(f"{top}data/aotinductor/") for name in names) and not models:
        raise RefusedError(
            f"{archive.name} holds a program that AOTInductor compiled, and not its graph. "
            "Save the ExportedProgram itself, with torch.export.save."
        )
    if len(models) > 1:
        raise RefusedError(f"{archive.name} holds several programs. Save each alone, with torch.export.save.")
    model = models[0].rpartition("/")[2].removesuffix(".json") if models else "model"
    if f"{top}data/weights/{model}_weights_config.json" not in archive:
        raise RefusedError(f"{archive.name} is in the .pt2 layout of torch 2.8 or older. {_SAVE_AGAIN}")
    program = _json(archive, f"{top}models/{model}.json", limits.GRAPH_BYTES)
    version = program["schema_version"]
    if version["major"] != _SCHEMA:
        raise RefusedError(
            f"{archive.name} is in version {version['major']}.{version['minor']} of torch.export's schema, "
            f"and only version {_SCHEMA} is read. Upgrade ckpt2onnx, or give the weights with --model."
        )
    is_big_endian = f"{top}byteorder" in archive and archive.member(f"{top}byteorder").small_bytes() == b"big"
    tree = {}
    for kind in ("weights", "constants"):
        folder = f"{top}data/{kind}/"
        for name, record in _json(archive, f"{folder}{model}_{kind}_config.json", _CONFIG_BYTES)[
            "config"
        ].items():
            tree[name] = _tensor(archive, folder, name, record, is_big_endian)
    return Checkpoint(archive.name, "torch.export", tree, ordered=True, extras=Extras(program=program))


def _json(archive: Archive, name: str, limit: limits.Limit) -> Data:
    limit.check(archive.size(name), f"{name} in {archive.name}")
    return msgspec.json.decode(archive.member(name).read())


def _tensor(archive: Archive, folder: str, name: str, record: Data, is_big_endian: bool) -> Tensor | None:
    meta = record["tensor_meta"]
    if record["use_pickle"] or meta["dtype"] not in DTYPES:
        raise RefusedError(
            f"'{name}' in {archive.name} is quantised, or some other object than a plain tensor. "
            "Export the model before quantising it."
        )
    member = folder + record["path_name"]
    storage = Storage(
        DTYPES[meta["dtype"]], archive.size(member), partial(archive.array, member), is_big_endian
    )
    sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
    return torch_tensor(storage, meta["storage_offset"]["as_int"], sizes, strides)
