"""Follows a TorchScript module's forward, on the inputs that it was traced with or else on some that fit."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from .... import ir, limits
from ....decisions import Choose, assume, first_claim
from ....errors import RefusedError, ShapeError, listing
from ....formats.containers.checkpoint import Checkpoint, Data, dig
from ....formats.weights.layers import Weights
from ....formats.weights.models import contents, weights_of
from ....ir import ops
from ....ir.tensor import Tensor
from ....wiring.assemble import Assembly
from ...flow import ends
from ...flow.flow import AcrossBatchError, Flow, Graph, UnsupportedError
from ..calls import Calls
from . import inputs
from .host import TensorHost
from .interpreter import Code, Interpreter

_MOST_TRIALS = 400
_MOST_RESULTS = 1024
_RESET_IT = (
    "An exported graph answers each row by itself, from the same start. If the rows of its state differ, "
    "reset the model before saving it. If it takes another shape, give one row with --input."
)


class Script:
    """A TorchScript file's weights and code. `wanted` are the outputs that the user named."""

    def __init__(self, checkpoint: Checkpoint, wanted: Sequence[str] = ()) -> None:
        self._wanted = wanted
        self._module = checkpoint.tree
        self._constants = checkpoint.extras["constants"]
        self._traced = dig(checkpoint.extras.get("traced_inputs"), "forward", default=[])
        self._code = Code(checkpoint.extras["code"])
        self._steps = 0
        tree = {"": self._module, "CONSTANTS": {f"c{i}": value for i, value in enumerate(self._constants)}}
        self.weights: Weights = weights_of(tree, checkpoint.name)
        stored = contents(tree, checkpoint.name).tensors
        self._paths = dict(zip(stored.values(), self.weights.tensors, strict=True))

    def build(self, choose: Choose, examples: Mapping[str, ops.Input], are_exact: bool) -> Assembly:
        name, forward = self.weights.name, self._code.method(self._module, "forward")
        if forward is None:
            raise RefusedError(f"{name} has no forward method. Script a module that has one.")
        if self._code.has_hooks(self._module):
            raise RefusedError(
                f"{name} has a forward hook on its outermost module, which is not read. Script "
                "nn.Sequential(model) in its place, or give the model's code with --model."
            )
        parameters = _parameters(forward, self._traced, examples)
        is_recorded = bool(self._traced) and not examples
        self._steps = 0
        failures: list[RefusedError] = []
        across_rows: list[AcrossBatchError] = []
        for size, guesses in self._trials(parameters, examples, are_exact):
            is_for_state = size > 1 and not self._traced
            try:
                followed = self._follow(choose, forward, parameters, size, guesses)
            except (ShapeError, AcrossBatchError) as error:
                if is_for_state and isinstance(error, AcrossBatchError):
                    across_rows.append(error)
                failures.append(error)
                continue
            except UnsupportedError as error:
                if isinstance(error.__cause__, TypeError) and any(None in x.row.shape for x in guesses):
                    failures.append(ShapeError("it computes with a size that the weights do not give"))
                    continue
                raise ends.refusal(name, error) from error
            if is_for_state and not followed.buffers:
                continue
            if not self._traced:
                fits = partial(self._fits, forward, parameters, size)
                places = range(len(examples), len(guesses))
                if (widest := inputs.unbroadcast(guesses, places, self.weights, fits)) != guesses:
                    followed = self._follow(choose, forward, parameters, size, widest)
                if why := inputs.doubt(widest, places, fits):
                    _assume_sizes(choose, followed.net.inputs, why)
            net = followed.net
            return net.finish(replace(net.bare_network(), default=followed.default))
        if not failures:
            raise RefusedError(
                f"{name} has no layer that tells the shape of its input. Give it with --input."
            )
        if across_rows and not isinstance(failures[0], AcrossBatchError):
            raise ends.refusal(name, across_rows[0], _RESET_IT) from across_rows[0]
        if is_recorded or are_exact or isinstance(failures[0], AcrossBatchError):
            raise ends.refusal(name, failures[0]) from failures[0]
        raise RefusedError(
            f"no input shape could be found that the code in {name} takes ({str(failures[0]).rstrip('.')}). "
            "Give the shape of one row with --input, as in `--input obs=3,84,84`."
        )

    def _trials(
        self, parameters: Mapping[str, Data], examples: Mapping[str, ops.Input], are_exact: bool
    ) -> Iterator[tuple[int, Sequence[inputs.Guess]]]:
        """A shape that the file records is never replaced by a guessed one."""
        traced = [x for x in _flatten(self._traced) if isinstance(x, Tensor)]
        if traced:
            yield from inputs.recorded(traced, self.weights)
        if examples or not traced:
            count = len(_flatten(list(parameters.values())))
            for size in [1] if traced else [1, *inputs.state_batch_sizes(self.weights)]:
                guessed = inputs.guessed(count, self.weights, [*examples.values()], are_exact)
                yield from ((size, each) for each in itertools.islice(guessed, _MOST_TRIALS))

    def _follow(
        self,
        choose: Choose,
        forward: ast.FunctionDef,
        parameters: Mapping[str, Data],
        size: int,
        guesses: Sequence[inputs.Guess],
    ) -> ends.Followed:
        names = _flatten(list(parameters.values()))
        arguments = [ends.Argument(name, x.row, x.batch_axis) for name, x in zip(names, guesses, strict=True)]

        def run(g: Graph, flows: Sequence[Flow]) -> ends.Results:
            calls = Calls(g)
            host, given = TensorHost(calls, self._paths, flows), dict(zip(names, flows, strict=True))
            interpreter = Interpreter(self._code, self._constants, host, self._spend, g.net)
            result = interpreter.call(
                forward, [self._module], {key: _filled(x, given) for key, x in parameters.items()}
            )
            # Tracing turns the numbers in the code into tensors. They are the same in every checkpoint.
            g.net.consulted -= {path for path in g.net.consulted if path.startswith("CONSTANTS/")}
            keyed = _keyed(result).items()
            return {key: calls.now(x) for key, x in keyed if isinstance(x, Flow | RefusedError)}

        followed = ends.follow(self.weights, choose, size, arguments, run, wanted=self._wanted)
        for name, guess in zip(names, guesses, strict=True):
            if guess.is_state and name not in followed.state:
                raise ShapeError(f"'{name}' is not recurrent state that the code returns renewed")
        return followed

    def _fits(
        self,
        forward: ast.FunctionDef,
        parameters: Mapping[str, Data],
        size: int,
        guesses: Sequence[inputs.Guess],
    ) -> bool:
        with suppress(ShapeError, UnsupportedError):
            self._follow(first_claim, forward, parameters, size, guesses)
            return True
        return False

    def _spend(self) -> None:
        self._steps += 1
        limits.SCRIPT_STEPS.check(self._steps, self.weights.name)


