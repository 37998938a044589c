"""Loops as ONNX's Scan and Loop."""

from collections.abc import Callable, Sequence

from onnx import ValueInfoProto, helper

from ..adapters import ir
from ..adapters.ir import loops, ops
from .graph import Graph, element_type


def loop(
    g: Graph, op: ops.Loop, node: ir.Node, names: dict[ir.Value, str], name_of: Callable[[ir.Value], str]
) -> list[str]:
    """`names` has the values that are written. The body reads what it needs of them from outside."""
    given = list(map(name_of, node.inputs))
    body = loops.opened(op, node.inputs)
    own = [g.name("carry" if place < op.carried else "entry") for place in range(len(body.own))]
    names |= zip(body.own, own, strict=True)
    with g.subgraph() as nodes:
        for step in filter(
            ir.is_step, ir.order(body.results, lambda x: x.results[0] in names or not ir.is_step(x))
        ):
            name_of(step.results[0])
        results = [g.add("Identity", name_of(y)) for y in body.results]
    inputs, outputs = _described(own, body.own), _described(results, body.results)
    if op.kind == "scan":
        graph = helper.make_graph(nodes, "step", inputs, outputs)
        return g.add_many("Scan", len(results), *given[: len(own)], body=graph, num_scan_inputs=op.scanned)
    turn = helper.make_tensor_value_info(g.name("turn"), element_type("int64"), [])
    graph = helper.make_graph(nodes, "step", [turn, *inputs], outputs)
    return [
        g.constant(False, "bool"),
        *g.add_many("Loop", len(results) - 1, "", *given[: len(own)], body=graph),
    ]


def _described(names: Sequence[str], values: Sequence[ir.Value]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name, element_type(x.dtype), [n if isinstance(n, int) else None for n in x.shape]
        )
        for name, x in zip(names, values, strict=True)
    ]
