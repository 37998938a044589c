"""Finds the reading that reproduces the samples, and says which decisions they really settle."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ..adapters import decisions, errors, ir
from ..adapters.ir import ops, tensor
from ..checks.bounds import Difference, Expectation
from .candidates import Structure
from .choices import CandidateNetwork, Given, show
from .samples import Finding, Samples, Trial, match, probes
from .scoring import Effort
from .strength import weakness

_MOST_STRUCTURES = 720
_MOST_SEARCHED_ROWS = 1024  # the reading that is chosen is then held against all the rows
# The closest reading is worth naming if its error is below this share of the outputs' deviation.
_NEAR_MISS = 0.25
_BUILD_EFFORT = 1.5e5  # for each decision of a network
_Fit = tuple[Structure, tensor.Array, float]


def search(
    build_candidate: Callable[[Given], CandidateNetwork],
    view: Callable[[ir.Network], ir.Network],
    samples: Samples,
) -> Finding:
    effort = Effort()
    explorer = _Explorer(build_candidate, view, samples, effort)
    structures = list(explorer.explore(doubt_conventions=False))
    _narrow(structures, effort)
    if not _fits(structures, 1):
        more = list(explorer.explore(doubt_conventions=True))
        _narrow(more, effort)
        structures += more
    if not structures:
        raise explorer.misfits[0]
    is_partial = explorer.was_cut or effort.is_exhausted or not all(s.is_exhaustive for s in structures)
    best = min(float(np.nanmin(structure.errors)) for structure in structures)
    # A candidate that is far worse than the best is not the truth, even if it is within the bound.
    fits = _fits(structures, min(1, max(10 * best, 0.1)) if best <= 1 else 1.5 * best)
    chosen, row, _ = min(fits, key=lambda fit: (fit[2] if best > 1 else 0, *_oddness(fit, explorer.likely)))
    trial = match(samples, view(build_candidate(chosen.claims(row)).as_read.network))
    values = chosen.values(row)
    error, scale = _confirm(trial, samples, values, is_partial)
    doubted = _doubted(fits, values, trial, explorer.likely, samples.origin)
    stages = trial.network.stages
    given = {
        key: claim
        for key, claim in chosen.claims(row).items()
        if key not in doubted and chosen.candidate.answers[key].decision.stage in stages
    }
    # A reference is run on our own seeded inputs, which are as telling as any.
    spread = trial.part(slice(None, None, -(-trial.rows // _MOST_SEARCHED_ROWS)))
    weak = "" if samples.is_model else weakness(spread, doubted)
    return Finding(given, trial, error, scale, is_partial, weak)


class _Explorer:
    """Builds the structures that differ from the likely one in their open decisions, the nearest first."""

    def __init__(
        self,
        build_candidate: Callable[[Given], CandidateNetwork],
        view: Callable[[ir.Network], ir.Network],
        samples: Samples,
        effort: Effort,
    ) -> None:
        self._realise, self._view, self._samples, self._effort = build_candidate, view, samples, effort
        self._seen: set[frozenset[tuple[str, Hashable]]] = set()
        self.likely = build_candidate({})
        self.misfits: list[errors.RefusedError] = []
        self.was_cut = False

    def explore(self, doubt_conventions: bool) -> Iterator[Structure]:
        queue: deque[dict[str, Hashable]] = deque([{}])
        queued: set[frozenset[tuple[str, Hashable]]] = set()
        while queue:
            fixed = queue.popleft()
            if len(self._seen) > _MOST_STRUCTURES or (fixed and self._effort.is_exhausted):
                self.was_cut = True
                return
            candidate = self.likely
            is_new = frozenset(fixed.items()) not in self._seen
            self._seen.add(frozenset(fixed.items()))
            try:
                candidate = self._realise(
                    {k: decisions.Claim(v, decisions.Basis.SAMPLES) for k, v in fixed.items()}
                )
                self._effort.spent += _BUILD_EFFORT * len(candidate.answers)
                if is_new:
                    yield Structure(
                        fixed,
                        candidate,
                        match(self._samples, self._view(candidate.as_read.network), _MOST_SEARCHED_ROWS),
                        self._effort,
                    )
            except errors.RefusedError as error:
                if not fixed and not isinstance(error, errors.ShapeError):
                    raise
                self.misfits.append(error)
            for key, answer in candidate.answers.items():
                is_doubted = answer.is_assumed or (doubt_conventions and answer.is_open)
                if not is_doubted or key in fixed or isinstance(answer.claim.value, ops.Activation):
                    continue
                if len(queued) > _MOST_STRUCTURES:
                    break
                for option in answer.decision.alternatives():
                    changed = fixed | {key: option}
                    if option != answer.claim.value and frozenset(changed.items()) not in queued:
                        queued.add(frozenset(changed.items()))
                        queue.append(changed)


def _narrow(structures: Sequence[Structure], effort: Effort) -> None:
    """Once anything fits, one more round on the structures that do shows whether it is the only fit."""
    for number in range(3):
        fitting = {fit[0] for fit in _fits(structures, 1)}
        if fitting and number == 2:
            return
        for index, structure in enumerate(sorted(structures, key=lambda s: float(np.nanmin(s.errors)))):
            if (index and effort.is_exhausted) or (fitting and structure not in fitting):
                break
            structure.try_round(number)
            if number and not fitting and _fits([structure], 1):
                return


def _fits(structures: Sequence[Structure], bound: float) -> list[_Fit]:
    return [
        (s, s.table[i], float(s.errors[i])) for s in structures for i in np.flatnonzero(s.errors <= bound)
    ]


def _oddness(fit: _Fit, likely: CandidateNetwork) -> tuple[bool, int, int, float]:
    """The likely reading comes first, and then the simplest."""
    structure, row, error = fit
    changes = sum(
        key in likely.answers and likely.answers[key].claim.value != value
        for key, value in structure.values(row).items()
    )
    return changes > 0, len(set(row[: len(structure.hidden)].tolist())), changes, error


def _confirm(
    trial: Trial, samples: Samples, values: Mapping[str, Hashable], is_partial: bool
) -> tuple[float, float]:
    """Hold the chosen reading against all the samples, at the bound that every check uses.

    The result is the largest error, and the most that the bound was widened.
    """
    ports, size = trial.network.outputs, trial.rows_at_once
    error, scale = 0.0, 1.0
    for start in range(0, trial.rows, size):
        part = trial.part(slice(start, start + size))
        try:
            expectation = Expectation(trial.network, [port.value for port in ports], part.inputs)
        except (IndexError, ValueError) as cause:
            raise errors.ShapeError(
                f"the inputs in {samples.origin} do not fit the network ({cause}). Record them again."
            ) from cause
        differences = {port.name: expectation.compare(port.value, part.outputs[port.name]) for port in ports}
        name, worst = max(differences.items(), key=lambda item: item[1].excess)
        if worst.excess > 1:
            is_near = 0 < worst.error <= _NEAR_MISS * part.outputs[name].std()
            miss = _miss(name, worst, start, samples.origin)
            raise errors.CheckError(_nothing_fits(miss, is_near, samples.origin, values, is_partial))
        error = max(error, *(difference.error for difference in differences.values()))
        scale = max(scale, expectation.scale)
    return error, scale


def _miss(name: str, worst: Difference, first_row: int, origin: str) -> str:
    place = [first_row + worst.place[1], *worst.place[2:]] if len(worst.place) > 1 else []
    size = f"has an error of {worst.error:.3g}" if worst.error else "chooses differently"
    return f"{size}: it gives {worst.wanted:.7g} for {name}{place}, where {origin} has {worst.got:.7g}"


def _nothing_fits(
    miss: str, is_near: bool, origin: str, values: Mapping[str, Hashable], is_partial: bool
) -> str:
    """Far from the truth, the closest activations are noise, and naming them would mislead."""
    chosen = [show(value) for value in values.values() if isinstance(value, ops.Activation)]
    parts = [f"activations {', '.join(chosen)}"] if chosen else []
    parts += [show(values[key]) for key in ("wiring", "norm_placement") if key in values]
    partial = " (the search was partial)" if is_partial else ""
    closest = f"The closest ({'; '.join(parts)})" if parts and is_near else "The closest"
    advice = "Check that it is this checkpoint's model, in evaluation mode."
    if decisions.FORWARD in values:
        advice += (
            " If so, the forward does more than chain the layers: it may "
            "have a skip connection, or scale its "
            "input (as by 1/255) or its output. Give its code with --model FILE.py:EXPRESSION, or describe "
            "it with --spec."
        )
    else:
        advice += " If so, look for a step round the network, such as scaling of its input or its output."
    return f"no network tried with these weights reproduces {origin}{partial}. {closest} {miss}. {advice}"


def _doubted(
    fits: Sequence[_Fit], values: Mapping[str, Hashable], trial: Trial, likely: CandidateNetwork, origin: str
) -> dict[str, Hashable]:
    """The decisions on which another fit, one that computes a different function, has another answer."""
    if len(fits) == 1:
        return {}
    probed = probes(trial)
    doubted: dict[str, Hashable] = {}
    for structure in dict.fromkeys(fit[0] for fit in fits):
        table = np.array([row for own, row, _ in fits if own is structure])
        scorer = structure.scorer_for(replace(structure.trial, inputs=probed.inputs, outputs=probed.outputs))
        for row in table[scorer.errors(table, rows=16) > 1]:
            rival = structure.values(row)
            doubted |= {key: rival.get(key) for key, value in values.items() if rival.get(key) != value}
    for key, rival_value in doubted.items():
        answer = likely.answers.get(key)
        if answer is None or answer.claim.problem or answer.claim.value != values[key]:
            raise errors.RefusedError(
                f"{origin} fits several networks that compute different things: the {key.replace('_', ' ')} "
                f"could be {show(values[key])} or {show(rival_value)}. "
                "Record more varied samples, of raw outputs, or set --activation, --model or --spec."
            )
    return doubted
