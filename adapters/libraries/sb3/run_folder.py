"""Where rl-zoo, Isaac Lab and CheckpointCallback put a run's statistics and settings."""

import re
from pathlib import Path
from typing import NamedTuple

from ... import ir
from ...configs.config import Config
from ...configs.search import read_config
from ...containers.checkpoint import dig
from ...reading import Request

_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")


class Statistics(NamedTuple):
    """A VecNormalize file. One that `is_shared` by a run's checkpoints is overwritten at each save."""

    path: Path
    is_shared: bool


def statistics(model: Path) -> Statistics | None:
    """The file that belongs to this model, or else to its run."""
    own = [model.with_name(f"{model.stem}_{name}") for name in _NAMES]
    shared = []
    if step := re.fullmatch(r"(.+)_(\d+_steps)", model.stem):
        own.insert(0, model.with_name(f"{step[1]}_vecnormalize_{step[2]}.pkl"))
        shared.append(model.with_name(f"{step[1]}_vecnormalize.pkl"))
    for folder in filter(None, (_zoo_folder(model), model.parent)):
        is_models_own = folder.name == model.stem
        (own if is_models_own else shared).extend(folder / name for name in _NAMES)
    path = next((path for path in (*own, *shared) if path.is_file()), None)
    return Statistics(path, is_shared=path not in own) if path else None


def config(model: Path | None, request: Request) -> Config | None:
    if request.config:
        return read_config(request.config, request.files)
    if model is None or request.no_config:
        return None
    if (folder := _zoo_folder(model)) and (folder / "config.yml").is_file():
        return read_config(folder / "config.yml", request.files)
    isaac_lab = model.parent / "params" / "agent.yaml"
    if isaac_lab.is_file() and b"normalize_input" in isaac_lab.read_bytes():
        return read_config(isaac_lab, request.files)
    return None


def _zoo_folder(model: Path) -> Path | None:
    """rl-zoo keeps a run's settings and statistics in a folder named after the environment."""
    if (model.parent / model.stem).is_dir():
        return model.parent / model.stem
    is_zoo_name = re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem)
    runs = sorted(path.parent for path in model.parent.glob("*/args.yml")) if is_zoo_name else []
    return runs[0] if len(runs) == 1 else None


def stacking_duty(frames: int) -> str:
    return f"stack the last {frames} observations; under VecNormalize, fill missing ones with its mean"


def wrapper_notes(run: Config) -> list[ir.Note]:
    """What the run did round the policy, which the caller must do too."""
    duties = [
        f"apply the run's {key}: {dig(run.tree, key)}"
        for key in ("env_wrapper", "vec_env_wrapper")
        if dig(run.tree, key)
    ]
    if (frames := run.get("frame_stack", 1)) > 1:
        duties.append(stacking_duty(frames))
    return [ir.Note("caller", "observation", duty) for duty in duties]
