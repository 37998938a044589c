"""A network's operations as numbered rows, each with what it reads."""

from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import activations, ops, outline

Source = int | str  # a row's id, or an input's name


class Row(Struct, frozen=True):
    """One operation. `input` is the shape of the first thing that it reads.

    A shape that begins with the batch is given without it.
    """

    id: int
    op: str
    weights: str
    input: list[int | str]
    output: list[int | str]
    parameters: int
    reads: list[Source]


class Table(Struct, frozen=True):
    """The rows in running order, and where each output comes from."""

    rows: list[Row]
    outputs: dict[str, Source]


def tabulate(network: ir.Network) -> Table:
    sources: dict[ir.Node, Source] = {port.value.node: port.name for port in network.all_inputs}
    ends = {port.value.node for port in network.all_outputs}
    rows: list[Row] = []
    for node in network.nodes():
        inputs = [x for x in node.inputs if not x.constant]
        if node.op == activations.IDENTITY and inputs:
            sources[node] = sources[inputs[0].node]
        elif node not in sources and (ir.is_step(node) or node in ends):
            held = ir.weights_of(node) if ir.is_step(node) else filter(None, [node.results[0].constant])
            stored = [tensor for tensor in held if tensor.origins]
            owners = [origin.rpartition("/")[0] or origin for tensor in stored for origin in tensor.origins]
            row = Row(
                id=len(rows) + 1,
                op=_title(node),
                weights=", ".join(dict.fromkeys(owners)),
                input=shown_shape(inputs[0]) if inputs else [],
                output=shown_shape(node.results[0]),
                parameters=sum(tensor.size for tensor in stored),
                reads=[sources[value.node] for value in inputs],
            )
            rows.append(row)
            sources[node] = row.id
    return Table(rows, {port.name: sources[port.value.node] for port in network.all_outputs})


def shown_shape(value: ir.Value) -> list[int | str]:
    shape = value.row if value.shape[:1] == (ir.BATCH,) else value.shape
    return [size if isinstance(size, int) else size.text for size in shape]


def _title(node: ir.Node) -> str:
    op = node.op
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Pool) and ir.is_step(node):
        image = node.inputs[0].shape[2:]
        window = op.window(image) if isinstance(op, ops.Pool) else op.window(image, node.inputs[1].shape)
        return f"{outline.kind(op)} {list(window.size)}, stride {list(window.strides)}"
    return outline.kind(op)
