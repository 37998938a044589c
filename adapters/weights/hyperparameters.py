"""The settings that a training script saved beside the weights, and whether a spec still agrees with them."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from ..containers.checkpoint import Checkpoint, Data, Instance, leaves
from ..errors import RefusedError
from ..ir.tensor import Tensor

Setting: TypeAlias = bool | int | float | str | list[bool | int | float | str] | None

# The keys under which training scripts save a constructor's arguments, the most particular first.
_KEYS = (
    "init_args", "init_kwargs", "model_args", "model_kwargs", "model_config", "hparams", "hyper_parameters",
    "hyperparameters", "hyperparams", "kwargs", "config", "cfg", "args",
)  # fmt: skip


def tables(checkpoint: Checkpoint) -> Iterator[dict[Data, Data]]:
    """Each dict that may hold a constructor's arguments, the likeliest first."""
    top = checkpoint.tree if isinstance(checkpoint.tree, dict) else {}
    saved = [*(top.get(key) for key in _KEYS), checkpoint.extras.get("header")]
    for table in saved:
        if isinstance(table, Instance):
            table = table.entries or table.attributes
        if isinstance(table, dict):
            yield from (table[key] for key in ("model", "network") if isinstance(table.get(key), dict))
            yield table
    yield {key: x for key, x in top.items() if key in _KEYS or isinstance(x, str | int | float)}


def by_path(table: Mapping[Data, Data], source: str) -> dict[str, Setting]:
    """The plain values in a table, however deep they lie."""
    found: dict[str, Setting] = {}
    for keys, value in leaves(table, source):
        if isinstance(value, Tensor) and value.shape == ():
            value = value.read().item()
        elif isinstance(value, tuple):
            value = list(value)
        if isinstance(value, int | float | str | list | None):
            found["/".join(keys)] = value
    return found


def check(wanted: Mapping[str, Setting], checkpoint: Checkpoint, spec_name: str) -> None:
    """Refuse a checkpoint that saved other values than those which a spec was traced with."""
    names = {path.partition("/")[0] for path in wanted}
    saved: dict[str, Setting] = {}
    for table in tables(checkpoint):
        saved = by_path({name: table[name] for name in names if name in table}, checkpoint.name) | saved
        if names <= table.keys():
            saved = by_path({name: table[name] for name in names}, checkpoint.name)
            break
    changed = [
        f"'{path}' is {saved[path]!r:.60} in the checkpoint, not {value!r:.60}"
        for path, value in wanted.items()
        if path in saved and saved[path] != value and repr(saved[path]) != repr(value)  # NaN is not itself
    ]
    if changed:
        raise RefusedError(
            f"{spec_name} was traced with other hyperparameters than {checkpoint.name} saved. Write it again "
            "with `inspect --model ... --write-spec`, or delete from its `hyperparameters` any that the "
            "forward does not depend on.",
            *changed,
        )
