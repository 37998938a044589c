"""`compare`: how two ONNX files, ours or anyone's, differ in their ports and their answers."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors, files
from ..adapters.containers import samples_file
from ..adapters.ir import shapes, tensor
from ..checks import engines
from ..checks.inputs import STEPS
from ..options import PathLike, as_path
from .foreign_inputs import draw

_ROWS = 256
_SYMBOLIC_SIZES = (8, *range(1, 8), *range(9, 257))
_Port = tuple[str, tuple[int | None, ...]]  # a dtype and a shape


class _Model(Struct, frozen=True):
    path: Path
    graph: onnx.GraphProto
    engine: engines.Engine
    inputs: Mapping[str, _Port]
    outputs: Mapping[str, _Port]

    @property
    def state(self) -> dict[str, str]:
        """Each state input's output, by the usual names: state_in_0 and state_out_0, h_in and h_out."""
        pairs = {name: re.sub(r"_in(?=s?$|_)", "_out", name) for name in self.inputs}
        return {old: new for old, new in pairs.items() if new != old and new in self.outputs}

    def run(self, feeds: Mapping[str, tensor.Array], names: list[str]) -> dict[str, tensor.Array]:
        """A fixed batch takes the rows in turns."""
        feeds = {
            name: feeds[name].astype(dtype)
            for name, (dtype, _) in self.inputs.items()
            if name not in self.state
        }
        size = self.inputs[next(iter(feeds))][1][0] or next(iter(feeds.values())).shape[1]
        state = {
            (old, new): np.zeros([n or size for n in self.inputs[old][1]], self.inputs[old][0])
            for old, new in self.state.items()
        }

        def turn(part: Mapping[str, tensor.Array]) -> dict[str, tensor.Array]:
            results = engines.step_through(self.engine, names, part, state)
            return {name: np.atleast_2d(x) for name, x in results.items()}

        return engines.in_turns(turn, feeds, size)


