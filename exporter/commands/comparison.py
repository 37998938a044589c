"""`compare`: how two ONNX files, ours or anyone's, differ in their ports and their answers."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from ..adapters import errors, files, printing
from ..adapters.formats.containers import samples_file
from ..adapters.ir import tensor
from ..checks.inputs import STEPS
from ..options import PathLike, as_path
from ..system import os_errors, urls
from .foreign_inputs import draw
from .foreign_model import Model, Port, gap, load, shown

_ROWS, _FEWEST_ROWS = 256, 4
_MOST_NUMBERS = 1 << 20  # in one input at one step
_SYMBOLIC_SIZES = (8, *range(1, 8), *range(9, 257))
_SCORES = re.compile("logit|prob|q_?val|^output$")  # outputs whose largest entry is the action


class Difference(TypedDict):
    """Of one output. The first is None if it is not finite, the second if the output holds no actions."""

    max_abs_difference: float | None
    actions_changed: float | None


class Comparison(TypedDict):
    """`exceeded` has a line for each limit that an output passes."""

    passed: bool
    port_changes: list[str]
    rows: int
    tolerance: float | None
    max_changed: float | None
    exceeded: list[str]
    outputs: dict[str, Difference]


def compare(
    old: PathLike,
    new: PathLike,
    *,
    samples: PathLike | None = None,
    tolerance: float | None = None,
    max_changed: float | None = None,
) -> Comparison:
    """Compare two models on seeded inputs, or on those in `samples`.

    `passed` in the result is false if the ports differ, if an output differs by more than `tolerance`, or
    if more than `max_changed` percent of the discrete actions changed.
    """
    if tolerance is not None and not _is_within(tolerance, math.inf):
        raise errors.RefusedError(f"--tolerance cannot be {tolerance!r}. Give a number of at least 0.")
    if max_changed is not None and not _is_within(max_changed, 100):
        raise errors.RefusedError(f"--max-changed cannot be {max_changed!r}. Give a percentage, 0 to 100.")
    if urls.are_among(old, new, samples):
        from .. import remote

        with remote.mirrored() as mirror:
            old, new = remote.fetch_model(mirror, old, "OLD"), remote.fetch_model(mirror, new, "NEW")
            samples = None if samples is None else mirror.file(samples, "--samples")
            return compare(old, new, samples=samples, tolerance=tolerance, max_changed=max_changed)
    with os_errors.refused():
        first, second = load(as_path(old, "OLD")), load(as_path(new, "NEW"))
        rows, outputs = _answers(first, second, None if samples is None else as_path(samples, "--samples"))
    changes = [
        *_changes("input", first.inputs, second.inputs),
        *_changes("output", first.outputs, second.outputs),
    ]
    if not outputs and not changes:
        raise errors.RefusedError(f"{first.path.name} has no inputs and outputs that can be compared.")
    if max_changed is not None and not changes:
        _check_has_actions(first, outputs)
    exceeded = list(_exceeded(outputs, tolerance, max_changed))
    return {
        "passed": not exceeded and not changes,
        "port_changes": changes,
        "rows": rows,
        "tolerance": tolerance,
        "max_changed": max_changed,
        "exceeded": exceeded,
        "outputs": outputs,
    }


def render(found: Comparison) -> str:
    lines = list(found["port_changes"]) or ["the ports are the same"]
    for name, output in found["outputs"].items():
        largest = output["max_abs_difference"]
        shown = "not a number" if largest is None else f"{largest:.3g}"
        line = f"{name}: max difference {shown} over {found['rows']} rows"
        if output["actions_changed"] is not None:
            line += f"; {output['actions_changed']:.1%} of actions changed"
        lines.append(line)
    if not found["outputs"]:
        lines.append("the answers were not compared, as the models share no inputs and outputs")
    return printing.as_text([*lines, *found["exceeded"]])


def _is_within(limit: object, most: float) -> bool:
    return isinstance(limit, int | float) and 0 <= limit <= most


def _changes(side: str, old: Mapping[str, Port], new: Mapping[str, Port]) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in new:
            yield f"{side} '{name}' ({old[name]}) was removed"
        elif name not in old:
            yield f"{side} '{name}' ({new[name]}) was added"
        elif old[name] != new[name]:
            yield f"{side} '{name}' changed from {old[name]} to {new[name]}"


def _check_has_actions(model: Model, outputs: Mapping[str, Difference]) -> None:
    """A limit with nothing to count would pass whatever the new model does."""
    actions = [model.outputs[name] for name in outputs if name in ("action", "actions")]
    is_continuous = any(port.dtype.startswith("float") for port in actions)
    if is_continuous or all(output["actions_changed"] is None for output in outputs.values()):
        raise errors.RefusedError(
            f"--max-changed counts discrete actions, and {model.path.name} gives none: its outputs are "
            f"{errors.listing(outputs)}. Limit continuous ones with --tolerance."
        )


def _exceeded(
    outputs: Mapping[str, Difference], tolerance: float | None, max_changed: float | None
) -> Iterator[str]:
    for name, output in outputs.items():
        largest, changed = output["max_abs_difference"], output["actions_changed"]
        if tolerance is not None and (largest is None or largest > tolerance):
            yield f"the tolerance of {tolerance:g} is exceeded in '{name}'"
        # In floats, 100 * 0.07 is a little more than 7.
        if max_changed is not None and changed is not None and round(100 * changed, 9) > max_changed:
            yield f"the limit of {max_changed:g}% changed actions is exceeded in '{name}'"


def _answers(old: Model, new: Model, samples: Path | None) -> tuple[int, dict[str, Difference]]:
    """The number of rows that were run, and the difference in each output that both models have."""
    names = [
        name
        for name, port in old.outputs.items()
        if name not in old.state.values()
        and name in new.outputs
        and new.outputs[name].shape[1:] == port.shape[1:]
    ]
    if not (old.fed and _row_shapes(old) == _row_shapes(new) and names):
        return 0, {}
    feeds = _recorded(samples, old) if samples else _seeded(old, names)
    # Where rows affect each other, both models must see the same ones together.
    before, after = (_run(model, feeds, names, old.batch or new.batch) for model in (old, new))
    rows = len(next(iter(feeds.values()))) * old.rows_in(feeds)
    return rows, {name: _difference(name, before[name], after[name]) for name in names}


def _row_shapes(model: Model) -> dict[str, tuple[int | None, ...]]:
    return {name: port.shape[1:] if name in model.batched else port.shape for name, port in model.fed.items()}


def _run(
    model: Model, feeds: Mapping[str, tensor.Array], names: Sequence[str], turn: int | None = None
) -> dict[str, tensor.Array]:
    with errors.parsing(
        f"{model.path.name}, run on these inputs,", "Give inputs that it takes with --samples."
    ):
        return model.run(feeds, names, turn)


def _recorded(path: Path, model: Model) -> dict[str, tensor.Array]:
    arrays, feeds = samples_file.read_arrays(path, files.Files()), {}
    for name, row in _row_shapes(model).items():
        rank = len(model.inputs[name].shape)
        if name not in arrays or arrays[name].ndim - rank not in (0, 1) or not arrays[name].size:
            shape = f"whose rows are {shown(row)}" if name in model.batched else f"of {shown(row)}"
            raise errors.RefusedError(f"{path.name} needs an array '{name}' {shape}. Add it.")
        feeds[name] = arrays[name] if arrays[name].ndim > rank else arrays[name][None]
    return feeds


def _seeded(model: Model, names: Sequence[str]) -> dict[str, tensor.Array]:
    """Symbolic sizes get the first value that the model accepts."""
    if any(None in row for row in _row_shapes(model).values()):
        for size in _SYMBOLIC_SIZES:
            try:
                _run(model, {name: x[:1] for name, x in _drawn(model, size, _FEWEST_ROWS).items()}, names)
            except errors.RefusedError:
                continue
            return _drawn(model, size, _ROWS)
    return _drawn(model, _SYMBOLIC_SIZES[0], _ROWS)


def _drawn(model: Model, symbolic_size: int, most_rows: int) -> dict[str, tensor.Array]:
    random = np.random.RandomState(0)
    rows = {name: [n or symbolic_size for n in row] for name, row in _row_shapes(model).items()}
    steps = STEPS if model.state else 1
    batch = max(_FEWEST_ROWS, min(most_rows // steps, _MOST_NUMBERS // max(map(math.prod, rows.values()))))
    whole = {
        name: (steps, batch, *row) if name in model.batched else (steps, *row) for name, row in rows.items()
    }
    return {
        name: draw(random, model.graph, name, port.dtype, whole[name]) for name, port in model.fed.items()
    }


def _difference(name: str, old: tensor.Array, new: tensor.Array) -> Difference:
    """The arrays are [time, batch, ...]."""
    is_exact = old.dtype.kind != "f"
    is_scores = not is_exact and old.ndim > 2 and old.shape[-1] > 1 and bool(_SCORES.search(name))
    if old.shape != new.shape:
        return Difference(max_abs_difference=None, actions_changed=1.0 if is_exact or is_scores else None)
    largest = float(gap(old, new).max(initial=0))
    share = None
    if is_exact or is_scores:
        changed = old != new if is_exact else _choices(old) != _choices(new)
        share = float(changed.reshape(*old.shape[:2], -1).any(-1).mean())
    return Difference(max_abs_difference=largest if math.isfinite(largest) else None, actions_changed=share)


def _choices(scores: tensor.Array) -> tensor.Array:
    """Scores with a NaN choose no action, where argmax would name one."""
    return np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1))
