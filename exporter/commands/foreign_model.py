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
        return f"{self.dtype} {shown(self.shape)}"


def shown(shape: Sequence[int | None]) -> str:
    return shapes.show(["?" if size is None else size for size in shape])


class Model(Struct, frozen=True):
    path: Path
    graph: onnx.GraphProto
    metadata: Mapping[str, str]
    engine: engines.Engine
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    state: Mapping[str, str]  # the output that is fed back into each state input

    @property
    def fed(self) -> dict[str, Port]:
        """The inputs that are not state."""
        return {name: port for name, port in self.inputs.items() if name not in self.state}

    @property
    def batch(self) -> int | None:
        """The fixed size of its batch. None if any input's first size is symbolic."""
        sizes = [port.shape[0] for port in self.fed.values() if port.shape]
        return None if None in sizes or not sizes else sizes[0]

    @property
    def batched(self) -> list[str]:
        """The inputs that have the batch first. All rows share the others."""
        return [name for name, port in self.fed.items() if port.shape[:1] == (self.batch,)]

    def rows_in(self, feeds: Mapping[str, tensor.Array]) -> int:
        return next((int(feeds[name].shape[1]) for name in self.batched), 1)

    def run(
        self, feeds: Mapping[str, tensor.Array], names: Sequence[str], turn: int | None = None
    ) -> dict[str, tensor.Array]:
        """Run [time, *shape] inputs from a zero state. A fixed batch, or `turn`, takes the rows in turns."""
        feeds = {name: feeds[name].astype(port.dtype) for name, port in self.fed.items()}
        total = self.rows_in(feeds)
        size = self.batch or turn or total
        if size == total:
            return self._run(feeds, names, size)
        parts = []
        for start in range(0, total, size):
            rows = np.arange(start, start + size) % total  # the last turn is filled up with the first rows
            results = self._run(feeds | {name: feeds[name][:, rows] for name in self.batched}, names, size)
            parts.append(
                {name: x[:, : total - start] if x.shape[1] == size else x for name, x in results.items()}
            )
        return {name: np.concatenate([part[name] for part in parts], 1) for name in names}

    def _run(
        self, feeds: Mapping[str, tensor.Array], names: Sequence[str], rows: int
    ) -> dict[str, tensor.Array]:
        state = {
            (old, new): stepping.zero_state(self.inputs[old].shape, rows, self.inputs[old].dtype)
            for old, new in self.state.items()
        }
        results = stepping.step_through(self.engine, names, feeds, state)
        return {name: x if x.ndim > 1 else x[:, None] for name, x in results.items()}


def load(path: Path, state: Mapping[str, str] | None = None) -> Model:
    """Without `state`, it is told by the ports' names."""
    if not path.is_file():
        raise errors.RefusedError(f"the model {path} does not exist or is not a file. Check the path.")
    check_is_utf8(path)
    with errors.parsing(path.name, "Give an ONNX file that onnxruntime can load."):
        proto = onnx.ModelProto.FromString(path.read_bytes())
        graph, metadata = proto.graph, {entry.key: entry.value for entry in proto.metadata_props}
        stored = {initializer.name for initializer in graph.initializer}
        inputs = {info.name: _port(info) for info in graph.input if info.name not in stored}
        outputs = {info.name: _port(info) for info in graph.output}
        engine = engines.runtime(path)
    return Model(
        path,
        graph,
        metadata,
        engine,
        inputs,
        outputs,
        _named_state(inputs, outputs) if state is None else state,
    )


def _named_state(inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> dict[str, str]:
    """The usual names are state_in_0 and state_out_0, or h_in and h_out."""
    pairs = {name: re.sub(r"_in(?=s?$|_)", "_out", name) for name in inputs}
    return {old: new for old, new in pairs.items() if new != old and new in outputs}


def _port(info: onnx.ValueInfoProto) -> Port:
    kind = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return Port(dtype, tuple(size.dim_value if size.dim_value > 0 else None for size in kind.shape.dim))
