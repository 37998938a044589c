"""Inputs of the trainers that save no observation space."""

from __future__ import annotations

from collections.abc import Callable

from ... import ir
from ...errors import RefusedError
from ...ir import shapes, sizes
from ...ir.shapes import Shape
from ...ir.spaces import Box
from ...ir.tensor import Tensor
from ...wiring.assemble import Wiring
from .policy import PolicyBuilder


def given_shape(net: PolicyBuilder, name: str, rank: int) -> Shape | None:
    """The shape that the user gave an input: in the spec, with --input, or by samples."""
    written = net.request.spec
    if written and (declared := written.row(name)):
        return declared.named(name)
    if example := net.request.examples.get(name):
        return example.named(name) if net.request.examples_are_stated else example.named(name)[-rank:]
    return None


def flat_shape(net: PolicyBuilder, name: str, mean: Tensor | None, width: Callable[[], int]) -> Shape:
    """The shape of a flat observation: as wide as its normaliser's `mean`, or else as `width` says.

    A spec may give the same numbers another shape, as its own layers need.
    """
    declared = given_shape(net, name, 1) if net.request.spec else None
    if mean is None:
        return declared or (width(),)
    return declared if declared and sizes.product(declared) == mean.size else (mean.size,)


def observe_shape(net: PolicyBuilder, name: str, shape: Shape, dtype: ir.Dtype = "float32") -> ir.Value:
    """A graph input without bounds, some of whose sizes may be left open."""
    if shapes.is_known(shape):
        return net.observe(name, Box.unbounded(*shapes.known(shape)), dtype)
    value = ir.Row(shape, dtype).input(name)
    net.observations.append(ir.Port(name, value, "the raw observation, whose size is not saved"))
    return value


def no_shape(net: Wiring, name: str, axes: str) -> RefusedError:
    return RefusedError(
        f"{net.weights.name} does not record the size of the input '{name}'. Give it with "
        f"--input {name}={axes}, or under `inputs` if you give a spec."
    )
