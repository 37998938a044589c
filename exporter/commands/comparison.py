"""`compare`: how two ONNX files, ours or anyone's, differ in their ports, metadata and answers."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict

from ..adapters import errors, printing
from ..options import PathLike, as_path, flag, values
from ..system import os_errors, urls
from . import differences, foreign_inputs
from .differences import Column, Difference
from .foreign_model import Model, Port, load

_MOST_SHOWN = 64
_OF_CALIBRATION = (
    "random inputs may lie outside the ranges that an int8 model was calibrated for; give --samples"
)
_Figure: TypeAlias = Literal["mean", "p99", "largest"]
_FIGURES = {"mean": "a mean", "p99": "a 99th percentile", "largest": "a largest"}


class Limits(TypedDict):
    """None is no limit. All but the first are percentages."""

    tolerance: float | None
    max_changed: float | None
    max_mean: float | None
    max_p99: float | None
    max_largest: float | None


class Comparison(Limits):
    """`exceeded` has a line for each limit that an output passes."""

    passed: bool
    port_changes: list[str]
    metadata_changes: list[str]
    rows: int
    note: str | None
    exceeded: list[str]
    outputs: dict[str, Difference]


def compare(
    old: PathLike,
    new: PathLike,
    *,
    samples: PathLike | None = None,
    tolerance: float | None = None,
    max_changed: float | None = None,
    max_mean: float | None = None,
    max_p99: float | None = None,
    max_largest: float | None = None,
    ignore_metadata: str | Iterable[str] = (),
) -> Comparison:
    """Compare two models on seeded inputs, or on those in `samples`.

    `passed` in the result is false if the ports or the metadata differ, if an output differs by more than
    `tolerance`, or if more than `max_changed` percent of the actions changed. The other three limits are on
    the change in each column, in percent of its range.
    """
    limits = Limits(
        tolerance=tolerance,
        max_changed=max_changed,
        max_mean=max_mean,
        max_p99=max_p99,
        max_largest=max_largest,
    )
    _check_limits(limits)
    ignored = values.distinct_names(ignore_metadata, "--ignore-metadata") if ignore_metadata else ()
    if urls.are_among(old, new, samples):
        from .. import remote

        with remote.mirrored() as mirror:
            old, new = remote.fetch_model(mirror, old, "OLD"), remote.fetch_model(mirror, new, "NEW")
            samples = None if samples is None else mirror.file(samples, "--samples")
            return compare(old, new, samples=samples, ignore_metadata=ignored, **limits)
    with os_errors.refused():
        first, second = load(as_path(old, "OLD")), load(as_path(new, "NEW"))
        rows, outputs = _answers(first, second, None if samples is None else as_path(samples, "--samples"))
    changes = [
        *_changes("input", first.inputs, second.inputs),
        *_changes("output", first.outputs, second.outputs),
    ]
    if not outputs and not changes:
        raise errors.RefusedError(f"{first.path.name} has no inputs and outputs that can be compared.")
    if not changes:
        _check_can_fail(first, outputs, limits)
    before, after = (
        {k: x for k, x in model.metadata.items() if k not in ignored} for model in (first, second)
    )
    metadata_changes = list(_metadata_changes(before, after))
    exceeded = list(_exceeded(outputs, limits))
    return {
        "passed": not (exceeded or changes or metadata_changes),
        "port_changes": changes,
        "metadata_changes": metadata_changes,
        "rows": rows,
        "note": _OF_CALIBRATION if samples is None and any(map(_is_calibrated, (first, second))) else None,
        **limits,
        "exceeded": exceeded,
        "outputs": outputs,
    }


def render(found: Comparison) -> str:
    lines = [*(found["port_changes"] or ["the inputs and outputs are the same"]), *found["metadata_changes"]]
    if found["metadata_changes"]:
        lines.append("if a key is meant to change, name it in --ignore-metadata")
    for name, output in found["outputs"].items():
        largest = output["max_abs_difference"]
        shown = "not a number" if largest is None else f"{largest:.3g}"
        line = f"{name}: max difference {shown} over {found['rows']} rows"
        if output["actions_changed"] is not None:
            line += f"; {output['actions_changed']:.1%} of actions changed"
        if output["kind"] == "continuous":
            line += f" by over {differences.CHANGED}% of a column's range"
        lines += [line, *(_table(output["columns"]) if output["kind"] == "continuous" and largest else ())]
    if not found["outputs"]:
        lines.append("the answers were not compared, as the models share no inputs and outputs")
    return printing.as_text([*lines, *found["exceeded"], *filter(None, [found["note"]])])


def _is_calibrated(model: Model) -> bool:
    return any(node.op_type == "QuantizeLinear" for node in model.graph.node)


def _table(columns: Sequence[Column]) -> list[str]:
    rows = [
        (x["name"], f"{x['range']:.3g}", *map(_percent, (x["mean"], x["p99"], x["largest"])))
        for x in columns[:_MOST_SHOWN]
    ]
    return [f"  {line}" for line in printing.table(("column", "range", *_FIGURES), rows)]


def _percent(figure: float | None) -> str:
    return "endless" if figure is None else f"{figure:.3g}%" if figure < 100 else f"{figure:.0f}%"


def _check_limits(limits: Limits) -> None:
    for name, limit in limits.items():
        most = 100 if name == "max_changed" else math.inf
        if limit is not None and not (isinstance(limit, int | float) and 0 <= limit <= most):
            wanted = "a percentage, 0 to 100" if most == 100 else "a number of at least 0"
            raise errors.RefusedError(f"{flag(name)} cannot be {limit!r}. Give {wanted}.")


def _metadata_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    """Of two lists of one length, only the items that differ are shown."""
    for key in {**old, **new}:
        if key not in new or key not in old:
            yield f"metadata '{key}' was {'removed' if key in old else 'added'}"
        elif old[key] != new[key]:
            before, after = old[key].split(","), new[key].split(",")
            change = f"from {old[key]!r:.200} to {new[key]!r:.200}"
            if len(before) == len(after) > 1:
                pairs = enumerate(zip(before, after, strict=True))
                items = [f"[{place}] from {a:.40} to {b:.40}" for place, (a, b) in pairs if a != b]
                more = f" and {len(items) - 8} more" if len(items) > 8 else ""
                change = f"at {', '.join(items[:8])}{more}"
            yield f"metadata '{key}' changed {change}"


def _changes(side: str, old: Mapping[str, Port], new: Mapping[str, Port]) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in new:
            yield f"{side} '{name}' ({old[name]}) was removed"
        elif name not in old:
            yield f"{side} '{name}' ({new[name]}) was added"
        elif old[name] != new[name]:
            yield f"{side} '{name}' changed from {old[name]} to {new[name]}"


def _column_limits(limits: Limits) -> dict[_Figure, float]:
    given: dict[_Figure, float | None]
    given = {"mean": limits["max_mean"], "p99": limits["max_p99"], "largest": limits["max_largest"]}
    return {figure: limit for figure, limit in given.items() if limit is not None}


def _limited(outputs: Mapping[str, Difference]) -> list[str]:
    """Those whose columns have limits: the continuous actions, or else every float."""
    continuous = [name for name, output in outputs.items() if output["kind"] == "continuous"]
    return continuous or [name for name, output in outputs.items() if output["columns"]]


def _check_can_fail(model: Model, outputs: Mapping[str, Difference], limits: Limits) -> None:
    """A limit with nothing to count would pass whatever the new model does."""
    if limits["max_changed"] is not None and all(x["actions_changed"] is None for x in outputs.values()):
        raise errors.RefusedError(
            f"--max-changed counts actions, and {model.path.name} gives none: its outputs are "
            f"{errors.listing(outputs)}. Limit those with --max-mean or --tolerance."
        )
    if (figures := _column_limits(limits)) and not _limited(outputs):
        raise errors.RefusedError(
            f"--max-{next(iter(figures))} limits floats, and {model.path.name} gives none: its outputs are "
            f"{errors.listing(outputs)}. Limit discrete actions with --max-changed."
        )


def _exceeded(outputs: Mapping[str, Difference], limits: Limits) -> Iterator[str]:
    tolerance, max_changed = limits["tolerance"], limits["max_changed"]
    for name, output in outputs.items():
        largest, changed = output["max_abs_difference"], output["actions_changed"]
        if tolerance is not None and (largest is None or largest > tolerance):
            yield f"the tolerance of {tolerance:g} is exceeded in '{name}'"
        if max_changed is not None and changed is not None and _passes(100 * changed, max_changed):
            yield f"the limit of {max_changed:g}% changed actions is exceeded in '{name}'"
    for name, (figure, limit) in itertools.product(_limited(outputs), _column_limits(limits).items()):
        figures = [(x["name"], x[figure]) for x in outputs[name]["columns"]]
        if over := [f"{key} ({_percent(x)})" for key, x in figures if _passes(x, limit)]:
            yield (
                f"the limit of {_FIGURES[figure]} change of {limit:g}% is exceeded in '{name}', "
                f"column {errors.listing(over)}"
            )


def _passes(percent: float | None, limit: float) -> bool:
    return percent is None or round(percent, 9) > limit  # in floats, 100 * 0.07 is a little more than 7


def _answers(old: Model, new: Model, samples: Path | None) -> tuple[int, dict[str, Difference]]:
    """The number of rows that were run, and the difference in each output that both models have."""
    names = [
        name
        for name, port in old.outputs.items()
        if name not in old.state.values()
        and name in new.outputs
        and new.outputs[name].shape[1:] == port.shape[1:]
    ]
    if not (old.fed and foreign_inputs.row_shapes(old) == foreign_inputs.row_shapes(new) and names):
        return 0, {}
    feeds = foreign_inputs.recorded(samples, old) if samples else foreign_inputs.seeded(old, names)
    # Where rows affect each other, both models must see the same ones together.
    before, after = (foreign_inputs.run(model, feeds, names, old.batch or new.batch) for model in (old, new))
    rows = len(next(iter(feeds.values()))) * old.rows_in(feeds)
    return rows, differences.of_outputs(old, before, after)