def compare(
    old: PathLike, new: PathLike, *, samples: PathLike | None = None, tolerance: float | None = None
) -> dict[str, Any]:
    """Compare two models on seeded inputs, or on those in `samples`.

    `passed` in the result is false if the ports differ or an output differs by more than `tolerance`.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise errors.RefusedError(f"--tolerance cannot be {tolerance!r}. Give a number of at least 0.")
    first, second = _open(as_path(old, "OLD")), _open(as_path(new, "NEW"))
    changes = [
        *_changes("input", first.inputs, second.inputs),
        *_changes("output", first.outputs, second.outputs),
    ]
    fed = [
        {name: shape[1:] for name, (_, shape) in model.inputs.items() if name not in model.state}
        for model in (first, second)
    ]
    names = [
        name
        for name, (_, shape) in first.outputs.items()
        if name not in first.state.values()
        and name in second.outputs
        and second.outputs[name][1][1:] == shape[1:]
    ]
    outputs, rows = {}, 0
    if fed[0] == fed[1] and fed[0] and names:
        feeds = (
            _recorded(as_path(samples, "--samples"), fed[0]) if samples is not None else _seeded(first, names)
        )
        results = []
        for model in (first, second):
            with errors.parsing(
                f"{model.path.name}, run on these inputs,", "Give inputs that it takes with --samples."
            ):
                results.append(model.run(feeds, names))
        outputs = {name: _difference(name, results[0][name], results[1][name]) for name in names}
        rows = int(np.prod(next(iter(feeds.values())).shape[:2]))
    elif not changes:
        raise errors.RefusedError(f"{first.path.name} has no inputs and outputs that can be compared.")
    is_within = tolerance is None or all(
        x["max_abs_difference"] is not None and x["max_abs_difference"] <= tolerance for x in outputs.values()
    )
    return {
        "passed": is_within and not changes,
        "port_changes": changes,
        "rows": rows,
        "tolerance": tolerance,
        "outputs": outputs,
    }


def render(found: Mapping[str, Any]) -> str:
    lines = list(found["port_changes"]) or ["the ports are the same"]
    for name, output in found["outputs"].items():
        largest = (
            "not a number" if output["max_abs_difference"] is None else f"{output['max_abs_difference']:.3g}"
        )
        changed = (
            ""
            if output["actions_changed"] is None
            else f"; {output['actions_changed']:.1%} of actions changed"
        )
        lines.append(f"{name}: max difference {largest} over {found['rows']} rows{changed}")
    if not found["outputs"]:
        lines.append("the answers were not compared, as the models share no inputs and outputs")
    elif not found["passed"] and not found["port_changes"]:
        lines.append(f"the tolerance of {found['tolerance']:g} is exceeded")
    return "\n".join(lines)


def _open(path: Path) -> _Model:
    if not path.is_file():
        raise errors.RefusedError(f"the model {path} does not exist or is not a file. Check the path.")
    with errors.parsing(path.name, "Give an ONNX file that onnxruntime can load."):
        graph = onnx.ModelProto.FromString(path.read_bytes()).graph
        stored = {initializer.name for initializer in graph.initializer}
        inputs, outputs = (
            {info.name: _port(info) for info in side if info.name not in stored or side is graph.output}
            for side in (graph.input, graph.output)
        )
        return _Model(path, graph, engines.runtime(path), inputs, outputs)


def _port(info: onnx.ValueInfoProto) -> _Port:
    kind = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return dtype, tuple(size.dim_value if size.dim_value > 0 else None for size in kind.shape.dim)


def _changes(side: str, old: Mapping[str, _Port], new: Mapping[str, _Port]) -> Iterator[str]:
    for name in {**old, **new}:
        before, after = (
            f"{ports[name][0]} {shapes.show(ports[name][1])}" if name in ports else None
            for ports in (old, new)
        )
        if before is None or after is None:
            yield f"{side} '{name}' ({before or after}) was {'removed' if before else 'added'}"
        elif before != after:
            yield f"{side} '{name}' changed from {before} to {after}"


def _recorded(path: Path, wanted: Mapping[str, tuple[int | None, ...]]) -> dict[str, tensor.Array]:
    arrays = samples_file.read_arrays(path, files.Files())
    for name, row in wanted.items():
        if name not in arrays or arrays[name].ndim - len(row) not in (1, 2) or not arrays[name].size:
            raise errors.RefusedError(
                f"{path.name} needs an array '{name}' whose rows are {shapes.show(row)}. Add it."
            )
    return {
        name: arrays[name] if arrays[name].ndim == len(row) + 2 else arrays[name][None]
        for name, row in wanted.items()
    }


def _seeded(model: _Model, names: list[str]) -> dict[str, tensor.Array]:
    """Symbolic sizes get the first value that the model accepts."""
    ports = {name: port for name, port in model.inputs.items() if name not in model.state}
    is_symbolic = any(None in shape[1:] for _, shape in ports.values())
    for size in _SYMBOLIC_SIZES:
        random = np.random.RandomState(0)
        rows = {name: [n or size for n in shape[1:]] for name, (_, shape) in ports.items()}
        steps = STEPS if model.state else 1
        lead = (
            steps,
            max(4, min(_ROWS // steps, (1 << 20) // max(int(np.prod(row)) for row in rows.values()))),
        )
        feeds = {
            name: draw(random, model.graph, name, dtype, (*lead, *rows[name]))
            for name, (dtype, _) in ports.items()
        }
        try:
            with errors.parsing(model.path.name):
                is_symbolic and model.run({name: x[:1, :1] for name, x in feeds.items()}, names)
            break
        except errors.RefusedError:
            continue
    return feeds


def _difference(name: str, old: tensor.Array, new: tensor.Array) -> dict[str, float | None]:
    if old.shape != new.shape:
        return {"max_abs_difference": None, "actions_changed": None}
    with np.errstate(invalid="ignore"):
        largest = float(np.where(old == new, 0, np.abs(old.astype(np.float64) - new)).max())
    if old.dtype.kind == "f" and old.shape[2:] > (1,) and re.search("logit|prob|q_?val|^output$", name):
        old, new = old.argmax(-1), new.argmax(-1)
    changed = (
        float((old != new).reshape(*old.shape[:2], -1).any(-1).mean()) if old.dtype.kind != "f" else None
    )
    return {"max_abs_difference": largest if np.isfinite(largest) else None, "actions_changed": changed}