def _assume_sizes(choose: Choose, ports: Mapping[str, ir.Value], why: str) -> None:
    sizes = listing(list(value.shape) for value in ports.values())
    flags = tuple(word for name in ports for word in ("--input", f"{name}=SIZES"))
    assume(choose, "input_size", f"an input of {sizes}", why, "Give --input or --expect.", flags=flags)


def _parameters(
    forward: ast.FunctionDef, traced: Sequence[Data], examples: Mapping[str, ops.Input]
) -> dict[str, Data]:
    """For each argument that has no default, the name of its tensor, or a tuple or a dict of such names."""
    required = forward.args.args[1 : len(forward.args.args) - len(forward.args.defaults)]
    found: dict[str, Data] = {}
    for place, argument in enumerate(required):
        name, kind = argument.arg, argument.annotation
        example = traced[place] if place < len(traced) else None
        if isinstance(example, dict):
            found[name] = {key: str(key) for key in example}
        elif isinstance(example, list | tuple):
            found[name] = tuple(f"{name}_{i}" for i in range(len(example)))
        elif isinstance(kind, ast.Subscript) and ast.unparse(kind.value) == "Tuple":
            count = len(kind.slice.elts) if isinstance(kind.slice, ast.Tuple) else 1
            found[name] = tuple(f"{name}_{i}" for i in range(count))
        elif (
            isinstance(kind, ast.Subscript)
            and ast.unparse(kind.value) == "Dict"
            and len(required) == 1
            and examples
        ):
            found[name] = {key: key for key in examples}
        else:
            found[name] = name
    return found


def _filled(names: Data, flows: Mapping[str, Flow]) -> Data:
    if isinstance(names, dict):
        return {key: flows[name] for key, name in names.items()}
    return tuple(flows[name] for name in names) if isinstance(names, tuple) else flows[names]


def _flatten(tree: Data) -> list[Data]:
    return [leaf for _, leaf in _leaves(tree)]


def _leaves(tree: Data, path: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Data]]:
    if not isinstance(tree, list | tuple | dict):
        return [(path, tree)]
    found: list[tuple[tuple[str, ...], Data]] = []
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        limits.NESTING.check(len(path), "the forward's arguments or results")
        found += _leaves(item, (*path, str(key))) or [((*path, str(key)), None)]
        if len(found) > _MOST_RESULTS:
            raise RefusedError(
                f"the forward takes or returns more than {_MOST_RESULTS} tensors. Stack them into one."
            )
    return found


def _keyed(result: Data) -> dict[ends.Key, Data]:
    """A key for each result, as in a .pt2 file: its path in a dict, or else its place."""
    if isinstance(result, dict):
        return {"_".join(path): leaf for path, leaf in _leaves(result)}
    return dict(enumerate(_flatten(result)))
