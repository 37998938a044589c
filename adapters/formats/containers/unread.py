"""Formats that we know and do not read, each with its way out. docs/formats.md has the same table."""

import re
import zlib
from contextlib import suppress
from enum import Enum
from pathlib import Path

from ...errors import RefusedError
from ...files.folders import below, matching
from .blob import Blob
from .checkpoint import Data

_LARGEST_POINTER = 1024
_SEARCHED_BYTES = 1 << 20
_TENSORFLOW_TABLE = bytes.fromhex("57fb808b247547db")
_COMPRESSED = (
    b"\x1f\x8b",
    b"BZh",
    b"\xfd7zXZ",
    b"\x28\xb5\x2f\xfd",
    b"\x04\x22\x4d\x18",
    b"7z\xbc\xaf",
    b"Rar!",
)
_SAVE_WITH_KERAS = "save it with `model.save('model.keras')` and export that"


class Unread(Enum):
    """What a file is, and what to do about it."""

    SAVED_MODEL = (
        "a TensorFlow SavedModel",
        f"If Keras built the model, {_SAVE_WITH_KERAS}. Otherwise convert the folder with tf2onnx.",
    )
    TENSORFLOW = (
        "a TensorFlow checkpoint",
        f"Restore it into the Keras model that wrote it, then {_SAVE_WITH_KERAS}.",
    )
    STABLE_BASELINES_2 = (
        "a Stable-Baselines 2 model",
        "Its member `parameters` is an .npz of the weights: unzip that, and export it with a --spec.",
    )
    D3RLPY = (
        "a d3rlpy model",
        "Run `d3rlpy.load_learnable(FILE).save_policy('policy.pt')`, and export policy.pt.",
    )
    EQUINOX = (
        "a row of arrays without names, as Equinox saves a model",
        "Give the model with --model FILE.py:EXPRESSION, or name the arrays by position in a --spec.",
    )
    JAX_EXPORT = (
        "a jax.export artifact (StableHLO)",
        "Save the model's parameters with Orbax or `flax.serialization.to_bytes`, and export those.",
    )
    TORCH_DISTRIBUTED = (
        "a torch.distributed checkpoint",
        "Run `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER model.pt`, "
        "and export model.pt.",
    )
    JOBLIB = ("a joblib dump", "Load it with `joblib.load`, save it with `pickle.dump`, and export that.")
    ONNX = ("an ONNX model already", "Give the checkpoint that it was made from.")
    ARCHIVE = ("an archive or a compressed file", "Unpack it, and give the checkpoint that is inside.")
    UNPACKED = (
        "the unpacked content of a checkpoint's zip",
        "Give the zip itself, or pack it again with `python -m zipfile -c model.zip FOLDER/*`.",
    )
    GIT_LFS = ("a Git LFS pointer", "Fetch the real file with `git lfs pull`.")
    GIT_ANNEX = ("a git-annex pointer", "Fetch the real file with `git annex get`.")
    DVC = ("a DVC pointer", "Fetch the real file with `dvc pull`, and give that.")
    APPLE_DOUBLE = ("macOS's record of another file's attributes", "Give the file without `._` in its name.")
    WEB_PAGE = ("a web page", "Download the file itself, and not the page that shows it.")

    def refusal(self, name: str) -> RefusedError:
        what, way_out = self.value
        return RefusedError(f"{name} is {what}, which is not read. {way_out}")


def of_file(blob: Blob) -> Unread | None:
    """What a file is, where that must be settled before any reader tries it."""
    head = blob.head(512)
    if head[257:262] == b"ustar" or head.startswith(_COMPRESSED):
        return None if head[4:9] == b"\0\0\0\0{" else Unread.ARCHIVE  # safetensors begins with any number
    if blob.name.endswith(".distcp") or b"torch.distributed.checkpoint.metadata" in head[:64]:
        return Unread.TORCH_DISTRIBUTED
    if re.search(r"\.data-\d+-of-\d+$", blob.name):
        return Unread.TENSORFLOW
    return _pointer(head)


