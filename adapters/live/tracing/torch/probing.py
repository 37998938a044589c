"""Runs a copy of a torch model on made-up inputs, to learn how it wants to be called."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import Parameter

import numpy as np
import torch
from msgspec.structs import replace

from .... import ir
from ....errors import ExportError, RefusedError, listing
from ....graphs.outputs import Key
from ....ir import shapes, sizes
from ...blame import blamed_on, is_a_slip
from ...kinds import Live
from ...torch_copies import copy_of, is_same
from .. import arguments
from ..arguments import Given, Slot, UnknownInputsError
from ..model import TracingError
from . import layouts, sequences
from .export import inference
from .forward import Entry, Forward

# A forward, with the size of its batch if it takes only one size.
Way = tuple[Forward, int | None]

_SEQUENCE_STEPS = 64


def ways_to_call(
    who: str, module: Live, entry: Entry, taken: Sequence[Parameter], given: Given
) -> Iterator[Way]:
    """Each that the real model accepts, the likeliest first. There is at least one, or it raises."""
    if given.examples is None and not given.rows:
        given = replace(given, examples=layouts.recorded_examples(module, taken))
    try:
        yield from _as_given(who, module, entry, taken, given)
    except (UnknownInputsError, TracingError) as error:
        # Nothing gives the shapes, or only samples do, and those of a recurrent model have a time axis.
        if given.examples is not None or given.rows:
            if not (step := _given_step(who, module, entry, taken, given)):
                raise
            yield step
            return
        finders: list[Callable[..., Way | None]] = [_by_first_layer, _one_step, _one_token]
        if entry.method:  # an agent's method is often written for one observation
            finders.insert(1, partial(_by_first_layer, axis=None))
        ways = (find(who, module, entry, taken) for find in finders)
        found = filter(None, ways)
        if not (way := next(found, None)):
            error.args += tuple(_failure_at_any_width(who, module, entry, taken))
            raise
        yield way
        yield from found
    else:
        if step := _given_step(who, module, entry, taken, given):
            yield step


def _as_given(
    who: str, module: Live, entry: Entry, taken: Sequence[Parameter], given: Given
) -> Iterator[Way]:
    failures: list[RefusedError] = []
    has_run = False
    for binding in layouts.bindings(who, module, taken, given, None):
        # Most layers also take a row without a batch, which would hide why a batch could not be traced.
        if has_run and binding.slots[0].batch_axis is None:
            continue
        for sized in layouts.with_example_sizes(binding, module):
            forward = Forward(module, entry, sized)
            try:
                rows = _batch_taken(who, forward, given.wanted.batch_size)
            except RefusedError as error:
                failures.append(error)
                continue
            has_run = True
            yield copied(forward), rows
            break
    if not has_run:
        raise failures[0]


def _given_step(who: str, module: Live, entry: Entry, taken: Sequence[Parameter], given: Given) -> Way | None:
    """For a model that answers at every step of a sequence, where the user's row is that of one step."""
    if len(arguments.required(taken)) != 1:
        return None
    for axis in sequences.time_axes(module):
        binding = arguments.bind(who, taken, given)
        forward = Forward(module, entry, binding, axis)
        if len(binding.slots) == 1 and runs(who, forward, 2) and _steps_make_a_sequence(forward, axis):
            return copied(forward), None
    return None


def _one_step(who: str, module: Live, entry: Entry, taken: Sequence[Parameter]) -> Way | None:
    """For a model that answers at every step of a sequence, where nothing gives that a length."""
    if len(arguments.required(taken)) != 1:
        return None
    for axis, width in itertools.product(sequences.time_axes(module), layouts.widths(module)):
        forward, wider = (
            Forward(
                module,
                entry,
                arguments.bind(who, taken, Given(), ir.Row((size,), layouts.float_dtype(module))),
                axis,
            )
            for size in (width, width + 1)
        )
        if runs(who, forward, 2) and not runs(who, wider, 2) and _steps_make_a_sequence(forward, axis):
            return copied(forward), None
    return None


