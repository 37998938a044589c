"""A torch module as a model to trace."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from msgspec.structs import replace

from .... import ir
from ....decisions import Choose
from ....errors import RefusedError, listing
from ....formats.weights import fitting
from ....formats.weights.layers import Weights
from ....graphs.ends import GraphEnds
from ....graphs.outputs import Key
from ....ir import ops, shapes
from ....ir.tensor import Array
from ... import torch_objects
from ...blame import blamed_on, call_model
from ...kinds import Live
from ...trees import to_numpy
from .. import arguments, flags
from ..arguments import Given
from ..model import Method, Remake, Trace, TracingError
from . import agents, buffers, export, extra_state, loading, memory, naming, probing, tensordict
from .forward import Entry, Forward
from .library import LibraryModel
from .loading import Loaded
from .recording import Recorder, Recording
from .rows import Search


class TorchModel:
    """It is traced once for each set of inputs, however many checkpoints are then loaded into it.

    `remake` runs the code that made the module again, if that code is known.
    """

    is_lazy = False

    def __init__(self, thing: Live, method: Method, remake: Remake | None = None) -> None:
        if inspect.ismethod(thing):
            thing, method = thing.__self__, thing.__name__
        owner = torch_objects.unwrapped(thing)
        self._remake, self._method, self._module = remake, method, owner
        self._library = owner if isinstance(owner, LibraryModel) else None
        self.name = f"the {type(owner.module if self._library else owner).__name__}"
        if isinstance(self._module, torch.jit.ScriptModule):
            raise TracingError(f"{self.name} is scripted. Save it, and export that file without --model.")
        self._function = _function(owner, method, self.name)
        if not isinstance(owner, torch.nn.Module):
            self._module = agents.Agent(owner, method if callable(method) else self._function, method)
        with blamed_on(f"the state_dict of {self.name}", "A lazy layer must have been called once."):
            self._state = torch_objects.state_of(self._module)
            self._shapes = {key: tuple(call_model(x.size)) for key, x in self._state.items()}
            self._extra_keys = extra_state.keys_of(self._module)
        self._recorded: dict[str, Recording] = {}

    def mismatches(self, weights: Weights, given: Given) -> list[str]:
        named = self._paths(weights)
        found = naming.by_id(self._state, named, weights)
        wanted = {
            path: self._shapes[key]
            for key, path in named.items()
            if path in weights.tensors
            or not (id(self._state[key]) in found or key.endswith("num_batches_tracked"))
        }
        spare = {path: weights.tensors[path].shape for path in self._spare(weights, named)}
        return fitting.differences(wanted | spare, weights)

    def _paths(self, weights: Weights) -> Mapping[str, str]:
        return self._library.paths if self._library else naming.paths(self._state, weights)

    def _spare(self, weights: Weights, named: Mapping[str, str]) -> list[str]:
        """What the checkpoint may hold besides.

        That is whatever a library ignores, an agent's other networks, and a buffer that the class used to
        save, if it has the same numbers still.
        """
        others = weights.tensors.keys() - named.values()
        if self._library or not others:
            return list(others)
        buffers = {fitting.path_of(key): x for key, x in self._module.named_buffers() if key not in named}
        old = [
            x
            for x in others & buffers.keys()
            if np.array_equal(weights.tensors[x].read(), to_numpy(buffers[x]))
        ]
        if not isinstance(self._module, agents.Agent) or len(list(self._module.children())) < 2:
            return old
        own = {path.partition("/")[0] for path in named.values()}
        return [*old, *(path for path in others if "/" in path and path.partition("/")[0] not in own)]

    def trace(self, weights: Weights, given: Given) -> Trace:
        extra = {}  # a live model has its own already
        if self._extra_keys and self._remake and given.checkpoint:
            extra = extra_state.saved(self._extra_keys, weights, given.checkpoint, self.name)
        loaded = self._loaded(weights, extra) if self._remake else self._as_it_is()
        is_keyed = tensordict.is_module(self._function)
        if is_keyed:
            given = replace(given, examples=tensordict.examples(self._function, given.examples))
        key = repr(
            (
                given.rows,
                given.holder,
                given.wanted,
                {name: x.shape[1:] for name, x in given.samples.items()},
                list(weights.tensors),
                extra,
                loading.fingerprint(loaded) if self._remake else None,
            )
        )
        if given.examples is not None or key not in self._recorded:
            recorded = self._record(loaded, weights, given)
            self._check_repeatable(loaded, weights, extra, recorded)
            self._recorded[key] = recorded
        recording = self._recorded[key]
        traced, rows = recording.forward, recording.real_rows
        real = traced.of(loaded.module).keeping(assigned=())
        episodes = _Episodes(self.name, real, any(buffers.changes(self.name, real, rows or 2)))

        def wire(choose: Choose) -> GraphEnds:
            wired = recording.wire(weights, given.wanted, choose)
            # A spec could not read these from a later checkpoint.
            wired.net.consulted.update(map(fitting.path_of, self._extra_keys))
            if self._library:
                wired.net.notes += [ir.Note("caller", "network", text) for text in self._library.notes]
            # An actor writes its distribution's parameters beside the action.
            has_action = is_keyed and "action" in wired.default
            return replace(wired, default=("action",)) if has_action else wired

        examples, settings = traced.binding.examples, self._library.settings if self._library else {}
        return Trace(recording.arguments, wire, episodes.call, rows, episodes.reset, examples, settings)

    def _as_it_is(self) -> Loaded:
        with blamed_on(f"copying {self.name}", "Save its state_dict, and use --model.", TracingError):
            return loading.as_it_is(self._module)

    def _loaded(self, weights: Weights, extra: Mapping[str, Live]) -> Loaded:
        named, state = self._paths(weights), dict(extra)
        paths = naming.by_id(self._state, named, weights)
        for key, x in self._state.items():
            own, path = named.get(key, ""), paths.get(id(x))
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
            return loading.load(self._module, state)

    def _record(self, loaded: Loaded, weights: Weights, given: Given) -> Recording:
        parameters = _parameters(self._function)
        entry = Entry(self._method, flags.unset(parameters, given))
        taken = [each for each in parameters if each.name not in entry.filled.values()]
        ways = partial(probing.ways_to_call, self.name, loaded.module, entry, taken)
        try:
            return self._best(ways(given), loaded, weights, given)
        except arguments.UnknownInputsError:
            is_stated = given.rows or given.examples is not None
            if is_stated or not (found := Search(self.name, loaded.module, entry, taken, given).rows()):
                raise
            given = replace(given, rows=found)
            return self._best(ways(given), loaded, weights, given)

    def _best(
        self, calls: Iterator[probing.Way], loaded: Loaded, weights: Weights, given: Given
    ) -> Recording:
        """Of the ways to call the model, the first that answers each row by itself, or else the first.

        If none can be traced, the likeliest one says why.
        """
        failures: list[RefusedError] = []
        mixing: list[Recording] = []
        intact = {key: path for key, path in self._paths(weights).items() if key in loaded.intact}
        recorder = Recorder(self.name, weights, intact, given.wanted)
        for called, rows in (way for call in calls for way in buffers.ways(self.name, *call)):
            try:
                # A library's model keeps nothing between calls, and the search takes many of them.
                stateful = called if self._library else memory.with_kept_state(self.name, called, rows)
                recording, wired = recorder.record(stateful, rows)
            except RefusedError as error:
                failures.append(error)
                continue
            if wired.is_rowwise:
                return recording
            is_guessed = given.examples is None and not given.rows
            if (is_guessed or not given.wanted.batch_size) and _reads_a_sequence(wired, is_guessed):
                failures.append(
                    arguments.UnknownInputsError(
                        f"{self.name} treats the batch axis as the time axis. Give the shape of "
                        "each input with its time axis, as in `--input obs=seq,4`, or in Python "
                        "example_inputs=. If it is written for one sequence at a time, add --batch-size 1."
                    )
                )
            else:
                mixing.append(recording)
        if mixing:
            return mixing[0]
        raise failures[0]

    def _check_repeatable(
        self, loaded: Loaded, weights: Weights, extra: Mapping[str, Live], recording: Recording
    ) -> None:
        """A tensor that the constructor draws, and that is not saved, is not the one used in training."""
        unsaved = [
            name.removeprefix("module.")
            for name, x in recording.program.tensors.items()
            if name not in recording.paths and x.size > 1
        ]
        if not unsaved or not self._remake:
            return
        twin = TorchModel(*self._remake())._loaded(weights, extra)
        first, second = (
            probing.probe(self.name, recording.forward.of(each.module), recording.real_rows or 2)
            for each in (loaded, twin)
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
            self._running = probing.copied(self._loaded)

    def call(self, arrays: Sequence[Array]) -> dict[Key, Array]:
        with export.inference(), blamed_on(self._who, "That is an error in the model's own code."):
            results = self._running.results([torch.tensor(x) for x in arrays])
        return {key: to_numpy(x).copy() for key, x in results.items()}


def _reads_a_sequence(wired: GraphEnds, is_guessed: bool) -> bool:
    """Whether a recurrent layer runs along the batch, or else attention, where nobody gave the shapes."""
    for node in ir.order(wired.net.outputs.values()):
        op, shape = node.op, node.results[0].shape
        if isinstance(op, ops.Recurrent) and op.sequence and shapes.has_batch(node.inputs[0].shape[1]):
            return True
        is_attention = isinstance(op, ops.Attention) and shapes.has_batch(node.inputs[1].shape[-2])
        if is_guessed and (is_attention or sum(map(shapes.has_batch, shape)) > 1):
            return True
    return False


def _parameters(function: Live) -> list[inspect.Parameter]:
    if tensordict.is_module(function):
        return tensordict.parameters(function)
    return arguments.parameters(function)


def _function(module: Live, method: Method, who: str) -> Live:
    """The function or method to trace, or a TensorDict module itself."""
    if callable(method):
        return partial(method, module)
    own = [
        name
        for kind in type(module).__mro__
        if not kind.__module__.startswith("torch.")
        for name, value in vars(kind).items()
        if inspect.isfunction(value) and not name.startswith("_") and name != "forward"
    ]
    children = dict(module.named_children()) if isinstance(module, torch.nn.Module) else {}
    remedy = f"Give --method (in Python, method=) one of {listing([*own, *children], 20)}."
    try:
        function = attrgetter(method)(module) if method else module
    except AttributeError:
        function = None
    if isinstance(function, torch.nn.Module) and not tensordict.is_module(function):
        function = function.forward
    if method and not callable(function):
        raise RefusedError(f"{who} has no method or submodule '{method}'. {remedy}")
    if (
        not callable(function)
        or getattr(function, "__func__", None) is torch.nn.Module.forward
        or _only_raises(function)
    ):
        raise TracingError(f"{who} has no forward. {remedy}")
    return function


def _only_raises(function: Live) -> bool:
    return getattr(getattr(function, "__code__", None), "co_names", ()) == ("NotImplementedError",)