def of_unknown_file(blob: Blob) -> Unread | None:
    """What a file is that no reader could open."""
    head = blob.head(_SEARCHED_BYTES)
    tail = blob.part(max(blob.size - 8, 0), min(blob.size, 8)).read()
    is_protobuf = head.startswith((b"\x08", b"\x0a"))
    if tail == _TENSORFLOW_TABLE or head.startswith(b"model_checkpoint_path:"):
        return Unread.TENSORFLOW
    if is_protobuf and blob.name.endswith(".meta"):
        return Unread.TENSORFLOW
    if is_protobuf and blob.name == "saved_model.pb":
        return Unread.SAVED_MODEL
    if is_protobuf and blob.name.endswith(".onnx"):
        return Unread.ONNX
    if b"ML\xefR" in head and b"StableHLO" in head:
        return Unread.JAX_EXPORT
    if b"joblib.numpy_pickle" in _inflated(head):
        return Unread.JOBLIB
    if head.startswith(b"\0\5\x16\7"):
        return Unread.APPLE_DOUBLE
    if re.match(rb"\s*<(!doctype html|html)", head, re.IGNORECASE):
        return Unread.WEB_PAGE
    return None


def of_zip(names: list[str]) -> Unread:
    """What a whole zip is that no reader claims."""
    return Unread.STABLE_BASELINES_2 if {"data", "parameters"} <= set(names) else Unread.ARCHIVE


def of_pickle(tree: Data) -> Unread | None:
    is_d3rlpy = isinstance(tree, dict) and isinstance(tree.get("torch"), bytes) and "config" in tree
    return Unread.D3RLPY if is_d3rlpy else None


def of_folder(folder: Path) -> Unread | None:
    """What a folder is that holds no checkpoint which we read."""
    if matching(folder, "saved_model.pb*"):
        return Unread.SAVED_MODEL
    if matching(folder, "*.distcp"):
        return Unread.TORCH_DISTRIBUTED
    if matching(folder, "*.data-*-of-*"):
        return Unread.TENSORFLOW
    for names in (("data", "policy.pth"), ("metadata.json", "model.weights.h5")):
        if all((folder / name).is_file() for name in names):
            return Unread.UNPACKED
    return None


def refuse_missing(path: Path) -> None:
    """Refuse a path that is not there, if something nearby shows why."""
    if path.is_symlink() and "annex/objects" in path.readlink().as_posix():
        raise Unread.GIT_ANNEX.refusal(path.name)
    if Path(f"{path}.dvc").is_file():
        raise Unread.DVC.refusal(f"{path.name} does not exist, and {path.name}.dvc")
    if Path(f"{path}.index").is_file():  # TensorFlow names a checkpoint by the start of its files' names
        raise Unread.TENSORFLOW.refusal(path.name)


def refuse_pointers(folder: Path) -> None:
    """Refuse a folder that could not be read, if the cause is a file that was never fetched."""
    for path in below(folder):
        if not path.exists():
            refuse_missing(path)
        elif (
            path.is_file()
            and path.stat().st_size <= _LARGEST_POINTER
            and (kind := _pointer(path.read_bytes()))
        ):
            raise kind.refusal(f"{path.relative_to(folder).as_posix()} in {folder.name}")


def _inflated(head: bytes) -> bytes:
    """The start of a bare zlib stream, as joblib writes with `compress`. Other bytes stay as they are."""
    with suppress(zlib.error):
        return zlib.decompressobj().decompress(head, _SEARCHED_BYTES)
    return head


def _pointer(head: bytes) -> Unread | None:
    if head.startswith(b"version https://git-lfs"):
        return Unread.GIT_LFS
    if re.match(rb"(\.\./)*(\.git)?/annex/objects/", head):
        return Unread.GIT_ANNEX
    if re.match(rb"([ -~]*\r?\n)*outs:\r?\n\s*- (md5|hash|etag|path|size):", head):
        return Unread.DVC
    return None
