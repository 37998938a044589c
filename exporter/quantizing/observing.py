"""What a model's inner values are on the inputs of the calibration."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct

from ..adapters.ir import tensor
from ..checks import engines


class Observer(Struct, frozen=True):
    """`calls` are the inputs of each run, and `folder` takes a work file."""

    calls: Sequence[Mapping[str, tensor.Array]]
    folder: Path

    def largest(self, model: onnx.ModelProto, names: Iterable[str], axis: int) -> dict[str, tensor.Array]:
        """The largest size that each channel of these values takes."""
        found: dict[str, tensor.Array] = {}
        for name, x in self._values(model, names):
            found[name] = np.maximum(found.get(name, 0), np.abs(x).max(other_axes(x, axis)))
        return found

    def means(self, model: onnx.ModelProto, names: Iterable[str], axis: int) -> dict[str, tensor.Array]:
        found: dict[str, list[tensor.Array]] = {}
        for name, x in self._values(model, names):
            found.setdefault(name, []).append(x.mean(other_axes(x, axis)))
        return {name: np.mean(each, 0) for name, each in found.items()}

    def _values(self, model: onnx.ModelProto, names: Iterable[str]) -> Iterator[tuple[str, tensor.Array]]:
        if not (wanted := list(dict.fromkeys(names))):
            return
        shown = copy.deepcopy(model)
        outputs = {port.name for port in shown.graph.output}
        shown.graph.output.extend(
            onnx.helper.make_empty_tensor_value_info(name) for name in wanted if name not in outputs
        )
        onnx.save(shown, self.folder / "shown.onnx")
        engine = engines.runtime(self.folder / "shown.onnx")
        for call in self.calls:
            yield from zip(wanted, engine(wanted, call), strict=True)


def other_axes(x: tensor.Array, axis: int) -> tuple[int, ...]:
    return tuple(n for n in range(x.ndim) if n != axis % x.ndim)
