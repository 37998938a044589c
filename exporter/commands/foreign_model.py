"""An ONNX file, ours or anyone's: its ports, its state, and a way to run it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors
from ..adapters.ir import shapes, stepping, tensor
from ..checks import engines
from ..release.publish import check_is_utf8


class Port(NamedTuple):
    """A size of None is symbolic."""

    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {shapes.show(self.shape)}"


class Model(Struct, frozen=True):
    path: Path
    graph: onnx.GraphProto
    engine: engines.Engine
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    state: Mapping[str, str]  # the output that is fed back into each state input

    @property
    def fed(self) -> dict[str, Port]:
        """The inputs that are not state."""
        return {name: port for name, port in self.inputs.items() if name not in self.state}

    def run(self, feeds: Mapping[str, tensor.Array], names: Sequence[str]) -> dict[str, tensor.Array]:
        """Run [time, batch, ...] inputs from a zero state. A fixed batch takes the rows in turns."""
        feeds = {name: feeds[name].astype(port.dtype) for name, port in self.fed.items()}
        first = next(iter(feeds))
        size = self.inputs[first].shape[0] or feeds[first].shape[1]
        state = {
            (old, new): stepping.zero_state(self.inputs[old].shape, size, self.inputs[old].dtype)
            for old, new in self.state.items()
        }

        def turn(part: Mapping[str, tensor.Array]) -> dict[str, tensor.Array]:
            results = stepping.step_through(self.engine, names, part, state)
            return {name: np.atleast_2d(x) for name, x in results.items()}

        return engines.in_turns(turn, feeds, size)


def load(path: Path, state: Mapping[str, str] | None = None) -> Model:
    """Without `state`, it is told by the ports' names."""
    if not path.is_file():
        raise errors.RefusedError(f"the model {path} does not exist or is not a file. Check the path.")
    check_is_utf8(path)
    with errors.parsing(path.name, "Give an ONNX file that onnxruntime can load."):
        graph = onnx.ModelProto.FromString(path.read_bytes()).graph
        stored = {initializer.name for initializer in graph.initializer}
        inputs = {info.name: _port(info) for info in graph.input if info.name not in stored}
        outputs = {info.name: _port(info) for info in graph.output}
        engine = engines.runtime(path)
    return Model(
        path, graph, engine, inputs, outputs, _named_state(inputs, outputs) if state is None else state
    )


def _named_state(inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> dict[str, str]:
    """The usual names are state_in_0 and state_out_0, or h_in and h_out."""
    pairs = {name: re.sub(r"_in(?=s?$|_)", "_out", name) for name in inputs}
    return {old: new for old, new in pairs.items() if new != old and new in outputs}


def _port(info: onnx.ValueInfoProto) -> Port:
    kind = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return Port(dtype, tuple(size.dim_value if size.dim_value > 0 else None for size in kind.shape.dim))
