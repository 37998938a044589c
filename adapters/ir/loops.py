"""Makes a loop from a function of values, and opens one up again for the passes and the builder."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from . import ops
from .graph import Value, apply, apply_all, as_value, order


class Body(NamedTuple):
    """One turn of a loop, as a graph. `own` stands for its carries and its entries."""

    own: Sequence[Value]
    results: Sequence[Value]


def scan(
    step: Callable[..., Sequence[Value]], starts: Sequence[Value], sequences: Sequence[Value]
) -> Sequence[Value]:
    """`step` takes the carries and an entry of each sequence. It gives the new carries, then any entries."""
    own = _stand_ins(starts, sequences)
    return closed("scan", starts, sequences, Body(own, step(*own)))


def while_loop(
    goes_on: Callable[..., Value], step: Callable[..., Sequence[Value]], starts: Sequence[Value]
) -> Sequence[Value]:
    """Both functions take the carries.

    `goes_on` may answer for each row. The loop then runs until all are done, and each keeps its last carries.
    """

    def tested(carries: Sequence[Value]) -> list[Value]:
        test = as_value(goes_on(*carries), "bool")
        if not test.rank:
            return [test, *carries]
        return [as_value(apply(ops.Reduce("max", tuple(range(test.rank))), test), "bool"), test, *carries]

    def renewed(runs: Value, new: Value, old: Value) -> Value:
        spread = apply(ops.Reshape((*runs.shape, *[1] * (old.rank - runs.rank))), runs)
        return apply(ops.Where(), spread, new, old)

    first = tested(starts)
    own, count = _stand_ins(first, []), len(first) - len(starts)
    new = step(*own[count:])
    if count > 1:
        new = [renewed(own[1], *pair) for pair in zip(new, own[count:], strict=True)]
    return closed("while", first, [], Body(own, tested(new)))[count:]


def closed(
    kind: Literal["scan", "while"], starts: Sequence[Value], sequences: Sequence[Value], body: Body
) -> Sequence[Value]:
    """The loop's results. Whatever is the same in each turn is computed once, before the loop."""
    renewed = [as_value(new, start.dtype) for new, start in zip(body.results, starts, strict=False)]
    results = [*renewed, *body.results[len(starts) :]]
    varying, nodes = set(body.own), []
    for node in order(results):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.results)
            nodes.append(node)
    read = dict.fromkeys([*(x for node in nodes for x in node.inputs), *results])
    outer = [x for x in read if x not in varying]
    values = [*body.own, *outer, *(y for node in nodes for y in node.results)]
    places = {x: place for place, x in enumerate(values)}
    steps = tuple(ops.Step(node.op, tuple(places[x] for x in node.inputs)) for node in nodes)
    op = ops.Loop(kind, steps, tuple(places[y] for y in results), len(starts), len(sequences))
    return apply_all(op, *starts, *sequences, *outer)


def opened(op: ops.Loop, inputs: Sequence[Value]) -> Body:
    starts, sequences, outer = op.parts(inputs)
    own = _stand_ins(starts, sequences)
    return Body(own, op.walk([*own, *outer], lambda step, given: apply_all(step, *given)))


def _stand_ins(starts: Sequence[Value], sequences: Sequence[Value]) -> list[Value]:
    kinds = [*((x.shape, x.dtype) for x in starts), *((x.row, x.dtype) for x in sequences)]
    return [apply(ops.Input(*kind)) for kind in kinds]
