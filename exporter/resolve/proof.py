"""Holds a reading against the real model, on usual and extreme inputs. They agree, or the export fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import evaluate, shapes, tensor
from ..adapters.ir.passes import rows, sizing as size_analysis
from ..checks import inputs, sizing
from ..checks.bounds import LARGEST, Expectation
from ..checks.rollout import rollout
from ..options import Options
from . import evidence
from .samples import Finding, Samples, Trial
from .settling import SettledNetwork, resolve

if TYPE_CHECKING:
    from ..adapters import live

# Seeded inputs are also tried at these scales, where a clip or an epsilon shows.
_MAGNITUDES = (0.01, 20, 500)
_MOST_EXAMPLE_ROWS = 256
_CALLS = 4
_REFERENCE = "the reference model"
_UNSEEN = (
    "Its forward may do something that a trace cannot see, such as drawing random numbers outside its "
    "framework, or keeping a value from one call to the next. If it does not, please report this."
)
_UNREAD = (
    "Its forward does more than was read, such as a clip that usual inputs do not reach. If that is ReLU6, "
    f"add --activation relu6. {errors.WRITE_A_SPEC}"
)


def resolve_traced(traced: live.Traced, options: Options, samples: Samples | None) -> SettledNetwork:
    lenient = replace(options, activation=(), require=None)
    settled = resolve(traced.reading, lenient, (lambda network: samples) if samples else None)
    whole = settled.as_read.network
    names = set(options.outputs or whole.default)
    if options.actions and not whole.output("action"):
        names.add("logits")  # the action is made from them
    wanted = [port for port in whole.outputs if port.name in names]
    network = ir.keep_only(whole, whole.outputs if options.target else wanted)
    finding = hold_against(traced.name, traced.reference, network, traced.examples(network))
    if not inputs.is_recurrent(network):
        _hold_over_time(traced, network)
    verdict = evidence.Verdict("guessed" if settled.assumptions else "model", settled.assumptions, ())
    evidence.enforce(verdict, options.require)
    origin = Samples(traced.name, {}, is_model=True)
    warnings = list(settled.warnings)
    if options.activation:
        warnings.append(f"activation= has no effect, as {traced.name} was traced with its own activations")
    return replace(settled, evidence=verdict.evidence, samples=origin, finding=finding, warnings=warnings)


def resolve_by_reference(
    read: reading.Reading, options: Options, reference: reading.Reference, examples: Sequence[tensor.Array]
) -> SettledNetwork:
    """Settle what the weights leave open by the reference's answers, and then hold the result against it."""
    settled = resolve(read, options, partial(_answers, reference))
    if settled.finding:
        network = settled.finding.trial.network
        hold_against(_REFERENCE, reference, network, _as_feeds(examples, network), _UNREAD)
    return settled


def _answers(reference: reading.Reference, network: ir.Network) -> Samples:
    answering = ir.keep_only(
        network, [port for port in network.outputs if port.stage != "value"] or network.outputs
    )
    feeds = inputs.seeded(answering, seed=1)
    arrays = feeds | reference(replace(answering, outputs=network.outputs), feeds)
    has_time = inputs.is_recurrent(answering)
    return Samples(_REFERENCE, {name: x if has_time else x[0] for name, x in arrays.items()}, is_model=True)


def _as_feeds(examples: Sequence[tensor.Array], network: ir.Network) -> inputs.Feeds:
    """The user's examples as one step, if they are of the network's inputs."""
    if len(examples) != len(network.inputs) or len({len(x) for x in examples}) != 1:
        return {}
    pairs = list(zip(network.inputs, examples, strict=True))
    if not all(port.value.rank == x.ndim and shapes.admits(port.value.shape, x.shape) for port, x in pairs):
        return {}
    return {port.name: x[None].astype(port.value.dtype) for port, x in pairs}


def _hold_over_time(traced: live.Traced, network: ir.Network) -> None:
    """A graph without state is right only if the model's earlier calls do not bear on its later ones."""
    calls = [inputs.seeded(network, seed, most_rows=2) for seed in range(2, 2 + _CALLS)]
    feeds = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
    if trial := _trial(traced.reference, network, feeds):
        _compare(traced.name, trial, _UNSEEN, is_extreme=False)


def hold_against(
    name: str,
    reference: reading.Reference,
    network: ir.Network,
    examples: inputs.Feeds,
    remedy: str = _UNSEEN,
) -> Finding:
    """Compare on the user's examples and on seeded inputs. The finding's trial is the first of those."""
    first, *others = inputs.at_each_size(network, seed=1)
    usual = [_first_rows(network, examples, _MOST_EXAMPLE_ROWS), first] if examples else [first]
    tried = [_trial(reference, network, feeds) for feeds in usual]
    tried += [_trial_if_taken(reference, network, feeds) for feeds in others]
    if not (trials := [trial for trial in tried if trial]):
        raise errors.RefusedError(
            f"{name} gives NaN or overflows on every input that was tried, so nothing could be compared. "
            "Give inputs that it can take, with --expect or example_inputs=."
        )
    results = [_compare(name, trial, remedy, is_extreme=False) for trial in trials]
    for feeds in _extremes(network, first):
        if trial := _trial_if_taken(reference, network, feeds):
            _compare(name, trial, remedy, is_extreme=True)
    error, scale = np.max(results, 0)
    return Finding({}, trials[0], float(error), float(scale), is_partial=False, weakness="")


