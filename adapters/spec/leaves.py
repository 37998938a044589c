"""A checkpoint's tensors as the leaves of a graph, and the layers that they belong to."""

from collections.abc import Mapping
from functools import cached_property

from .. import ir
from ..errors import RefusedError, ShapeError
from ..formats.weights.layers import Layer, Weights, join
from ..ir import dtypes, ops
from ..ir.tensor import Tensor


class Leaves:
    """Beside the stored tensors are those that a layer is read as, such as a weight norm's product."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._values: dict[tuple[str, str], ir.Value] = {}

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        found = dict(self.weights.tensors)
        for layer in self.weights.layers.values():
            for role, tensor in layer.tensors.items():
                found.setdefault(join(layer.path, role), tensor)
            for index, cell in enumerate(layer.cells):
                for role, tensor in cell.tensors.items():
                    found.setdefault(join(layer.path, f"{role}_l{index}"), tensor)
        return found

    @cached_property
    def _paths(self) -> dict[Tensor, str]:
        return {tensor: path for path, tensor in reversed(self._tensors.items()) if tensor.origins}

    @cached_property
    def _owners(self) -> dict[Tensor, Layer]:
        found: dict[Tensor, Layer] = {}
        for layer in self.weights.layers.values():
            for tensors in (layer.tensors, *(cell.tensors for cell in layer.cells)):
                found |= dict.fromkeys(tensors.values(), layer)
        return found

    def find(self, path: str) -> Tensor | None:
        """The tensor at just this path."""
        return self._tensors.get(path)

    def at(self, path: str, dtype: ir.Dtype | None = None) -> ir.Value:
        """The path may leave out leading parts. A float is float32, unless `dtype` says otherwise."""
        if path not in self._tensors:
            path = self._paths[self.weights.tensor(path)]
        dtype = dtype or ("float32" if self._tensors[path].is_float else dtypes.of(self._tensors[path].dtype))
        if (path, dtype) not in self._values:
            self._values[path, dtype] = ir.constant(self._tensors[path], dtype, path)
        return self._values[path, dtype]

    def of(self, tensors: Mapping[str, Tensor]) -> dict[str, ir.Value]:
        """A layer's or a cell's tensors, by role."""
        return {
            role: self.at(self._paths[x]) if x in self._paths else ir.constant(x)
            for role, x in tensors.items()
        }

    def layer(self, path: str) -> Layer:
        layer = self.weights.layer(path)
        if not layer.tensors and not layer.cells:
            refuse_unsupported(layer, self.weights.name)
        return layer

    def owner(self, value: ir.Value) -> Layer | None:
        """The layer of which a value is a tensor, just as `of` gives it."""
        op = value.op
        return self._owners.get(op.tensor) if isinstance(op, ops.Constant) and op.dtype == "float32" else None


def check_matrix(weight: ir.Value) -> None:
    if not weight.is_float and weight.constant and weight.constant.origins:
        raise RefusedError(
            f"'{weight.constant.label}' holds {weight.dtype} weights. Save the model before quantising it."
        )


def check_roles(given: Mapping[str, object], roles: Mapping[str, object]) -> None:
    if unknown := given.keys() - roles.keys():
        raise ShapeError(
            f"'{min(unknown)}' is no role of a tensor here; the roles are {', '.join(roles) or 'none'}"
        )


def refuse_unsupported(layer: Layer, source: str) -> None:
    if layer.kind == "unsupported":
        raise RefusedError(
            f"'{layer.path}' in {source} is {layer.problem}, which its weights alone do not describe. "
            "Give the model's code with --model, or use --weights to choose a part without it."
        )
