"""Copies of a torch module, so that running or tracing it leaves the original as it was."""

import copy
from collections.abc import Iterator
from types import CellType, FunctionType

import torch
from torch.overrides import TorchFunctionMode

from .blame import call_model
from .kinds import Live

_Memo = dict[int, Live]


class _PlainTensors(TorchFunctionMode):  # type: ignore[misc]
    """Copies tensors to the CPU, narrow floats as float32. Those that share a storage still do.

    deepcopy itself refuses a tensor that autograd made, such as those of a Distribution that a module keeps.
    """

    def __init__(self) -> None:
        super().__init__()
        self._storages: dict[tuple[Live, ...], Live] = {}

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        return self.plain(args[0]) if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))

    def plain(self, x: Live, is_copied: bool = True) -> Live:
        if x.is_meta:
            return x.detach()
        dtype = torch.float32 if x.is_floating_point() and x.dtype != torch.float64 else x.dtype
        if type(x.data) is not torch.Tensor or x.layout != torch.strided or x.is_quantized or not x.numel():
            return x.detach().to("cpu", dtype, copy=is_copied)
        storage = x.untyped_storage()
        key = (x.device, storage.data_ptr(), storage.nbytes(), x.dtype)
        if key not in self._storages:
            whole = x.new_empty(0).set_(storage)
            self._storages[key] = (storage, whole.to("cpu", dtype, copy=is_copied).untyped_storage())
        return torch.empty(0, dtype=dtype).set_(
            self._storages[key][1], x.storage_offset(), x.shape, x.stride()
        )


def copy_of(module: Live, *, shares_parameters: bool = False) -> Live:
    """A copy on the CPU, with float32 for narrower floats."""
    tensors = _PlainTensors()
    memo: _Memo = {
        id(x): torch.nn.Parameter(tensors.plain(x, is_copied=not shares_parameters), requires_grad=False)
        for x in module.parameters()
    }
    closures = {function: _unbound(function) for function in _closures(module)}
    memo |= {id(old): new for old, new in closures.items()}
    with tensors:
        try:
            memo = _copied(module, memo)
        except Exception:  # noqa: BLE001 - any object may refuse to be copied, with any error
            memo = _copied(module, memo | _uncopyable(module, memo))
    for old, new in closures.items():
        for old_cell, new_cell in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            new_cell.cell_contents = memo.get(id(old_cell.cell_contents), old_cell.cell_contents)
    for table in _tables(memo[id(module)]):  # since Python 3.14, deepcopy looks no function up in its memo
        table |= {
            key: closures[x] for key, x in table.items() if isinstance(x, FunctionType) and x in closures
        }
    return memo[id(module)]


def _copied(value: Live, memo: _Memo) -> _Memo:
    memo = dict(memo)
    memo[id(value)] = call_model(copy.deepcopy, value, memo)
    return memo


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


def _tables(module: Live) -> list[dict[Live, Live]]:
    return [
        x for part in module.modules() for x in (vars(part), part._forward_hooks, part._forward_pre_hooks)
    ]


def _closures(module: Live) -> Iterator[FunctionType]:
    """Functions such as `self.head = lambda x: self.fc(x)`, whose copies would call the original."""
    for table in _tables(module):
        for value in table.values():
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


def in_evaluation_mode(module: Live) -> Live:
    try:
        module.eval()
    except (NotImplementedError, TypeError):  # an exported program, or an agent whose `train` trains
        for part in module.modules():
            part.training = False
    return module


def is_same(first: Live, second: Live) -> bool:
    """By their bytes, so that NaN equals NaN and every dtype can be compared."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.is_meta or not is_plain(first):
        return True
    return bool(torch.equal(_bytes(first), _bytes(second)))


def is_plain(tensor: Live) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized


def _bytes(tensor: Live) -> Live:
    return tensor.detach().resolve_conj().contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
