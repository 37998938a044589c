"""Finding the saved steps of a training run."""

import json
import re
from pathlib import Path

from ..errors import RefusedError, listing
from .blob import Blob

_UNFINISHED = ".orbax-checkpoint-tmp"
_STEP = re.compile(r"(?:.*?[_-])??(\d{1,18})(?:_steps)?(?:\.[A-Za-z][\w.-]*)?")
_NO_STEP = re.compile(r"vecnormalize|replay_buffer|tfevents|\d-of-\d", re.IGNORECASE)
_SIDE_FILES = (".json", ".yaml", ".yml", ".toml", ".txt", ".log", ".csv", ".onnx", ".png", ".mp4", ".tmp")


def is_orbax_tree(folder: Path) -> bool:
    if (folder / "_METADATA").is_file():
        return True
    # TensorFlow writes a text file of the same name; Orbax's begins with a msgpack map.
    aggregate = folder / "checkpoint"
    return aggregate.is_file() and Blob.of(aggregate.name, aggregate).head(1) >= b"\x80"


def step_of(path: Path) -> int | None:
    """The number in a name such as 100, step_000040, checkpoint_9 or model_500.pt."""
    match = _STEP.fullmatch(path.name.partition(_UNFINISHED)[0])
    return int(match[1]) if match and path.suffix not in _SIDE_FILES else None


def is_unfinished(path: Path) -> bool:
    """Whether Orbax never committed this save. Such a folder can read without any error."""
    if _UNFINISHED in path.name or _UNFINISHED in path.parent.name:
        return True
    record = path / "_CHECKPOINT_METADATA"
    if not record.is_file():
        return False
    return json.loads(Blob.of(record.name, record).small_bytes()).get("commit_timestamp_nsecs", 0) is None


def find_steps(folder: Path) -> dict[int, Path]:
    """The finished steps of a run, in ascending order. Empty if the folder is no run."""
    numbered = [(step, path) for path in sorted(folder.iterdir()) if (step := step_of(path)) is not None]
    numbered = [(step, path) for step, path in numbered if not _NO_STEP.search(path.name)]
    finished = [(step, path) for step, path in numbered if not is_unfinished(path)]
    if numbered and not finished:
        raise RefusedError(
            f"{folder.name} has no finished step: the save of {listing(path.name for _, path in numbered)} "
            "was interrupted or is still running. Wait for it, or use an earlier checkpoint."
        )
    series = {re.sub(r"\d+", "", path.name): path.name for _, path in finished}
    if len(series) > 1:
        raise RefusedError(
            f"{folder.name} holds several series of checkpoints, such as {listing(series.values())}. "
            "Point --checkpoint at one file or step."
        )
    return dict(sorted(finished))
