"""How one output of two models differs: as a whole, in its actions, and in each column."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from ..adapters.ir import tensor
from ..checks import changes
from .foreign_model import Model

Kind: TypeAlias = Literal["discrete", "scores", "continuous", "other"]

# A continuous action has changed once a column moves by this percentage of its range.
CHANGED = 5
_SCORES = re.compile("logit|prob|q_?val|^output$")  # outputs whose largest entry is the action
_ACTIONS = re.compile(r"(deterministic_)?(continuous_)?actions?|action_\w+(?<!_shape)")


class Column(TypedDict):
    """The changes are percentages of `range`, which is the old model's. None is one that is not finite."""

    name: str
    range: float
    mean: float | None
    p99: float | None
    largest: float | None


class Difference(TypedDict):
    """The largest difference is None if it is not finite, and the share if the output holds no actions."""

    kind: Kind
    max_abs_difference: float | None
    actions_changed: float | None
    columns: list[Column]


def of_outputs(
    model: Model, old: Mapping[str, tensor.Array], new: Mapping[str, tensor.Array]
) -> dict[str, Difference]:
    """The arrays are [time, batch, ...]. `model` is the old one."""
    kinds = _kinds(model, old)
    return {name: _difference(kinds[name], old[name], new[name], model) for name in old}


def _kinds(model: Model, results: Mapping[str, tensor.Array]) -> dict[str, Kind]:
    """Where nothing else is an action, any float but `value` is, as an output named after an actuator is."""
    kinds: dict[str, Kind] = dict.fromkeys(results, "other")
    actions = [name for name, x in results.items() if x.dtype.kind == "f" and _is_continuous(name, x)]
    for name, x in results.items():
        if x.dtype.kind != "f":
            kinds[name] = "discrete"
        elif name in actions:
            kinds[name] = "continuous"
        elif _has_scores(name, x) and not actions and not _named_columns(model, x, ["action_names"]):
            kinds[name] = "scores"
    if set(kinds.values()) == {"other"}:
        kinds |= {name: "continuous" for name in kinds if name != "value"}
    return kinds


def _has_scores(name: str, x: tensor.Array) -> bool:
    return x.ndim > 2 and x.shape[-1] > 1 and _SCORES.search(name) is not None


def _is_continuous(name: str, x: tensor.Array) -> bool:
    return _ACTIONS.fullmatch(name) is not None and not _has_scores(name, x)


def _named_columns(model: Model, x: tensor.Array, keys: Collection[str]) -> list[str]:
    listed = (model.metadata[key].split(",") for key in keys if key in model.metadata)
    return next((names for names in listed if len(names) == changes.as_columns(x).shape[1]), [])


def _difference(kind: Kind, old: tensor.Array, new: tensor.Array, model: Model) -> Difference:
    if old.shape != new.shape:
        share = None if kind == "other" else 1.0
        whole = Column(name="all", range=0, mean=None, p99=None, largest=None)
        return Difference(kind=kind, max_abs_difference=None, actions_changed=share, columns=[whole])
    changed = None
    columns: list[Column] = []
    if kind == "discrete":
        changed = old != new
    elif old.size:
        names = _named_columns(model, old, ["action_names", "joint_names"]) if kind == "continuous" else []
        columns, moved = _columns(old, new, names)
        changed = moved > CHANGED if kind == "continuous" else None
    if kind == "scores":
        changed = _choices(old) != _choices(new)
    return Difference(
        kind=kind,
        max_abs_difference=_finite(changes.gap(old, new).max(initial=0)),
        actions_changed=None
        if changed is None
        else float(changed.reshape(*old.shape[:2], -1).any(-1).mean()),
        columns=columns,
    )


def _columns(old: tensor.Array, new: tensor.Array, names: list[str]) -> tuple[list[Column], tensor.Array]:
    """With the change of each number."""
    before, after = changes.as_columns(old), changes.as_columns(new)
    if not names and before.shape[1] > changes.MOST_COLUMNS:
        before, after, names = before.reshape(-1, 1), after.reshape(-1, 1), ["all"]
    low, high = changes.ends(before)
    moved = changes.relative(before, after, high - low)
    figures = zip(high - low, moved.mean(0), changes.high(moved), moved.max(0), strict=True)
    columns = [
        Column(
            name=names[place] if names else str(place),
            range=float(span),
            mean=_finite(mean),
            p99=_finite(p99),
            largest=_finite(largest),
        )
        for place, (span, mean, p99, largest) in enumerate(figures)
    ]
    return columns, moved


def _finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _choices(scores: tensor.Array) -> tensor.Array:
    """Scores with a NaN choose no action, where argmax would name one."""
    return np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1))
