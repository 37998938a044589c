"""What code that was written for a GPU and an environment does round its tensors."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode

from ...kinds import Live

_GPU = r"(cuda|mps|xpu)(:\d+)?"
_MOVING = (torch.Tensor.to, torch._C._nn._parse_to)
_FILLING = r"(uniform|normal|kaiming_\w+|xavier_\w+|orthogonal|trunc_normal)_"
_MOST_NUMBERS = 1 << 31  # in one weight


class OnTheCpu(TorchFunctionMode):  # type: ignore[misc]
    """Whatever is sent to a GPU stays where it is. `has_acted` says whether anything was."""

    has_acted = False

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            self.has_acted = True
            return args[0]
        if func in _MOVING:
            args = tuple(map(self._device, args))
        if func is torch.Tensor.type and len(args) > 1 and ".cuda." in str(args[1]):
            self.has_acted = True
            args = (args[0], f"torch.{re.findall(r'[A-Za-z]+Tensor', str(args[1]))[0]}")
        if "device" in kwargs:
            kwargs["device"] = self._device(kwargs["device"])
        return func(*args, **kwargs)

    def _device(self, value: Live) -> Live:
        if isinstance(value, str | torch.device) and re.fullmatch(_GPU, str(value)):
            self.has_acted = True
            return "cpu"
        return value


class _Acting(OnTheCpu):
    """In a trace, a tensor stands for its NumPy array. The proof runs the real model, with the array."""

    def __init__(self) -> None:
        super().__init__()
        self.items: list[tuple[Live, Live]] = []

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        if func == torch.Tensor.data.__get__ and not isinstance(args[0], torch.nn.Parameter):
            self.has_acted = True  # a trace does not follow it
            return args[0]
        if func is torch.Tensor.numpy:
            self.has_acted = True
            return args[0] if _is_traced(args[0]) else args[0].detach().numpy()
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.Tensor.item:
            self.items.append((result, args[0]))
        return result

    def as_tensors(self, result: Live) -> Live:
        """Of a result, or of each item of one, that was taken out of a tensor."""
        if type(result) in (tuple, list):
            return type(result)(map(self.as_tensors, result))
        if isinstance(result, np.ndarray | np.generic) and self.has_acted:
            return torch.from_numpy(np.array(result))
        for number, tensor in reversed(self.items):
            if number is result:
                self.has_acted = True
                return tensor.reshape(())
        return result


class Habits:
    """Those of one function. torch takes other paths under a mode, so it is left off once it proves idle."""

    def __init__(self) -> None:
        self._are_needed: bool | None = None

    def call(self, function: Live) -> Live:
        if self._are_needed is False:
            return function()
        acting = _Acting()
        with acting, _numpy_on_tensors(acting):
            result = function()
        result = acting.as_tensors(result)
        self._are_needed = self._are_needed or acting.has_acted
        return result


def _is_traced(x: Live) -> bool:
    return isinstance(x, FakeTensor)


@contextmanager
def _numpy_on_tensors(acting: _Acting) -> Iterator[None]:
    from_numpy = torch.from_numpy

    def as_given(array: Live) -> Live:
        acting.has_acted |= isinstance(array, torch.Tensor)
        return array if isinstance(array, torch.Tensor) else from_numpy(array)

    def on_tensors(_: Live, function: Live, types: Live, args: Live, kwargs: Live) -> Live:
        if own := _NUMPY.get(function.__name__):
            return own(*args, **kwargs)
        raise TypeError(f".numpy() is not supported: np.{function.__name__} cannot be traced")

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch, "from_numpy", as_given))
        stack.enter_context(mock.patch.object(FakeTensor, "__array_function__", on_tensors, create=True))
        yield


def _clip(a: Live, a_min: Live, a_max: Live) -> Live:
    if isinstance(a_min, np.ndarray) or isinstance(a_max, np.ndarray):
        return a.clamp(*(torch.tensor(np.asarray(x).tolist(), dtype=a.dtype) for x in (a_min, a_max)))
    return a.clamp(*(None if x is None else float(x) for x in (a_min, a_max)))


# What an agent usually does to its action, once that is an array.
_NUMPY: dict[str, Live] = {
    "clip": _clip,
    "argmax": lambda a, axis=None: a.argmax(axis),
    "squeeze": lambda a, axis=None: a.squeeze() if axis is None else a.squeeze(axis),
}


class Unfilled(TorchFunctionMode):  # type: ignore[misc]
    """For a model that is made only for its shapes, perhaps with absurd arguments."""

    def __init__(self, most_tensors: int) -> None:
        super().__init__()
        self._room = most_tensors

    def __torch_function__(self, func: Live, types: Live, args: Live = (), kwargs: Live = None) -> Live:
        if re.fullmatch(_FILLING, getattr(func, "__name__", "")):
            return args[0] if args else kwargs["tensor"]
        result = func(*args, **(kwargs or {}))
        if func is torch.empty:
            self._room -= 1
            if self._room < 0 or result.numel() > _MOST_NUMBERS:
                raise MemoryError("it makes far more weights than the checkpoint has")
        return result
