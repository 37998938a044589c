"""Genesis keeps a run's settings in cfgs.pkl: a pickled list of dicts, of which one is rsl_rl's."""

from collections.abc import Callable
from pathlib import Path

from ...decisions import Basis
from ...errors import RefusedError, parsing
from ...files import Files
from ...formats.configs.config import Config
from ...formats.containers.blob import Blob
from ...formats.containers.checkpoint import Checkpoint
from ...formats.containers.unpickle import unpickle
from ...reading import Request
from ..parts import PolicyBuilder
from ..parts.section import Section

_NAME = "cfgs.pkl"
_ENVIRONMENT = "env_cfg"
_REMEDY = "Give the run's settings with --config, or use --no-config."


def run_config(
    checkpoint: Checkpoint, request: Request, is_wanted: Callable[[Config], bool]
) -> Config | None:
    """The run's config: a text file as for any trainer, or else cfgs.pkl."""
    if request.config and request.config.suffix.lower() == ".pkl":
        if config := _read(request.config, Basis.CONFIG, request.files, is_wanted):
            return config
        raise RefusedError(f"{request.config.name} holds none of rsl_rl's settings. {_REMEDY}")
    config = request.trainers_config(checkpoint, is_wanted)
    if config or request.no_config or checkpoint.path is None:
        return config
    beside = checkpoint.path.with_name(_NAME)
    return _read(beside, Basis.FOUND_CONFIG, request.files, is_wanted) if beside.is_file() else None


def _read(path: Path, basis: Basis, files: Files, is_wanted: Callable[[Config], bool]) -> Config | None:
    files.add(path, "config")
    with parsing(path.name, _REMEDY):
        stored = unpickle(Blob.of(path.name, path))
    items = stored if isinstance(stored, list | tuple) else [stored]
    sections = [item for item in items if isinstance(item, dict)]
    for section in sections:
        if is_wanted(Config(path.name, basis, section)):
            environment = {} if section is sections[0] else {_ENVIRONMENT: sections[0]}
            return Config(path.name, basis, environment | section)
    return None


def note_environment(net: PolicyBuilder, settings: Section) -> None:
    """A Genesis environment clips and scales actions in its own step, which is the user's code."""
    for key, verb in (("clip_actions", "clip the action to +-"), ("action_scale", "scale the action by ")):
        if isinstance(number := settings.get(f"{_ENVIRONMENT}.{key}"), int | float):
            net.note("caller", "action", f"{verb}{number:g}, as the environment does ({key})")
