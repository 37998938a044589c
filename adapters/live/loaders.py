"""`--loader framework`: a file opened by its own library, in that library's safe mode."""

import importlib.util
import os
import zipfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ..errors import RefusedError
from ..formats.containers.blob import Blob
from ..formats.containers.checkpoint import Checkpoint, Data
from . import keras_objects
from .blame import blamed_on, call_model
from .frameworks import require
from .trees import checkpoint_of, to_tree

_REMEDY = "Try without --loader framework, or save only the weights."


def load_file(path: Path) -> Checkpoint:
    if path.is_dir():
        from ..formats.containers import orbax

        require("orbax", "jax")
        return orbax.read_items(path, _restore)
    head = Blob.of(path.name, path).head(8)
    names = zipfile.ZipFile(path).namelist() if head.startswith(b"PK") else []
    if head.startswith(b"\x89HDF") or "model.weights.h5" in names:
        return _load_keras(path)
    if not head.startswith(b"\x80\x02\x8a") and not any(name.endswith("/data.pkl") for name in names):
        raise RefusedError(
            f"--loader framework opens torch.save, Orbax and Keras checkpoints, and {path.name} is none of "
            "those. Leave it out."
        )
    require("torch")
    import torch

    with blamed_on("torch.load(weights_only=True)", _REMEDY):
        tree = call_model(torch.load, path, map_location="cpu", weights_only=True)
        return replace(checkpoint_of(tree, path.name), format="torch")


def _restore(folder: Path) -> Data:
    with blamed_on("orbax-checkpoint", _REMEDY):
        import jax
        import orbax.checkpoint as ocp

        checkpointer = ocp.PyTreeCheckpointer()
        described = checkpointer.metadata(folder)
        described = getattr(described, "item_metadata", described)
        # As NumPy arrays, or it would want the devices that the checkpoint was saved from.
        arguments = jax.tree.map(
            lambda leaf: (
                ocp.RestoreArgs(restore_type=np.ndarray) if hasattr(leaf, "shape") else ocp.RestoreArgs()
            ),
            getattr(described, "tree", described),
        )
        return to_tree(checkpointer.restore(folder, restore_args=arguments))


def _load_keras(path: Path) -> Checkpoint:
    require("keras")
    if importlib.util.find_spec("tensorflow") is None:
        os.environ.setdefault("KERAS_BACKEND", "jax")
    with blamed_on("keras.saving.load_model", _REMEDY):
        import keras

        return keras_objects.checkpoint_of(
            call_model(keras.saving.load_model, path, compile=False, safe_mode=True), path.name
        )
