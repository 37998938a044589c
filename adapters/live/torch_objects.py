"""Live torch modules."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import wraps

from msgspec.structs import replace

from ..formats.containers.blob import Blob
from ..formats.containers.checkpoint import Checkpoint
from ..formats.containers.detect import open_blob
from ..ir.tensor import Array
from ..reading import Reference
from .blame import call_model
from .calling import as_reference
from .kinds import Captured, Live, is_a
from .trees import checkpoint_of, stand_in

_WRAPPERS = ("OptimizedModule", "DataParallel", "DistributedDataParallel", "AveragedModel")


def from_numpy(values: Array) -> Live:
    import torch

    return torch.tensor(values)


def evaluation_copy(module: Live) -> Live:
    from . import torch_copies

    copy = torch_copies.copy_of(module)
    is_training = any(part.training for part in copy.modules())  # a second eval() might merge weights again
    return torch_copies.in_evaluation_mode(copy) if is_training else copy


def unwrapped(module: Live) -> Live:
    while any(is_a(module, "torch", wrapper) for wrapper in _WRAPPERS):
        module = next(module.children())
    return module


def state_of(module: Live) -> dict[str, Live]:
    """The module's own tensors that a state_dict would save. One on the meta device has no numbers."""
    state = call_model(module.state_dict, keep_vars=True)
    return {key: x for key, x in state.items() if is_a(x, "torch", "Tensor") and not x.is_meta}


@contextmanager
def modes_kept(modules: Iterable[Live]) -> Iterator[None]:
    """For a library's own inference, which switches its modules to eval mode."""
    modes = [(part, part.training) for part in modules]
    try:
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def is_recorded(module: Live) -> bool:
    """Whether its structure says all that it does, as that of a Sequential of torch's own layers does."""
    from ..graphs.torch import modules

    for part in module.modules():
        hooks = [*part._forward_pre_hooks.values(), *part._forward_hooks.values()]
        if (
            not type(part).__module__.startswith("torch.nn.modules.")
            or any(name in vars(part) for name in modules.METHODS)
            or any(type(hook).__module__ not in modules.WEIGHT_HOOKS for hook in hooks)
        ):
            return False
    return True


def capture(module: Live) -> Captured:
    import torch

    module = unwrapped(module)
    name = f"the {type(module).__name__}"
    if not isinstance(module, torch.jit.ScriptModule):
        checkpoint = Checkpoint(name, "torch module", stand_in(module), ordered=True)
        state = checkpoint_of(state_of(module), name)
        return Captured(checkpoint, lambda policy: _reference(evaluation_copy(module), name), module, state)
    saved = call_model(module.save_to_buffer)

    def reference(network: Live, feeds: dict[str, Array]) -> dict[str, Array]:
        from torch.jit._serialization import load  # torch 2.16 no longer has it as torch.jit.load

        return _reference(load(io.BytesIO(saved), "cpu").eval(), name)(network, feeds)

    checkpoint = replace(open_blob(Blob.of(name, saved)), name=name)
    # State in buffers serves one row at a time; the stored code is the whole truth there anyway.
    is_recurrent = any(
        hasattr(part, "weight_hh_l0") or hasattr(part, "weight_hh") for part in module.modules()
    )
    return Captured(checkpoint, lambda policy: None if is_recurrent else reference)


def _reference(module: Live, name: str) -> Reference:
    import torch

    is_double = {x.dtype for x in module.parameters() if x.is_floating_point()} == {torch.float64}

    def convert(values: Array) -> Live:
        x = from_numpy(values)
        return x.double() if is_double and x.is_floating_point() else x

    @wraps(module.forward, assigned=(), updated=())  # for its signature
    def forward(*arguments: Live) -> Live:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return module(*(arguments[0].values() if isinstance(arguments[0], dict) else arguments))

    return as_reference(forward, f"the forward of {name}", (convert,))
