"""The loops that stay loops: a scan of an open length, and a while_loop that ends on its data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ... import ir
from ...ir import loops
from ...ir.formulas import views
from ...ir.shapes import Shape
from .program import Equation
from .terms import Term, order

Step: TypeAlias = Callable[[list[Term]], list[Term]]
# Gives the values of some terms, where others stand for these values.
Evaluate: TypeAlias = Callable[[Sequence[Term], dict[Term, ir.Value]], list[ir.Value]]


class Body(NamedTuple):
    """What a function gives for the stand-ins in `own`."""

    own: Sequence[Term]
    results: Sequence[Term]

    def outer(self) -> list[Term]:
        """What it reads that is the same in each turn."""
        inner, read = set(self.own), list(self.results)
        for term in order(self.results):
            if not inner.isdisjoint(term.inputs):
                inner.add(term)
                read += term.inputs
        return [term for term in dict.fromkeys(read) if term not in inner]


def scan(equation: Equation, carry: Sequence[Term], sequences: Sequence[Term], step: Step) -> list[Term]:
    own = [*(_stand_in(x, x.shape) for x in carry), *(_stand_in(x, x.shape[1:]) for x in sequences)]
    settings = {name: equation.settings[name] for name in ("length", "reverse")}
    return _results(equation, [*carry, *sequences], [Body(own, step(own))], carried=len(carry), **settings)


def while_loop(equation: Equation, carry: Sequence[Term], goes_on: Step, step: Step) -> list[Term]:
    own = [_stand_in(x, x.shape) for x in carry]
    return _results(equation, carry, [Body(own, goes_on(own)), Body(own, step(own))])


def _stand_in(x: Term, shape: Shape) -> Term:
    return Term("stand_in", (), shape, x.dtype, is_fixed=False)


def _results(
    equation: Equation, given: Sequence[Term], bodies: Sequence[Body], **settings: object
) -> list[Term]:
    inputs = (*given, *(x for body in bodies for x in body.outer()))
    whole = Term(equation.primitive, inputs, (), "", {"bodies": bodies, **settings}, equation.origin, False)
    return [
        Term("result", (whole,), y.shape, y.dtype, {"place": place}, equation.origin, False)
        for place, y in enumerate(equation.outputs)
    ]


def run(term: Term, operands: Sequence[ir.Value], evaluate: Evaluate) -> Sequence[ir.Value]:
    """The loop's results."""
    bodies, settings = term.settings["bodies"], term.settings
    count = len(bodies[0].own)
    outer = dict(zip(term.inputs[count:], operands[count:], strict=True))

    def call(body: Body, values: Sequence[ir.Value]) -> list[ir.Value]:
        return evaluate(body.results, outer | dict(zip(body.own, values[:count], strict=True)))

    if term.primitive == "while":
        return loops.while_loop(
            lambda *x: call(bodies[0], x)[0], lambda *x: call(bodies[1], x), operands[:count]
        )

    def in_order(x: ir.Value) -> ir.Value:
        return views.reverse(x, 0) if settings["reverse"] else x

    carried = settings["carried"]
    sequences = [*map(in_order, operands[carried:count])] or [views.arange(settings["length"])]
    results = loops.scan(lambda *x: call(bodies[0], x), operands[:carried], sequences)
    return [*results[:carried], *map(in_order, results[carried:])]
