"""Which values are checked, and their float64 answers, which a large model computes while it is written."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ..adapters import ir
from ..adapters.ir import evaluate, ops, shapes, sizes, tensor
from ..adapters.ir.passes import rows
from . import domains, extremes, inputs, sizing
from .bounds import Expectation
from .rollout import Feeds
from .sharing import shared_by_two

_COSTLY = 100_000_000  # multiplications for each row
_COSTLY_ROWS = 2
_OPEN_SIZE = 16
_FAR_FROM_ZERO = 1e6


class Trial(NamedTuple):
    """Inputs to check a graph on.

    On `large integers`, only what is computed from integers alone is judged. `far from zero` shows whether
    it matters that some step of a float64 graph is computed in float32. At `edges`, a row is judged only if
    the graph has an answer for it.
    """

    feeds: Feeds
    kind: Literal["usual", "edges", "large integers", "far from zero"] = "usual"


class Expected(NamedTuple):
    """`trials` and `all` wait for their work, if that is under way on another thread.

    The first trial has the inputs of the test vectors. Once the forward `has_run`, it keeps no weight in
    memory. Setting `has_ended` stops the work.
    """

    trials: Callable[[], list[Trial]]
    all: Callable[[], list[Expectation]]
    has_run: threading.Event
    has_ended: threading.Event


class _Forward:
    """The trials of a graph, and their answers. `known` are the user's own inputs."""

    def __init__(
        self, graph: ir.Graph, batch_size: int | None, known: Feeds | None, step: evaluate.Step = evaluate.run
    ) -> None:
        self._graph, self._batch_size, self._known, self._step = graph, batch_size, known, step
        outputs = [port.value for port in graph.all_outputs]
        self._values = [*outputs, *hidden_values(graph), *integer_values(graph)]
        self._expectations: list[Expectation] = []
        self.has_run = threading.Event()

    def trials(self) -> list[Trial]:
        usual = [self._within_domain(feeds) for feeds in _drawn(self._graph, self._batch_size)]
        return _trials(self._graph, usual, self._known)

    def _within_domain(self, drawn: Feeds) -> Feeds:
        """The run that shows some inputs to suit the graph also gives their answers."""
        last: list[Expectation] = []

        def answer(feeds: Feeds) -> dict[ir.Value, tensor.Array]:
            last[:] = [self._run(self._values, Trial(feeds))]
            return last[0].answers

        feeds = domains.within(self._graph, drawn, self._known, answer)
        self._expectations += [each for each in last if each.feeds is feeds]
        return feeds

    def answer(self, trial: Trial) -> Expectation:
        if found := next((each for each in self._expectations if each.feeds is trial.feeds), None):
            return found
        values = integer_values(self._graph) if trial.kind == "large integers" else self._values
        self._expectations.append(self._run(values, trial))
        return self._expectations[-1]

    def _run(self, values: Sequence[ir.Value], trial: Trial) -> Expectation:
        expectation = Expectation(self._graph, values, trial.feeds, self._step, trial.kind == "edges")
        self.has_run.set()
        return expectation


def _drawn(graph: ir.Graph, batch_size: int | None) -> list[Feeds]:
    if not batch_size or rows.is_rowwise(graph):
        return inputs.at_each_size(graph)
    choices = (numbers | {ir.BATCH.text: batch_size} for numbers in sizing.to_check(graph))
    return [inputs.drawn(graph, numbers=numbers) for numbers in choices]


def _trials(graph: ir.Graph, usual: list[Feeds], known: Feeds | None) -> list[Trial]:
    found = [Trial(feeds) for feeds in (*usual, known) if feeds]
    few = {"most_rows": _COSTLY_ROWS} if is_costly(graph) else {}
    if edges := extremes.at_edges(graph, usual[0], **few):
        found.append(Trial(edges, "edges"))
    if _integer_arithmetic(graph) and (large := extremes.with_large_integers(graph, usual[-1])):
        found.append(Trial(large, "large integers"))
    if any(
        node.op.needs_float32 and node.results[0].dtype == "float64"
        for node in filter(ir.is_step, graph.nodes())
    ):
        moved = {name: x + _FAR_FROM_ZERO for name, x in usual[-1].items() if x.dtype == "float64"}
        found += [Trial(usual[-1] | moved, "far from zero")] if moved else []
    return found


