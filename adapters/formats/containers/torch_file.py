"""What `torch.save` and `torch.jit.save` write, and plain pickles, which the legacy format begins as."""

from functools import partial

from ...errors import RefusedError
from ...ir.tensor import numpy_dtype
from .archive import Archive
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras, class_name
from .pickled_values import Storage
from .unpickle import Unpickler, unpickle

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


def _dtype(storage_class: Data, name: str) -> str:
    kind = class_name(storage_class)
    if (dtype := _DTYPES.get(kind.removesuffix("Storage"))) is None:
        raise RefusedError(f"{name} holds a {kind}, which is not read. Save the model before quantising it.")
    return dtype


def read_zip(archive: Archive) -> Checkpoint:
    pickles = (name for name in archive.names() if name.endswith("/data.pkl") and name.count("/") == 1)
    top = next(pickles).removesuffix("data.pkl")
    big_endian = f"{top}byteorder" in archive and archive.member(f"{top}byteorder").small_bytes() == b"big"

    def load(record: str) -> Data:
        def storage(identifier: Data) -> Storage:
            if not isinstance(identifier[2], str | int):
                raise ValueError("a storage has no name")
            member = f"{top}{record}/{identifier[2]}"
            dtype = _dtype(identifier[1], archive.name)
            # Of the inputs that a module was traced with, only the shapes are wanted.
            size = 1 << 62 if record == "traced_inputs" else archive.size(member)
            return Storage(dtype, size, partial(archive.array, member), big_endian)

        return unpickle(archive.member(f"{top}{record}.pkl"), storage)

    if f"{top}constants.pkl" not in archive:
        return Checkpoint(archive.name, "torch", load("data"), ordered=True)
    code = {
        name.removeprefix(f"{top}code/").removesuffix(".py").replace("/", "."): archive.member(
            name
        ).small_bytes()
        for name in archive.names()
        if name.startswith(f"{top}code/") and name.endswith(".py")
    }
    traced = load("traced_inputs") if f"{top}traced_inputs.pkl" in archive else None
    extras = Extras(script_code=code, script_constants=load("constants"), traced_inputs=traced)
    return Checkpoint(archive.name, "torchscript", load("data"), ordered=True, extras=extras)


def read_pickle(blob: Blob) -> Checkpoint:
    """A plain pickle, or torch's legacy format: five pickles, and then the storages."""
    dtypes: dict[str, str] = {}
    places: dict[str, Blob] = {}

    def storage(identifier: Data) -> Data:
        if identifier[0] == "module":
            return identifier[1]
        _, kind, key, _, count, view = identifier
        if view is not None or not isinstance(key, str) or not isinstance(count, int):
            raise ValueError("a storage is a view, which only torch 0.3 and older wrote")
        dtypes[key] = _dtype(kind, blob.name)
        size = count * numpy_dtype(dtypes[key]).itemsize
        return Storage(dtypes[key], size, lambda start, length: places[key].part(start, length).array())

    pickles = Unpickler(blob, storage)
    first = pickles.load()
    if not isinstance(first, int) or first != _LEGACY_MAGIC:
        return Checkpoint(blob.name, "pickle", first, ordered=True)
    _, _, tree, keys = (pickles.load() for _ in range(4))
    position = pickles.position
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        count = int.from_bytes(blob.part(position, 8).read(), "little")
        places[key] = blob.part(position + 8, count * numpy_dtype(dtypes[key]).itemsize)
        position += 8 + places[key].size
    return Checkpoint(blob.name, "torch (legacy)", tree, ordered=True)


def read_nested(blob: Blob) -> Checkpoint:
    """A torch file or a pickle that is part of a larger checkpoint."""
    return read_zip(Archive(blob)) if blob.head(2) == b"PK" else read_pickle(blob)
