"""Records a forward with torch.export, and reads the result as that of a .pt2 file is read."""

import io
import json
import logging
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import CodeType
from unittest import mock

import torch
from msgspec import Struct
from torch._export.serde import serialize
from torch._subclasses import FakeTensor

from .... import ir
from ....formats.containers.checkpoint import Checkpoint, Extras
from ....formats.containers.pt2_archive import DTYPES
from ....graphs.torch.pt2 import Program
from ....ir.tensor import Tensor
from ...blame import FaultError, blamed_on
from ...kinds import Live
from ...torch_copies import is_plain
from ...trees import to_numpy
from ..arguments import Slot
from ..model import TracingError, without_data
from . import symbols
from .forward import Forward

# torch.export and the settings below belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_REMEDY = (
    "A forward cannot be traced if it branches on its data, or takes numbers out of a tensor with .item() "
    "or NumPy. Use tensor operations there, such as torch.where, and take out any check of the data."
)


class _Unguarded(torch.fx.Interpreter):  # type: ignore[misc]
    """What a trace asserts of a size that depends on the data may hold only for the batch that it was made
    at.
    """

    def call_function(self, target: Live, args: Live, kwargs: Live) -> Live:
        return None if target is torch.ops.aten._assert_scalar.default else target(*args, **kwargs)


class Exported(Struct, frozen=True):
    """torch's program, traced at `numbers` with the sizes in `open` left symbolic.

    `fixed` has those that did not stay so, each with the place that fixed it. `held` has the module's own
    tensor for each name that the program may use.
    """

    who: str
    program: Live
    held: Mapping[str, Live]
    numbers: Mapping[str, int]
    open: Sequence[str]
    fixed: Mapping[str, str]
    guards: Sequence[symbols.Guard]
    counts: Sequence[CodeType]

    @property
    def code(self) -> list[str]:
        return [node.format_node() for node in self.program.graph.nodes if node.op == "call_function"]

    def largest(self, numbers: Mapping[str, int]) -> int:
        """The number of elements in its largest tensor, at these sizes."""
        return max((symbols.value_of(count, numbers) for count in self.counts), default=0)

    def replay(self, tensors: Sequence[Live]) -> Sequence[Live]:
        """Its results, whatever its guards say."""
        given, stored = iter(tensors), self.program.state_dict | self.program.constants
        specs = self.program.graph_signature.input_specs
        inputs = [next(given) if spec.target is None else stored[spec.target] for spec in specs]
        fresh = [x if isinstance(x, torch.nn.Parameter) else x.clone() for x in inputs]
        return list(_Unguarded(self.program.graph_module).run(*fresh))

    def read(self) -> Program:
        """Only the graph is serialised. The layout of a whole .pt2 file differs between releases."""
        program, stored = self.program, self.program.state_dict | self.program.constants
        _refuse_odd(self.who, stored)
        # torch records the rounding of a size, and then does not know how to save it.
        known = mock.patch.object(serialize, "_SYM_OPS", {*serialize._SYM_OPS, math.ceil, math.floor})
        with _tracing(self.who), known:
            writer = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
            fields = serialize._dataclass_to_dict(writer.serialize(program.graph_module))
            graph = json.dumps(fields, cls=serialize.EnumEncoder)  # torch 2.7's own call refuses infinity
        tensors = {name: _lazy(x) for name, x in stored.items()}
        extras = Extras(program={"graph_module": json.loads(graph)})
        return Program(Checkpoint(self.who, "torch.export", tensors, ordered=True, extras=extras))


@contextmanager
def inference() -> Iterator[None]:
    """A Distribution's checks of its arguments branch on the data, so they are switched off."""
    distribution = torch.distributions.Distribution
    with _ONE_AT_A_TIME, torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        was_validated = distribution._validate_args
        distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            distribution.set_default_validate_args(was_validated)


@contextmanager
def _silenced() -> Iterator[None]:
    """When it fails, torch.export prints and logs the whole graph so far."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _tracing(who: str) -> Iterator[None]:
    """torch itself may fail on an open size and not on a number, so here a fault ends only this attempt."""
    try:
        with inference(), _silenced(), blamed_on(f"tracing {who}", _REMEDY, TracingError), without_data(who):
            yield
    except FaultError as error:
        raise TracingError(*error.args) from error.__cause__


def exported(
    who: str, forward: Forward, tensors: Sequence[Live], numbers: Mapping[str, int], names: Sequence[str]
) -> Exported:
    """The trace leaves stand-ins in the module, so it is given a copy."""
    held = dict(forward.named_parameters(remove_duplicate=False))
    held |= forward.named_buffers(remove_duplicate=False)
    _refuse_odd(who, held)
    axes = [_open_axes(slot, names) for slot in forward.slots]
    dynamic = (tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes),) if names else None
    watcher = symbols.Watcher(forward, axes)
    with _tracing(who):
        with symbols.kept_open(forward.module), forward.register_forward_pre_hook(watcher.start):
            program = torch.export.export(forward, tuple(tensors), dynamic_shapes=dynamic, strict=False)
        guards, counts = watcher.guards(), watcher.counts(program)
    return Exported(who, program, program.constants | held, numbers, names, watcher.fixed(), guards, counts)


def _refuse_odd(who: str, tensors: Mapping[str, Live]) -> None:
    for name, x in tensors.items():
        is_tensor = isinstance(x, torch.Tensor) and type(x.data) in (torch.Tensor, FakeTensor)
        if not (is_tensor and is_plain(x) and _dtype(x) in DTYPES.values()):
            raise TracingError(
                f"'{name.removeprefix('module.')}' in {who} is sparse or quantised, or some other object "
                "than a plain tensor. Keep plain parameters and buffers in it, or name a part that does with "
                "--method."
            )


def _open_axes(slot: Slot, names: Sequence[str]) -> dict[int, str]:
    shape = list(slot.row.shape)
    if slot.batch_axis is not None:
        shape.insert(slot.batch_axis, ir.BATCH)
    return {axis: n.text for axis, n in enumerate(shape) if isinstance(n, ir.Dim) and n.text in names}


def _dtype(x: Live) -> str:
    return str(x.dtype).removeprefix("torch.")


def _lazy(x: Live) -> Tensor:
    """A later run of the model may write to any tensor but a parameter."""
    kept = x if isinstance(x, torch.nn.Parameter) else x.detach().clone()
    return Tensor(tuple(x.shape), _dtype(x), lambda: to_numpy(kept))
