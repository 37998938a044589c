"""One way of calling a model, recorded for as many sizes as it holds for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from .... import ir
from ....decisions import Choose
from ....errors import AcrossBatchError, RefusedError, ShapeError, UnsupportedError, interpreting
from ....formats.weights.layers import Weights
from ....graphs import ends, refusals
from ....graphs.outputs import Key, Results
from ....graphs.scope import Scope
from ....graphs.torch.pt2 import Program
from ....ir import sizes
from ... import torch_objects
from .. import distributions
from ..model import DataDependentError, as_stated
from . import comparing, constants, export, limits, naming, probing
from .forward import Forward
from .library import LibraryModel

_OPEN_BATCHES = (3, 5, 7, 11, 13)  # to trace at


class Recording(Struct, frozen=True):
    """`rows` is the batch that it holds for, and `real_rows` the only one that the model takes, if any.

    `outcomes` has the key of each result, with an error if that one cannot be exported. `places` has the
    program's results in order. `paths` has the checkpoint's path for each of its tensors that is a weight.
    """

    forward: Forward
    program: Program
    rows: ir.Size
    real_rows: int | None
    arguments: Sequence[ends.Argument]
    conditions: Sequence[ir.Condition]
    outcomes: Mapping[Key, RefusedError | None]
    places: Sequence[Key]
    paths: Mapping[str, str]

    def wire(self, weights: Weights, wanted: ends.Wanted, choose: Choose) -> ends.GraphEnds:
        def run(scope: Scope, values: Sequence[ir.Value]) -> Results:
            given = dict(
                zip(self.places, self.program.run(scope, values, self.paths.get).values(), strict=True)
            )
            return {key: error or given[key] for key, error in self.outcomes.items()}

        renewed: dict[str, Key] = {x.name: x.name for x in self.arguments[len(self.forward.binding.slots) :]}
        keeps_names = isinstance(self.forward.module, LibraryModel)
        recorded = ends.Recorded(
            self.rows, self.arguments, run, self.conditions, renewed or None, keeps_names=keeps_names
        )
        try:
            with interpreting(self.program.name):
                return ends.wire(recorded, weights, choose, wanted)
        except distributions.NoActionError as error:
            raise refusals.refusal(self.program.name, error, distributions.REMEDY) from error
        except AcrossBatchError as error:
            remedy = (
                "It takes only one size of batch, so write it for any. If it takes another shape, give "
                "that with --input or example_inputs=."
            )
            raise refusals.refusal(self.program.name, error, remedy) from error
        except (UnsupportedError, ShapeError) as error:
            raise refusals.refusal(self.program.name, error) from error


class _FixedBatchError(RefusedError):
    """Its message is the place in the model's code that takes the batch's size as a number."""


class Recorder(Struct, frozen=True):
    """`intact` has the path of each key of the model's state_dict that holds the checkpoint's numbers."""

    who: str
    weights: Weights
    intact: Mapping[str, str]
    wanted: ends.Wanted

    def record(self, forward: Forward, rows: int | None) -> tuple[Recording, ends.GraphEnds]:
        """`rows` is the one batch that the model takes, or None if it takes any."""
        if rows is not None:
            return self._wired(self._at(forward, rows, rows))
        recording = None
        try:
            recording = self._at(forward, ir.BATCH, None)
            return self._wired(recording)
        except _FixedBatchError as error:
            return self._at_one_batch(forward, error.args[0])
        except RefusedError:
            outcomes = recording.outcomes.values() if recording else ()
            has_branch = any(isinstance(each, comparing.SizeError) for each in outcomes)
            if has_branch and not self.wanted.batch_size:
                raise
            # Some code runs on numbers, and not on symbols.
            with suppress(RefusedError):
                return self._at_one_batch(forward, "", has_branch=has_branch)
            raise

    def _at_one_batch(
        self, forward: Forward, place: str, has_branch: bool = False
    ) -> tuple[Recording, ends.GraphEnds]:
        """The graph is freed afterwards, which is right only if the real model answers each row by itself."""
        stated = self.wanted.batch_size
        rows = stated or (1 if probing.runs(self.who, forward, 1) else self._open_batch(forward))
        recording, wired = self._wired(self._at(forward, rows, None))
        if not wired.is_rowwise:  # the stated batch was kept
            return replace(recording, real_rows=rows), wired
        errors = self._by_batch(recording, wired, place)
        if stated and (errors or has_branch):
            only = [ir.Condition(ir.BATCH, ">=", rows), ir.Condition(ir.BATCH, "<=", rows)]
            return self._wired(replace(recording, real_rows=rows, conditions=[*recording.conditions, *only]))
        return self._wired(replace(recording, outcomes={**recording.outcomes, **errors}))

    def _by_batch(self, recording: Recording, wired: ends.GraphEnds, place: str) -> dict[Key, RefusedError]:
        axes = {
            key: wired.batch_axes.get(name, 0)
            for key, name in wired.outputs.items()
            if name in wired.net.outputs
        }
        return comparing.by_batch(self.who, recording.forward, int(recording.rows), axes, place)

    def _wired(self, recording: Recording) -> tuple[Recording, ends.GraphEnds]:
        return recording, recording.wire(self.weights, self.wanted, as_stated)

    def _open_batch(self, forward: Forward) -> int:
        """One that the model's code is unlikely to take for another of its sizes."""
        traced = probing.traced_sizes(forward)
        taken = {n for slot in forward.slots for n in slot.shape_at(traced)}
        return next((n for n in _OPEN_BATCHES if n not in taken and probing.runs(self.who, forward, n)), 7)

    def _at(self, forward: Forward, rows: ir.Size, real_rows: int | None) -> Recording:
        size = rows if isinstance(rows, int) else self._open_batch(forward)
        probed = probing.probe(self.who, forward, size)
        places = [key for key, x in probed.items() if not isinstance(x, RefusedError)]
        numbers = probing.traced_sizes(forward)
        names = [*numbers, *sizes.names(rows)]
        numbers[ir.BATCH.text] = size
        try:
            traced, paths = self._exported(forward, numbers, names)
        except DataDependentError:
            if not (answers := constants.settled(forward, size, is_open=not isinstance(rows, int))):
                raise
            traced, paths = self._exported(forward, numbers, names, answers)
        for name in (name for name in names if name in traced.fixed):
            if name == ir.BATCH.text:
                raise _FixedBatchError(traced.fixed[name])
            raise comparing.size_error(self.who, name, f"it is fixed to {numbers[name]}{traced.fixed[name]}")
        found = limits.Limits(self.who, forward, traced, places)
        outcomes = {key: found.errors.get(key) if key in places else x for key, x in probed.items()}
        known = found.open_sizes()
        arguments = [
            ends.Argument(
                x.name,
                ir.Row(tuple(sizes.resolve(n, known) for n in x.row.named(x.name)), x.row.dtype),
                x.batch_axis,
            )
            for x in forward.slots
        ]
        stored = {name: paths[id(x)] for name, x in traced.held.items() if id(x) in paths}
        conditions = [x.resolved({ir.BATCH.text: rows}) for x in found.conditions()]
        conditions = [x for x in conditions if x.verdict() is None]
        return Recording(
            forward, traced.read(), rows, real_rows, arguments, conditions, outcomes, places, stored
        )

    def _exported(
        self,
        forward: Forward,
        numbers: Mapping[str, int],
        names: Sequence[str],
        answers: constants.Answers | None = None,
    ) -> tuple[export.Exported, dict[int, str]]:
        """The trace of a copy, and the path of each of that copy's weights, by its id."""
        copy = probing.copied(forward)
        if answers:
            copy.mode = constants.Told(answers)
        paths = naming.by_id(torch_objects.state_of(copy.module), self.intact, self.weights)
        tensors = probing.inputs(forward, numbers[ir.BATCH.text])
        return export.exported(self.who, copy, tensors, numbers, names), paths
