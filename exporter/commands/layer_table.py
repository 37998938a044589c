"""A network's operations as numbered rows, each with what it reads."""

from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import activations, ops, outline

Source = int | str  # a row's id, or an input's name


class Row(Struct, frozen=True):
    """One operation. `input` is the shape of the first thing that it reads."""

    id: int
    op: str
    weights: str
    input: list[int | None]
    output: list[int | None]
    parameters: int
    reads: list[Source]


class Table(Struct, frozen=True):
    """The rows in running order, and where each output comes from."""

    rows: list[Row]
    outputs: dict[str, Source]


def tabulate(network: ir.Network) -> Table:
    sources: dict[ir.Node, Source] = {port.value.node: port.name for port in network.all_inputs}
    rows: list[Row] = []
    for node in network.nodes():
        if node.op == activations.IDENTITY:
            sources[node] = sources[node.inputs[0].node]
        elif node not in sources:
            # A constant has an input only to learn the size of the batch.
            inputs = () if isinstance(node.op, ops.Constant) else node.inputs
            stored = [tensor for tensor in node.op.tensors() if tensor.origins]
            owners = [origin.rpartition("/")[0] or origin for tensor in stored for origin in tensor.origins]
            row = Row(
                id=len(rows) + 1,
                op=_title(node.op),
                weights=", ".join(dict.fromkeys(owners)),
                input=list(inputs[0].shape) if inputs else [],
                output=list(node.results()[0].shape),
                parameters=sum(tensor.size for tensor in stored),
                reads=[sources[value.node] for value in inputs],
            )
            rows.append(row)
            sources[node] = row.id
    return Table(rows, {port.name: sources[port.value.node] for port in network.all_outputs})


def _title(op: ops.Op) -> str:
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Pool):
        return f"{outline.kind(op)} {list(op.window.size)}, stride {list(op.window.strides)}"
    return outline.kind(op)
