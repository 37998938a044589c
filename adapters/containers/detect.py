"""Tells a checkpoint's format from its content and opens it. Each reader is imported when it is needed."""

import importlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from ..errors import RefusedError, listing, parsing
from ..files import Files
from .blob import Blob
from .checkpoint import Checkpoint, Data
from .steps import find_steps, is_orbax_tree, is_unfinished, step_of

# A test of a file's first bytes, and the module and function that read a Blob of that kind.
_FILES: tuple[tuple[Callable[[bytes], bool], str, str], ...] = (
    (lambda head: head.startswith(b"\x89HDF\r\n\x1a\n"), "hdf5", "read"),
    (lambda head: head.startswith(b"\x93NUMPY"), "npz", "read_npy"),
    (lambda head: head[4:9] == b"\0\0\0\0{", "safetensors_file", "read"),
    (lambda head: head[0] == 0x80 and head[1:2] in b"\2\3\4\5", "torch_file", "read_pickle"),
    (
        lambda head: head.startswith((b"(dp", b"(lp", b"}q", b"]q", b"ccollections\n")),
        "torch_file",
        "read_pickle",
    ),
    (lambda head: 0x81 <= head[0] <= 0x8F or head[0] in (0xDE, 0xDF), "flax_msgpack", "read"),
)

# A test of a zip's member names, and the module and function that read an Archive of that kind.
_ZIPS: tuple[tuple[Callable[[list[str]], bool], str, str], ...] = (
    (lambda names: "policy.pth" in names and "data" in names, "sb3_zip", "read"),
    (lambda names: "model.weights.h5" in names, "hdf5", "read_keras_zip"),
    (
        lambda names: any(n.endswith("/data.pkl") and n.count("/") == 1 for n in names),
        "torch_file",
        "read_zip",
    ),
    (lambda names: bool(names) and all(name.endswith(".npy") for name in names), "npz", "read_npz"),
)

_RLLIB_MARKS = ("rllib_checkpoint.json", "policy_state.pkl", "class_and_ctor_args.pkl")
_KNOWN = "docs/formats.md lists what is read; if a newer release wrote it, try --loader framework."


def _reader(module: str, function: str) -> Callable[..., Checkpoint]:
    reader: Callable[..., Checkpoint] = getattr(importlib.import_module(f".{module}", __package__), function)
    return reader


def open_checkpoint(
    path: Path, step: int | None, files: Files, loader: Callable[[Path], Checkpoint] | None = None
) -> Checkpoint:
    """Open a file, a checkpoint folder, or one step of a run. `loader` replaces our own readers."""
    root = Path(os.path.abspath(path))
    with parsing(root.name):
        if not root.exists():
            raise RefusedError(f"the checkpoint {path} does not exist. Check the path.")
        steps = run_steps(root)
        chosen = _choose_step(root, steps, step)
        if chosen.is_dir():
            checkpoint = _open_folder(chosen, root, files, loader)
        elif chosen.name.endswith(".index.json"):
            checkpoint = _reader("safetensors_file", "read_shards")(chosen, files)
        else:
            files.add(root, "checkpoint") if chosen == root else files.add_inside(chosen, root)
            checkpoint = loader(chosen) if loader else open_blob(Blob.of(chosen.name, chosen))
    number = step_of(chosen) if steps else None
    return replace(checkpoint, name=root.name, path=chosen, step=number, steps=tuple(steps))


def run_steps(path: Path) -> dict[int, Path]:
    """The steps of a run's folder; empty for anything that is one checkpoint."""
    if not path.is_dir() or is_orbax_tree(path) or _is_rllib(path):
        return {}
    is_one_step = (path / "_CHECKPOINT_METADATA").exists() or any(path.glob("*.index.json"))
    return {} if is_one_step else find_steps(path)


def _choose_step(root: Path, steps: dict[int, Path], step: int | None) -> Path:
    if step is None:
        return steps[max(steps)] if steps else root
    if step in steps:
        return steps[step]
    if steps:
        raise RefusedError(
            f"{root.name} has no finished step {step}. Give --step one of {listing(steps, 20)}."
        )
    if step_of(root) != step:
        raise RefusedError(f"{root.name} is one checkpoint, not a run with steps. Leave --step out.")
    return root


def _is_rllib(folder: Path) -> bool:
    return any((folder / name).exists() for name in _RLLIB_MARKS)


def _open_folder(
    folder: Path, root: Path, files: Files, loader: Callable[[Path], Checkpoint] | None
) -> Checkpoint:
    if is_unfinished(folder):
        raise RefusedError(
            f"{folder.name} is an unfinished save: Orbax never committed it. "
            "Wait for it, or use an earlier step."
        )
    if indexes := sorted(folder.glob("*.safetensors.index.json")):
        return _reader("safetensors_file", "read_shards")(indexes[0], files)
    if _is_rllib(folder):
        files.add_folder(folder, root)
        return _reader("rllib_folder", "read")(folder)
    if is_orbax_tree(folder) or any(map(is_orbax_tree, folder.iterdir())):
        stored = files.add_folder(folder, root)
        return loader(folder) if loader else _reader("orbax", "read")(folder, stored)
    if len(lone := sorted(folder.glob("*.safetensors"))) == 1:
        return open_blob(Blob.of(lone[0].name, files.add_inside(lone[0], root).path))
    if (folder / "saved_model.pb").exists():
        raise RefusedError(
            f"{folder.name} is a TensorFlow SavedModel, which is not read. Save it as .keras or .h5."
        )
    inside = listing(sorted(path.name for path in folder.iterdir()))
    raise RefusedError(
        f"the folder {folder.name} is no checkpoint, or an incomplete one (it holds {inside}). "
        "Point --checkpoint at the file or folder that the trainer saved."
    )


def open_blob(blob: Blob) -> Checkpoint:
    """Open the bytes of a single-file checkpoint."""
    head = blob.head(64)
    if not head:
        raise RefusedError(f"{blob.name} is empty. Save or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise RefusedError(
            f"{blob.name} is a Git LFS pointer, not the checkpoint itself. Run `git lfs pull`."
        )
    if re.search(r"-\d+-of-0*([2-9]|[1-9]\d+)\.", blob.name):
        raise RefusedError(
            f"{blob.name} is one shard of a model. Give the folder that holds them all, with their index."
        )
    subject: Data = blob
    readers = [(module, function) for matches, module, function in _FILES if matches(head)]
    if head.startswith(b"PK\3\4"):
        from .archive import Archive

        subject = Archive(blob)
        readers = [(module, function) for matches, module, function in _ZIPS if matches(subject.names())]
    if not readers:
        raise RefusedError(f"{blob.name} is not in a known checkpoint format, or is damaged. {_KNOWN}")
    return _reader(*readers[0])(subject)
