"""Tells a checkpoint's format from its content and opens it. Each reader is imported when it is needed."""

import importlib
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ...errors import COPY_AGAIN, RefusedError, listing, parsing
from ...files import Files
from ...files.folders import entries, matching, once_in_a_batch
from . import mlagents_run, pretrained, steps, unread
from .blob import Blob
from .checkpoint import Checkpoint
from .steps import Step, is_orbax_tree, is_unfinished, step_of

# A test of a file's first bytes, and the module and function that read a Blob of that kind.
_FILES: tuple[tuple[Callable[[bytes], bool], str, str], ...] = (
    (lambda head: head.startswith(b"\x89HDF\r\n\x1a\n"), "hdf5", "read"),
    (lambda head: head.startswith(b"\x93NUMPY"), "npz", "read_npy"),
    (lambda head: re.match(rb"\{[^\n]*\}\r?\n\x93NUMPY", head) is not None, "npz", "read_npy"),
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
    (lambda names: "_stable_baselines3_version" in names and "data" in names, "sb3_zip", "read"),
    (lambda names: "model.weights.h5" in names, "hdf5", "read_keras_zip"),
    (
        lambda names: any(n.endswith(("/archive_format", "serialized_exported_program.json")) for n in names),
        "pt2_archive",
        "read",
    ),
    (
        lambda names: any(n.endswith("/data.pkl") and n.count("/") == 1 for n in names),
        "torch_file",
        "read_zip",
    ),
    (lambda names: bool(names) and all(name.endswith(".npy") for name in names), "npz", "read_npz"),
)

_RLLIB_MARKS = ("rllib_checkpoint.json", "policy_state.pkl", "class_and_ctor_args.pkl")
_HEAD_BYTES = 1 << 16
_TRY_LOADER = "Copy or save it again; if a newer release wrote it, try --loader framework."


class Member(Struct, frozen=True):
    """One checkpoint of a run: a name for its export, and the source and step that open it."""

    name: str
    source: Path
    step: int | None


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
            unread.refuse_missing(root)
            raise RefusedError(f"the checkpoint {path} does not exist. Check the path.")
        if root.is_dir() and mlagents_run.behaviors(root):
            return mlagents_run.read(root, step, lambda file: _open_file(file, root, files, loader))
        chosen = choose(root, step)
        numbers = tuple(run_at(root).by_number)
        number = step_of(chosen) if numbers else None
        if chosen.is_dir():
            chosen = pretrained.of_a_step(chosen)
            checkpoint = _open_folder(chosen, root, files, loader)
        elif chosen.name.endswith(".index.json"):
            checkpoint = _reader("safetensors_file", "read_shards")(chosen, files)
        else:
            checkpoint = _open_file(chosen, root, files, loader)
    return replace(checkpoint, name=root.name, path=chosen, step=number, steps=numbers)


def choose(root: Path, step: int | None) -> Path:
    """The file or folder that is read: the root itself, or one step of it."""
    if (run := run_at(root)).steps:
        return steps.choose(run, step).path
    if step is not None and step_of(root) != step:
        raise RefusedError(f"{root.name} is one checkpoint, not a run with steps. Leave --step out.")
    return _only_best(root) or root


def _only_best(root: Path) -> Path | None:
    """A run of rl_games that saved no epoch has only its best policy, in nn/<name>.pth."""
    if not root.is_dir() or _holds_weights(root):
        return None
    found = matching(root if root.name == "nn" else root / "nn", "*.pth")
    return found[0] if len(found) == 1 else None


def run_members(path: Path) -> list[Member]:
    """Every checkpoint of a run's folder. Each is named by its step, or else by its file.

    The list is empty for one checkpoint, and for a folder that cannot be read: opening it will say why.
    """
    try:
        with parsing(path.name):
            run = run_at(path)
            others = [other for step in run.series for other in steps.unnumbered(path, step.path)]
    except RefusedError:
        return []
    paths = list(dict.fromkeys(others))
    members = []
    if len(run.by_number) == len(run.steps) and len(run.series) == 1:
        members = [Member(str(step.number), path, step.number) for step in run.steps]
    else:
        paths = [*(step.path for step in run.steps), *paths]
    names = [each.stem if each.is_file() else each.name for each in paths]
    for index, each in enumerate(paths):
        if each.parent != path and steps.is_final_folder(each.parent) and each.stem != each.parent.name:
            names[index] = f"{each.parent.name}-{each.stem}"
    if len(set(names)) < len(names):
        names = ["-".join(each.relative_to(path).parts) for each in paths]
    return [*members, *(Member(name, each, None) for name, each in zip(names, paths, strict=True))]


@once_in_a_batch
def run_at(path: Path) -> steps.Run:
    """The steps of a run's folder. Anything that is one checkpoint has none."""
    return steps.run_of(path, _run_steps(path))


