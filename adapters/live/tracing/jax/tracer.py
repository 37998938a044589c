"""Traces a JAX network on one layout of its inputs, with the batch open if it can be."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
from msgspec import Struct
from msgspec.structs import replace

from .... import ir
from ....decisions import Choose
from ....errors import AcrossBatchError, RefusedError, SamplingError, ShapeError, UnsupportedError, listing
from ....formats.weights.layers import Weights
from ....graphs import refusals
from ....graphs.ends import Argument, GraphEnds, Recorded, Wanted, wire
from ....graphs.jax import reader
from ....graphs.jax.program import Program
from ....graphs.jax.terms import Term, order
from ....graphs.jax.unroll import unroll
from ....graphs.outputs import Key, Results
from ....graphs.scope import Scope
from ....ir import shapes, sizes
from ....ir.tensor import Tensor
from ...blame import blamed_on, place_of
from ...kinds import Live, is_a
from .. import distributions
from ..model import DataDependentError, TracingError, without_data
from . import results
from .layouts import Layout
from .network import LateMisfitError, Loader, Network
from .recording import program_of
from .symbols import Symbols, needs_number, within_ranges

_ANY_SIZE = 8
_REMEDIES: Mapping[type[RefusedError], str] = {
    distributions.NoActionError: distributions.REMEDY,
    SamplingError: "Turn dropout and noise off, or name a method that returns the mean with --method.",
    reader.PrecisionError: "Make the model with dtype=float32; the same checkpoint fits it.",
}


class FixedSizeError(TracingError):
    """The model needs an open size as a number."""


class Recording(Struct, frozen=True):
    """`compiled` is the real model. It takes the weights and the inputs, and gives a result for each end.

    `rows` is the batch of the trace, and `fixed_at` the place that kept it from being open. `outcomes` has
    the key of every result, with an error if it is not among the ends.
    """

    who: str
    layout: Layout
    arguments: Sequence[Argument]
    rows: ir.Size
    ends: Mapping[Key, Term]
    outcomes: Mapping[Key, RefusedError | None]
    renewals: Mapping[str, Key]
    assigned: set[str]
    compiled: Callable[..., Live]
    fixed_at: str = ""
    takes_other_batches: bool = True
    notes: Sequence[ir.Note] = ()

    def wire(self, weights: Weights, wanted: Wanted, choose: Choose) -> GraphEnds:
        def run(scope: Scope, inputs: Sequence[ir.Value]) -> Results:
            found = reader.run(self.ends, scope, inputs)
            return {key: copy.copy(error) or found[key] for key, error in self.outcomes.items()}

        recorded = Recorded(self.rows, self.arguments, run, renewed=self.renewals or None)
        try:
            wired = wire(recorded, weights, choose, wanted)
        except AcrossBatchError as error:
            remedy = (
                f"That needs a dynamic batch, but the model uses the batch size as a number{self.fixed_at}. "
                "Write that line for any size, with `x.shape[0]` for `len(x)`. If the code is written for "
                "one row, wrap it in jax.vmap."
            )
            raise refusals.refusal(self.who, error, remedy) from error
        except (UnsupportedError, ShapeError) as error:
            raise refusals.refusal(self.who, error, _REMEDIES.get(type(error), "")) from error
        wired.net.notes += self.notes
        return wired


class Tracer(Struct, frozen=True):
    """`batch_size` is that of --batch-size."""

    network: Network
    load: Loader
    weights: Weights
    batch_size: int | None

    def record(self, layout: Layout) -> Recording:
        """If the model does not run, the error is that of a fixed batch, in which no symbol is to blame."""
        if layout.binding.slots[0].batch_axis is None:
            return self._at(layout, 1)
        try:
            recording = self._at(layout, ir.BATCH)
            loops = [x for x in order(recording.ends.values()) if x.primitive == "scan"]
            if not (over_rows := [x for x in loops if shapes.has_batch(x.settings["length"])]):
                return recording
            place = f" at {line}" if (line := over_rows[0].origin()) else ""
        except (TracingError, LateMisfitError) as error:
            place = place_of(error.__cause__ or error)
        try:
            return replace(self._at(layout, self.batch_size or self._rare_size(layout)), fixed_at=place)
        except (TracingError, LateMisfitError):
            # Some models take only the batch that their examples have. Equinox's example may be one row.
            counts = {len(x) for x in layout.binding.examples.values()}
            if len(counts) != 1 or self.network.takes_one_row or not (own := self._tried(layout, *counts)):
                raise
            return replace(own, fixed_at=place, takes_other_batches=False)

    def _tried(self, layout: Layout, rows: int) -> Recording | None:
        try:
            return self._at(layout, rows)
        except (TracingError, LateMisfitError):
            return None

    def _rare_size(self, layout: Layout) -> int:
        """One that the model has nowhere else, so that no other axis passes for the batch."""
        rows = [
            *(x.shape for x in self.weights.tensors.values()),
            *(x.row.shape for x in layout.binding.slots),
        ]
        return next(n for n in itertools.count(3) if not any(n in row for row in rows))

    def _at(self, layout: Layout, rows: ir.Size) -> Recording:
        stated = [size for slot in layout.binding.slots for size in slot.row.named(slot.name)]
        return within_ranges(partial(self._traced, layout, rows), Symbols(sizes.names(rows, *stated)))

    def _traced(self, layout: Layout, rows: ir.Size, symbols: Symbols) -> Recording:
        places: dict[results.Place, RefusedError | None] = {}

        def forward(arrays: Mapping[str, Live], inputs: Sequence[Live]) -> list[Live]:
            found = dict(results.leaves(layout.call(self.load(arrays), inputs)))
            places.update({place: x if isinstance(x, RefusedError) else None for place, x in found.items()})
            given = [x for place, x in found.items() if places[place] is None]
            return [x[0] if layout.has_time and x.ndim > 1 and x.shape[0] == 1 else x for x in given]

        who, slots, tensors = self.network.name, layout.binding.slots, self.weights.tensors
        arguments = [_within(argument, symbols) for argument in layout.binding.arguments]
        stored = {path: jax.ShapeDtypeStruct(x.shape, dtype_of(x)) for path, x in tensors.items()}
        inputs = [_abstract(argument, rows, symbols) for argument in arguments]
        open_sizes = [name for name in symbols.ranges if name != ir.BATCH.text]

        def recorded(inputs: Sequence[Live]) -> Program:
            with blamed_on(who, _input_remedy(arguments, open_sizes), TracingError), without_data(who):
                return program_of(jax.make_jaxpr(forward)(stored, inputs), symbols)

        try:
            program = recorded(inputs)
        except TracingError as error:
            if open_sizes and error.__cause__ and _is_for_a_size(error, recorded, inputs):
                raise FixedSizeError(
                    f"{who} cannot keep {listing(open_sizes)} dynamic: it needs a size as a number"
                    f"{place_of(error.__cause__)}. Give --input a number, or write that line for any size."
                ) from error.__cause__
            raise
        if not places:
            raise TracingError(f"{who} returns no array. Name a method that does with --method.")
        leaves = [
            Term("weight", (), x.shape, x.dtype, {"path": path})
            for path, x in zip(sorted(tensors), program.inputs, strict=False)  # JAX sorts a dict's keys
        ]
        taken = {
            slot: Term("input", (), x.shape, x.dtype, {"place": place}, is_fixed=False)
            for place, (slot, x) in enumerate(zip(slots, program.inputs[len(leaves) :], strict=True))
        }
        traced = [place for place, error in places.items() if error is None]
        terms = dict(zip(traced, unroll(program, [*leaves, *taken.values()]), strict=True))
        states = [{slot.name: taken[slot] for slot in state} for state in layout.states]
        renewing = results.renewals(states, terms, is_first=slots[0] not in layout.observations)
        keys = dict(zip(places, results.keys(list(places), list(renewing.values())), strict=True))
        return Recording(
            who,
            layout,
            arguments,
            rows,
            {keys[place]: term for place, term in terms.items()},
            {keys[place]: error for place, error in places.items()},
            {slot.name: keys[renewing[slot.name]] for slot in slots if slot.name in renewing},
            self.network.assigned(),
            jax.jit(forward),
        )


def _is_for_a_size(error: TracingError, record: Callable[[Sequence[Live]], Program], inputs: Live) -> bool:
    """Arithmetic on an open size gives a traced number, which passes for data until the size is fixed."""
    if needs_number(error) or not isinstance(error, DataDependentError):
        return needs_number(error)
    fixed = [tuple(n if isinstance(n, int) else _ANY_SIZE for n in x.shape) for x in inputs]
    try:
        record([jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(fixed, inputs, strict=True)])
    except RefusedError as other:  # a weight's shape may follow the size
        return isinstance(other, LateMisfitError) or is_a(other.__cause__, "flax", "ScopeParamShapeError")
    return True


def dtype_of(tensor: Tensor) -> Live:
    """Narrow floats are widened, and JAX has 64 bits only under `jax_enable_x64`."""
    is_narrow = tensor.is_float and tensor.dtype != "float64"
    return jax.dtypes.canonicalize_dtype("float32" if is_narrow else tensor.dtype)


def _within(argument: Argument, symbols: Symbols) -> Argument:
    """With the ranges that its open sizes turned out to have."""
    shape = tuple(sizes.resolve(size, symbols.dims) for size in argument.row.named(argument.name))
    return replace(argument, row=replace(argument.row, shape=shape))


def _abstract(argument: Argument, rows: ir.Size, symbols: Symbols) -> Live:
    shape = list(argument.row.named(argument.name))
    if argument.batch_axis is not None:
        shape.insert(argument.batch_axis, rows)
    dtype = jax.dtypes.canonicalize_dtype(argument.row.dtype)
    return jax.ShapeDtypeStruct(tuple(map(symbols.symbol_of, shape)), dtype)


def _input_remedy(arguments: Sequence[Argument], open_sizes: Sequence[str]) -> str:
    shown = listing(f"{x.name}: {shapes.show(x.row.shape)}" for x in arguments)
    if open_sizes:
        names = listing(open_sizes)
        return f"Its inputs were {shown}. If it cannot keep {names} dynamic, give --input numbers."
    return (
        f"Its inputs were {shown}, without the batch axis. If it takes other shapes or dtypes, give them "
        "with --input, as in `--input obs=84,84,4:uint8`, or in Python with example_inputs=."
    )
