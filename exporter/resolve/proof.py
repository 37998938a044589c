"""Holds a reading against the real model, on usual and extreme inputs. They agree, or the export fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import shapes, tensor
from ..adapters.ir.passes import rows, sizing as size_analysis
from ..checks import domains, extremes, inputs, sizing
from ..checks.bounds import Expectation
from ..checks.rollout import first_rows
from ..options import Options
from . import evidence
from .samples import Finding, Samples, Trial
from .settling import SettledNetwork, resolve

if TYPE_CHECKING:
    from ..adapters import live

# Seeded inputs are also tried at these scales, where a clip or an epsilon shows.
_MAGNITUDES = (0.01, 20, 500)
_MOST_EXAMPLE_ROWS = 256
_MOST_SINGLE_ROWS = 32
_CALLS = 4
_REFERENCE = "the reference model"
_UNSEEN = (
    "Its answer may hang on a tie, as the indices of equal scores do. Or its forward may do something that a "
    "trace cannot see, such as drawing random numbers outside its framework, or keeping a value from one "
    "call to the next. If neither is so, please report this."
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
    if not names <= traced.outputs or options.actions:
        names.add("logits")  # the action is made from them
    own = [port for port in whole.outputs if port.name in traced.outputs]
    network = ir.keep_only(whole, own if options.target else [port for port in own if port.name in names])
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
    known = traced.examples(network)
    calls = [inputs.seeded(network, seed, most_rows=2, known=known) for seed in range(2, 2 + _CALLS)]
    calls = [call for call in calls if all(x.shape == calls[0][name].shape for name, x in call.items())]
    feeds = {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}
    trial = _trial_if_taken(traced.reference, network, feeds)
    if not trial and known:
        trial = _trial(traced.reference, network, {name: x.repeat(_CALLS, 0) for name, x in known.items()})
    if trial:
        _compare(traced.name, traced.reference, trial, _UNSEEN, is_extreme=False)


def hold_against(
    name: str,
    reference: reading.Reference,
    network: ir.Network,
    examples: inputs.Feeds,
    remedy: str = _UNSEEN,
) -> Finding:
    """Compare on the user's examples and on seeded inputs. The finding's trial is the first of those."""
    known = first_rows(network, examples, _MOST_EXAMPLE_ROWS)
    first, *others = (domains.within(network, x, known) for x in inputs.at_each_size(network, seed=1))
    tried = [_trial(reference, network, known)] if known else []
    tried += [_trial_if_taken(reference, network, feeds) for feeds in (first, *others)]
    if not (trials := [trial for trial in tried if trial]):
        _trial(reference, network, first)  # for the model's own error, if that was the cause
        raise errors.RefusedError(
            f"{name} gives NaN or overflows on every input that was tried, so nothing could be compared. "
            "Give inputs that it can take, with --expect or example_inputs=."
        )
    results = [_compare(name, reference, trial, remedy, is_extreme=False) for trial in trials]
    # Rows that the model is known to take, such as sentences with their end token, are the better start.
    start = first if tried[bool(known)] else trials[0].inputs
    for feeds in _extremes(network, start, known):
        is_defined = domains.can_run(network, feeds) and domains.has_finite_grids(network, feeds)
        if is_defined and (trial := _trial_if_taken(reference, network, feeds)):
            _compare(name, reference, trial, remedy, is_extreme=True)
    error, scale = np.max(results, 0)
    return Finding({}, trials[0], float(error), float(scale), is_partial=False, weakness="")


def _extremes(network: ir.Network, seeded: inputs.Feeds, known: inputs.Feeds) -> Iterator[inputs.Feeds]:
    """The lowest sizes, edges, large integers, and floats at other scales.

    At those, a loop might never end.
    """
    for numbers in _lowest_sizes(network):
        yield inputs.seeded(network, seed=1, numbers=numbers, most_rows=2, known=known)
    yield from filter(
        None, (extremes.at_edges(network, seeded), extremes.with_large_integers(network, seeded))
    )
    few = first_rows(network, seeded, max(2, next(iter(seeded.values())).shape[1] // 4))
    scaled = [port for port, x in seeded.items() if x.dtype.kind == "f" and not np.isin(x, (0, 1)).all()]
    for magnitude in _MAGNITUDES if scaled and not domains.has_while(network) else ():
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


def _trial_if_taken(reference: reading.Reference, network: ir.Network, feeds: inputs.Feeds) -> Trial | None:
    """Of invented inputs, which the model may reject. It may take some of the rows, each by itself."""
    with suppress(errors.RefusedError):
        return _trial(reference, network, feeds)
    count = next(iter(feeds.values())).shape[1] if rows.is_rowwise(network) else 0
    taken: list[Trial] = []
    for row in range(min(count, _MOST_SINGLE_ROWS) if count > 1 else 0):
        with suppress(errors.RefusedError):
            taken += filter(
                None, [_trial(reference, network, {name: x[:, [row]] for name, x in feeds.items()})]
            )
    if not taken:
        return None
    return Trial(network, _joined([x.inputs for x in taken]), _joined([x.outputs for x in taken]))


def _joined(parts: Sequence[Mapping[str, tensor.Array]]) -> inputs.Feeds:
    return {name: np.concatenate([part[name] for part in parts], 1) for name in parts[0]}


def _trial(reference: reading.Reference, network: ir.Network, feeds: inputs.Feeds) -> Trial | None:
    """Without the rows for which the model has no answer. A masked score of -inf is an answer."""
    answers, outputs = reference(network, feeds), {}
    for port in network.outputs:
        y = answers[port.name]
        # A critic may give [batch] for a port of [batch, 1].
        is_whole = y.ndim == 1 + port.value.rank
        outputs[port.name] = y if is_whole else y.reshape(*y.shape[:2], *[1] * len(port.value.row))
    defined = [y.astype(np.float64) < domains.LARGEST for y in outputs.values()]
    if all(each.all() for each in defined):
        return Trial(network, feeds, outputs)
    if not rows.is_rowwise(network):
        return None
    is_kept = np.all([domains.by_row(each).all(1) for each in defined], 0)
    feeds, outputs = ({name: x[:, is_kept] for name, x in side.items()} for side in (feeds, outputs))
    return Trial(network, feeds, outputs) if is_kept.any() else None


def _compare(
    name: str, reference: reading.Reference, trial: Trial, remedy: str, *, is_extreme: bool
) -> tuple[float, float]:
    """The largest error, and the most that the bound was widened."""
    ports = trial.network.outputs
    with np.errstate(all="ignore"):
        expectation = Expectation(
            trial.network, [x.value for x in ports], trial.inputs, is_extreme=is_extreme
        )
        differences = {x: expectation.compare(x.value, trial.outputs[x.name]) for x in ports}
    for port, worst in differences.items():
        if worst.excess > 1:
            from .first_difference import first_difference

            largest = max(float(np.abs(x.astype(np.float64)).max()) for x in trial.inputs.values())
            given = " and ".join(shapes.show(x.shape[1:]) for x in trial.inputs.values())
            is_of_one_row = rows.is_rowwise(trial.network) and len(worst.place) > 1
            picked = list(worst.place[1:2]) if is_of_one_row else slice(None)
            layer = first_difference(
                reference, trial.network, {key: x[:, picked] for key, x in trial.inputs.items()}
            )
            raise errors.CheckError(
                f"{name} gives {worst.got:.7g} for {port.name}{list(worst.place[1:])}, where the export "
                f"gives {worst.wanted:.7g}, on inputs of up to {largest:.3g} in {given}. {layer}{remedy}"
            )
    return max(worst.error for worst in differences.values()), expectation.scale
