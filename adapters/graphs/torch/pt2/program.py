"""A whole program: its stored tensors, one pass through its graph, and the choice of its batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

from ....decisions import Choose
from ....errors import OpenSizeError, RefusedError, ShapeError, UnsupportedError
from ....formats.containers.checkpoint import Checkpoint, Data
from ....formats.containers.pt2_archive import DTYPES
from ....formats.weights.layers import Weights
from ....formats.weights.models import path_of, weights_of
from ....ir import BATCH, Dim, Note, Size, Value, dtypes, ops, order, sizes
from ....ir.shapes import Shape
from ....ir.tensor import Tensor
from ....reading import Request
from ....wiring.assemble import NetworkAsRead
from ... import ends, outputs, refusals
from ...scope import Scope
from .. import batches
from ..calls import Calls, Handle
from . import signature
from .declared import Symbols
from .nodes import Nodes

# For a tensor of the program, by its name there: its path among the weights, or None for one that comes
# from the model's code and is written out in a spec.
StoredTensors: TypeAlias = Callable[[str], str | None]

_NAMES = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_FIX_THE_BATCH = "Give the batch a number with --batch-size, or write that step for any batch."


def _own_path(name: str) -> str:
    return path_of((name,))


class Program:
    """An opened .pt2 file."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name = checkpoint.name
        self.tensors: Mapping[str, Tensor] = checkpoint.tree
        self._program: Data = checkpoint.extras.program
        self._module: Data = self._program["graph_module"]
        self.inputs = signature.inputs(self._module)

    @cached_property
    def weights(self) -> Weights:
        return weights_of(self.tensors, self.name)

    def build(self, choose: Choose, request: Request) -> NetworkAsRead:
        """The first reading of the batch that answers each row by itself, or else the likeliest one."""
        if not self.inputs:
            raise RefusedError(f"{self.name} takes no tensor. Export a model that has an input.")
        outcomes: list[ends.GraphEnds | RefusedError] = []
        for symbols, axes in self._readings(outcomes):
            try:
                outcomes.append(wired := self._wire(symbols, axes, choose, request))
            except (UnsupportedError, ShapeError) as error:
                outcomes.append(error)
                continue
            if wired.is_rowwise:
                # A range of batches is dropped, just as a fixed batch is freed.
                conditions = wired.net.conditions
                conditions[:] = [x for x in conditions if set(sizes.names(x.left, x.right)) != {BATCH.text}]
                return wired.as_read()
        if isinstance(first := outcomes[0], RefusedError):
            remedy = _FIX_THE_BATCH if _needs_the_batch(first) else ""
            raise refusals.refusal(self.name, first, remedy) from first
        return first.as_read()

    def _readings(
        self, outcomes: Sequence[ends.GraphEnds | RefusedError]
    ) -> Iterator[tuple[Symbols, Sequence[int | None]]]:
        """Each input's axis for the batch, the likeliest reading first. `outcomes` are those of the earlier.

        The batch is the first axis of the first input. It is a dynamic second axis, as in [time, batch, n],
        only if the first is fixed, cannot be read as a batch, or may be the time of a recurrent layer.
        """
        symbols = Symbols(self._program, self.inputs, self.name)
        shapes = symbols.shapes()
        first, second, *_ = *next(filter(None, shapes), ()), None, None
        if first is not None:
            yield (
                symbols,
                _axes_of(first, shapes) if isinstance(first, Dim) else batches.axes(shapes, self.weights),
            )
        if isinstance(first, Dim) and _has_one_batch(outcomes[0]):
            joined = Symbols(self._program, self.inputs, self.name)
            if joined.join_first_axes(first):
                yield joined, _axes_of(first, joined.shapes())
        is_shared = isinstance(second, Dim) and all(second in shape for shape in shapes)
        if is_shared and (isinstance(first, int) or _may_be_time_first(outcomes[0])):
            yield symbols, _axes_of(second, shapes)
        if batches.may_be_one_sample([x.shape for x in self.inputs], self.weights):
            yield symbols, [None] * len(shapes)

    def _wire(
        self,
        symbols: Symbols,
        axes: Sequence[int | None],
        choose: Choose,
        request: Request,
        rows: int | None = None,
    ) -> ends.GraphEnds:
        declared = symbols.declared(axes, request.examples if request.examples_are_stated else {}, rows)
        recorded = ends.Recorded(
            declared.rows, declared.arguments, partial(self.run, stored=_own_path), declared.conditions
        )
        try:
            wired = ends.wire(
                recorded, self.weights, choose, ends.Wanted(request.outputs, request.batch_size)
            )
        except OpenSizeError as error:
            if not (_needs_the_batch(error) and request.batch_size):
                raise
            return self._wire(symbols, axes, choose, request, request.batch_size)
        for size in declared.fixed:
            text = f"{size} stays as it was traced, since {self.name} has a guard on it that cannot be read"
            wired.net.notes.append(Note("warning", "network", text))
        return wired

    def run(self, scope: Scope, values: Sequence[Value], stored: StoredTensors) -> outputs.Results:
        """One pass through the graph. Its sizes are those of the values, whatever the file declares."""
        calls, specs, graph = Calls(scope), self._module["signature"], self._module["graph"]
        given: dict[str, Data] = {x.node: calls.handle(y) for x, y in zip(self.inputs, values, strict=True)}
        handles: dict[str, Handle] = {}
        for ((kind, spec),) in (each.items() for each in specs["input_specs"]):
            if kind in _NAMES:
                name, node = spec[_NAMES[kind]], spec["arg"]["name"]
                dtype = DTYPES[graph["tensor_values"][node]["dtype"]]
                if dtype.startswith("complex") and (kind == "tensor_constant" or stored(name) is None):
                    given[node] = calls.complex_numbers(self.tensors[name])
                elif dtype.startswith("complex"):
                    given[node] = UnsupportedError(f"the complex numbers in '{name}'")
                elif (path := stored(name)) is None:
                    handles[name] = given[node] = calls.unstored(_own_path(name), self.tensors[name])
                else:
                    handles[name] = given[node] = calls.stored(path, dtypes.of(dtype))
            elif kind == "user_input" and "as_sym_int" in spec["arg"]:
                raise UnsupportedError("a whole number as a dynamic argument")
            elif kind == "custom_obj":
                given[spec["arg"]["name"]] = UnsupportedError(f"the object '{spec['custom_obj_name']}'")
        nodes = Nodes(calls, graph, given)
        nodes.run()
        results = []
        for ((kind, spec),) in (each.items() for each in specs["output_specs"]):
            if kind == "buffer_mutation":
                new = nodes.argument({"as_tensor": spec["arg"]})
                calls.write(handles.get(spec["buffer_name"]), calls.now(new))
            elif kind == "user_output":
                results.append(calls.now(nodes.argument(spec["arg"])))
        keyed = zip(signature.output_keys(self._module), results, strict=True)
        return calls.finished({key: x for key, x in keyed if isinstance(x, Value | RefusedError)})


def _axes_of(batch: Size | None, shapes: Sequence[Shape]) -> list[int | None]:
    return [shape.index(batch) if batch in shape else None for shape in shapes]


def _has_one_batch(outcome: ends.GraphEnds | RefusedError) -> bool:
    """A mask's own first size shows in no result. That of CLIP's texts does."""
    if isinstance(outcome, RefusedError):
        return True
    firsts = sizes.names(*(x.shape[0] for x in outcome.net.inputs.values() if x.rank))
    shown = sizes.names(*(size for x in outcome.net.outputs.values() for size in x.shape))
    return firsts.keys() & shown.keys() <= {BATCH.text}


def _may_be_time_first(outcome: ends.GraphEnds | RefusedError) -> bool:
    if isinstance(outcome, RefusedError):
        return True
    return any(isinstance(node.op, ops.Recurrent) for node in order(outcome.net.outputs.values()))


def _needs_the_batch(error: RefusedError) -> bool:
    return isinstance(error, OpenSizeError) and BATCH.text in error.names
