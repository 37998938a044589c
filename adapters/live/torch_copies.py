"""Copies of a torch module, so that running or tracing it leaves the original as it was."""

import copy
from collections.abc import Iterator
from types import CellType, FunctionType

import torch
from torch.overrides import TorchFunctionMode

from .kinds import Live

_Memo = dict[int, Live]


class _PlainTensors(TorchFunctionMode):  # type: ignore[misc]
    """deepcopy refuses a tensor that autograd made, such as those of a Distribution that a module keeps."""

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        return _plain(args[0]) if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


def evaluation_copy(module: Live, *, shares_parameters: bool = False) -> Live:
    """A float32 copy on the CPU, in evaluation mode."""
    memo: _Memo = {
        id(x): torch.nn.Parameter(_plain(x, is_copied=not shares_parameters), requires_grad=False)
        for x in module.parameters()
    }
    closures = {function: _unbound(function) for function in _closures(module)}
    memo |= {id(old): new for old, new in closures.items()}
    with _PlainTensors():
        try:
            memo = _copied(module, memo)
        except Exception:  # noqa: BLE001 - any object may refuse to be copied, with any error
            memo = _copied(module, memo | _uncopyable(module, memo))
    for old, new in closures.items():
        for old_cell, new_cell in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            new_cell.cell_contents = memo.get(id(old_cell.cell_contents), old_cell.cell_contents)
    return _in_evaluation_mode(memo[id(module)])


def _copied(value: Live, memo: _Memo) -> _Memo:
    memo = dict(memo)
    memo[id(value)] = copy.deepcopy(value, memo)
    return memo


def _plain(x: Live, is_copied: bool = True) -> Live:
    if x.is_meta:
        return x.detach()
    return x.detach().to("cpu", torch.float32 if x.is_floating_point() else x.dtype, copy=is_copied)


def _uncopyable(module: Live, memo: _Memo) -> _Memo:
    """The attributes that the copy must share, such as an environment, a logger or a lock."""
    shared = {}
    without_modules = memo | {id(part): part for part in module.modules()}
    for part in module.modules():
        for value in vars(part).values():
            try:
                _copied(value, without_modules)
            except Exception:  # noqa: BLE001
                shared[id(value)] = value
    return shared


def _closures(module: Live) -> Iterator[FunctionType]:
    """Functions such as `self.head = lambda x: self.fc(x)`, whose copies would call the original."""
    for part in module.modules():
        for value in (*vars(part).values(), *part._forward_hooks.values(), *part._forward_pre_hooks.values()):
            if isinstance(value, FunctionType) and value.__closure__ and CellType() not in value.__closure__:
                yield value


def _unbound(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    new = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    new.__kwdefaults__ = function.__kwdefaults__
    vars(new).update(vars(function))
    return new


def _in_evaluation_mode(module: Live) -> Live:
    try:
        module.eval()
    except (NotImplementedError, TypeError):  # an exported program, or an agent whose `train` trains
        for part in module.modules():
            part.training = False
    return module
