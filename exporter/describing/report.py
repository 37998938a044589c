"""What an export tells a person, made from its manifest."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..adapters import errors, printing
from ..release import manifest
from ..resolve.evidence import count_rows

_AGAINST = {
    "weights": "the weights only",
    "samples": "the weights and the samples",
    "model": "the weights and your model",
}
_EVIDENCE = {
    "guessed": "the forward pass is not proved",
    "recorded": "the forward pass comes from a graph, a library or a spec, and nothing is assumed",
    "samples": "the forward pass reproduces samples that a wrong guess would miss",
    "model": "the forward pass reproduces your own",
}
# A layer is left out whole if this tensor of it is.
_MAIN_TENSORS = ("weight", "kernel", "w", "weight_ih_l0", "embedding", "embeddings")
_MOST_LIMITS = 8
_FOUND = ("config", "normalizer", "environment")  # files that may have been read unasked
_PROCESSING = {"inside": "inside the graph", "caller": "you must", "unknown": "the checkpoint cannot tell"}


def summary(record: manifest.Manifest, model: Path | str) -> str:
    return printing.as_text(_lines(record, model))


def _lines(record: manifest.Manifest, model: Path | str) -> Iterator[str]:
    size = sum(file.size_bytes for file in record.files if file.role != "test_vectors")
    yield f"exported {model} ({size:,} bytes): {record.network}"
    source, checks = record.source, record.checks
    used = [] if source.step is None else [_step(source)]
    used += [f"the {file.role} {file.name}" for file in source.files if file.role in _FOUND]
    if used:
        yield f"read {', '.join(used)}"
    if source.call:
        yield f"made as {source.call}" + (
            f", with the defaults {', '.join(source.defaults)}" if source.defaults else ""
        )
    yield from size_lines(record.sizes, record.conditions)
    yield _checked(record)
    yield evidence_line(record.evidence)
    if proof := checks.proof:
        found = f"found {'; '.join(proof.found) or 'nothing new'}"
        if proof.search == "partial":
            yield f"{found} (the search was partial)"
        elif proof.found:
            yield found
    if record.precision_loss:
        yield from _loss_lines(record.precision_loss, record.dtype)
    for port in (*record.inputs, *record.outputs):
        for part in port.slices:
            meaning = "" if part.meaning == part.name else f": {part.meaning}"
            scale = f", scale {part.scale:g}" if isinstance(part.scale, float) and part.scale != 1 else ""
            yield f"{port.name}[{part.start}:{part.stop}] is {part.name}{meaning}{scale}"
    for key, label in _PROCESSING.items():
        if steps := getattr(record.processing, key):
            yield f"{label}: {'; '.join(steps)}"
    for group in record.left_out:
        names = _shortened(group.weights)
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        yield f"left out {', '.join(names[:4])}{more}: {group.reason}"


def _loss_lines(loss: manifest.Loss, dtype: str) -> Iterator[str]:
    figures = [f"max error {loss.max_abs_error:.1e}"]
    figures += [] if loss.percent is None else [f"{loss.percent:g}% of the range at the 99th percentile"]
    figures += [] if loss.actions_changed is None else [f"{loss.actions_changed:.1%} of actions changed"]
    if not (calibration := loss.calibration):
        yield f"loss from {dtype} weights: {', '.join(figures)}"
        return
    left = calibration.left_in_float
    rest = f"; it would harm {errors.listing(left, 4)}" if left else ""
    yield f"{calibration.layers - len(left)} of {calibration.layers} layers compute in int8{rest}"
    rows = (
        "kept out of calibration"
        if calibration.is_held_out
        else "it was calibrated on, too few to keep any out"
    )
    yield f"loss from int8, on {count_rows(loss.rows or 0)} {rows}: {', '.join(figures)}"


def size_lines(sizes: Mapping[str, manifest.Range], conditions: Sequence[str]) -> list[str]:
    """The limits of the open sizes. One that can be any number has none to tell."""
    limits = [
        f"{name} >= {size.min}" if size.max is None else f"{size.min} <= {name} <= {size.max}"
        for name, size in sizes.items()
        if size.min > 1 or size.max is not None
    ]
    limits += conditions
    more = f"; and {len(limits) - _MOST_LIMITS} more" if len(limits) > _MOST_LIMITS else ""
    return [f"it holds for sizes with {'; '.join(limits[:_MOST_LIMITS])}{more}"] if limits else []


def evidence_line(level: str) -> str:
    return f"evidence: {level} ({_EVIDENCE[level]})"


def _step(source: manifest.Source) -> str:
    """The step of a run, with the folder or the file that holds it."""
    names = [file.name for file in source.files if file.role == "checkpoint"]
    name, step = source.folder or names[0], source.step
    return f"step {step}" if name == str(step) else f"step {step} ({name})"


def _shortened(tensors: Sequence[str]) -> list[str]:
    """A layer's name in place of its tensors', but not where only a counter or its noise is left out."""
    split = [name.rpartition("/") for name in tensors]
    whole = {layer for layer, _, leaf in split if layer and leaf in _MAIN_TENSORS}
    return list(
        dict.fromkeys(layer if layer in whole else layer + slash + leaf for layer, slash, leaf in split)
    )


def _checked(record: manifest.Manifest) -> str:
    against, error = _AGAINST[record.verified_against], record.validation_max_abs_error
    engines, scale = sorted(record.checks.engines, reverse=True), record.checks.error_scale
    if proof := record.checks.proof:
        against += f" ({count_rows(proof.rows)})"
    line = f"checked against {against}: max error {error:.1e} ({', '.join(engines)})"
    if "calibrate" in record.options:
        return f"{line}, before it was quantised"
    return f"{line}; float32 rounding widened the bound up to {scale:g} times" if scale > 1 else line


def warnings_of(assumptions: Sequence[manifest.Assumption], warnings: Sequence[str]) -> list[str]:
    """What to warn of. Several assumptions may share one message."""
    return list(dict.fromkeys([*(assumption.message for assumption in assumptions), *warnings]))
