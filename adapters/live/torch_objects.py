"""Live torch modules."""

import copy
import inspect
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ..containers.blob import Blob
from ..containers.checkpoint import Checkpoint, Data, Global, Instance
from ..containers.detect import open_blob
from ..reading import Reference
from ..tensor import Array
from .calling import as_reference
from .kinds import Captured, Live, is_a
from .trees import to_tensor

_WRAPPERS = ("OptimizedModule", "DataParallel", "DistributedDataParallel")


def from_numpy(values: Array) -> Live:
    import torch

    return torch.tensor(values)


def stand_in(module: Live) -> Instance:
    """What unpickling the module would give. Hooks are left out, since the forward itself is the proof."""
    state: dict[str, Data] = {}
    for name, value in vars(module).items():
        if isinstance(value, str | int | float | tuple | None):
            state[name] = value
        elif inspect.isroutine(value):
            state[name] = Global(getattr(value, "__module__", None) or "", value.__name__)
    for group in ("_parameters", "_buffers"):
        state[group] = {name: to_tensor(x) for name, x in vars(module)[group].items() if x is not None}
    state["_modules"] = {
        name: stand_in(child) for name, child in module._modules.items() if child is not None
    }
    return Instance(Global(type(module).__module__, type(module).__name__), state=state)


def evaluation_copy(module: Live) -> Live:
    """A float32 copy on the CPU in eval mode, so that running it leaves the original as it was."""
    import torch

    copies = {}
    for part in module.modules():
        for x in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
            if isinstance(x, torch.Tensor):
                plain = x.detach().to("cpu", torch.float32 if x.is_floating_point() else x.dtype, copy=True)
                copies[id(x)] = (
                    torch.nn.Parameter(plain, False) if isinstance(x, torch.nn.Parameter) else plain
                )
    return copy.deepcopy(module, copies).eval()


@contextmanager
def modes_kept(modules: Iterable[Live]) -> Iterator[None]:
    """For a library's own inference, which switches its modules to eval mode."""
    modes = [(part, part.training) for part in modules]
    try:
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def capture(module: Live) -> Captured:
    import torch

    while any(is_a(module, "torch", wrapper) for wrapper in _WRAPPERS):
        module = next(module.children())
    name = f"the {type(module).__name__}"
    if not isinstance(module, torch.jit.ScriptModule):
        checkpoint = Checkpoint(name, "torch module", stand_in(module), ordered=True)
        return Captured(checkpoint, lambda policy: _reference(evaluation_copy(module), name))
    saved = io.BytesIO()
    torch.jit.save(module, saved)

    def reference(network: Live, feeds: dict[str, Array]) -> dict[str, Array]:
        return _reference(torch.jit.load(io.BytesIO(saved.getvalue()), "cpu").eval(), name)(network, feeds)

    checkpoint = replace(open_blob(Blob.of(name, saved.getvalue())), name=name)
    # State in buffers serves one row at a time; the stored code is the whole truth there anyway.
    is_recurrent = any(
        hasattr(part, "weight_hh_l0") or hasattr(part, "weight_hh") for part in module.modules()
    )
    return Captured(checkpoint, lambda policy: None if is_recurrent else reference)


def _reference(module: Live, name: str) -> Reference:
    import torch

    def forward(*arguments: Live) -> Live:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return module(*(arguments[0].values() if isinstance(arguments[0], dict) else arguments))

    return as_reference(forward, f"the forward of {name}", (from_numpy,))
