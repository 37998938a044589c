"""Keeps invented inputs to those that a model can take. What only they would cause is no fault of its."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..adapters import errors, ir
from ..adapters.ir import forward, ops, sizes, tensor
from ..adapters.ir.passes import rows as row_analysis
from .rollout import Feeds, rollout

# Beyond this, sums on the way overflow float32. A mask may be more negative still.
LARGEST = 1e30
_SMALL_CONSTANT = 1 << 16
_FEWEST_ROWS = 0.25  # as a share of those that were drawn

Answer = Callable[[Feeds], Mapping[ir.Value, tensor.Array]]
Change = Callable[[tensor.Array], tensor.Array]
# For roots and logarithms, arcsines, logits, acosh and long products.
_OF_FLOATS: tuple[Change, ...] = (
    np.asarray,
    np.abs,
    lambda x: x / (1 + np.abs(x)),
    lambda x: np.abs(x) / (1 + np.abs(x)),
    lambda x: 1 + np.abs(x),
    lambda x: 1 + np.tanh(x) / 16,
    lambda x: x / 64,
)
# For indices and powers that are computed from them.
_OF_INTEGERS: tuple[Change, ...] = (np.asarray, lambda x: x % 4, lambda x: x % 2, np.zeros_like, np.ones_like)


def within(graph: ir.Graph, feeds: Feeds, known: Feeds | None = None, answer: Answer | None = None) -> Feeds:
    """These inputs or tamer ones, or else those that are `known` to suit the model.

    `answer` runs the whole graph, for a caller who needs its answers too.
    """
    nodes = graph.nodes()
    may_fail = any(map(_may_fail, nodes))
    outputs = [port.value for port in graph.outputs] if may_fail else []
    risky = _risky_values(nodes)
    if not outputs and not risky:
        return feeds
    if answer is None or any(isinstance(node.op, ops.Loop) for node in nodes):
        answer = partial(rollout, graph, [*outputs, *risky], step=_with_rounded_loops)
    failure = None
    for tried in _tamer(feeds):
        try:
            answers = answer(tried)
        except errors.CostlyLoopError:
            if known:
                return known
            raise
        except (IndexError, errors.EndlessError) as error:
            failure = error
            continue
        failure, sound = None, [~overflows(y, answers[y]) for y in outputs]
        if all(each.all() for each in sound):
            return tried
        if row_analysis.is_rowwise(graph):
            is_sound = np.all([by_row(each).all(1) for each in sound], 0)
            if is_sound.mean() >= _FEWEST_ROWS:
                rows = np.where(is_sound, np.arange(len(is_sound)), is_sound.argmax())
                return {name: x[:, rows] for name, x in tried.items()}
    if known or can_run(graph, feeds):
        return known or feeds
    if isinstance(failure, errors.EndlessError):
        raise failure
    raise errors.RefusedError(
        "the model computes an index that is out of range on every input that was tried, so it could not be "
        "checked. Give inputs that it takes, with --expect or example_inputs=."
    )


def can_run(graph: ir.Graph, feeds: Feeds) -> bool:
    """Whether each index is within its axis, and each loop ends."""
    try:
        if risky := _risky_values(graph.nodes()):
            rollout(graph, risky, feeds, _with_rounded_loops)
    except (IndexError, errors.EndlessError):
        return False
    return True


def has_finite_grids(graph: ir.Graph, feeds: Feeds) -> bool:
    """What an image holds at a place that is no number is left open. A height of 1 often gives one."""
    grids = [node.inputs[1] for node in graph.nodes() if isinstance(node.op, ops.GridSample)]
    return not grids or all(np.isfinite(x).all() for x in rollout(graph, grids, feeds).values())


def has_while(graph: ir.Graph) -> bool:
    return any(node.op.name == "while" for node in graph.nodes())


def _with_rounded_loops(
    node: ir.Node, arrays: Sequence[tensor.Array], numbers: Mapping[str, int]
) -> tuple[tensor.Array, ...]:
    """A loop that runs until it is within a tolerance may end in float64, and never in float32."""
    op = node.op.with_sizes(lambda size: sizes.resolve(size, numbers))
    if isinstance(op, ops.Loop) and not any(x.dtype == "float64" for x in node.inputs):
        return forward.run_loop(op, arrays, _in_float32)
    return forward.run(op, arrays)


def _in_float32(op: ops.Op, arrays: Sequence[tensor.Array]) -> Sequence[tensor.Array]:
    results = (
        forward.run_loop(op, arrays, _in_float32) if isinstance(op, ops.Loop) else forward.run(op, arrays)
    )
    with np.errstate(all="ignore"):
        return [y.astype(np.float32).astype(y.dtype) if y.dtype.kind == "f" else y for y in results]


def _tamer(feeds: Feeds) -> Iterator[Feeds]:
    kinds = {x.dtype.kind for x in feeds.values()}
    for of_integers in _OF_INTEGERS[: None if kinds & {"i", "u"} else 1]:
        for of_floats in _OF_FLOATS[: None if "f" in kinds else 1]:
            changes: dict[str, Change] = {"f": of_floats, "i": of_integers, "u": of_integers, "b": np.asarray}
            yield {name: changes[x.dtype.kind](x) for name, x in feeds.items()}


def _risky_values(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """The results of loops, and of lookups at indices that arithmetic on the inputs gives."""
    computed: set[ir.Value] = set()
    varying: set[ir.Value] = set()
    found = []
    for node in nodes:
        op = node.op
        if isinstance(op, ops.Input) or not varying.isdisjoint(node.inputs):
            varying.update(node.results)
            is_moved = op.is_exact and not (op.jumps and isinstance(op, ops.Cast))
            if not isinstance(op, ops.Ranking | ops.BestChoice) and not (
                is_moved and computed.isdisjoint(node.inputs)
            ):
                computed.update(node.results)
        indices = [x for x, rule in zip(node.inputs, op.typing, strict=False) if rule == "index"]
        if isinstance(op, ops.Loop) or not computed.isdisjoint(indices):
            found.append(node.results[0])
    return found


def _may_fail(node: ir.Node) -> bool:
    divides_by_count = isinstance(node.op, ops.Divide) and isinstance(node.inputs[1].op, ops.Cast)
    return node.op.has_limited_domain or divides_by_count or _is_mask_of_infinities(node.results[0])


def _is_mask_of_infinities(x: ir.Value) -> bool:
    is_small = x.constant and x.is_float and (x.constant.size <= _SMALL_CONSTANT or not x.constant.origins)
    return bool(is_small and x.constant and np.isinf(x.constant.read()).any())


def overflows(value: ir.Value, answers: tensor.Array) -> tensor.Array:
    """Which answers are NaN or too large.

    A score that is masked with -inf, or a huge negative, is neither.
    """
    if not value.is_float or not answers.size or -LARGEST < answers.min() <= answers.max() < LARGEST:
        return np.zeros(answers.shape, bool)
    nodes = [node for node in ir.order([value]) if not node.op.matrices()]
    fills = [getattr(node.op, "fill", 0) for node in nodes]
    held = [np.abs(x.exact()).max(initial=0) for node in nodes for x in ir.weights_of(node)]
    is_masked = any(abs(number) >= LARGEST for number in (*fills, *held))
    return ~((answers if is_masked else np.abs(answers)) < LARGEST)


def by_row(x: tensor.Array) -> tensor.Array:
    """[time, batch, ...] as [batch, entries]."""
    return x.swapaxes(0, 1).reshape(x.shape[1], -1)
