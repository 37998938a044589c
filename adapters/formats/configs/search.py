"""Looks for the config that a run left near its checkpoint."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ...decisions import Basis
from ...errors import RefusedError, listing, parsing
from ...files import Files
from ...files.folders import entries, once_in_a_batch
from ...ir import activations
from ...ir.tensor import Tensor
from ..containers import text
from ..containers.checkpoint import Checkpoint, Data, leaves
from ..containers.steps import step_of
from . import ties
from .config import Config

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_ISAAC_LAB = "params/agent.yaml"
LAYOUTS = (
    _ISAAC_LAB,
    ".hydra/config.yaml",
    "files/config.yaml",
    "wandb/latest-run/files/config.yaml",
)
# The folders in which rl_games, skrl, Brax and Sample Factory keep a run's checkpoints.
_INSIDE_A_RUN = r"nn|checkpoints?|checkpoint_p\d+|milestones"
_LARGEST_STRAY = 1 << 20  # anything larger is a log or a data set
# Parts of the keys that describe a network. A log has none of them, or has them on every line.
_TELLING = re.compile(r"act(?![io])|activation|hidden|layer|nonlin", re.IGNORECASE)
_MOST_TELLING = 500
_SETTINGS = ("activation", "final_activation", "depth", "width")


def read_config(path: Path, files: Files) -> Config:
    files.add(path, "config")
    with parsing(path.name, "Correct it."):
        tree = text.read(path)
    if not isinstance(tree, dict):
        raise _no_settings(path)
    return Config(path.name, Basis.CONFIG, tree)


def given_config(path: Path, files: Files) -> Config:
    """That of --config, which is given in order to say something."""
    config = read_config(path, files)
    if not config.tree:
        raise _no_settings(path)
    return config


def _no_settings(path: Path) -> RefusedError:
    return RefusedError(f"{path.name} holds no settings. Give --config the run's YAML, JSON or TOML file.")


def find_config(
    checkpoint: Checkpoint, path: Path, files: Files, is_wanted: Callable[[Config], bool]
) -> Config | None:
    """The nearest config that is wanted, and that its name or its widths tie to the checkpoint.

    Failing that, one that only its place ties to it casts doubt on the usual activation.
    """
    own, untied = run_folders(path), dict[Path, Config]()
    for folder in folders(path):
        # A trainer's config one folder up is another run's, unless the trainer made the folder below it.
        places = [x for x in candidates(folder, path) if folder in own or x[0] != folder / _ISAAC_LAB]
        wanted = {
            place: config
            for place, config in _read_all(places, path, is_wanted).items()
            if not (config.is_stray and _has_other_widths(config, checkpoint)) and is_wanted(config)
        }
        if tied := _most_tied(wanted, path):
            return _chosen(tied, path, files)
        untied = untied or wanted
    for place, config in untied.items():
        if doubt := _as_doubt(config):
            files.add(place, "config")
            return doubt
    return None


def _as_doubt(config: Config) -> Config | None:
    """Its activations as assumptions, unless they are those of the plain network. It decides nothing else."""
    hidden, final = _value(config, "activation"), _value(config, "final_activation")
    named = hidden if isinstance(hidden, list) else [hidden]
    is_relu = all(activations.lookup(str(name)) == activations.RELU for name in named)
    if hidden is None or (is_relu and final is None):
        return None
    return Config(config.name, Basis.DEFAULT, {"activation": hidden, "final_activation": final})


def find_trainers_config(path: Path, files: Files, is_wanted: Callable[[Config], bool]) -> Config | None:
    """The config in the run's own folder. Runs share their widths, so those tie nothing to one of them."""
    for folder in run_folders(path):
        places = [(place, False) for place, is_stray in candidates(folder, path) if not is_stray]
        wanted = {place: x for place, x in _read_all(places, path, is_wanted).items() if is_wanted(x)}
        if wanted:
            return _chosen(_most_tied(wanted, path), path, files)
    return None


def _most_tied(configs: dict[Path, Config], checkpoint: Path) -> dict[Path, Config]:
    named = [place for place in configs if ties.is_named_after(place, checkpoint)]
    own = [place for place, config in configs.items() if not config.is_stray]
    fitting = [place for place, config in configs.items() if config.is_stray and config.widths()]
    return {place: configs[place] for place in named or own or fitting}


def _chosen(equals: dict[Path, Config], checkpoint: Path, files: Files) -> Config:
    _check_agreement(equals, checkpoint)
    place, config = next(iter(equals.items()))
    return replace(config, tree=read_config(place, files).tree)


