"""A trainer's normaliser and action mapping, round layers that were traced from the user's code.

Both come from the trainer's own reader, which is given those layers in the place of its network.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ... import ir
from ...decisions import Basis, Choose, Decision, T, first_claim
from ...errors import RefusedError
from ...formats.weights.layers import Weights
from ...formats.weights.names import last_part, role
from ...ir import evaluate, ops, shapes
from ...ir.passes import lowering
from ...ir.tensor import Array
from ...reading import Reading, Request
from ...spec.document import Input, Spec
from ...wiring.assemble import NetworkAsRead
from . import outside


class _Frame(Struct, frozen=True):
    """A whole policy whose `logits` are a bare input. `prepared` has what each port of the layers gets."""

    whole: ir.Network
    logits: ir.Value
    prepared: Mapping[str, ir.Value]


def framed(
    bare: Reading, read: Callable[[Request], Reading], request: Request, *, may_normalise: bool
) -> Reading:
    """`bare` doubts whatever it lacks. Each doubt stays, unless the trainer's step surely belongs there."""
    doubts: list[Decision[object]] = []
    asked: list[Decision[object]] = []
    try:
        first = bare.build(partial(_noting, doubts))
        network = first.network
        if network.policy.heads or not _is_the_policy(network, bare, request):
            return bare
        trial = _frame(network, read, request, partial(_noting, asked))
    except RefusedError:
        return bare
    lacks_normaliser = may_normalise and any(each.code == "normalizer" for each in doubts)
    normalises = lacks_normaliser and _can_normalise(network, trial)
    is_certain = not any(_is_assumed(each) for each in asked if each.stage != "value")
    acts = is_certain and bool(trial.whole.policy.heads) and _gives_raw_scores(first, bare.weights)
    if not (normalises or acts):
        return bare
    lifted = {"normalizer": normalises, "action_settings": acts}
    stages = {"observation": normalises, "network": normalises, "action": acts}

    def build(choose: Choose) -> NetworkAsRead:
        as_read = bare.build(partial(_only, choose, lambda each: not lifted.get(each.code)))
        frame = _frame(as_read.network, read, request, partial(_only, choose, lambda x: stages.get(x.stage)))
        network = _behind(as_read.network, frame) if normalises else as_read.network
        network = _with_action(network, frame) if acts else network
        notes = [x for x in frame.whole.notes if stages.get(x.stage) and x not in network.notes]
        own = list(as_read.network.default)  # a spec has the layers alone
        return replace(
            as_read,
            network=replace(network, notes=(*network.notes, *notes)),
            annotate=lambda spec: replace(as_read.annotate(spec), outputs=own),
        )

    return replace(bare, build=build, preprocess=partial(_prepare, trial) if normalises else bare.preprocess)


def _noting(noted: list[Decision[object]], decision: Decision[T]) -> T:
    noted.append(decision)
    return first_claim(decision) if decision.claims else next(iter(decision.alternatives()))


def _is_assumed(decision: Decision[object]) -> bool:
    return all(claim.basis >= Basis.DEFAULT for claim in decision.claims)


def _only(choose: Choose, is_asked: Callable[[Decision[T]], object], decision: Decision[T]) -> T:
    return choose(decision) if is_asked(decision) else _noting([], decision)


def _is_the_policy(network: ir.Network, bare: Reading, request: Request) -> bool:
    """As against its critic, or a part that --weights names."""
    logits = network.output("logits")
    if logits is None or not all(shapes.is_known(port.value.row) for port in network.inputs):
        return False
    last = [name for tensor in ir.weights_of(logits.value.node) for name in tensor.origins]
    whose = {role(bare.weights.chosen), *map(role, last)}
    return "critic" not in whose and (not request.weights or role(last_part(bare.weights.chosen)) == "actor")


def _gives_raw_scores(as_read: NetworkAsRead, weights: Weights) -> bool:
    """Not those of a hidden layer. After a tanh or a clip, a second mapping could be one too many."""
    [logits] = (port.value for port in as_read.network.outputs if port.name == "logits")
    unused = [weights.tensors[path] for path in as_read.left_out if role(path) in ("actor", "shared")]
    read_widths = [x.shape[weights.framework.out_first] for x in unused if x.ndim == 2]
    return isinstance(logits.op, ops.Dense) and logits.shape[-1] not in read_widths


def _frame(
    network: ir.Network, read: Callable[[Request], Reading], request: Request, choose: Choose
) -> _Frame:
    [port] = (port for port in network.outputs if port.name == "logits")
    logits, prepared = ir.apply(ops.Input(port.value.shape)), {}

    def layers(inputs: Mapping[str, ir.Value]) -> ir.Value:
        prepared.update({x.name: inputs[x.name] for x in network.inputs if x.name in inputs})
        return logits

    declared = {
        x.name: Input([ir.BATCH.text, *shapes.known(x.value.row)], x.value.dtype) for x in network.inputs
    }
    own = replace(request, spec=Spec(inputs={**declared}, layers=[]), layers=layers, weights=None)
    return _Frame(read(own).build(choose).network, logits, prepared)


def _can_normalise(network: ir.Network, frame: _Frame) -> bool:
    """Whether each input has its place, and the layers do not have the statistics already."""
    given = {name: (x.row, x.dtype) for name, x in frame.prepared.items()}
    if given != {port.name: (port.value.row, port.value.dtype) for port in network.inputs}:
        return False
    steps = [node for node in ir.order(frame.prepared.values()) if ir.is_step(node)]
    statistics = [x.exact() for node in steps for x in ir.weights_of(node) if x.origins]
    forms = [form for x in statistics for form in (x, 1 / np.where(x == 0, 1, x))]
    return bool(steps) and not outside.holds(network, forms)


def _behind(network: ir.Network, frame: _Frame) -> ir.Network:
    swaps = {port.value: frame.prepared[port.name] for port in network.inputs}
    return replace(ir.rewrite(network, swaps), inputs=_observations(frame))


def _observations(frame: _Frame) -> tuple[ir.Port, ...]:
    read = set(ir.order(frame.prepared.values()))
    return tuple(port for port in frame.whole.inputs if port.value.node in read)


def _with_action(network: ir.Network, frame: _Frame) -> ir.Network:
    [logits] = (port.value for port in network.outputs if port.name == "logits")
    whole = ir.rewrite(frame.whole, {frame.logits: logits})
    actions = tuple(port for port in whole.outputs if port.stage == "action")
    others = [name for name in network.default if name != "logits"]
    return replace(
        network,
        outputs=(*actions, *network.outputs),
        default=("action", *others),
        policy=replace(whole.policy, bare_input=None),
    )


def _prepare(frame: _Frame, feeds: dict[str, Array]) -> dict[str, Array]:
    """For the real model. The feeds have a first axis for the time."""
    ports, wanted = _observations(frame), lowering.lowered(list(frame.prepared.values()))
    steps = [
        evaluate.compute(wanted, {x.value: feeds[x.name][t] for x in ports})
        for t in range(len(feeds[ports[0].name]))
    ]
    return feeds | {name: np.stack(each) for name, *each in zip(frame.prepared, *steps, strict=True)}
