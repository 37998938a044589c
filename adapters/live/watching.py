"""Watches a model run, and notes what each of its layers takes and gives."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from types import FrameType
from typing import NamedTuple

import numpy as np

from ..ir.tensor import Array
from .kinds import Live, is_a
from .trees import to_numpy

# The method that holds a layer's own code, by the base class of each framework's layers.
_METHODS = {
    ("torch", "Module"): "forward",
    ("keras", "Layer"): "call",
    ("flax", "Module"): "__call__",
    ("equinox", "Module"): "__call__",
}
_MOST_NUMBERS = 1 << 27


class LayerCall(NamedTuple):
    """`name` has dots between the layers that hold it, where the framework knows those."""

    name: str
    has_weights: bool
    inputs: list[Array]
    results: list[Array]


def layer_calls(run: Callable[[], object]) -> list[LayerCall]:
    """In the order in which they end, so that a block follows its parts. The outermost is left out."""
    watcher, before = _Watcher(), sys.getprofile()
    with sys.modules["jax"].disable_jit() if "jax" in sys.modules else nullcontext():
        sys.setprofile(watcher.note)
        try:
            run()
        finally:
            sys.setprofile(before)
    return watcher.calls


class _Watcher:
    """The frameworks share no hooks, but Python's profiler sees the calls of them all."""

    def __init__(self) -> None:
        self.calls: list[LayerCall] = []
        self._open: list[tuple[FrameType, Live, list[Array]]] = []
        self._names: dict[int, str] = {}
        self._numbers = 0

    def note(self, frame: FrameType, event: str, result: Live) -> None:
        code = frame.f_code
        if event == "call" and code.co_name in _METHODS.values() and code.co_argcount:
            layer, *arguments = (frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount])
            if any(code.co_name == method and is_a(layer, *base) for base, method in _METHODS.items()):
                self._name_parts(layer)
                self._open.append((frame, layer, self._arrays(arguments[:1])))
        elif event == "return" and self._open and self._open[-1][0] is frame:
            _, layer, given = self._open.pop()
            results = self._arrays([result])[:1]
            if results and (name := self._name_of(layer)):
                self.calls.append(LayerCall(name, _has_weights(layer), given, results))

    def _name_parts(self, layer: Live) -> None:
        """A layer that nothing seen so far holds is the outermost."""
        own = self._names.setdefault(id(layer), "")
        for name, part in _parts(layer):
            self._names.setdefault(id(part), f"{own}.{name}".lstrip("."))

    def _name_of(self, layer: Live) -> str:
        if is_a(layer, "flax", "Module") and hasattr(layer, "scope"):  # linen makes its layers as it runs
            return ".".join(layer.path)
        return self._names[id(layer)]

    def _arrays(self, held: Live) -> list[Array]:
        if isinstance(held, Mapping | list | tuple) and not is_a(held, "torch", "PackedSequence"):
            items = held.values() if isinstance(held, Mapping) else held
            return [x for item in items for x in self._arrays(item)]
        is_tensor = (
            is_a(held, "torch", "Tensor") or isinstance(held, np.ndarray) or is_a(held, "jaxlib", "ArrayImpl")
        )
        if not is_tensor or "complex" in str(held.dtype) or self._numbers > _MOST_NUMBERS:
            return []
        self._numbers += (numbers := np.array(to_numpy(held))).size
        return [numbers]


def _parts(layer: Live) -> Iterator[tuple[str, Live]]:
    if is_a(layer, "torch", "Module"):
        yield from list(layer.named_modules())[1:]
    elif is_a(layer, "keras", "Layer"):
        yield from ((part.name, part) for part in layer._flatten_layers(include_self=False, recursive=False))
    else:
        for name, part in vars(layer).items():
            items = part if isinstance(part, list | tuple) or is_a(part, "flax", "List") else ()
            yield from [(name, part), *((f"{name}.{place}", item) for place, item in enumerate(items))]


def _has_weights(layer: Live) -> bool:
    if is_a(layer, "torch", "Module"):
        return next(layer.parameters(), None) is not None
    if is_a(layer, "keras", "Layer"):
        return bool(layer.weights)
    if hasattr(layer, "scope"):
        return bool(layer.scope.variables().get("params"))
    return any(hasattr(leaf, "shape") for leaf in sys.modules["jax"].tree.leaves(layer))