def _one_token(who: str, module: Live, entry: Entry, taken: Sequence[Parameter]) -> Way | None:
    """For a model that answers at every token of a sequence, where nothing gives that a length."""
    if not any(isinstance(part, torch.nn.Embedding) for part in module.modules()):
        return None
    token = Given({"obs": ir.Row((), "int64")})
    if layouts.recurrent_layers(module):
        return _given_step(who, module, entry, taken, token)
    if len(arguments.required(taken)) != 1:
        return None
    forward = Forward(module, entry, arguments.bind(who, taken, token), time_axis=1)
    return (copied(forward), None) if _steps_make_a_sequence(forward, 1) else None


def _steps_make_a_sequence(forward: Forward, time_axis: int) -> bool:
    """They do not if the model looks ahead, counts the steps, or starts from a state of its own."""
    first, *pieces = inputs(forward, 3)
    steps = torch.randn(_SEQUENCE_STEPS, *first.shape, generator=torch.Generator().manual_seed(0))
    steps = (steps if first.is_floating_point() else steps > 0).to(first.dtype)  # any table has two rows
    state, history, stepped = [torch.zeros_like(x) for x in pieces], [], copied(forward)
    try:
        with inference(), blamed_on("the model", ""):
            whole = copied(forward).call(steps.movedim(0, time_axis).contiguous())
            for x in steps:
                history.append(stepped.results([x, *state]))
                state = [history[-1].pop(slot.name) for slot in forward.slots[1:]]
            joined = {key: torch.stack([each[key] for each in history], time_axis) for key in history[0]}
            return bool(joined) and all(
                y.shape == whole[key].shape and torch.allclose(y, whole[key], rtol=1e-4, atol=1e-5)
                for key, y in joined.items()
            )
    except ExportError:  # also where the steps' results cannot be joined
        return False


def _by_first_layer(
    who: str, module: Live, entry: Entry, taken: Sequence[Parameter], axis: int | None = 0
) -> Way | None:
    for width in layouts.widths(module):
        try:
            bindings = list(
                layouts.bindings(who, module, taken, Given(), ir.Row((width,), layouts.float_dtype(module)))
            )
        except UnknownInputsError:
            return None
        for binding in (each for each in bindings if each.slots[0].batch_axis == axis):
            forward = Forward(module, entry, binding)
            try:
                rows = _batch_taken(who, forward)
            except RefusedError:
                continue
            # A model that slices its input accepts a wider one too, so its first layer settles nothing.
            wider = copy.deepcopy(binding)
            wider.slots[0].row = ir.Row((width + 1,), binding.slots[0].row.dtype)
            if runs(who, Forward(module, entry, wider), rows or 2):
                continue
            # One row may run only because it is broadcast along a sequence, as over a table of positions.
            if not (rows and _takes_a_sequence(who, forward)):
                return copied(forward), rows
    return None


def _takes_a_sequence(who: str, forward: Forward) -> bool:
    for length in layouts.lengths(forward.module):
        binding = copy.deepcopy(forward.binding)
        slot = binding.slots[0]
        slot.row, slot.batch_axis = ir.Row((length, *slot.row.shape), slot.row.dtype), 0
        if runs(who, Forward(forward.module, forward.entry, binding), 2):
            return True
    return False


def _failure_at_any_width(who: str, module: Live, entry: Entry, taken: Sequence[Parameter]) -> list[str]:
    """A line for an error that shapes do not explain, as when the model wants NumPy arrays or a GPU."""
    if len(arguments.required(taken)) != 1 or not (widths := layouts.widths(module)):
        return []
    causes = set()
    for width in (widths[0], widths[0] + 1):
        binding = arguments.bind(who, taken, Given(), ir.Row((width,), layouts.float_dtype(module)))
        try:
            probe(who, Forward(module, entry, binding), 2)
        except RefusedError as error:
            if is_a_slip(error):
                return [f"on tensors with {width} numbers a row, {error}"]
            causes.add(f"{error.__cause__ or error}")
        else:
            return []
    return (
        [f"on tensors with {widths[0]} numbers a row it fails with: {causes.pop()}"]
        if len(causes) == 1
        else []
    )