def run_folders(checkpoint: Path) -> list[Path]:
    """The checkpoint's folder, and those above it for as long as they are the same run's."""
    first, *above = folders(checkpoint)
    found = [first]
    for folder in above:
        below = found[-1]
        if below != checkpoint and not re.fullmatch(_INSIDE_A_RUN, below.name):
            break
        found.append(folder)
    return found


def folders(checkpoint: Path) -> list[Path]:
    """The checkpoint's folder and its parent. A step's folder counts as part of its run's."""
    own = checkpoint if checkpoint.is_dir() else checkpoint.parent
    is_step = checkpoint.is_dir() and step_of(checkpoint) is not None
    is_deeper = is_step or own.name == "milestones"  # Sample Factory's, inside its checkpoint folder
    return [own, own.parent, own.parent.parent] if is_deeper else [own, own.parent]


def candidates(folder: Path, checkpoint: Path) -> Iterator[tuple[Path, bool]]:
    """The files that may be its config, going by names and sizes, each with whether it is a stray."""
    unclaimed, by_owner = _settings_in(folder, checkpoint.suffix)
    own = {path for name in ties.own_names(checkpoint) for path in by_owner.get(name, ())}
    for path in sorted(unclaimed | own):
        if ties.has_own_name(path, checkpoint):
            yield path, False
        elif path in unclaimed and path.stat().st_size <= _LARGEST_STRAY:
            yield path, True
    yield from ((folder / name, False) for name in LAYOUTS if os.path.isfile(folder / name))  # noqa: PTH113


@once_in_a_batch
def _settings_in(folder: Path, suffix: str) -> tuple[set[Path], dict[str, list[Path]]]:
    """The files that any checkpoint with this suffix may use, and the others by whose name they have."""
    unclaimed, by_owner = set(), defaultdict(list)
    try:
        names = {path.name for path in entries(folder)}
    except OSError:
        names = set()
    for path in (folder / name for name in names if name.lower().endswith(_SUFFIXES)):
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in a closed folder)
            continue
        if ties.has_standard_name(path) or not ties.has_anothers_name(path, suffix, names):
            unclaimed.add(path)
        for owner in ties.owners(path):
            by_owner[owner].append(path)
    return unclaimed, by_owner


def _read_all(
    places: Iterable[tuple[Path, bool]], checkpoint: Path, is_wanted: Callable[[Config], bool]
) -> dict[Path, Config]:
    """One of the run's own that cannot be read is refused, unless it would lose to the checkpoint's own."""
    configs, broken = {}, {}
    for path, is_stray in places:
        try:
            with parsing(path.name, "Correct it."):
                if config := _read_found(path, is_stray):
                    configs[path] = config
        except RefusedError as error:
            if not is_stray:
                broken[path] = error
    has_named = any(ties.is_named_after(path, checkpoint) and is_wanted(x) for path, x in configs.items())
    for path, cause in broken.items():
        if not has_named or ties.is_named_after(path, checkpoint):
            raise RefusedError(
                f"the config of {checkpoint.name} cannot be used, because {cause} Or give another with "
                "--config, or say --no-config."
            ) from cause
    return configs


def _read_found(path: Path, is_stray: bool) -> Config | None:
    content = text.skim(path)
    if ties.is_ours(content) or content.lstrip().startswith(("- ", "[{")):  # a list is a log
        return None
    if is_stray and not 0 < len(_TELLING.findall(content)) <= _MOST_TELLING:
        return None
    tree = text.read(path)
    if tree is None:
        raise RefusedError(f"{path.name} is empty. Restore it.")
    if not isinstance(tree, dict) or ties.is_sweep_or_spec(tree):
        return None
    config = Config(path.name, Basis.FOUND_CONFIG, tree, is_stray)
    config.describes_network()  # a tree that is past the limits is refused here
    return config


def _has_other_widths(config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the config gives hidden widths, and none of its networks has those of these weights."""
    if not (networks := config.widths()):
        return False
    tensors = (leaf for _, leaf in leaves(checkpoint.tree, checkpoint.name) if isinstance(leaf, Tensor))
    sizes = {size for tensor in tensors if tensor.ndim > 1 for size in tensor.shape}
    return not any(widths <= sizes for widths in networks)


def _check_agreement(configs: dict[Path, Config], checkpoint: Path) -> None:
    if len({repr([_value(config, setting) for setting in _SETTINGS]) for config in configs.values()}) > 1:
        raise RefusedError(
            f"several configs lie beside {checkpoint.name} and they differ: "
            f"{listing(path.name for path in configs)}. Choose with --config, or use --no-config."
        )


def _value(config: Config, setting: str) -> Data:
    try:
        return (config.setting(setting) or ("", None))[1]
    except RefusedError:
        return config.name
