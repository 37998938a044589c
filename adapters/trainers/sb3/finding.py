"""Which VecNormalize file is a model's own. Stable-Baselines3 saves it apart, under any name."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ... import ir
from ...errors import listing
from ...files import folders
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Checkpoint, Data, Instance, dig
from ...ir.spaces import Spaces
from ...reading import Request
from .. import gym_spaces
from . import run_folder, statistics
from .last_step import LastStep
from .normalizer import Normalizer


def find_normalizer(checkpoint: Checkpoint, request: Request, space: Data, is_on_policy: bool) -> Normalizer:
    """The statistics that were given, or that are known to be this model's. Otherwise none, or a doubt."""
    config = run_folder.config(checkpoint.path, request)
    none = Normalizer(
        frames=config.get("frame_stack") if config else None,
        notes=run_folder.wrapper_notes(config) if config else [],
    )
    if request.no_normalizer:
        return none
    last = LastStep.of(checkpoint, gym_spaces.leaves(space, "obs"), is_on_policy)

    def using(name: str, state: Instance) -> Normalizer:
        return replace(none, name=name, state=state, is_proved=last.is_given_by(state))

    def reading(path: Path) -> Normalizer:
        request.files.add(path, "normalizer")
        return using(path.name, statistics.checked(statistics.load(path), path.name))

    if request.normalizer:
        return reading(request.normalizer)
    if checkpoint.extras.vec_normalize is not None:  # a live model's own
        return replace(using("VecNormalize", checkpoint.extras.vec_normalize), is_proved=True)
    if (was_normalised := last.was_normalised()) is False:
        return none
    search = _search(checkpoint.path, last) if checkpoint.path else _Search()
    if search.own:
        found = reading(search.own.path)
        if not search.own.is_shared or found.is_proved:
            return found
        text = f"{found.name} may be from another step of the run, and is applied as RL Zoo applies it"
        return replace(found, notes=[*found.notes, ir.Note("warning", "observation", text)])
    said = _normalises(config) if config else None
    if said is False:
        return none
    if search.untied:
        doubt = (
            f"the VecNormalize statistics near {checkpoint.name} ({listing(search.untied, 3)}) are not known "
            "to be its own, and may be another run's or another step's"
        )
        return replace(none, doubt=doubt)
    if said or was_normalised:
        doubt = f"{checkpoint.name} was trained under VecNormalize, and its statistics were not found with it"
        return replace(none, doubt=doubt)
    unknown = ir.Note("unknown", "observation", "whether VecNormalize was used; if so, give --normalizer")
    return none if config else replace(none, notes=[unknown])


class _Search(Struct, frozen=True):
    """A model's own statistics, or else the files that may be, by their paths from its folder."""

    own: run_folder.Named | None = None
    untied: Sequence[str] = ()


def _search(model: Path, last: LastStep) -> _Search:
    named = run_folder.named_statistics(model)
    # A name is not enough where a later run may have replaced the model and left the statistics.
    if named and last.is_near(statistics.load(named.path)) is not False:
        return _Search(named)
    untied = []
    for path in _statistics_near(Path(os.path.abspath(model.parent))):
        state = statistics.load(path)
        if state is None or not _fits(state, last.spaces):
            continue
        if last.is_given_by(state):
            return _Search(run_folder.Named(path, is_shared=False))
        is_anothers = last.is_near(state) is False and run_folder.has_another_model(path, model)
        if not is_anothers and (statistics.running(state) or last.was_normalised()):
            untied.append(os.path.relpath(path, model.parent))
    return _Search(untied=untied)


@folders.once_in_a_batch
def _statistics_near(folder: Path) -> list[Path]:
    return list(filter(statistics.is_saved_in, run_folder.files_near(folder)))


def _fits(state: Data, spaces: Spaces) -> bool:
    """Whether each of its statistics is for an observation of the policy, or for one frame of it."""
    for key, running in statistics.running(state).items():
        frame = dig(running, "mean").shape
        if key not in spaces or len(frame) != len(spaces[key].shape):
            return False
        if any(not part or whole % part for whole, part in zip(spaces[key].shape, frame, strict=True)):
            return False
    return True


def _normalises(config: Config) -> bool | None:
    """Whether a config says that observations were normalised, or None if it is not sure to know.

    Isaac Lab has `normalize_input`. rl-zoo's `normalize` is a flag, a dict, or a dict as text.
    """
    if config.has("normalize_input"):
        return bool(config.get("normalize_input"))
    setting = str(dig(config.tree, "normalize", default=False))
    if setting.lower() == "false":
        return None
    return not re.search(r"norm_obs\W+False", setting)
