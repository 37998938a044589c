"""Live torch modules."""

import copy
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ..containers.blob import Blob
from ..containers.checkpoint import Checkpoint
from ..containers.detect import open_blob
from ..ir.tensor import Array
from ..reading import Reference
from .calling import as_reference
from .kinds import Captured, Live, is_a
from .trees import stand_in

_WRAPPERS = ("OptimizedModule", "DataParallel", "DistributedDataParallel")


def from_numpy(values: Array) -> Live:
    import torch

    return torch.tensor(values)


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
