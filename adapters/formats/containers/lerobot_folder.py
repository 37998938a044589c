"""LeRobot's pretrained_model folder: a policy's config and weights, and the processors round it."""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...errors import RefusedError, parsing
from ...files import Files, is_safe_name
from . import safetensors_file, text
from .blob import Blob
from .checkpoint import Checkpoint, Data

PROCESSORS = ("policy_preprocessor", "policy_postprocessor")


class Step(Struct, frozen=True):
    """One step of a processor. A step that is none of LeRobot's has a class to import in place of a name."""

    registry_name: str | None = None
    kind: str | None = msgspec.field(default=None, name="class")
    config: dict[str, Data] = {}
    state_file: str | None = None


def steps(folder: Path, processor: str, files: Files) -> list[Step]:
    path = folder / f"{processor}.json"
    if not path.is_file():
        raise RefusedError(
            f"{folder.name} has no {path.name}, which holds the policy's normalisation. Copy the whole "
            "folder. If a LeRobot before 0.4 saved it, convert it with `python -m "
            "lerobot.processor.migrate_policy_normalization --pretrained-path FOLDER --output-dir NEW`."
        )
    files.add(path, "config")
    with parsing(path.name):
        return msgspec.convert(text.read(path)["steps"], list[Step])


def settings(folder: Path, files: Files) -> dict[str, Data]:
    """The kind of each step, and its config."""
    found: dict[str, Data] = {}
    for processor in PROCESSORS:
        listed = steps(folder, processor, files)
        found[processor] = {str(place): step.config for place, step in enumerate(listed)}
        found[processor]["steps"] = [str(step.registry_name) for step in listed]
    return found


def statistics_key(step: Step, key: str) -> str:
    """Where a step's saved tensor stands among the policy's weights."""
    return f"{str(step.state_file).removesuffix('.safetensors')}.{key}"


def with_statistics(checkpoint: Checkpoint, folder: Path, files: Files) -> Checkpoint:
    """With each step's tensors as weights, so that a spec reads them anew from each checkpoint."""
    tree = dict(checkpoint.tree)
    for step in (step for processor in PROCESSORS for step in steps(folder, processor, files)):
        if step.state_file is None:
            continue
        if not is_safe_name(step.state_file):
            raise RefusedError(f"a processor names '{step.state_file}', outside {folder.name}. Correct it.")
        path = files.add(folder / step.state_file, "normalizer").path
        with parsing(path.name):
            saved = safetensors_file.read(Blob.of(path.name, path)).tree
        tree |= {statistics_key(step, key): x for key, x in saved.items() if key != "__metadata__"}
    return replace(checkpoint, tree=tree)
