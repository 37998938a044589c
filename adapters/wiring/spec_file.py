"""Reading a spec, with the place of each mistake, and writing one."""

import json
import re
from pathlib import Path
from typing import get_args

import msgspec

from ..containers import text
from ..containers.checkpoint import Data, leaves
from ..errors import RefusedError, parsing, suggestion
from ..files import Files
from ..ir import activations, ops
from . import spec

# Stands in a draft for what no file records.
BLANK = "FILL_IN"
# The keys that only the spec of a traced model has.
_TRACED = ("hyperparameters", "tensors")
# How to write what the frameworks have a layer for, and a spec has under another name.
_OTHER_NAMES = {
    "linear": "Write `op: dense`.",
    "instancenorm": "Write `op: group_norm`, with as many `groups` as there are channels.",
    "dropout": "Leave it out, as it does nothing in evaluation.",
}
# A likeness below this is another function, as l2_norm is to layer_norm, and no slip of the hand.
_MISSPELT = 0.8


def read(path: Path, files: Files) -> spec.Spec:
    files.add(path, "spec")
    with parsing(path.name, "See docs/spec.md."):
        return _parse(path)


def _parse(path: Path) -> spec.Spec:
    data = text.parse(text.read_text(path), path.name)
    if not isinstance(data, dict):
        raise RefusedError(
            f"{path.name} is no spec: it needs the keys inputs, layers and outputs. See docs/spec.md."
        )
    if isinstance(version := data.get("version"), int) and version > spec.VERSION:
        raise RefusedError(
            f"{path.name} is a version {version} spec, newer than this release reads. Upgrade ckpt2onnx."
        )
    for keys, value in leaves(data, path.name):
        if value == BLANK or (isinstance(value, list) and BLANK in value):
            place = re.sub(r"\.(\d+)", r"[\1]", ".".join(keys))
            raise RefusedError(
                f"{path.name}, at {place}: {BLANK} is still there. Copy the value from the model's code."
            )
    if isinstance(data.get("layers"), list):
        for layer in data["layers"]:
            if isinstance(layer, dict) and "weights" in layer:
                layer["weights"] = _as_paths(layer["weights"])
    if "unused" in data:
        data["unused"] = _as_paths(data["unused"])
    try:
        return msgspec.convert(data, spec.Spec, strict=False)
    except msgspec.ValidationError as error:
        raise RefusedError(f"{path.name}, {_explain(str(error), data)}") from error


def _as_paths(written: Data) -> Data:
    """A path may be an index, as in a Sequential, which YAML takes for a number unless it has quotes."""
    if isinstance(written, dict):
        return {role: _as_paths(path) for role, path in written.items()}
    if isinstance(written, list):
        return [_as_paths(path) for path in written]
    return str(written) if isinstance(written, int | float) else written


def _explain(message: str, data: Data) -> str:
    problem, _, place = message.partition(" - at `$.")
    place = place.rstrip("`") or "the top"
    index = re.match(r"layers\[(\d+)\]", place)
    layer = data["layers"][int(index[1])] if index else None
    advice = "See docs/spec.md."
    if place.endswith(".op") and layer and isinstance(layer["op"], str):
        problem, advice = f"there is no op '{layer['op']}'", _instead_of(layer["op"])
    elif unknown := re.search(r"unknown field `(.*)`", problem):
        kind = spec.ENTRIES[layer["op"]] if layer else spec.Spec
        problem, advice = (
            f"there is no key '{unknown[1]}'",
            suggestion(unknown[1], kind.__struct_encode_fields__),
        )
    return f"at {place}: {problem[0].lower()}{problem[1:]}. {advice}"


def _instead_of(op: str) -> str:
    import difflib

    name = op.lower()
    if advice := _OTHER_NAMES.get(re.sub(r"_|[12]d$", "", name)):
        return advice
    if name not in spec.ENTRIES and activations.lookup(op):
        return f"Write `activation: {op}` on the layer before it."
    if name in get_args(ops.Function):
        return f"Write `op: math` with `function: {name}`."
    if near := difflib.get_close_matches(name, spec.ENTRIES, n=1, cutoff=_MISSPELT):
        return f"Did you mean '{near[0]}'?"
    return "Compose it from the ops in docs/spec.md, or give the model's code with --model."


def render(written: spec.Spec, as_json: bool) -> str:
    data = msgspec.to_builtins(written)
    first, last = ("name", "op", "weights", "from"), ("activation",)
    data["layers"] = [
        {
            key: layer[key]
            for key in (*first, *(key for key in layer if key not in last), *last)
            if key in layer
        }
        for layer in data["layers"]
    ]
    if as_json:
        data = {key: value for key, value in data.items() if key not in _TRACED or value}
        return json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    import yaml

    def flow(value: Data) -> str:
        style = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True, "width": 1 << 30}
        return str(yaml.safe_dump(value, **style)).strip()  # type: ignore[call-overload]

    lines = [f"version: {written.version}", f"inputs: {flow(data['inputs'])}", "layers:"]
    lines += [f"  - {flow(layer)}" for layer in data["layers"]]
    lines += [f"{key}: {flow(data[key])}" for key in ("outputs", "unused") if data[key]]
    for key in _TRACED:
        if data[key]:
            lines += [f"{key}:", *(f"  {flow({path: value})[1:-1]}" for path, value in data[key].items())]
    return "\n".join(lines) + "\n"
