"""A JAX network as a model to trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import jax
import numpy as np
from msgspec.structs import replace

from .... import ir
from ....decisions import Choose
from ....errors import AcrossBatchError, RefusedError, listing
from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights.fitting import MisfitError
from ....formats.weights.layers import Weights
from ....graphs.ends import GraphEnds, Wanted
from ....graphs.jax.terms import order
from ....graphs.outputs import Key
from ....ir import shapes
from ....ir.tensor import Array
from ...blame import blamed_on
from ..arguments import Given, UnknownInputsError
from ..model import DataDependentError, Trace, TracingError, as_stated
from . import layouts
from .layouts import Layout
from .network import LateMisfitError, Network
from .tracer import FixedSizeError, Recording, Tracer, dtype_of


class JaxModel:
    """It is traced and compiled once for each set of shapes, however many checkpoints are loaded into it.

    `remake` runs the code that made the network again, if that code is known.
    """

    is_lazy = True

    def __init__(self, network: Network, remake: Callable[[], Network] | None = None) -> None:
        self.name = network.name
        self._network, self._remake = network, remake
        self._recorded: dict[str, Recording | RefusedError] = {}

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        self._network.prepare(list(given.rows.values()))
        if problems := self._network.mismatches(weights, _checkpoint(given)):
            return problems
        outcome = self._outcome(weights, given)
        # Once other weights of the checkpoint have been found not to fit, an error may mean the same.
        has_misfit = any(isinstance(each, LateMisfitError) for each in self._recorded.values())
        if has_misfit and isinstance(outcome, LateMisfitError | TracingError | UnknownInputsError):
            return list(outcome.args)
        return []

    def trace(self, weights: Weights, given: Given) -> Trace:
        recording = self._outcome(weights, given)
        if isinstance(recording, LateMisfitError):
            raise MisfitError(f"{self.name} does not fit {weights.name}.", *recording.args)
        if isinstance(recording, RefusedError):
            raise recording
        arrays = jax.device_put({path: x.read().astype(dtype_of(x)) for path, x in weights.tensors.items()})
        settings = self._network.settings(weights, _checkpoint(given))

        def wire(choose: Choose) -> GraphEnds:
            wired = recording.wire(weights, given.wanted, choose)
            wired.net.consulted.update(settings)  # a spec could not read them from a later checkpoint
            return wired

        def call(inputs: Sequence[Array]) -> dict[Key, Array]:
            # Accelerators round products more coarsely by default.
            with (
                jax.default_matmul_precision("highest"),
                blamed_on(self.name, "It must take any batch size."),
            ):
                return dict(
                    zip(recording.ends, map(np.asarray, recording.compiled(arrays, inputs)), strict=True)
                )

        rows = None if recording.takes_other_batches else int(recording.rows)
        return Trace(recording.arguments, wire, call, rows, examples=recording.layout.binding.examples)

    def _outcome(self, weights: Weights, given: Given) -> Recording | RefusedError:
        checkpoint = _checkpoint(given)
        stored: dict[str, object] = {path: (x.shape, dtype_of(x)) for path, x in weights.tensors.items()}
        stored |= self._network.settings(weights, checkpoint)
        if checkpoint.format == "equinox":  # a single number may be a setting, which the trace then holds
            stored |= {path: x.read() for path, x in weights.tensors.items() if not x.shape}
        samples = {name: x.shape for name, x in given.samples.items()}
        key = repr(
            (stored, weights.chosen, given.rows, given.holder, samples, id(given.examples), given.wanted)
        )
        if key not in self._recorded:
            try:
                self._recorded[key] = recording = self._record(weights, given)
                self._check_memory(recording, weights)
                self._check_repeatable(recording, weights, given)
            except RefusedError as error:
                self._recorded[key] = error
        return self._recorded[key]

    def _check_memory(self, recording: Recording, weights: Weights) -> None:
        """A variable that a call both reads and assigns is state, which the trace holds still."""
        read = {x.settings["path"] for x in order(recording.ends.values()) if x.primitive == "weight"}
        if kept := sorted(path for path in recording.assigned if path in read or path not in weights.tensors):
            raise RefusedError(
                f"{self.name} keeps {listing(kept)} from one call to the next, which a trace does not see. "
                "Make the call take that state as an argument named `carry`, and return the new one."
            )

    def _check_repeatable(self, recording: Recording, weights: Weights, given: Given) -> None:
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

    def _record(self, weights: Weights, given: Given) -> Recording:
        load = self._network.loader(weights, _checkpoint(given))
        tracer = Tracer(self._network, load, weights, given.wanted.batch_size)
        make = partial(layouts.plain, self.name, self._network.parameters, self._network.completed(given))
        try:
            make()
        except UnknownInputsError as unknown:
            return self._with_first_layer(tracer, make, unknown, given.wanted)
        options = layouts.likely(make, self._network.takes_one_row)
        first = _first_that_runs(tracer, options)
        is_guessed = given.examples is None and not given.samples
        return _rowwise(tracer, first, options, given.wanted) if is_guessed else first

    def _with_first_layer(
        self, tracer: Tracer, make: Callable[[ir.Row], Layout], unknown: RefusedError, wanted: Wanted
    ) -> Recording:
        """Try a flat input of each width that a matrix reads. It counts only if a wider one does not run."""

        def attempt(row: ir.Row) -> Recording | RefusedError:
            layout = next(layouts.likely(partial(make, row), self._network.takes_one_row))
            try:
                return tracer.record(layout)
            except (TracingError, LateMisfitError) as error:
                return error

        failures, weights = [], tracer.weights
        for row in layouts.first_rows(weights):
            if isinstance(outcome := attempt(row), RefusedError):
                failures.append(outcome)
            elif isinstance(attempt(ir.Row((row.named("obs")[0] + 1,))), RefusedError):
                others = itertools.islice(
                    layouts.likely(partial(make, row), self._network.takes_one_row), 1, None
                )
                return _rowwise(tracer, outcome, others, wanted)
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


def _first_that_runs(tracer: Tracer, options: Iterator[Layout]) -> Recording:
    """If none does, the likeliest one says why."""
    failures: list[RefusedError] = []
    for layout in options:
        try:
            return tracer.record(layout)
        except FixedSizeError:
            raise
        except (TracingError, LateMisfitError) as error:
            failures.append(error)
    # Code that gets as far as a missing key has accepted its inputs.
    raise next((error for error in failures if isinstance(error.__cause__, KeyError)), failures[0])


def _rowwise(tracer: Tracer, first: Recording, others: Iterator[Layout], wanted: Wanted) -> Recording:
    """Code for one row may run on a batch too, and mix its rows. A result of [batch, batch] is meant to."""

    def mixes_rows(recording: Recording) -> bool:
        try:
            return not recording.wire(tracer.weights, wanted, as_stated).is_rowwise
        except RefusedError as error:
            return isinstance(error.__cause__, AcrossBatchError)

    if any(sum(map(shapes.has_batch, x.shape)) > 1 for x in first.ends.values()) or not mixes_rows(first):
        return first
    for layout in others:
        with suppress(TracingError, LateMisfitError):
            if not mixes_rows(recording := tracer.record(layout)):
                text = (
                    f"{first.who} mixes the rows of a batch, so it was taken to be written for "
                    f"{'[time, batch, ...]' if layout.has_time else 'one row'}. If it is meant to mix them, "
                    "show it a batch with --expect, or in Python with example_inputs="
                )
                return replace(recording, notes=[ir.Note("warning", "network", text)])
    return first


def _arrays_from_code(recording: Recording) -> list[Array]:
    terms = order(recording.ends.values())
    return [x.settings["values"] for x in terms if x.primitive == "numbers" and x.size > 1]


def _checkpoint(given: Given) -> Checkpoint:
    return given.checkpoint or Checkpoint("", "tree", {})
