"""Where rl-zoo, Isaac Lab and CheckpointCallback put a run's statistics and settings."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ... import ir
from ...files import folders
from ...formats.configs.config import Config
from ...formats.configs.search import read_config
from ...formats.containers.checkpoint import dig
from ...reading import Request

_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
_STATISTICS_WORD = r"[_.-]?(vec_?norm(ali[sz]e[rd]?)?|normali[sz]er|stats|statistics)"
_MOST_SUBFOLDERS = 32
_MOST_FILES = 4096
_matching = folders.once_in_a_batch(folders.matching)


class Named(NamedTuple):
    """A VecNormalize file. One that `is_shared` by a run's checkpoints is overwritten at each save."""

    path: Path
    is_shared: bool


def named_statistics(model: Path) -> Named | None:
    """The file that is named after this model, or that RL Zoo would load for it."""
    own = [model.with_name(f"{model.stem}_{name}") for name in _NAMES]
    if step := re.fullmatch(r"(.+)_(\d+_steps)", model.stem):
        own.insert(0, model.with_name(f"{step[1]}_vecnormalize_{step[2]}.pkl"))
    found = [Named(path, is_shared=False) for path in own]
    if folder := _zoo_folder(model):
        found += [Named(folder / name, is_shared=folder.name != model.stem) for name in _NAMES]
    return next((each for each in found if each.path.is_file()), None)


def files_near(folder: Path) -> list[Path]:
    """Where a script may have saved statistics: in a model's folder, one below it, or the one above."""
    own = _entries(folder)
    below = [_entries(Path(entry.path)) for entry in [x for x in own if x.is_dir()][:_MOST_SUBFOLDERS]]
    above = _entries(folder.parent) if folder.parent != folder else []
    entries = [*own, *(entry for inner in below for entry in inner), *above]
    paths = [Path(x.path) for x in entries if not x.name.endswith(".zip") and x.is_file()]
    return paths[:_MOST_FILES]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted((x for x in os.scandir(folder) if not folders.is_clutter(x.name)), key=lambda x: x.name)
    except OSError:
        return []


def has_another_model(statistics: Path, model: Path) -> bool:
    """Whether statistics go with another zip: one of their name, or any in another folder."""
    if not statistics.parent.samefile(model.parent):
        zoo_model = statistics.parent.with_name(f"{statistics.parent.name}.zip")
        owners = [zoo_model, *_matching(statistics.parent, "*.zip")[:1]]
    else:
        stem = re.sub(_STATISTICS_WORD, "", statistics.stem, flags=re.IGNORECASE).strip("_.-")
        owners = [statistics.with_name(f"{stem}.zip")]
    return any(owner.is_file() and not owner.samefile(model) for owner in owners)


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
    runs = [path.parent for path in _matching(model.parent, "*/args.yml")] if is_zoo_name else []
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
