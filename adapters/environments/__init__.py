"""What the columns of a robot's policy mean, from the files that Isaac Lab and mjlab leave in a run.

`env_yaml` and `descriptors` read those into the records of `terms`. `columns` lays the terms over a network's
ports, and `metadata` names what deploy programs look for. Only a run with the files imports them.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ..formats.configs import search

ENV = "params/env.yaml"
DESCRIPTORS = ("io_descriptors/IO_descriptors.yaml", "IO_descriptors.yaml", "params/IO_descriptors.yaml")
NOT_IN_THE_CHECKPOINT = "the environment's action scale and offsets, and the order of its joints"


class RunFiles(Struct, frozen=True):
    """A run has one of the first two, or both. `agent` is the trainer's config."""

    env: Path | None
    descriptors: Path | None
    agent: Path | None


def find(checkpoint: Path | None, config: Path | None) -> RunFiles | None:
    """In the run that --config belongs to, or else in the checkpoint's."""
    runs = [config.absolute().parent.parent] if config and config.absolute().parent.name == "params" else []
    if checkpoint:
        is_exported = checkpoint.parent.name == "exported"  # where Isaac Lab puts its TorchScript file
        runs += [checkpoint.parent.parent] if is_exported else search.run_folders(checkpoint)
    for run in runs:
        env, descriptors = _first(run, [ENV]), _first(run, DESCRIPTORS)
        if env or descriptors:
            return RunFiles(env, descriptors, config or _first(run, ["params/agent.yaml"]))
    return None


def _first(run: Path, names: Sequence[str]) -> Path | None:
    return next((run / name for name in names if (run / name).is_file()), None)