def hidden_values(graph: ir.Graph) -> list[ir.Value]:
    """Values that a saturated output could hide: those before an argmax, a clip or the last squashing."""
    found = [node.inputs[0] for node in filter(ir.is_step, graph.nodes()) if node.op.hides_input]
    for value in (port.value for port in graph.outputs):
        if isinstance(value.op, ops.Compare):
            found.append(value.node.inputs[0])
        while (
            len(varying := [x for x in value.node.inputs if not x.constant]) == 1 and not value.op.matrices()
        ):
            if isinstance(value.op, ops.Activation) and value.op.kind != "identity":
                found.append(varying[0])
            value = varying[0]
    return _comparable(graph, found)


def integer_values(graph: ir.Graph) -> list[ir.Value]:
    """Those that are judged on large integers."""
    return _comparable(graph, _integer_arithmetic(graph))


def _comparable(graph: ir.Graph, values: Sequence[ir.Value]) -> list[ir.Value]:
    """The computed ones that have their rows where the outputs do."""
    is_rowwise = rows.is_rowwise(graph)
    return [
        x for x in dict.fromkeys(values) if ir.is_step(x.node) and (rows.is_batch_first(x) or not is_rowwise)
    ]


def _integer_arithmetic(graph: ir.Graph) -> list[ir.Value]:
    """The results of arithmetic on integers that no float went into."""
    exact: dict[ir.Value, None] = {}
    for node in graph.nodes():
        y = node.results[0]
        if y.constant or (not y.is_float and all(x in exact for x in node.inputs)):
            exact[y] = None
    return [y for y in exact if isinstance(y.op, ops.Combine | ops.Compare | ops.Reduce) and not y.constant]


def is_costly(graph: ir.Graph) -> bool:
    """Whether a row takes so many multiplications that they are most of an export's time."""
    terms = 0
    for node in filter(ir.is_step, graph.nodes()):
        if node.op.matrices():
            given = [
                tuple(_OPEN_SIZE if isinstance(n, sizes.Dim) else n for n in x.shape) for x in node.inputs
            ]
            terms += node.op.terms(*given) * shapes.count(node.results[0].shape, _OPEN_SIZE)
    return terms > _COSTLY


def at_once(graph: ir.Graph, batch_size: int | None, known: Feeds | None) -> Expected:
    forward = _Forward(graph, batch_size, known)
    trials = forward.trials()
    expectations = list(map(forward.answer, trials))
    return Expected(lambda: trials, lambda: expectations, forward.has_run, threading.Event())


@contextmanager
def in_background(
    original: ir.Graph, graph: ir.Graph, batch_size: int | None, known: Feeds | None
) -> Iterator[Expected]:
    """The writer and the forward share each weight of `original`, so it is read and decompressed once."""
    has_ended = threading.Event()

    def step(
        node: ir.Node, arrays: Sequence[tensor.Array], numbers: Mapping[str, int]
    ) -> tuple[tensor.Array, ...]:
        if has_ended.is_set():  # the export failed or was interrupted
            raise CancelledError
        return evaluate.run(node, arrays, numbers)

    weights = [x for node in original.nodes() if node.op.matrices() for x in ir.weights_of(node)]
    forward = _Forward(graph, batch_size, known, step)
    with shared_by_two(list(dict.fromkeys(weights))), ThreadPoolExecutor(1) as thread:
        try:
            trials = thread.submit(forward.trials)
            every = thread.submit(lambda: list(map(forward.answer, trials.result())))
            every.add_done_callback(lambda _: forward.has_run.set())  # also if it fails
            yield Expected(trials.result, every.result, forward.has_run, has_ended)
        finally:
            has_ended.set()
