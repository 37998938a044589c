"""A JAX network as a model to trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import jax
import numpy as np
from msgspec import Struct

from ....decisions import Choose
from ....errors import RefusedError, listing
from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights.fitting import MisfitError
from ....formats.weights.layers import Weights
from ....graphs.flow import ends
from ....graphs.flow.ends import Key
from ....graphs.flow.flow import Flow, Graph
from ....graphs.jax import reader
from ....graphs.jax.terms import Term, order
from ....graphs.jax.unroll import unroll
from ....ir import ops, shapes
from ....ir.tensor import Array, Tensor
from ...kinds import Live, blamed_on
from .. import distributions
from ..arguments import Given, Slot, UnknownInputsError
from ..model import DataDependentError, Trace, TracingError, without_data
from . import layouts, results
from .layouts import Layout
from .network import LateMisfitError, Loader, Network
from .recording import program_of

# The trace's batch is a size that the model has nowhere else. The reference runs at another, so that a
# forward which depends on that size is found out.
_BATCH_SIZES = (3, 5, 7, 11, 13, 17, 19, 23)
_REFERENCE_ROWS = 16


class _Recording(Struct, frozen=True):
    """`compiled` is the real model. It takes the weights and `rows` rows, and gives a result for each end.

    `outcomes` has the key of every result, with an error if it is not among the ends.
    """

    layout: Layout
    batch_size: int
    rows: int
    ends: Mapping[Key, Term]
    outcomes: Mapping[Key, RefusedError | None]
    renewals: Mapping[str, Key]
    assigned: set[str]
    compiled: Callable[..., Live]


class JaxModel:
    """It is traced and compiled once for each set of shapes, however many checkpoints are loaded into it.

    `remake` runs the code that made the network again, if that code is known.
    """

    def __init__(self, network: Network, remake: Callable[[], Network] | None = None) -> None:
        self.name = network.name
        self._network, self._remake = network, remake
        self._recorded: dict[str, _Recording | RefusedError] = {}

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        self._network.prepare(list(given.rows.values()))
        if problems := self._network.mismatches(weights, _checkpoint(given)):
            return problems
        outcome = self._outcome(weights, given)
        # Once other weights of the checkpoint have been found not to fit, an error may mean the same.
        has_misfit = any(isinstance(each, LateMisfitError) for each in self._recorded.values())
        return (
            list(outcome.args) if has_misfit and isinstance(outcome, LateMisfitError | TracingError) else []
        )

    def trace(self, weights: Weights, given: Given) -> Trace:
        recording = self._outcome(weights, given)
        if isinstance(recording, LateMisfitError):
            raise MisfitError(f"{self.name} does not fit {weights.name}.", *recording.args)
        if isinstance(recording, RefusedError):
            raise recording
        arrays = jax.device_put({path: x.read().astype(_dtype(x)) for path, x in weights.tensors.items()})
        binding = recording.layout.binding
        settings = self._network.settings(weights, _checkpoint(given))

        def run(g: Graph, flows: Sequence[Flow]) -> ends.Results:
            found = reader.run(self.name, recording.ends, g, flows)
            return {key: error or found[key] for key, error in recording.outcomes.items()}

        def follow(choose: Choose) -> ends.Followed:
            size, renewed = recording.batch_size, recording.renewals
            try:
                followed = ends.follow(weights, choose, size, binding.arguments, run, renewed, given.outputs)
            except distributions.NoActionError as error:
                raise ends.refusal(self.name, error, distributions.REMEDY) from error
            followed.net.consulted.update(settings)  # a spec could not read them from a later checkpoint
            return followed

        def call(inputs: Sequence[Array]) -> dict[Key, Array]:
            # Accelerators round products more coarsely by default.
            with (
                jax.default_matmul_precision("highest"),
                blamed_on(self.name, "It must take any batch size."),
            ):
                return dict(
                    zip(recording.ends, map(np.asarray, recording.compiled(arrays, inputs)), strict=True)
                )

        return Trace(binding.arguments, follow, call, recording.rows, examples=binding.examples)

    def _outcome(self, weights: Weights, given: Given) -> _Recording | RefusedError:
        checkpoint = _checkpoint(given)
        stored: dict[str, object] = {path: x.shape for path, x in weights.tensors.items()}
        stored |= self._network.settings(weights, checkpoint)
        if checkpoint.format == "equinox":  # a single number may be a setting, which the trace then holds
            stored |= {path: x.read() for path, x in weights.tensors.items() if not x.shape}
        samples = {name: x.shape for name, x in given.samples.items()}
        key = repr((stored, weights.chosen, given.rows, samples, id(given.examples)))
        if key not in self._recorded:
            try:
                self._recorded[key] = recording = self._record(weights, given)
                self._check_memory(recording, weights)
                self._check_repeatable(recording, weights, given)
            except RefusedError as error:
                self._recorded[key] = error
        return self._recorded[key]

    def _check_memory(self, recording: _Recording, weights: Weights) -> None:
        """A variable that a call both reads and assigns is state, which the trace holds still."""
        read = {x.settings["path"] for x in order(recording.ends.values()) if x.primitive == "weight"}
        if kept := sorted(path for path in recording.assigned if path in read or path not in weights.tensors):
            raise RefusedError(
                f"{self.name} keeps {listing(kept)} from one call to the next, which a trace does not see. "
                "Make the call take that state as an argument named `carry`, and return the new one."
            )

    def _check_repeatable(self, recording: _Recording, weights: Weights, given: Given) -> None:
        """An array that the constructor draws, and that is not saved, is not the one used in training."""
        if not self._remake or not (own := _arrays_from_code(recording)):
            return
        twin = JaxModel(self._remake())
        if twin.mismatches(weights, given) or isinstance(
            other := twin._outcome(weights, given), RefusedError
        ):
            return  # Keras numbers the layers of each new model anew
        for first, second in zip(own, _arrays_from_code(other), strict=False):
            if not np.array_equal(first, second, equal_nan=True):
                raise RefusedError(
                    f"{self.name} answers differently each time it is made, as an array of "
                    f"{shapes.show(first.shape)} is drawn at random and {weights.name} does not hold it. "
                    "Save it with the weights, or seed it in the expression as the training did."
                )

    def _record(self, weights: Weights, given: Given) -> _Recording:
        load = self._network.loader(weights, _checkpoint(given))
        make = partial(layouts.plain, self.name, self._network.parameters, self._network.completed(given))
        try:
            make()
        except UnknownInputsError as unknown:
            return self._with_first_layer(load, weights, make, unknown)
        return self._first_that_runs(load, weights, layouts.likely(make, self._network.takes_one_row))

    def _with_first_layer(
        self, load: Loader, weights: Weights, make: Callable[[ops.Input], Layout], unknown: RefusedError
    ) -> _Recording:
        """Try a flat input of each width that a matrix reads. It counts only if a wider one does not run."""

        def attempt(row: ops.Input) -> _Recording | RefusedError:
            layout = next(layouts.likely(partial(make, row), self._network.takes_one_row))
            try:
                return self._first_that_runs(load, weights, iter([layout]))
            except (TracingError, LateMisfitError) as error:
                return error

        failures = []
        for row in layouts.first_rows(weights):
            if isinstance(outcome := attempt(row), RefusedError):
                failures.append(outcome)
            elif isinstance(attempt(ops.Input((shapes.known(row.shape)[0] + 1,))), RefusedError):
                return outcome
            else:
                raise unknown
        if branching := [error for error in failures if isinstance(error, DataDependentError)]:
            raise branching[0]
        misfits = [error for error in failures if isinstance(error, LateMisfitError)]
        nearest = min(misfits, key=lambda error: len(error.args), default=None)
        # A flat input makes any convolution look wrong, and the layer after it too.
        if nearest and (len(nearest.args) == 1 or all(x.ndim <= 2 for x in weights.tensors.values())):
            raise nearest
        if not misfits and len({str(error.__cause__) for error in failures}) == 1 < len(failures):
            raise failures[0]  # it is the same for every width, so the width is not its cause
        raise unknown

    def _first_that_runs(self, load: Loader, weights: Weights, options: Iterator[Layout]) -> _Recording:
        """If none does, the likeliest one says why."""
        failures: list[RefusedError] = []
        for layout in options:
            for batch_size, rows in _batch_sizes(weights, layout, self._network.takes_one_row):
                try:
                    return self._recording(load, weights, layout, batch_size, rows)
                except (TracingError, LateMisfitError) as error:
                    failures.append(error)
        # Code that gets as far as a missing key has accepted its inputs.
        raise next((error for error in failures if isinstance(error.__cause__, KeyError)), failures[0])

    def _recording(
        self, load: Loader, weights: Weights, layout: Layout, batch_size: int, rows: int
    ) -> _Recording:
        places: dict[results.Place, RefusedError | None] = {}

        def forward(arrays: Mapping[str, Live], inputs: Sequence[Live]) -> list[Live]:
            found = dict(results.leaves(layout.call(load(arrays), inputs)))
            places.update({place: x if isinstance(x, RefusedError) else None for place, x in found.items()})
            given = [x for place, x in found.items() if places[place] is None]
            return [x[0] if layout.has_time and x.ndim > 1 and len(x) == 1 else x for x in given]

        slots, paths = layout.binding.slots, sorted(weights.tensors)  # JAX sorts a dict's keys
        stored = {path: jax.ShapeDtypeStruct(x.shape, _dtype(x)) for path, x in weights.tensors.items()}
        inputs = [_abstract(slot, batch_size) for slot in slots]
        shown = listing(f"{slot.name}: {shapes.show(x.shape)}" for slot, x in zip(slots, inputs, strict=True))
        remedy = (
            f"It was given {shown}. If it takes other shapes or dtypes, give one row of each input with "
            "--input, as in `--input obs=84,84,4:uint8`, or in Python with example_inputs=."
        )
        with blamed_on(self.name, remedy, TracingError), without_data(self.name):
            program = program_of(jax.make_jaxpr(forward)(stored, inputs))
        if not places:
            raise TracingError(f"{self.name} returns no array. Name a method that does with --method.")
        leaves = [
            Term("weight", (), x.shape, x.dtype, {"path": path})
            for path, x in zip(paths, program.inputs, strict=False)
        ]
        taken = {
            slot: Term("input", (), x.shape, x.dtype, {"place": place}, is_fixed=False)
            for place, (slot, x) in enumerate(zip(slots, program.inputs[len(paths) :], strict=True))
        }
        traced = [place for place, error in places.items() if error is None]
        terms = dict(zip(traced, unroll(program, [*leaves, *taken.values()]), strict=True))
        states = [{slot.name: taken[slot] for slot in state} for state in layout.states]
        renewing = results.renewals(states, terms, is_first=slots[0] not in layout.observations)
        keys = dict(zip(places, results.keys(list(places), list(renewing.values())), strict=True))
        return _Recording(
            layout,
            batch_size,
            rows,
            {keys[place]: term for place, term in terms.items()},
            {keys[place]: error for place, error in places.items()},
            {slot.name: keys[renewing[slot.name]] for slot in slots if slot.name in renewing},
            self._network.assigned(),
            jax.jit(forward),
        )


def _arrays_from_code(recording: _Recording) -> list[Array]:
    terms = order(recording.ends.values())
    return [x.settings["values"] for x in terms if x.primitive == "numbers" and x.size > 1]


def _checkpoint(given: Given) -> Checkpoint:
    return given.checkpoint or Checkpoint("", "tree", {})


def _dtype(tensor: Tensor) -> Live:
    return np.float32 if tensor.is_float else jax.dtypes.canonicalize_dtype(tensor.dtype)


def _abstract(slot: Slot, batch_size: int) -> Live:
    shape = list(shapes.known(slot.row.shape))
    if slot.batch_axis is not None:
        shape.insert(slot.batch_axis, batch_size)
    return jax.ShapeDtypeStruct(tuple(shape), jax.dtypes.canonicalize_dtype(slot.row.dtype))


def _batch_sizes(weights: Weights, layout: Layout, takes_one_row: bool) -> list[tuple[int, int]]:
    """Those of the trace and of the reference. Some models take only the size that their examples have."""
    slots = layout.binding.slots
    if slots[0].batch_axis is None:
        return [(1, 1)]
    rows = [*(x.shape for x in weights.tensors.values()), *(slot.row.shape for slot in slots)]
    rare = next((n for n in _BATCH_SIZES if not any(n in row for row in rows)), _BATCH_SIZES[-1])
    if takes_one_row:  # its example may be one row, whose first axis is no batch
        return [(rare, _REFERENCE_ROWS)]
    return [(rare, _REFERENCE_ROWS), *{(len(x), len(x)) for x in layout.binding.examples.values()}]
