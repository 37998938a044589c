"""A whole program: its stored tensors, one pass through its graph, and the choice of its batch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from msgspec.structs import replace

from ....decisions import Choose
from ....errors import RefusedError, ShapeError
from ....formats.containers.checkpoint import Checkpoint, Data
from ....formats.weights.layers import Weights
from ....formats.weights.models import path_of, weights_of
from ....ir import ops, shapes
from ....ir.tensor import Tensor
from ....wiring.assemble import Assembly
from ...flow import ends
from ...flow.flow import Flow, Graph, UnsupportedError
from ..calls import Calls, Content
from . import signature
from .nodes import Nodes

# For a tensor of the program, by its name there: its path among the weights, or None for one that comes
# from the model's code and is written out in a spec.
StoredTensors: TypeAlias = Callable[[str], str | None]

_NAMES = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


def _own_path(name: str) -> str:
    return path_of((name,))


class Program:
    """An opened .pt2 file."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name = checkpoint.name
        self.tensors: Mapping[str, Tensor] = checkpoint.tree
        self._module: Data = checkpoint.extras["program"]["graph_module"]
        self._program: Data = checkpoint.extras["program"]
        self.inputs = signature.inputs(self._module)

    @cached_property
    def weights(self) -> Weights:
        return weights_of(self.tensors, self.name)

    def build(self, choose: Choose, stated: Mapping[str, ops.Input], wanted: Sequence[str]) -> Assembly:
        followed = self.follow(self.weights, choose, stated=stated, wanted=wanted)
        return followed.net.finish(replace(followed.net.bare_network(), default=followed.default))

    def follow(
        self,
        weights: Weights,
        choose: Choose,
        stored: StoredTensors = _own_path,
        stated: Mapping[str, ops.Input] | None = None,
        wanted: Sequence[str] = (),
    ) -> ends.Followed:
        """Wire the program onto these weights, which need not be its own."""
        if not self.inputs:
            raise RefusedError(f"{self.name} takes no tensor. Export a model that has an input.")
        failures: list[RefusedError] = []
        for size, arguments in signature.batchings(self.inputs, weights, stated or {}):
            signature.check_sizes(self._program, self.inputs, arguments, self.name)
            try:
                followed = ends.follow(
                    weights, choose, size, arguments, lambda g, x: self.run(g, x, stored), wanted=wanted
                )
            except (UnsupportedError, ShapeError) as error:
                failures.append(error)
                continue
            return followed
        if failures:
            raise ends.refusal(self.name, failures[0]) from failures[0]
        given = ", ".join(f"{x.name} {shapes.show(x.shape)}" for x in self.inputs)
        raise RefusedError(
            f"the inputs of {self.name} share no batch axis: {given}. Give each a first axis for the batch, "
            "or export the program at a batch of one."
        )

    def run(self, g: Graph, flows: Sequence[Flow], stored: StoredTensors) -> ends.Results:
        """One pass through the graph, for a caller that knows where the batch is."""
        calls, specs = Calls(g), self._module["signature"]
        values: dict[str, Data] = {x.node: flow for x, flow in zip(self.inputs, flows, strict=True)}
        handles: dict[str, Content] = {}
        for ((kind, spec),) in (each.items() for each in specs["input_specs"]):
            if kind in _NAMES:
                name = spec[_NAMES[kind]]
                handles[name] = values[spec["arg"]["name"]] = self._handle(calls, name, stored(name))
            elif kind == "user_input" and "as_sym_int" in spec["arg"]:
                raise UnsupportedError("a whole number as a dynamic argument")
            elif kind == "custom_obj":
                values[spec["arg"]["name"]] = UnsupportedError(f"the object '{spec['custom_obj_name']}'")
        nodes = Nodes(calls, values)
        nodes.run(self._module["graph"])
        results = []
        for ((kind, spec),) in (each.items() for each in specs["output_specs"]):
            if kind == "buffer_mutation":
                calls.write(handles[spec["buffer_name"]], calls.now(values[spec["arg"]["name"]]))
            elif kind == "user_output":
                results.append(calls.now(nodes.argument(spec["arg"])))
        keyed = zip(signature.output_keys(self._module), results, strict=True)
        return {key: result for key, result in keyed if isinstance(result, Flow | RefusedError)}

    def _handle(self, calls: Calls, name: str, path: str | None) -> Content:
        if path is not None:
            return calls.stored(path)
        calls.g.net.place = _own_path(name)
        return calls.unstored(_own_path(name), self.tensors[name])
