"""RLlib's folders of pickles, on both API stacks."""

from pathlib import Path

from ...errors import RefusedError
from ...files.folders import matching
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras
from .torch_file import read_nested

_ARGUMENTS = "class_and_ctor_args.pkl"
_MODULE_FOLDERS = ("learner_group/learner/rl_module", "learner/rl_module", "rl_module", ".")


def read(folder: Path) -> Checkpoint:
    """The tree has an entry for each policy id; its settings are the algorithm's config and connectors."""
    if (folder / "policy_state.pkl").exists():
        return Checkpoint(
            folder.name, "rllib (old stack)", {_lone_id(folder): _load(folder / "policy_state.pkl")}
        )
    if states := matching(folder, "policies/*/policy_state.pkl"):
        return Checkpoint(
            folder.name, "rllib (old stack)", {path.parent.name: _load(path) for path in states}
        )
    for place in _MODULE_FOLDERS:
        if found := sorted({path.parent for path in matching(folder / place, "*/module_state.p*")}):
            modules = {path.name: _module(path) for path in found}
            return Checkpoint(
                folder.name,
                "rllib (new stack)",
                modules,
                extras=Extras(settings=_surroundings(folder, place)),
            )
    if any(folder.glob("module_state.p*")):
        return Checkpoint(folder.name, "rllib (new stack)", {_lone_id(folder): _module(folder)})
    raise RefusedError(
        f"{folder.name} is an RLlib checkpoint with no pickled policy or module state: it is incomplete, or "
        "in the msgpack format, which is not read. Copy the whole folder, or save it again as pickles."
    )


def _lone_id(folder: Path) -> str:
    return folder.name if folder.parent.name in ("policies", "rl_module") else "default_policy"


def _load(path: Path) -> Data:
    return read_nested(Blob.of(path.name, path)).tree


def _module(folder: Path) -> dict[str, Data]:
    return {"weights": _load(min(folder.glob("module_state.p*"))), "made": _load(folder / _ARGUMENTS)}


def _surroundings(folder: Path, place: str) -> dict[str, Data]:
    if place != _MODULE_FOLDERS[0] or not (folder / _ARGUMENTS).exists():
        return {}
    settings = {"config": _load(folder / _ARGUMENTS)["ctor_args_and_kwargs"][0][0]}
    for runner in (folder, folder / "env_runner"):
        for pipeline in ("env_to_module_connector", "module_to_env_connector"):
            if (runner / pipeline / _ARGUMENTS).exists():
                settings[pipeline] = _load(runner / pipeline / _ARGUMENTS)["ctor_args_and_kwargs"]
        if (statistics := runner / "env_to_module_connector/MeanStdFilter/state.pkl").exists():
            settings["filter"] = _load(statistics)
    return settings
