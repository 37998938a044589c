"""Follows a TorchScript module's forward, on the inputs that it was traced with or else on some that fit."""

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from .... import ir, limits
from ....decisions import Choose, Decision, assume, first_claim
from ....errors import AcrossBatchError, OpenSizeError, RefusedError, ShapeError, UnsupportedError, listing
from ....formats.containers.checkpoint import Checkpoint, dig
from ....formats.weights.layers import Weights
from ....formats.weights.models import contents, weights_of
from ....ir import shapes
from ....ir.tensor import Tensor
from ....reading import Request
from ....wiring.assemble import NetworkAsRead
from ... import ends, refusals
from ...outputs import Results
from ...scope import Scope
from ..aten.table import TrainingModeError
from ..calls import Calls
from . import batching, inputs, signature
from .batching import BatchDependenceError, Pass
from .host import TensorHost
from .inputs import Guess
from .interpreter import Code, Interpreter
from .sizes import BakedSizeError

_MOST_TRIALS = 400
_RECORD_IT_OPEN = "Script the model, or save it with torch.export and that size declared dynamic."
_FOR_ANY_BATCH = "To export that for any batch, use torch.export with the batch declared dynamic, or --model."
_IF_ANOTHER_SHAPE = "If it takes another shape, give that with --input, without the batch axis."
_REMEDIES: dict[type[RefusedError], str] = {
    BatchDependenceError: "Export it for one size of batch, with --batch-size N.",
    BakedSizeError: f"{_RECORD_IT_OPEN} If the two only happen to be equal, trace it at another size.",
}


class _Fit(Struct, frozen=True):
    """Arguments on which the code runs, a pass on them, and why they may be the wrong ones."""

    guesses: Sequence[Guess]
    found: Pass
    doubt: str | None = None


