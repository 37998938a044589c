"""What an export tells a person, made from its manifest."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..adapters import printing

_AGAINST = {
    "weights": "the weights only",
    "samples": "the weights and the samples",
    "model": "the weights and your model",
}
_PROCESSING = {"inside": "inside the graph", "caller": "you must", "unknown": "the checkpoint cannot tell"}


def summary(record: Mapping[str, Any], model: Path) -> str:
    return printing.as_text(_lines(record, model))


def _lines(record: Mapping[str, Any], model: Path) -> Iterator[str]:
    size = sum(file["size_bytes"] for file in record["files"] if file["role"] != "test_vectors")
    yield f"exported {model} ({size:,} bytes): {record['network']}"
    source, checks = record["source"], record["checks"]
    used = [f"step {source['step']}"] * (source["step"] is not None)
    used += [
        f"the {file['role']} {file['name']}"
        for file in source["files"]
        if file["role"] in ("config", "normalizer")
    ]
    if used:
        yield f"read {', '.join(used)}"
    yield _checked(record)
    if proof := checks["proof"]:
        found = f"found {'; '.join(proof['found']) or 'nothing new'}"
        if proof["search"] == "partial":
            yield f"{found} (the search was partial)"
        elif proof["found"]:
            yield found
    if loss := record["precision_loss"]:
        changed = (
            "" if loss["actions_changed"] is None else f", {loss['actions_changed']:.1%} of actions changed"
        )
        yield f"loss from {record['dtype']} weights: max error {loss['max_abs_error']:.1e}{changed}"
    for key, label in _PROCESSING.items():
        if record["processing"][key]:
            yield f"{label}: {'; '.join(record['processing'][key])}"
    for group in record["left_out"]:
        owners = list(dict.fromkeys(name.rpartition("/")[0] or name for name in group["weights"]))
        more = f" and {len(owners) - 4} more" * (len(owners) > 4)
        yield f"left out {', '.join(owners[:4])}{more}: {group['reason']}"


def _checked(record: Mapping[str, Any]) -> str:
    against, error = _AGAINST[record["verified_against"]], record["validation_max_abs_error"]
    engines, scale = sorted(record["checks"]["engines"], reverse=True), record["checks"]["error_scale"]
    line = f"checked against {against}: max error {error:.1e} ({', '.join(engines)})"
    return f"{line}; float32 rounding widened the bound up to {scale:g} times" if scale > 1 else line


def warnings_of(record: Mapping[str, Any]) -> list[str]:
    return [*(assumption["message"] for assumption in record["assumptions"]), *record["warnings"]]


def manifests(result: Any) -> Any:
    """An export's manifest, or the manifests of several by policy id."""
    return (
        {name: each.manifest for name, each in result.items()}
        if isinstance(result, dict)
        else result.manifest
    )
