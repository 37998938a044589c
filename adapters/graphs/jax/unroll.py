"""Turns a program into terms. Calls and counted loops are inlined, and both sides of a cond are kept."""

import itertools
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from ... import limits
from ...ir import Dim
from ...ir.tensor import Array
from . import loops, recurrent
from .columns import with_columns
from .fusing import fused
from .program import Equation, Origin, Program, Variable
from .terms import Term, applied, numbers
from .tidying import tidied

# Primitives that only call a program, which they hold among their settings.
CALLS = (
    "jit", "pjit", "closed_call", "eval_jaxpr", "core_call", "checkpoint", "remat2",
    "call_hi_primitive", "custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr",
)  # fmt: skip


def unroll(program: Program, inputs: Sequence[Term]) -> list[Term]:
    return _Unroller().call(program, inputs, str)


class _Unroller:
    """What is computed twice becomes one term, so that a pattern can tell that it is the same."""

    def __init__(self) -> None:
        self._terms: dict[Hashable, Term] = {}

    def call(self, program: Program, inputs: Sequence[Term], caller: Origin) -> list[Term]:
        values = dict(zip(program.inputs, inputs, strict=True))
        for variable, held in program.constants.items():
            values[variable] = (
                Term("random_key", (), variable.shape, "key") if held is None else numbers(held)
            )

        def term(atom: Variable | Array) -> Term:
            if isinstance(atom, Variable):
                return values[atom]
            return self._terms.setdefault((atom.dtype.name, atom.shape, atom.tobytes()), numbers(atom))

        for equation in program.equations:
            equation = replace(equation, origin=_within(caller, equation.origin))
            results = self._results(equation, list(map(term, equation.inputs)))
            values.update(zip(equation.outputs, results, strict=True))
        return list(map(term, program.outputs))

    def _results(self, equation: Equation, inputs: list[Term]) -> list[Term]:
        primitive, settings, origin = equation.primitive, equation.settings, equation.origin
        if primitive in CALLS:
            body = next(each for each in settings.values() if isinstance(each, Program))
            return self.call(body, inputs, origin)
        if primitive == "scan":
            return self._scan(equation, inputs)
        if primitive == "while":
            return self._unrolled_while(equation, inputs) or self._while(equation, inputs)
        if primitive in ("sort", "top_k"):
            return self._ranked(equation, inputs)
        if primitive == "cond":
            branches = [self.call(branch, inputs[1:], origin) for branch in settings["branches"]]
            sides = zip(equation.outputs, *branches, strict=True)
            return [self._add("select_n", [inputs[0], *cases], y, origin) for y, *cases in sides]
        if primitive == "split":
            edges = itertools.pairwise([0, *itertools.accumulate(settings["sizes"])])
            return [
                self._add("cut", inputs, y, origin, axis=settings["axis"], start=start, stop=stop)
                for y, (start, stop) in zip(equation.outputs, edges, strict=True)
            ]
        if primitive == "unstack":
            return [
                self._add("select", inputs, y, origin, axis=settings["axis"], index=index)
                for index, y in enumerate(equation.outputs)
            ]
        if len(equation.outputs) > 1:
            return _unsupported(equation, inputs)
        return [self._add(primitive, inputs, y, origin, **settings) for y in equation.outputs]

    def _scan(self, equation: Equation, inputs: list[Term]) -> list[Term]:
        settings, origin = equation.settings, equation.origin
        body, held, carried = settings["jaxpr"], settings["num_consts"], settings["num_carry"]
        carry, sequences = inputs[held : held + carried], inputs[held + carried :]
        length = settings["length"]

        def step(given: list[Term]) -> list[Term]:
            return self.call(body, [*inputs[:held], *given], origin)

        if isinstance(length, Dim) or length * len(body.equations) > limits.OPERATIONS.most:
            return recurrent.layer(equation, carry, sequences, step) or loops.scan(
                equation, carry, sequences, step
            )
        times = range(settings["length"])
        history = {}
        for time in reversed(times) if settings["reverse"] else times:
            entries = [
                self._add("select", [x], Variable(x.shape[1:], x.dtype), origin, axis=0, index=time)
                for x in sequences
            ]
            results = step([*carry, *entries])
            carry, history[time] = results[:carried], results[carried:]
        stacks = [
            self._add("stack", [history[time][place] for time in times], y, origin, axis=0)
            for place, y in enumerate(equation.outputs[carried:])
        ]
        return [*carry, *stacks]

    def _while(self, equation: Equation, inputs: list[Term]) -> list[Term]:
        settings, origin = equation.settings, equation.origin
        first, second = settings["cond_nconsts"], settings["cond_nconsts"] + settings["body_nconsts"]
        return loops.while_loop(
            equation,
            inputs[second:],
            lambda carry: self.call(settings["cond_jaxpr"], [*inputs[:first], *carry], origin),
            lambda carry: self.call(settings["body_jaxpr"], [*inputs[first:second], *carry], origin),
        )

    def _unrolled_while(self, equation: Equation, inputs: list[Term]) -> list[Term] | None:
        """None unless numbers from the model's code say that it ends, and soon."""
        settings, origin = equation.settings, equation.origin
        first, second = settings["cond_nconsts"], settings["cond_nconsts"] + settings["body_nconsts"]
        body, carry, steps = settings["body_jaxpr"], inputs[second:], 0
        while goes_on := self.call(settings["cond_jaxpr"], [*inputs[:first], *carry], origin)[0].number:
            steps += len(body.equations) + 1
            if steps > limits.OPERATIONS.most:
                return None
            carry = self.call(body, [*inputs[first:second], *carry], origin)
        return None if goes_on is None else carry

    def _ranked(self, equation: Equation, inputs: list[Term]) -> list[Term]:
        """A sort or a top_k, as indices and the entries at those. The last key is sorted by first."""
        settings, origin, is_sort = equation.settings, equation.origin, equation.primitive == "sort"
        shape = equation.outputs[0].shape
        axis = settings.get("dimension", settings.get("axis", -1)) % len(shape)
        for key in reversed(range(settings.get("num_keys", 1))):
            ranks = Variable(shape, "int32" if is_sort else equation.outputs[1].dtype)
            indices = self._add("top_k", [inputs[key]], ranks, origin, axis=axis, largest=not is_sort)
            inputs = [
                self._add("take_along", [x, indices], Variable(shape, x.dtype), origin, axis=axis)
                for x in inputs
            ]
        return inputs if is_sort else [*inputs, indices]

    def _add(
        self, primitive: str, inputs: Sequence[Term], result: Variable, origin: Origin, /, **settings: object
    ) -> Term:
        term = self._shared(applied(primitive, inputs, result.shape, result.dtype, settings, origin))
        return self._shared(with_columns(fused(self._shared(tidied(term)))))

    def _shared(self, term: Term) -> Term:
        if not term.inputs:
            return term
        key = (term.primitive, term.inputs, term.shape, term.dtype, repr(term.settings))
        return self._terms.setdefault(key, term)


def _unsupported(equation: Equation, inputs: Sequence[Term]) -> list[Term]:
    """Terms that the table does not have. They matter only if an output needs them."""
    return [
        applied(equation.primitive, inputs, y.shape, y.dtype, {}, equation.origin) for y in equation.outputs
    ]


def _within(caller: Origin, own: Origin) -> Origin:
    """JAX traces its own functions once, so a line inside one may be that of an earlier caller."""
    return lambda: own() or caller()