class Script:
    """A TorchScript file's weights and code."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.module, self.constants = checkpoint.tree, checkpoint.extras.script_constants
        self.traced = dig(checkpoint.extras.traced_inputs, "forward", default=[])
        self.code = Code(checkpoint.extras.script_code)
        tree = {"": self.module, "CONSTANTS": {f"c{i}": value for i, value in enumerate(self.constants)}}
        self.weights: Weights = weights_of(tree, checkpoint.name)
        stored = contents(tree, checkpoint.name).tensors
        self.paths = dict(zip(stored.values(), self.weights.tensors, strict=True))
        self._forward: _Forward | None = None

    def build(self, choose: Choose, request: Request) -> NetworkAsRead:
        """The inputs are searched for once, however often the network is built."""
        if self._forward is None or self._forward.request is not request:
            self._forward = _Forward(self, self._definition(), request)
        return self._forward.build(choose)

    def _definition(self) -> ast.FunctionDef:
        name, forward = self.weights.name, self.code.method(self.module, "forward")
        if forward is None:
            raise RefusedError(f"{name} has no forward method. Script a module that has one.")
        if self.code.has_hooks(self.module):
            raise RefusedError(
                f"{name} has a forward hook on its outermost module, which is not read. Script "
                "nn.Sequential(model) in its place, or give the model's code with --model."
            )
        return forward


class _Forward:
    """A script's forward, with the inputs and outputs that the user asked for."""

    def __init__(self, script: Script, definition: ast.FunctionDef, request: Request) -> None:
        self.request = request
        self._script, self._definition, self._weights = script, definition, script.weights
        self._parameters = signature.parameters(definition, script.traced, request.examples)
        self._names = signature.flatten(list(self._parameters.values()))
        self._examples = inputs.by_place(request.examples, self._names)
        self._stated = self._examples if request.examples_are_stated else {}
        self._traced = [x for x in signature.flatten(script.traced) if isinstance(x, Tensor)]
        self._hosts: list[TensorHost] = []  # of each pass on the arguments that are being tried
        self._steps = 0
        self._fit = self._search()

    def build(self, choose: Choose) -> NetworkAsRead:
        self._steps, self._hosts = 0, []
        fit, wired = self._fit, self._fit.found.wired
        if any(choose(decision) != first_claim(decision) for decision in fit.found.decisions):
            wired = self._read_again(fit.guesses, fit.found, choose).wired
        if fit.doubt:
            rows = listing(shapes.show(value.row) for value in wired.net.inputs.values())
            flags = tuple(word for name in wired.net.inputs for word in ("--input", f"{name}=SIZES"))
            assume(
                choose,
                "input_size",
                f"an input of {rows}",
                fit.doubt,
                "Give --input or --expect.",
                flags=flags,
            )
        return wired.as_read()

    def _trials(self) -> Iterator[tuple[int, Sequence[Guess]]]:
        """A shape that the file records is never replaced by a guessed one."""
        if self._traced:
            yield from inputs.recorded(self._traced, self._weights, self._stated)
        if not self._traced or (self._examples and not inputs.has_words(self._stated)):
            guessed = inputs.guessed(len(self._names), self._weights, self._examples, bool(self._stated))
            yield from ((1, each) for each in itertools.islice(guessed, _MOST_TRIALS))

    def _search(self) -> _Fit:
        """The first arguments that fit, and of which there is no doubt if that can be."""
        batch_size, state_sizes = self.request.batch_size, inputs.state_batch_sizes(self._weights)
        failures: list[RefusedError] = []
        doubtful: Callable[[], _Fit] | None = None
        for rows, guesses in self._trials():
            read = partial(self._read, guesses)
            self._hosts.clear()
            try:
                if self._traced:
                    found = batching.for_traced(read, rows, batch_size)
                    inputs.check_open(found.conditions)
                    return _Fit(guesses, found)
                found = batching.for_scripted(read, state_sizes, batch_size)
            except (ShapeError, AcrossBatchError, OpenSizeError) as error:
                failures.append(error)
                continue
            except UnsupportedError as error:
                if doubtful or any(isinstance(x, AcrossBatchError) for x in failures):
                    continue
                raise self._refusal(error) from error
            if len(self._stated) == len(guesses):
                return _Fit(guesses, found)
            why = batching.doubt(found, lambda: any(x.operations.mixes_rows() for x in self._hosts))
            if not why:
                return self._widened(guesses, found)
            doubtful = doubtful or partial(self._widened, guesses, found, why)
        if not doubtful:
            raise self._failure(failures)
        return doubtful()

    def _widened(self, guesses: Sequence[Guess], found: Pass, why: str | None = None) -> _Fit:
        """With the sizes that the guessed ones broadcast to."""

        def fits(others: Sequence[Guess]) -> bool:
            with suppress(ShapeError, UnsupportedError):
                other = self._read_again(others, found)
                return other.wired.is_rowwise or not found.wired.is_rowwise
            return False

        places = [place for place in range(len(guesses)) if place not in self._examples]
        widest = inputs.unbroadcast(guesses, places, self._weights, fits)
        found = found if widest == guesses else self._read_again(widest, found)
        return _Fit(widest, found, why or inputs.doubt(widest, places, fits))

    def _failure(self, failures: Sequence[RefusedError]) -> RefusedError:
        name = self._weights.name
        if not failures:
            return RefusedError(
                f"{name} has no layer that tells the shape of its input. Give it with --input."
            )
        error = next((x for x in failures if isinstance(x, AcrossBatchError)), failures[0])
        is_guess = not self._traced and not self.request.examples_are_stated
        if is_guess and isinstance(error, ShapeError | OpenSizeError):
            cause = f"it uses {error}" if isinstance(error, OpenSizeError) else str(error).rstrip(".")
            return RefusedError(
                f"no input shape could be found that the code in {name} takes ({cause}). "
                "Give it with --input, without the batch axis, as in `--input obs=3,84,84`."
            )
        return self._refusal(error)

    def _refusal(self, error: RefusedError) -> RefusedError:
        remedy = _REMEDIES.get(type(error), "")
        if isinstance(error, AcrossBatchError):
            remedy = (
                _FOR_ANY_BATCH if self._traced or self._stated else f"{_IF_ANOTHER_SHAPE} {_FOR_ANY_BATCH}"
            )
        elif self._traced and isinstance(error, ShapeError) and inputs.has_words(self._examples):
            remedy = f"The trace holds only for the sizes that it was made at. {_RECORD_IT_OPEN}"
        return refusals.refusal(self._weights.name, error, remedy)

    def _read_again(self, guesses: Sequence[Guess], like: Pass, choose: Choose = first_claim) -> Pass:
        return self._read(guesses, like.rows, like.rows == self.request.batch_size, choose)

    def _read(
        self, guesses: Sequence[Guess], rows: ir.Size, may_keep: bool, choose: Choose = first_claim
    ) -> Pass:
        script, hosts = self._script, self._hosts
        decisions: list[Decision[Any]] = []

        def noting(decision: Decision[Any]) -> Any:
            decisions.append(decision)
            return choose(decision)

        def run(scope: Scope, values: Sequence[ir.Value]) -> Results:
            calls = Calls(scope)
            is_recorded = bool(self._traced) and isinstance(rows, int) and not may_keep
            hosts.append(host := TensorHost(calls, script.paths, is_recorded))
            given = dict(zip(self._names, map(calls.handle, values), strict=True))
            named = {key: signature.filled(x, given) for key, x in self._parameters.items()}
            interpreter = Interpreter(script.code, script.constants, host, self._spend)
            try:
                returned = interpreter.call(self._definition, [script.module], named)
            except TrainingModeError as error:
                raise error.refusal(self._weights.name, interpreter.place) from error
            results = host.results(signature.keyed(returned))
            # Tracing turns the numbers in the code into tensors. They are the same in every checkpoint.
            scope.net.consulted -= {path for path in scope.net.consulted if path.startswith("CONSTANTS/")}
            return results

        pairs = list(zip(self._names, guesses, strict=True))
        recorded = ends.Recorded(rows, [ends.Argument(name, x.row, x.batch_axis) for name, x in pairs], run)
        wanted = ends.Wanted(self.request.outputs, int(rows) if may_keep else None)
        wired = ends.wire(recorded, self._weights, noting, wanted)
        for name, guess in pairs:
            if guess.is_state and name not in wired.state:
                raise ShapeError(f"'{name}' is not recurrent state that the code returns renewed")
        return Pass(
            rows, wired, wanted.outputs, hosts[-1].sizes.decided, hosts[-1].operations.squeezes, decisions
        )

    def _spend(self) -> None:
        self._steps += 1
        limits.SCRIPT_STEPS.check(self._steps, self._weights.name)
