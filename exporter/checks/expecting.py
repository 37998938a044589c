"""Which values are checked, and their float64 answers, which a large model computes while it is written."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

from ..adapters import ir
from ..adapters.ir import evaluate, ops, shapes, tensor
from .bounds import Expectation
from .rollout import Feeds

# Gives one expectation for each trial, and waits for them if need be.
Expected: TypeAlias = Callable[[], list[Expectation]]

_COSTLY = 100_000_000  # multiplications for each row


def hidden_values(network: ir.Network) -> list[ir.Value]:
    """Values that a saturated output could hide: those before an argmax, a clip or the last squashing."""
    found = [node.inputs[0] for node in network.nodes() if node.op.hides_input]
    for value in (port.value for port in network.outputs):
        if isinstance(value.op, ops.Compare):
            found.append(value.node.inputs[0])
        while len(value.node.inputs) == 1 and not value.op.matrices():
            if isinstance(value.op, ops.Activation) and value.op.kind != "identity":
                found.append(value.node.inputs[0])
            value = value.node.inputs[0]
    return [x for x in dict.fromkeys(found) if x.node.inputs and not isinstance(x.op, ops.Constant)]


def is_costly(network: ir.Network) -> bool:
    """Whether a row takes so many multiplications that they are most of an export's time."""
    terms = 0
    for node in network.nodes():
        if node.op.matrices():
            given = [tuple(n or 1 for n in x.shape) for x in node.inputs]
            terms += node.op.terms(*given) * (shapes.size(node.results()[0].shape) or 1)
    return terms > _COSTLY


def _expectations(network: ir.Network, trials: Sequence[Feeds], step: evaluate.Step) -> list[Expectation]:
    values = [*(port.value for port in network.all_outputs), *hidden_values(network)]
    return [Expectation(network, values, feeds, step) for feeds in trials]


def on_demand(network: ir.Network, trials: Sequence[Feeds]) -> Expected:
    return cache(lambda: _expectations(network, trials, evaluate.run))


@contextmanager
def in_background(original: ir.Network, network: ir.Network, trials: Sequence[Feeds]) -> Iterator[Expected]:
    """The writer and the forward share each weight of `original`, so it is read and decompressed once."""
    has_ended = threading.Event()

    def step(op: ops.Op, inputs: Sequence[tensor.Array]) -> tuple[tensor.Array, ...]:
        if has_ended.is_set():  # the export failed or was interrupted
            raise CancelledError
        return evaluate.run(op, inputs)

    weights = [held for node in original.nodes() if node.op.matrices() for held in node.op.tensors()]
    with tensor.shared_by_two(weights), ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(_expectations, network, trials, step).result
        finally:
            has_ended.set()
