"""A torch module as a model to trace."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from msgspec.structs import replace

from ...errors import RefusedError, listing
from ...graphs.flow.ends import Key
from ...ir import ops, shapes
from ...ir.tensor import Array
from ...weights import fitting
from ...weights.layers import Weights
from .. import torch_objects
from ..kinds import Live, blamed_on
from ..torch_copies import evaluation_copy
from ..trees import to_numpy
from . import arguments, torch_export, torch_inputs
from .arguments import Given, Slot, UnknownInputsError
from .model import Trace, TracingError, as_stated
from .torch_export import Recording
from .torch_forward import Forward

# The trace's batch is a prime that divides none of the model's own sizes, so that it shows wherever it goes.
_PRIMES = (97, 101, 103, 107, 109, 113, 131, 137, 139, 149)


class TorchModel:
    """It is traced once for each set of inputs, however many checkpoints are then loaded into it."""

    def __init__(self, module: Live, method: str | None) -> None:
        self._module, self._method = torch_objects.unwrapped(module), method
        self.name = f"the {type(self._module).__name__}"
        if isinstance(self._module, torch.jit.ScriptModule):
            raise TracingError(f"{self.name} is scripted. Save it, and export that file without --model.")
        self._taken = _parameters(self._module, method, self.name)
        with blamed_on(f"the state_dict of {self.name}", "A lazy layer must have been called once."):
            self._state = torch_objects.state_of(self._module)
            self._shapes = {fitting.path_of(key): tuple(x.shape) for key, x in self._state.items()}
            has_extra_state = any(key.endswith("_extra_state") for key in self._module.state_dict())
        if has_extra_state:
            raise TracingError(
                f"{self.name} saves extra state, which only its own code can load. Keep it in buffers."
            )
        self._recorded: dict[str, tuple[Forward, int | None, Recording]] = {}

    def mismatches(self, weights: Weights) -> list[str]:
        found = self._paths(weights)
        excused = {
            fitting.path_of(key)
            for key, x in self._state.items()
            if id(x) in found or key.endswith("num_batches_tracked")
        }
        wanted = {
            path: x for path, x in self._shapes.items() if path in weights.tensors or path not in excused
        }
        return fitting.differences(wanted, weights)

    def trace(self, weights: Weights, given: Given) -> Trace:
        loaded = self._loaded(weights)
        key = repr(
            (given.rows, {name: x.shape[1:] for name, x in given.samples.items()}, list(weights.tensors))
        )
        if given.examples is not None or given.is_stepwise or key not in self._recorded:
            self._recorded[key] = self._record(loaded, weights, given)
        traced, rows, recording = self._recorded[key]
        real = Forward(loaded, self._method, traced.binding, traced.time_axis)
        return Trace(
            recording.arguments,
            partial(recording.follow, weights),
            partial(self._call, real),
            rows,
            partial(_reset, loaded, _changed_buffers(real, rows or 2)),
            traced.binding.examples,
        )

    def _paths(self, weights: Weights, state: Mapping[str, Live] | None = None) -> dict[int, str]:
        """The path of each tensor, by its id. Of tied weights, a checkpoint may hold just one."""
        paths: dict[int, str] = {}
        for key, x in (state or self._state).items():
            if (path := fitting.path_of(key)) in weights.tensors:
                paths.setdefault(id(x), path)
        return paths

    def _loaded(self, weights: Weights) -> Live:
        paths, state = self._paths(weights), {}
        for key, x in self._state.items():
            own, path = fitting.path_of(key), paths.get(id(x))
            values = to_numpy(x) if path is None else weights.tensors[path].read()
            if (
                own != path
                and own in weights.tensors
                and not np.array_equal(weights.tensors[own].read(), values)
            ):
                raise fitting.MisfitError(
                    f"{self.name} ties '{own}' to '{path}', but they differ in {weights.name}. "
                    "Check its class and its arguments."
                )
            state[key] = torch.from_numpy(np.array(values))
        with blamed_on(
            f"loading the weights into a copy of {self.name}", "Nothing was loaded.", TracingError
        ):
            loaded = evaluation_copy(self._module)
            loaded.load_state_dict(state, strict=False)
        return loaded

    def _record(self, loaded: Live, weights: Weights, given: Given) -> tuple[Forward, int | None, Recording]:
        """Trace the first way of calling the model that works. If none does, the likeliest one says why."""
        failures: list[RefusedError] = []
        for forward, rows in self._ways_to_call(loaded, given):
            batch_size = rows or _rare_size(weights, forward.slots)
            paths = self._paths(weights, torch_objects.state_of(forward.model))
            try:
                recording = torch_export.record(
                    self.name, forward, _inputs(forward, batch_size), batch_size, paths
                )
                recording.follow(weights, as_stated)
            except RefusedError as error:
                failures.append(error)
            else:
                return forward, rows, recording
        raise failures[0]

    def _ways_to_call(self, loaded: Live, given: Given) -> Iterator[tuple[Forward, int | None]]:
        """Each that the real model accepts, with the size of the batch if it takes only one size."""
        if given.examples is None and not given.rows:
            given = replace(given, rows=torch_inputs.recorded_rows(loaded))
        is_stated = given.examples is not None or given.rows
        guesses = [] if is_stated else torch_inputs.first_rows(loaded)
        failures: list[RefusedError] = []
        has_run = False
        for row in [None, *guesses]:
            try:
                layouts = list(torch_inputs.layouts(self.name, loaded, self._taken, given, row))
            except UnknownInputsError as error:
                failures.append(error)
                continue
            for binding in layouts:
                # An unbatched call is the last resort: most layers accept one, and it would hide a mistake.
                if binding.slots[0].batch_axis is None and (has_run or row):
                    continue
                for time_axis in torch_inputs.time_axes(loaded, binding, given.is_stepwise):
                    forward = Forward(loaded, self._method, binding, time_axis)
                    try:
                        rows = self._batch_taken(forward)
                    except RefusedError as error:
                        failures.append(error)
                        continue
                    if row is None or self._is_settled(forward):
                        has_run = True
                        yield _copy(forward), rows
            if has_run or (row is None and not isinstance(failures[0], UnknownInputsError)):
                break
        if not has_run:
            raise failures[0]

    def _batch_taken(self, forward: Forward) -> int | None:
        """None if the model takes a batch of any size."""
        if forward.slots[0].batch_axis is None:
            self._probe(forward, 1)
            return 1
        fixed = [
            *(len(x) for x in forward.binding.examples.values()),
            *torch_inputs.recorded_batch(forward.model),
        ]
        try:
            self._probe(forward, 11 if 7 in fixed else 7)
        except RefusedError:
            for rows in dict.fromkeys([*fixed, 1]):
                if self._runs(forward, rows):
                    return rows
            raise
        return None

    def _is_settled(self, forward: Forward) -> bool:
        """A model that slices its input accepts a wider one too, so its first layer says nothing."""
        wider = _copy(forward)
        wider.slots[0] = Slot(ops.Input((shapes.known(forward.slots[0].row.shape)[0] + 1,)))
        return not self._runs(wider, 1)

    def _runs(self, forward: Forward, rows: int) -> bool:
        try:
            self._probe(forward, rows)
        except RefusedError:
            return False
        return True

    def _probe(self, forward: Forward, rows: int) -> None:
        tensors = _inputs(forward, rows)
        given = listing(
            f"{slot.name}: {shapes.show(x.shape)}" for slot, x in zip(forward.slots, tensors, strict=True)
        )
        remedy = (
            f"It was given {given}. If it takes other shapes or dtypes, give one row of each input with "
            "--input, as in `--input obs=4,84,84:uint8`, or in Python with example_inputs=."
        )
        probed = _copy(forward)
        with torch_export.inference(), blamed_on(self.name, remedy, TracingError):
            results = probed(*tensors)
        if not results:
            raise TracingError(f"{self.name} returns no tensor. Name a method that does with --method.")

    def _call(self, forward: Forward, arrays: Sequence[Array]) -> dict[Key, Array]:
        with torch_export.inference(), blamed_on(self.name, "That is an error in the model's own code."):
            results = forward(*map(torch.from_numpy, arrays))
        return {key: to_numpy(x).copy() for key, x in zip(forward.keys, results, strict=True)}


def _copy(forward: Forward) -> Forward:
    """A run may leave things behind in the module, and a trace leaves stand-ins."""
    model = evaluation_copy(forward.model, shares_parameters=True)
    copied = Forward(model, forward.method, forward.binding, forward.time_axis)
    copied.slots = list(forward.slots)
    return copied


def _parameters(module: Live, method: str | None, who: str) -> list[inspect.Parameter]:
    own = [
        name
        for kind in type(module).__mro__
        if not kind.__module__.startswith("torch.")
        for name, value in vars(kind).items()
        if inspect.isfunction(value) and not name.startswith("_") and name != "forward"
    ]
    remedy = (
        f"Give --method (in Python, method=) one of {listing([*own, *dict(module.named_children())], 20)}."
    )
    try:
        function = attrgetter(method)(module) if method else module
    except AttributeError:
        function = None
    if isinstance(function, torch.nn.Module):
        function = function.forward
    if not callable(function):
        raise RefusedError(f"{who} has no method or submodule '{method}'. {remedy}")
    if getattr(function, "__func__", None) is torch.nn.Module.forward or _only_raises(function):
        raise TracingError(f"{who} has no forward. {remedy}")
    return arguments.parameters(function)


def _only_raises(function: Live) -> bool:
    return getattr(getattr(function, "__code__", None), "co_names", ()) == ("NotImplementedError",)


def _rare_size(weights: Weights, slots: Sequence[Slot]) -> int:
    rows = [*(x.shape for x in weights.tensors.values()), *(shapes.known(slot.row.shape) for slot in slots)]
    sizes = {size for row in rows for size in row if size}
    return next((prime for prime in _PRIMES if all(size % prime for size in sizes)), _PRIMES[-1])


def _inputs(forward: Forward, rows: int) -> list[Live]:
    """Only their shapes are traced. A probe runs on the user's own rows where there are some."""
    tensors = []
    for slot in forward.slots:
        values = np.zeros((rows, *shapes.known(slot.row.shape)), slot.row.dtype)
        if slot.example is not None:
            values = slot.example[np.arange(rows) % len(slot.example)]
        values = values[0] if slot.batch_axis is None else np.moveaxis(values, 0, slot.batch_axis)
        tensors.append(torch.from_numpy(np.require(values, requirements="C")))
    return tensors


def _changed_buffers(forward: Forward, rows: int) -> list[str]:
    """The buffers that a call writes to, which is how a module keeps state of its own."""
    probed = _copy(forward)
    before = {name: (x, x._version) for name, x in probed.model.named_buffers()}
    with torch_export.inference():
        probed(*_inputs(forward, rows))
    after = dict(probed.model.named_buffers())
    return [name for name, (x, version) in before.items() if after.get(name) is not x or x._version != version]


def _reset(module: Live, buffers: Sequence[str]) -> None:
    """State starts an episode at zeros, as the graph's does."""
    for name in buffers:
        module.get_buffer(name).zero_()
