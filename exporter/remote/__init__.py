"""Object storage, as a layer round the local flow: fetch into a temporary folder, work there, and upload."""

import importlib.util

from ..adapters import errors

if importlib.util.find_spec("obstore") is None:
    raise errors.RefusedError(
        "an s3://, gs:// or az:// URL needs obstore. Install it with `pip install 'ckpt2onnx[remote]'`."
    )

from .checkpoints import (
    fetch_checkpoint,
    fetch_origin,
    fetch_settings,
    fetch_weights,
    outline_checkpoint,
    unseen,
)
from .exports import (
    fetch_export,
    fetch_model,
    fetch_options,
    fetch_signed,
    prepare_job,
    prepare_output,
)
from .mirror import Mirror, mirrored
from .uploads import publish, unfinished, uploading

__all__ = [
    "Mirror",
    "fetch_checkpoint",
    "fetch_export",
    "fetch_model",
    "fetch_options",
    "fetch_origin",
    "fetch_settings",
    "fetch_signed",
    "fetch_weights",
    "mirrored",
    "outline_checkpoint",
    "prepare_job",
    "prepare_output",
    "publish",
    "unfinished",
    "unseen",
    "uploading",
]