def _run_steps(path: Path) -> list[Step]:
    if not path.is_dir() or is_orbax_tree(path) or _is_rllib(path):
        return []
    if behaviors := mlagents_run.behaviors(path):
        return steps.find_steps(behaviors[0]) if len(behaviors) == 1 else []
    is_one_step = (path / "_CHECKPOINT_METADATA").exists() or matching(path, "*.index.json")
    if is_one_step or (path / pretrained.MODULES).exists():
        return []
    found = steps.find_steps(path)
    if pretrained.weights_in(path) and not any(step.path.is_dir() for step in found):
        return []
    if found:
        return found
    inner = steps.inner_folder(path)
    return _run_steps(inner) if inner and not inner.is_symlink() and not _holds_weights(path) else []


def _holds_weights(folder: Path) -> bool:
    return is_read_whole(folder) or bool(matching(folder, "*.safetensors"))


def is_read_whole(folder: Path) -> bool:
    """Whether a folder is one checkpoint, of which every file counts."""
    return _is_rllib(folder) or is_orbax_tree(folder) or any(map(is_orbax_tree, entries(folder)))


def _is_rllib(folder: Path) -> bool:
    return any((folder / name).exists() for name in _RLLIB_MARKS)


def _open_file(
    path: Path, root: Path, files: Files, loader: Callable[[Path], Checkpoint] | None
) -> Checkpoint:
    if path == root:
        files.add(path, "checkpoint")
    else:
        if not path.exists():
            unread.refuse_missing(path)
        files.add_inside(path, root)
    return loader(path) if loader else open_blob(Blob.of(path.name, path))


def _open_folder(
    folder: Path, root: Path, files: Files, loader: Callable[[Path], Checkpoint] | None
) -> Checkpoint:
    try:
        with parsing(folder.name, _TRY_LOADER if is_orbax_tree(folder) and not loader else COPY_AGAIN):
            return _read_folder(folder, root, files, loader)
    except RefusedError:
        if files.seen:  # it was taken for a checkpoint
            unread.refuse_pointers(folder)
        raise


def _read_folder(
    folder: Path, root: Path, files: Files, loader: Callable[[Path], Checkpoint] | None
) -> Checkpoint:
    if is_unfinished(folder):
        raise RefusedError(
            f"{folder.name} is an unfinished save: Orbax never committed it. "
            "Wait for it, or use an earlier step."
        )
    open_file = partial(_open_file, root=root, files=files, loader=None)
    if indexes := matching(folder, "*.safetensors.index.json"):
        shards = _reader("safetensors_file", "read_shards")(indexes[0], files)
        return pretrained.with_modules(shards, folder, open_file)
    if weights := pretrained.weights_in(folder):
        return pretrained.with_modules(open_file(weights), folder, open_file)
    if is_read_whole(folder):
        stored = files.add_folder(folder, root)
        if _is_rllib(folder):
            return _reader("rllib_folder", "read")(folder)
        return loader(folder) if loader else _reader("orbax", "read")(folder, stored)
    if len(lone := matching(folder, "*.safetensors")) == 1:
        return open_blob(Blob.of(lone[0].name, files.add_inside(lone[0], root).path))
    if kind := unread.of_folder(folder):
        raise kind.refusal(folder.name)
    inside = listing(path.name for path in entries(folder))
    raise RefusedError(
        f"the folder {folder.name} is no checkpoint, or an incomplete one (it holds {inside}). "
        "Point --checkpoint at the file or folder that the trainer saved."
    )


def open_blob(blob: Blob) -> Checkpoint:
    """Open the bytes of a single-file checkpoint."""
    head = blob.head(_HEAD_BYTES)
    if not head:
        raise RefusedError(f"{blob.name} is empty. Save or download it again.")
    if kind := unread.of_file(blob):
        raise kind.refusal(blob.name)
    if re.search(r"-\d+-of-0*([2-9]|[1-9]\d+)\.", blob.name):
        raise RefusedError(
            f"{blob.name} is one shard of a model. Give the folder that holds them all, with their index."
        )
    if head.startswith(b"PK\3\4"):
        return _open_zip(blob)
    try:
        with parsing(blob.name):
            checkpoint = _open_by_head(blob, head)
    except RefusedError:
        if kind := unread.of_unknown_file(blob):
            raise kind.refusal(blob.name) from None
        raise
    if kind := unread.of_pickle(checkpoint.tree):
        raise kind.refusal(blob.name)
    return checkpoint


def _open_by_head(blob: Blob, head: bytes) -> Checkpoint:
    for matches, module, function in _FILES:
        if matches(head):
            return _reader(module, function)(blob)
    raise RefusedError(
        f"{blob.name} is not in a known checkpoint format: it begins with {head[:16]!r}. "
        "Check that it is the file that the trainer saved; docs/formats.md lists what is read."
    )


def _open_zip(blob: Blob) -> Checkpoint:
    from .archive import Archive

    archive = Archive(blob)
    for matches, module, function in _ZIPS:
        if matches(archive.names()):
            has_loader = module in ("torch_file", "hdf5")
            with parsing(blob.name, _TRY_LOADER if has_loader else COPY_AGAIN):
                return _reader(module, function)(archive)
    raise unread.of_zip(archive.names()).refusal(blob.name)
