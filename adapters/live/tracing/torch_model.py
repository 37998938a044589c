"""A torch module as a model to trace."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import numpy as np
import torch
from msgspec.structs import replace

from ...decisions import Choose
from ...errors import RefusedError, interpreting, listing
from ...formats.weights import fitting
from ...formats.weights.layers import Weights
from ...graphs.flow.ends import Argument, Followed, Key
from ...ir import shapes
from ...ir.tensor import Array
from .. import torch_objects
from ..kinds import Live, blamed_on
from ..trees import to_numpy
from . import (
    arguments,
    torch_buffers,
    torch_export,
    torch_extra_state,
    torch_loading,
    torch_memory,
    torch_probing,
    torch_tensordict,
)
from .arguments import Given, Slot
from .model import Trace, TracingError, as_stated
from .torch_export import Recording
from .torch_forward import Forward
from .torch_loading import Loaded

# The trace's batch is a prime that divides none of the model's own sizes, so that it shows wherever it goes.
_PRIMES = (97, 101, 103, 107, 109, 113, 131, 137, 139, 149)


class TorchModel:
    """It is traced once for each set of inputs, however many checkpoints are then loaded into it.

    `remake` runs the code that made the module again, if that code is known.
    """

    def __init__(self, module: Live, method: str | None, remake: Callable[[], Live] | None = None) -> None:
        self._remake = remake
        self._module, self._method = torch_objects.unwrapped(module), method
        self.name = f"the {type(self._module).__name__}"
        if isinstance(self._module, torch.jit.ScriptModule):
            raise TracingError(f"{self.name} is scripted. Save it, and export that file without --model.")
        self._function = _function(self._module, method, self.name)
        with blamed_on(f"the state_dict of {self.name}", "A lazy layer must have been called once."):
            self._state = torch_objects.state_of(self._module)
            self._shapes = {fitting.path_of(key): tuple(x.shape) for key, x in self._state.items()}
            self._extra_keys = torch_extra_state.keys_of(self._module)
        self._recorded: dict[str, tuple[Forward, int | None, Recording]] = {}

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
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
        extra = {}  # a live model has its own already
        if self._extra_keys and self._remake and given.checkpoint:
            extra = torch_extra_state.saved(self._extra_keys, weights, given.checkpoint, self.name)
        loaded = self._loaded(weights, extra) if self._remake else self._as_it_is()
        is_keyed = torch_tensordict.is_module(self._function)
        if is_keyed:
            given = replace(given, examples=torch_tensordict.examples(self._function, given.examples))
        key = repr(
            (
                given.rows,
                {name: x.shape[1:] for name, x in given.samples.items()},
                list(weights.tensors),
                extra,
                torch_loading.fingerprint(loaded) if self._remake else None,
            )
        )
        if given.examples is not None or key not in self._recorded:
            recorded = self._record(loaded, weights, given)
            self._check_repeatable(loaded, weights, extra, *recorded)
            self._recorded[key] = recorded
        traced, rows, recording = self._recorded[key]
        real = traced.of(loaded.module).keeping(assigned=())
        episodes = _Episodes(self.name, real, any(torch_buffers.changes(self.name, real, rows or 2)))

        def follow(choose: Choose) -> Followed:
            followed = recording.follow(weights, given.outputs, choose)
            # A spec could not read these from a later checkpoint.
            followed.net.consulted.update(map(fitting.path_of, self._extra_keys))
            # An actor writes its distribution's parameters beside the action.
            has_action = is_keyed and "action" in followed.default
            return replace(followed, default=("action",)) if has_action else followed

        return Trace(
            recording.arguments, follow, episodes.call, rows, episodes.reset, traced.binding.examples
        )

    def _paths(self, weights: Weights, state: Mapping[str, Live] | None = None) -> dict[int, str]:
        """The path of each tensor, by its id. Of tied weights, a checkpoint may hold just one."""
        paths: dict[int, str] = {}
        for key, x in (self._state if state is None else state).items():
            if (path := fitting.path_of(key)) in weights.tensors:
                paths.setdefault(id(x), path)
        return paths

    def _as_it_is(self) -> Loaded:
        with blamed_on(f"copying {self.name}", "Save its state_dict, and use --model.", TracingError):
            return torch_loading.as_it_is(self._module)

    def _loaded(self, weights: Weights, extra: Mapping[str, Live]) -> Loaded:
        paths, state = self._paths(weights), dict(extra)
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
            return torch_loading.load(self._module, state)

    def _record(
        self, loaded: Loaded, weights: Weights, given: Given
    ) -> tuple[Forward, int | None, Recording]:
        """Trace the first way of calling the model that works. If none does, the likeliest one says why."""
        failures: list[RefusedError] = []
        taken = _parameters(self._function)
        calls = torch_probing.ways_to_call(self.name, loaded.module, self._method, taken, given)
        for called, rows in (way for call in calls for way in torch_buffers.ways(self.name, *call)):
            try:
                forward = torch_memory.with_kept_state(self.name, called, rows)
                recording = self._recording(forward, rows, weights, loaded.intact)
                with interpreting(self.name):
                    recording.follow(weights, given.outputs, as_stated)
            except RefusedError as error:
                failures.append(error)
            else:
                return forward, rows, recording
        raise failures[0]

    def _recording(
        self, forward: Forward, rows: int | None, weights: Weights, intact: frozenset[str]
    ) -> Recording:
        size = rows or _rare_size(weights, forward.slots)
        probed = torch_probing.probe(self.name, forward, rows or 2)
        outcomes = {key: x if isinstance(x, RefusedError) else None for key, x in probed.items()}
        state = torch_objects.state_of(forward.module)
        paths = self._paths(weights, {key: x for key, x in state.items() if key in intact})
        program, held = torch_export.record(self.name, forward, torch_probing.inputs(forward, size))
        taken = [Argument(slot.name, slot.row, slot.batch_axis) for slot in forward.slots]
        stored = {name: paths[id(x)] for name, x in held.items() if id(x) in paths}
        renewed = {slot.name: slot.name for slot in forward.slots[len(forward.binding.slots) :]}
        return Recording(program, size, taken, outcomes, stored, renewed)

    def _check_repeatable(
        self,
        loaded: Loaded,
        weights: Weights,
        extra: Mapping[str, Live],
        traced: Forward,
        rows: int | None,
        recording: Recording,
    ) -> None:
        """A tensor that the constructor draws, and that is not saved, is not the one used in training."""
        unsaved = [
            name.removeprefix("module.")
            for name, x in recording.program.tensors.items()
            if name not in recording.paths and x.size > 1
        ]
        if not unsaved or not self._remake:
            return
        twin = TorchModel(self._remake(), self._method)._loaded(weights, extra)
        first, second = (
            torch_probing.probe(self.name, traced.of(each.module), rows or 2) for each in (loaded, twin)
        )
        keys = [key for key, error in recording.outcomes.items() if error is None]
        if not all(torch.allclose(first[key], second[key], equal_nan=True) for key in keys):
            raise RefusedError(
                f"{self.name} answers differently each time it is made, as {listing(unsaved)} is drawn at "
                f"random and {weights.name} does not hold it. Save it with the weights, by register_buffer "
                "or nn.ModuleList, or seed it as the training did."
            )


class _Episodes:
    """The real model. If it changes its buffers, each episode gets a copy of it as it was loaded."""

    def __init__(self, who: str, forward: Forward, has_state: bool) -> None:
        self._who, self._has_state = who, has_state
        self._loaded = self._running = forward

    def reset(self) -> None:
        if self._has_state:
            self._running = torch_probing.copied(self._loaded)

    def call(self, arrays: Sequence[Array]) -> dict[Key, Array]:
        with torch_export.inference(), blamed_on(self._who, "That is an error in the model's own code."):
            results = self._running.results([torch.tensor(x) for x in arrays])
        return {key: to_numpy(x).copy() for key, x in results.items()}


def _parameters(function: Live) -> list[inspect.Parameter]:
    if torch_tensordict.is_module(function):
        return torch_tensordict.parameters(function)
    return arguments.parameters(function)


def _function(module: Live, method: str | None, who: str) -> Live:
    """The function or method to trace, or a TensorDict module itself."""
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
    if isinstance(function, torch.nn.Module) and not torch_tensordict.is_module(function):
        function = function.forward
    if not callable(function):
        raise RefusedError(f"{who} has no method or submodule '{method}'. {remedy}")
    if getattr(function, "__func__", None) is torch.nn.Module.forward or _only_raises(function):
        raise TracingError(f"{who} has no forward. {remedy}")
    return function


def _only_raises(function: Live) -> bool:
    return getattr(getattr(function, "__code__", None), "co_names", ()) == ("NotImplementedError",)


def _rare_size(weights: Weights, slots: Sequence[Slot]) -> int:
    rows = [*(x.shape for x in weights.tensors.values()), *(shapes.known(slot.row.shape) for slot in slots)]
    sizes = {size for row in rows for size in row if size}
    return next((prime for prime in _PRIMES if all(size % prime for size in sizes)), _PRIMES[-1])
