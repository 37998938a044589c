"""Packed sequences in a live model. torch.export cannot trace them, so two operators of ours stand in."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ....graphs.torch.pt2.nodes import STAND_INS
from ...kinds import Live

_RECURRENT = {getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def followed(module: Live) -> AbstractContextManager[object]:
    has_layers = any(isinstance(part, nn.RNNBase) for part in module.modules())
    return _Packing() if has_layers else nullcontext()


class _Packing(TorchFunctionMode):  # type: ignore[misc]
    """In a real run, it has the model pad to its input's whole length, as the graph does."""

    def __init__(self) -> None:
        super().__init__()
        self._padded: dict[int, tuple[Live, Live, Live]] = {}  # each `batch_sizes`, its rows and its time

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        is_traced = torch.compiler.is_exporting()
        if func is torch._pack_padded_sequence:
            x, lengths, batch_first = args
            data, sizes = func(x, lengths.clamp(min=1) if not is_traced else lengths, batch_first)
            self._padded[id(sizes)] = sizes, x.shape[not batch_first], x.shape[bool(batch_first)]
            torch._check(sizes.shape[0] <= self._padded[id(sizes)][2])
            return data, sizes
        known = next((self._padded[id(x)] for x in args[:2] if id(x) in self._padded), None)
        if known and func is torch._pad_packed_sequence:
            if is_traced:
                return tuple(_pad(*args, known[1]))
            return func(*args[:4], max(args[4], known[2]) if args[4] == len(known[0]) else args[4])
        if known and is_traced and func in _RECURRENT:
            data, sizes, hx, *settings = args
            return tuple(
                _recur(_RECURRENT[func], data, sizes, list(hx) if func is torch.lstm else [hx], *settings)
            )
        if known and is_traced and func is torch.Tensor.__getitem__ and args[1] == 0:
            return known[1]
        return func(*args, **(kwargs or {}))


def _real_recur(name: str, data: Live, sizes: Live, hx: Live, *settings: Live) -> list[Live]:
    return list(getattr(torch, name)(data, sizes, hx if name == "lstm" else hx[0], *settings))


def _fake_recur(name: str, data: Live, sizes: Live, hx: Live, *settings: Live) -> list[Live]:
    width = hx[0].shape[-1] * (2 if settings[-1] else 1)
    return [data.new_empty(data.shape[0], width), *map(torch.empty_like, hx)]


def _real_pad(*arguments: Live) -> list[Live]:
    return list(torch._pad_packed_sequence(*arguments[:-1]))


def _fake_pad(
    data: Live, sizes: Live, batch_first: bool, value: float, length: Live, rows: Live
) -> list[Live]:
    front = (rows, length) if batch_first else (length, rows)
    return [data.new_empty(*front, *data.shape[1:]), sizes.new_empty(rows)]


def _operator(name: str, arguments: str, real: Live, fake: Live) -> Live:
    made = torch.library.custom_op(
        f"{STAND_INS}::{name}", real, mutates_args=(), schema=f"({arguments}) -> Tensor[]"
    )
    made.register_fake(fake)
    return made


_recur = _operator(
    "packed_rnn",
    "str name, Tensor data, Tensor batch_sizes, Tensor[] hx, Tensor[] params, bool has_biases, int "
    "num_layers, float dropout, bool train, bool bidirectional",
    _real_recur,
    _fake_recur,
)
_pad = _operator(
    "pad_packed_sequence",
    "Tensor data, Tensor batch_sizes, bool batch_first, Scalar value, SymInt total_length, SymInt rows",
    _real_pad,
    _fake_pad,
)