def _extremes(network: ir.Network, seeded: inputs.Feeds) -> Iterator[inputs.Feeds]:
    """The lowest sizes, large integers, and floats at other scales."""
    for numbers in _lowest_sizes(network):
        yield inputs.seeded(network, seed=1, numbers=numbers, most_rows=2)
    if large := inputs.with_large_integers(network, seeded):
        yield large
    few = _first_rows(network, seeded, max(2, next(iter(seeded.values())).shape[1] // 4))
    scaled = [port for port, x in seeded.items() if x.dtype.kind == "f" and not np.isin(x, (0, 1)).all()]
    for magnitude in _MAGNITUDES if scaled else ():
        yield few | {port: few[port] * np.float32(magnitude) for port in scaled}


def _lowest_sizes(network: ir.Network) -> Iterator[sizing.Numbers]:
    """Each open size in turn at the least number that the graph holds for."""
    usual, conditions = sizing.to_check(network)[0], size_analysis.conditions(network)
    for name, size in size_analysis.of_inputs(network).items():
        if name == ir.BATCH.text:
            yield usual | {name: sizing.rows_for(network, usual, 1)}
        elif name in usual:
            options = (usual | {name: n} for n in range(int(size.low), usual[name]))
            yield from islice((x for x in options if sizing.hold(conditions, x)), 1)


def _first_rows(network: ir.Network, feeds: inputs.Feeds, count: int) -> inputs.Feeds:
    return {name: x[:, :count] for name, x in feeds.items()} if rows.is_rowwise(network) else feeds


def _trial_if_taken(reference: reading.Reference, network: ir.Network, feeds: inputs.Feeds) -> Trial | None:
    try:
        return _trial(reference, network, feeds)
    except errors.RefusedError:  # the model itself rejects such inputs
        return None


def _trial(reference: reading.Reference, network: ir.Network, feeds: inputs.Feeds) -> Trial | None:
    """Without the rows for which the model has no answer. A masked score of -inf is an answer."""
    answers, outputs = reference(network, feeds), {}
    for port in network.outputs:
        y = answers[port.name]
        # A critic may give [batch] for a port of [batch, 1].
        is_whole = y.ndim == 1 + port.value.rank
        outputs[port.name] = y if is_whole else y.reshape(*y.shape[:2], *[1] * len(port.value.row))
    defined = [y.astype(np.float64) < LARGEST for y in outputs.values()]
    if all(each.all() for each in defined):
        return Trial(network, feeds, outputs)
    if not rows.is_rowwise(network):
        return None
    is_kept = np.all([each.swapaxes(0, 1).reshape(each.shape[1], -1).all(1) for each in defined], 0)
    feeds, outputs = ({name: x[:, is_kept] for name, x in side.items()} for side in (feeds, outputs))
    return Trial(network, feeds, outputs) if is_kept.any() else None


def _is_rounding(expectation: Expectation, trial: Trial, value: ir.Value) -> bool:
    """Far from its usual inputs, float32 alone may decide an answer, as it does the order of tiny scores."""

    def rounded(
        node: ir.Node, arrays: Sequence[tensor.Array], numbers: Mapping[str, int]
    ) -> tuple[tensor.Array, ...]:
        return tuple(
            y.astype(node.results[0].dtype).astype(y.dtype) for y in evaluate.run(node, arrays, numbers)
        )

    with np.errstate(all="ignore"):
        if expectation.is_unstable(value):
            return True
        return (
            expectation.compare(value, rollout(trial.network, [value], trial.inputs, rounded)[value]).excess
            > 1
        )


def _compare(name: str, trial: Trial, remedy: str, *, is_extreme: bool) -> tuple[float, float]:
    """The largest error, and the most that the bound was widened."""
    ports = trial.network.outputs
    with np.errstate(all="ignore"):
        expectation = Expectation(trial.network, [port.value for port in ports], trial.inputs)
        differences = {x: expectation.compare(x.value, trial.outputs[x.name]) for x in ports}
    for port, worst in differences.items():
        if worst.excess > 1 and not (is_extreme and _is_rounding(expectation, trial, port.value)):
            largest = max(float(np.abs(x.astype(np.float64)).max()) for x in trial.inputs.values())
            given = " and ".join(shapes.show(x.shape[1:]) for x in trial.inputs.values())
            raise errors.CheckError(
                f"{name} gives {worst.got:.7g} for {port.name}{list(worst.place[1:])}, where its reading "
                f"gives {worst.wanted:.7g}, on inputs of up to {largest:.3g} in {given}. {remedy}"
            )
    return max(worst.error for worst in differences.values()), expectation.scale
