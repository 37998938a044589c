"""Object storage, as a layer round the local flow: fetch into a temporary folder, work there, and upload."""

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
    prepare_job,
    prepare_output,
    publish,
    uploading,
)
from .mirror import Mirror, mirrored

__all__ = [
    "Mirror",
    "fetch_checkpoint",
    "fetch_export",
    "fetch_model",
    "fetch_options",
    "fetch_origin",
    "fetch_settings",
    "fetch_weights",
    "mirrored",
    "outline_checkpoint",
    "prepare_job",
    "prepare_output",
    "publish",
    "unseen",
    "uploading",
]
