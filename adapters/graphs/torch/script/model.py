"""Follows a TorchScript module's forward, finding by trial the inputs that it takes."""

import itertools
from collections.abc import Iterator, Mapping

from .... import ir, limits
from ....containers.checkpoint import Checkpoint, Data, dig
from ....decisions import Choose, assume
from ....errors import RefusedError, ShapeError, listing
from ....ir import ops
from ....ir.tensor import Tensor
from ....weights.layers import Weights
from ....weights.models import contents, weights_of
from ....wiring.assemble import Assembly, Wiring
from .host import TensorHost, renewed
from .interpreter import Code, Interpreter
from .values import Batch, BufferWrittenError, Flow, Memory, Trace, unsupported

_MOST_TRIALS = 400
_Argument = ops.Input | list[int | None]  # an input, or the shape of a piece of recurrent state


class Script:
    """A TorchScript file's weights and code."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._module = checkpoint.tree
        self._constants = checkpoint.extras["constants"]
        self._traced = dig(checkpoint.extras.get("traced_inputs"), "forward", default=[])
        self._code = Code(checkpoint.extras["code"])
        self._steps = 0
        tree = {"": self._module, "CONSTANTS": {f"c{i}": value for i, value in enumerate(self._constants)}}
        self.weights: Weights = weights_of(tree, checkpoint.name)
        stored = contents(tree, checkpoint.name).tensors
        self._named = dict(zip(stored.values(), self.weights.tensors.values(), strict=True))

    def build(self, choose: Choose, examples: Mapping[str, ops.Input]) -> Assembly:
        forward = self._code.method(self._module, "forward")
        if forward is None:
            raise RefusedError(f"{self.weights.name} has no forward method. Script a module that has one.")
        names = [
            argument.arg
            for argument in forward.args.args[1 : len(forward.args.args) - len(forward.args.defaults)]
        ]
        pairs = [
            getattr(getattr(x.annotation, "value", None), "id", "") == "Tuple" for x in forward.args.args[1:]
        ]
        self._steps = 0
        failures = []
        for arguments in itertools.islice(self._trials(names, examples), _MOST_TRIALS):
            try:
                trace = self._follow(choose, dict(zip(names, arguments, strict=True)), pairs)
            except ShapeError as error:
                failures.append(error)
                continue
            net = trace.net
            if trace.slices_input and not (examples or self._traced):
                sizes = listing(list(value.shape) for value in net.inputs.values())
                why = "the code only takes slices of it"
                assume(choose, "input_size", f"an input of {sizes}", why, "Give --expect.")
            return net.finish()
        cause = str(failures[0]).rstrip(".") if failures else "it has no layers"
        raise RefusedError(
            f"no input shape could be found that the code in {self.weights.name} takes ({cause}). "
            "Give the shape through --expect or example_inputs=."
        )

    def _trials(self, names: list[str], examples: Mapping[str, ops.Input]) -> Iterator[tuple[_Argument, ...]]:
        inputs: list[_Argument] = []
        states: list[_Argument] = []
        for layer in self.weights.layers.values():
            for cell in layer.cells[:1]:
                inputs += [
                    ops.Input(cell.input_weight.shape[1:]),
                    ops.Input((None, cell.input_weight.shape[1])),
                ]
                states += [[len(layer.cells), Batch(1), cell.units], [Batch(1), cell.units]]
        for tensor in self.weights.tensors.values():
            if tensor.ndim == 2:
                inputs += [ops.Input(tensor.shape[1:]), ops.Input(tensor.shape[:1])]
            elif tensor.ndim > 2:
                sizes = [None] * (tensor.ndim - 2)
                inputs += [ops.Input((channels, *sizes)) for channels in (tensor.shape[1], tensor.shape[0])]
        flat = [x.shape for x in inputs if isinstance(x, ops.Input) and len(x.shape) == 1]
        widths = sorted({width or 0 for (width,) in flat})[:12]
        # An input that is split or joined before the first layer has a width that no weight shows.
        pairs = list(itertools.combinations_with_replacement(widths, 2))
        parts = [
            *(a + b for a, b in pairs),
            *(b - a for a, b in pairs if b > a),
            *range(1, max(widths, default=0)),
        ]
        inputs += [ops.Input((), "int64"), *(ops.Input((n,)) for n in parts)]
        known = [*examples.values()] or [_like(x) for x in self._traced if isinstance(x, Tensor)]
        options = [
            [
                *(states if index else ()),
                *known[index : index + 1],
                *dict.fromkeys(x for x in inputs if isinstance(x, ops.Input)),
            ]
            for index in range(len(names))
        ]
        if examples and not states:
            options = [[*known[index : index + 1]] or options[index] for index in range(len(names))]
        elif states:  # samples of a recurrent model have a time axis that its input may lack
            options[:1] = [[*inputs[:1], *options[0]]] if options else []
        return itertools.product(*options)

    def _follow(self, choose: Choose, arguments: Mapping[str, _Argument], pairs: list[bool]) -> Trace:
        kept: set[str] = set()
        while True:
            try:
                return self._follow_once(Trace(Wiring(self.weights, choose)), arguments, pairs, kept)
            except BufferWrittenError as written:
                if written.args[0] in kept:
                    raise unsupported(f"a write to part of the buffer '{written.args[0]}'") from None
                kept.add(written.args[0])

    def _follow_once(
        self, trace: Trace, arguments: Mapping[str, _Argument], pairs: list[bool], kept: set[str]
    ) -> Trace:
        net = trace.net
        is_lone = sum(isinstance(argument, ops.Input) for argument in arguments.values()) == 1
        values: list[Data] = []
        for (name, argument), is_pair in zip(arguments.items(), pairs, strict=False):
            if isinstance(argument, ops.Input):
                if is_pair:
                    raise ShapeError(f"'{name}' is a tuple")
                values.append(Flow(net.input("obs" if is_lone else name, ir.apply(argument))))
            else:
                pair = (Memory(f"{name}[0]", argument), Memory(f"{name}[1]", argument))
                values.append(pair if is_pair else Memory(name, argument))
        host = TensorHost(trace, self._named, kept)
        forward = self._code.method(self._module, "forward")
        result = forward and Interpreter(self._code, self._constants, host, self._spend).call(
            forward, [self._module, *values], {}
        )
        host.finish()
        results = dict(result) if isinstance(result, dict) else dict(enumerate(_flatten(result)))
        results = {key: host.fresh(value) for key, value in results.items()}
        returned = {renewed(value) for value in results.values()}
        if lost := trace.owed - {name for name in returned if name not in self.weights.tensors}:
            raise unsupported(
                f"the recurrent state {listing(sorted(lost))} without storing or returning its new value"
            )
        flows = {
            key: x.value for key, x in results.items() if isinstance(x, Flow) and x.renews not in trace.owed
        }
        net.outputs.update(
            _name_outputs(flows or {key: x.value for key, x in results.items() if isinstance(x, Flow)})
        )
        net.leave_out("state, which the graph takes as an input", *trace.written, *kept)
        net.leave_out("not used by the module's forward", "")
        if filled := [name for name in (*trace.written, *kept) if self.weights.tensors[name].read().any()]:
            warning = f"{listing(filled)} was saved mid-episode; the graph's state starts at zeros"
            net.notes.append(ir.Note("warning", "network", warning))
        return trace

    def _spend(self) -> None:
        self._steps += 1
        limits.SCRIPT_STEPS.check(self._steps, self.weights.name)


def _like(tensor: Tensor) -> ops.Input:
    return ops.Input(
        tensor.shape[1:] or tensor.shape[: tensor.is_float], "float32" if tensor.is_float else "int64"
    )


def _flatten(result: Data, depth: int = 0) -> list[Data]:
    if isinstance(result, list | tuple) and depth < 3:
        return [leaf for item in result[:64] for leaf in _flatten(item, depth + 1)]
    return [result]


def _name_outputs(values: Mapping[int | str, ir.Value]) -> dict[str, ir.Value]:
    if not values:
        raise unsupported("a forward that returns nothing computed from its input")
    if all(isinstance(key, str) for key in values):
        return {str(key): value for key, value in values.items()}
    first, *others = values.values()
    if not others:
        return {"logits": first}
    if len(others) == 1 and (first.shape in ((), (1,))) != (others[0].shape in ((), (1,))):
        logits, value = (others[0], first) if first.shape in ((), (1,)) else (first, others[0])
        return {"logits": logits, "value": value}
    return {f"output_{index}": value for index, value in enumerate(values.values())}
