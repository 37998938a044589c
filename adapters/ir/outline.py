"""A network in one line, such as `obs[454] -> 3 x 512 relu -> logits[96]`."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from . import activations, ops, shapes
from .graph import order
from .network import Network, Port

_LONGEST = 140
# These only move numbers about, or bring them in.
_SILENT = (ops.Input, ops.Known, ops.Constant, ops.Arranging, ops.Concat, ops.ToFloat, ops.ToInteger)


def outline(network: Network) -> str:
    """Each layer is a step, followed by whatever is computed before the next one."""
    answers = [port for port in network.outputs if port.stage != "value"] or network.outputs
    nodes = max((order([port.value]) for port in answers), key=len)
    steps: list[list[str]] = []
    words: Counter[str] = Counter()
    layers = 0
    for op in (node.op for node in nodes):
        if layer := _layer(op):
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
    match op:
        case ops.Activation():
            return activations.show(op)
        case ops.Affine(mean=None, scale=None):
            return "add"
        case ops.Affine():
            return "scale"
        case ops.LayerNorm(centred=False):
            return "rms_norm"
        case ops.Recurrent(cell):
            return cell.kind
        case ops.Pool(name):
            return f"{name}_pool"
        case ops.Combine(name) | ops.Reduce(name) | ops.Unary(name) | ops.Compare(name) | ops.Logic(name):
            return name
        case ops.PRelu() | ops.ArgMax() | ops.MatMul():
            return type(op).__name__.lower()
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(op).__name__).lower()


def width(op: ops.Dense) -> int:
    return op.weight.shape[0 if op.transposed else 1]


def _layer(op: ops.Op) -> str:
    """The text with which an operation begins a step; empty if it only adds a word to one."""
    match op:
        case ops.Dense():
            return str(width(op))
        case ops.Conv(weight):
            return f"conv {weight.shape[0]}"
        case ops.ConvTranspose():
            return "transposed conv"
        case ops.Recurrent(cell):
            return f"{cell.kind} {cell.units}"
        case ops.Embedding(table):
            return f"embedding {table.shape[1]}"
        case ops.Pool(name):
            return f"{name} pool"
    return ""


def _counted(text: str, count: int) -> str:
    return text if count == 1 else f"{count} x {text}"


def _ports(ports: Iterable[Port]) -> str:
    return ", ".join(
        port.name + (shapes.show(port.value.shape) if port.value.shape else "") for port in ports
    )