def _batch_taken(who: str, forward: Forward, stated: int | None = None) -> int | None:
    """None if the model takes a batch of any size."""
    if forward.slots[0].batch_axis is None:
        probe(who, forward, 1)
        return 1
    fixed = [len(example) for example in forward.binding.examples.values()]
    try:
        probe(who, forward, 11 if 7 in fixed else 7)
    except RefusedError:
        for rows in dict.fromkeys([*filter(None, [stated]), *fixed, *_environments(who, forward), 1]):
            if runs(who, forward, rows):
                return rows
        raise
    return None


def _environments(who: str, forward: Forward) -> Iterator[int]:
    """The sizes of a batch for which a buffer of [environments, ...] gets new numbers."""
    buffers = {name: x for name, x in forward.module.named_buffers() if x.ndim > 1}
    for rows in dict.fromkeys(len(x) for x in buffers.values()):
        probed = copied(forward)
        with suppress(RefusedError), inference(), blamed_on(who, ""):
            probed.results(inputs(forward, rows))
        after = dict(probed.module.named_buffers())
        if any(len(x) == rows and not is_same(x, after.get(name, x)) for name, x in buffers.items()):
            yield rows


def runs(who: str, forward: Forward, rows: int) -> bool:
    try:
        probe(who, forward, rows)
    except RefusedError:
        return False
    return True


def probe(who: str, forward: Forward, rows: int) -> dict[Key, Live]:
    """Each result: a tensor, or the error that stands for one."""
    tensors = inputs(forward, rows)
    given = ", ".join(
        f"{slot.name} {shapes.show(x.shape)}" for slot, x in zip(forward.slots, tensors, strict=True)
    )
    remedy = (
        f"Its inputs were {given}. If it takes other shapes or dtypes, give them with --input, "
        "as in `--input obs=4,84,84:uint8`, or in Python with example_inputs=. "
        "The parts of a tuple or a dict have dotted names, as in `--input state.0=32`."
    )
    if names := traced_sizes(forward):
        remedy = f"Its inputs were {given}. If that step fixes {listing(names)}, give --input a number there."
    probed = copied(forward)
    with inference(), blamed_on(who, remedy, TracingError):
        results = probed.outcomes(tensors)
    if not results:
        raise TracingError(f"{who} returns no tensor. Name a method that does with --method.")
    return results


def traced_sizes(forward: Forward) -> dict[str, int]:
    """The number at which each open size of the rows is traced."""
    found = sizes.names(*(size for slot in forward.slots for size in slot.row.named(slot.name)))
    return {name: size.traced or 2 for name, size in found.items()}


def inputs(forward: Forward, rows: int, numbers: Mapping[str, int] | None = None) -> list[Live]:
    return [_input(slot, (rows, *slot.shape_at(numbers or traced_sizes(forward)))) for slot in forward.slots]


def _input(slot: Slot, shape: tuple[int, ...]) -> Live:
    """The user's own rows if there are some. Otherwise, numbers that any function and any table can take."""
    if slot.example is not None:
        values = slot.example[np.arange(shape[0]) % len(slot.example)]
    else:
        values = np.full(shape, 0.5, slot.row.dtype)
    values = values[0] if slot.batch_axis is None else np.moveaxis(values, 0, slot.batch_axis)
    return torch.from_numpy(np.require(values, requirements="C"))


def copied(forward: Forward) -> Forward:
    """A run may leave things behind in the module, and a trace leaves stand-ins."""
    return forward.of(copy_of(forward.module, shares_parameters=True))
