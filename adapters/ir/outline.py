"""A network in one line, such as `obs[454] -> 3 x 512 relu -> logits[96]`."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from . import activations, ops, shapes
from .graph import Node, is_step, order
from .network import Graph, Port
from .sizes import BATCH

_LONGEST = 140
# These only move numbers about, or bring them in.
_SILENT = (
    ops.Source,
    ops.Reshape,
    ops.Transpose,
    ops.Expand,
    ops.Slice,
    ops.Take,
    ops.Gather,
    ops.Concat,
    ops.Cast,
)


def outline(network: Graph) -> str:
    """Each layer is a step, followed by whatever is computed before the next one."""
    answers = [port for port in network.outputs if port.stage != "value"] or network.outputs
    nodes = max((order([port.value]) for port in answers), key=len)
    steps: list[list[str]] = []
    words: Counter[str] = Counter()
    layers = 0
    for node in filter(is_step, nodes):
        op = node.op
        if layer := _layer(node):
            steps.append([layer])
            layers += 1
        elif not isinstance(op, _SILENT) and op != activations.IDENTITY:
            steps = steps or [[]]
            steps[-1].append(kind(op))
            words[kind(op)] += 1
    texts = [" ".join(step) for step in steps]
    if texts and texts[-1].isdecimal():  # the output's shape says it
        texts.pop()
    middle = [_counted(text, len(list(run))) for text, run in groupby(texts)]
    if len(" -> ".join(middle)) > _LONGEST:
        tally = ", ".join(_counted(word, count) for word, count in words.items())
        middle = [f"{layers} layers with {tally}" if tally else f"{layers} layers"]
    return " -> ".join([_ports(network.inputs), *middle, _ports(network.outputs)])


def kind(op: ops.Op) -> str:
    """What to call an operation, in one word."""
    return activations.show(op) if isinstance(op, ops.Activation) else op.name


def _layer(node: Node) -> str:
    """The text with which an operation begins a step; empty if it only adds a word to one."""
    result = node.results[0].shape
    match node.op:
        case ops.Dense():
            return str(result[-1])
        case ops.Conv():
            return f"conv {result[1]}"
        case ops.ConvTranspose():
            return "transposed conv"
        case ops.Recurrent(cell):
            return f"{cell} {node.results[-1].width}"
        case ops.Embedding():
            return f"embedding {result[-1]}"
        case ops.Pool(name):
            return f"{name} pool"
    return ""


def _counted(text: str, count: int) -> str:
    return text if count == 1 else f"{count} x {text}"


def _ports(ports: Iterable[Port]) -> str:
    rows = {
        port.name: port.value.row if port.value.shape[:1] == (BATCH,) else port.value.shape for port in ports
    }
    return ", ".join(name + (shapes.show(row) if row else "") for name, row in rows.items())
