"""Whose config a file is, as far as its name and its content tell."""

import re
from collections.abc import Collection
from pathlib import Path

from ..containers.checkpoint import Data

_STANDARD = (
    r"((train(ing)?|run|model|agent|network|policy|\w+_network)[_.-])?"
    r"(config(uration)?|cfgs?|conf|h(yper_?)?param(eter)?s|params|args|arguments|options|opts?|flags)"
    r"|agent|variant"
)
_TOOLS = (
    r"\..*|pyproject|package(-lock)?|[tj]sconfig.*|(docker-)?compose|environment|conda|mkdocs|cargo|ruff|dvc"
    r"|pixi|wandb-(metadata|summary)|trainer_state|.*\.(index|intoto)"
)
_LOG_OR_SWEEP = (
    r"(.*[_.-])?(logs?|metrics|history|episodes?|events|progress|results?|rollouts?|sweeps?|search_space)"
    r"([_.-]?\d+)?|sweep[_.-].*"
)
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".msgpack", ".npz", ".pkl", ".h5", ".keras")


def owners(config: Path) -> set[str]:
    """The names that a config may be named after: ppo_config.yaml may be that of ppo."""
    return {config.stem, re.sub(r"[_.-](config|cfg|hparams|params|args)$", "", config.stem)}


def own_names(checkpoint: Path) -> set[str]:
    """The checkpoint's, its series' and its run's."""
    series = re.sub(r"[_.-](\d+(_steps)?|best|final|last|latest)$", "", checkpoint.stem)
    return {checkpoint.stem, checkpoint.name, series, checkpoint.parent.name}


def is_named_after(config: Path, checkpoint: Path) -> bool:
    """Whether this is ppo.yaml, ppo.pt.yaml or ppo_config.yaml for ppo.pt."""
    return bool(owners(config) & {checkpoint.stem, checkpoint.name})


def has_standard_name(config: Path) -> bool:
    return re.fullmatch(_STANDARD, config.stem, re.IGNORECASE) is not None


def has_own_name(config: Path, checkpoint: Path) -> bool:
    """Whether the name is a standard one, the checkpoint's, its series' or its run's."""
    return (
        is_named_after(config, checkpoint)
        or has_standard_name(config)
        or config.stem in own_names(checkpoint)
    )


def has_anothers_name(config: Path, checkpoint_suffix: str, neighbours: Collection[str]) -> bool:
    """Whether the name is a tool's, a log's, a sweep's, or that of another checkpoint beside it."""
    if re.fullmatch(f"{_TOOLS}|{_LOG_OR_SWEEP}", config.stem, re.IGNORECASE):
        return True
    suffixes = {*_CHECKPOINT_SUFFIXES, checkpoint_suffix} - {""}
    return any(config.stem + suffix in neighbours for suffix in suffixes)


def is_ours(content: str) -> bool:
    """Whether this text is a manifest or a batch's index."""
    return re.search(r'"format":\s*"ckpt2onnx-', content) is not None


def is_sweep_or_spec(tree: dict[str, Data]) -> bool:
    layers = tree.get("layers")
    is_spec = isinstance(layers, list) and any(isinstance(layer, dict) and "op" in layer for layer in layers)
    is_wandb_sweep = "parameters" in tree and tree.get("method") in ("grid", "random", "bayes")
    return is_spec or is_wandb_sweep
