"""What a torch module saves through `get_extra_state`, beside its weights."""

from ....errors import listing
from ....formats.containers.checkpoint import Checkpoint, Data, Keys, leaves
from ....formats.weights import fitting, models
from ....formats.weights.layers import Weights, join
from ...kinds import Live
from ..model import TracingError

_NAME = "_extra_state"


def keys_of(module: Live) -> list[str]:
    return [key for key in module.state_dict() if key.endswith(_NAME)]


def saved(keys: list[str], weights: Weights, checkpoint: Checkpoint, who: str) -> dict[str, Data]:
    """The checkpoint's value for each of these keys of a state_dict. It must be plain data."""
    found: dict[str, Data] = {}

    def is_extra_state(place: Keys, node: Data) -> bool:
        if place and place[-1].endswith(_NAME):
            found[models.path_of(place)] = node
            return True
        return models.is_optimiser_state(place, node)

    for _ in leaves(checkpoint.tree, checkpoint.name, is_extra_state):
        pass
    paths = {key: join(weights.chosen, fitting.path_of(key)) for key in keys}
    if missing := [path for path in paths.values() if path not in found]:
        raise fitting.MisfitError(
            f"{who} saves extra state, but {checkpoint.name} has no {listing(missing)}. Check its class."
        )
    if not all(_is_plain(found[path]) for path in paths.values()):
        raise TracingError(
            f"{who} saves extra state that is more than numbers and text, and nothing in a checkpoint is "
            "run. Keep it in buffers, or load the model yourself and pass it to exporter.export."
        )
    return {key: found[path] for key, path in paths.items()}


def _is_plain(value: Data) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
