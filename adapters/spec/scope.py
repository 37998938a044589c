"""What spec entries are lowered against: the weights, their framework's defaults, and the state so far."""

from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..errors import RefusedError, ShapeError
from ..formats.weights.layers import Layer, Weights, zeros
from ..ir import folding, ops, shapes
from ..ir.tensor import Tensor

_ROLES = ("weight", "bias", "mean", "variance", "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class Carried(NamedTuple):
    """A piece of state: `new` is what `old` will be on the next call."""

    old: ir.Value
    new: ir.Value
    kind: str


class Scope:
    """`constants` has the named layers that no input affects. They can stand wherever a stored tensor can."""

    def __init__(self, weights: Weights, inputs: dict[str, ir.Value]) -> None:
        self.weights = weights
        self.constants: dict[str, Tensor] = {}
        self.state: list[Carried] = []
        # The stored tensors that state starts from, and the port of each piece that does not start at zeros.
        self.starts: set[str] = set()
        self.state_ports: dict[ir.Value, ir.Value] = {}
        self._running: ir.Value | None = None
        self._inputs = inputs

    def running(self) -> ir.Value:
        """A piece of state that is 0 on an episode's first call, and 1 from then on."""
        self._running = self._running or ir.apply(ops.Input((1,)))
        return self._running

    def all_state(self) -> list[Carried]:
        if self._running is None:
            return self.state
        return [*self.state, Carried(self._running, self.varying(folding.known(Tensor.of([1.0]))), "buffer")]

    def tensor(self, name: str) -> Tensor:
        return self.constants.get(name) or self.exact_tensor(name) or self.weights.tensor(name)

    def exact_tensor(self, path: str) -> Tensor | None:
        """The tensor at just this path. That may be a weight that weight norm or pruning stores in parts."""
        owner, _, role = path.rpartition("/")
        layer = self.weights.layers.get(owner)
        return self.weights.tensors.get(path) or (layer.tensors.get(role) if layer else None)

    def layer(self, where: str | dict[str, str] | None) -> Layer:
        """A layer by its path, or by the path of each of its tensors."""
        if isinstance(where, str):
            layer = self.weights.layer(where)
            if not layer.tensors and not layer.cells:
                refuse_unsupported(layer, self.weights.name)
            return layer
        tensors = {role: self.tensor(path) for role, path in (where or {}).items()}
        if unknown := set(tensors) - set(_ROLES):
            raise ShapeError(f"'{min(unknown)}' is no role of a tensor; the roles are {', '.join(_ROLES)}")
        return Layer("weights", "other", tensors)

    def cells(self, where: str | dict[str, str], kind: ops.CellKind) -> tuple[ops.Cell, ...]:
        """The cells of a recurrent layer. Tensors that are named by role are in torch's layout."""
        layer = self.layer(where)
        if isinstance(where, str):
            shapes.require(layer.kind == kind, f"its weights are those of a layer of kind {layer.kind}")
            return layer.cells
        matrices = layer.tensor("weight_ih"), layer.tensor("weight_hh")
        shapes.require(all(matrix.ndim == 2 for matrix in matrices), "its weights are not matrices")
        bias_ih, bias_hh = (
            layer.tensors.get(role) or zeros(matrices[0].shape[0]) for role in ("bias_ih", "bias_hh")
        )
        return (ops.Cell(kind, *matrices, bias_ih, bias_hh, projection=layer.tensors.get("weight_hr")),)

    def numbers(self, written: float | list[Any]) -> Tensor:
        try:
            return Tensor.of(np.asarray(written, np.float64))
        except (ValueError, TypeError):
            raise ShapeError("its list of numbers is ragged, or holds something else") from None

    def numbers_for(self, x: ir.Value, written: float | str | list[Any] | None) -> Tensor | None:
        """Numbers to broadcast against x. A stored tensor's first axis of 1 is taken for the batch."""
        if not isinstance(written, str):
            return None if written is None else self.numbers(written)
        is_named = written in self.constants or ("/" in written and written in self.weights.tensors)
        if not is_named and (number := as_number(written)) is not None:
            return Tensor.of(number)
        tensor = self.tensor(written)
        rank = len(x.shape) if written in self.constants else min(len(x.shape), max(tensor.ndim - 1, 1))
        return folding.trimmed(tensor, rank)

    def channels(self, stated: str | None) -> str:
        return stated or self.weights.framework.channels

    def is_out_first(self, layout: str | None) -> bool:
        return layout == "out_in" if layout else self.weights.framework.out_first

    def per_channel(self, tensor: Tensor, x: ir.Value, channels: str | None) -> Tensor:
        """A vector of one number a channel, shaped to broadcast against x."""
        if self.channels(channels) == "last" or tensor.ndim != 1:
            return tensor
        return tensor.reshape(tensor.size, *[1] * (len(x.shape) - 1))

    def varying(self, value: ir.Value) -> ir.Value:
        """A value with a row for each row of the batch, even if it is a constant."""
        return folding.repeated(value, next(iter(self._inputs.values())))


def as_number(text: str) -> float | None:
    """A number that YAML left as text, as it does `1e-3`, or a fraction such as `1/255`."""
    above, is_fraction, below = text.partition("/")
    try:
        return float(above) / float(below) if is_fraction else float(above)
    except (ValueError, ZeroDivisionError):
        return None


def refuse_unsupported(layer: Layer, source: str) -> None:
    if layer.kind == "unsupported":
        raise RefusedError(
            f"'{layer.path}' in {source} is {layer.problem}, which its weights alone do not describe. "
            "Give the model's code with --model, or use --weights to choose a part without it."
        )
