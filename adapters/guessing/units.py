"""The pieces that inference arranges: each knows its widths, and what its index shows of its neighbours."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from .. import ir
from ..formats.weights.layers import Layer, Weights, join, parent
from ..formats.weights.names import Role, role
from ..spec.document import Entry
from ..wiring.assemble import Wiring

# What an embedding reads in place of a width. No layer gives it.
TOKENS = 0
RECURRENT = ("lstm", "gru", "rnn")


class Unit(Struct, frozen=True, eq=False):
    """A layer, or a pickled Sequential taken whole.

    `main` units change the width, and the others follow one. `ending` is `open` if an activation may be
    expected next, `bare` if none is, and `activated` if the unit has its own. `gap` says whether the next
    index of its container is a module without weights, where that shows. A pickled module adds its own
    layers through `wire`, and its entries only outline them.
    """

    path: str
    kind: Literal["main", "norm", "prelu", "vector"]
    reads: int | None
    gives: int | None
    entries: tuple[Entry, ...]
    role: Role = "shared"
    ending: Literal["open", "bare", "activated"] = "open"
    gap: bool | None = None
    name: str = ""
    wire: Callable[[Wiring, ir.Value], ir.Value] | None = None

    @property
    def series(self) -> str:
        """The same for units that differ only in their numbers."""
        return re.sub(r"_?\d+", "", self.path)

    def feeds(self, other: Unit) -> bool:
        return other.reads != TOKENS and (self.gives == other.reads or None in (self.gives, other.reads))


def shared_prefix(paths: list[str]) -> str:
    """The modules that enclose everything, whose names say nothing of one layer's part."""
    prefix = parent(min(paths, default=""))
    while prefix and not all(path.startswith(f"{prefix}/") for path in paths):
        prefix = parent(prefix)
    return prefix


def gaps(weights: Weights) -> dict[str, bool]:
    """For each layer in a numbered container, whether a weightless module comes next."""
    holders = {
        join(*parts[:n])
        for path in weights.layers
        for parts in [path.split("/")]
        for n in range(len(parts) + 1)
    }
    last: dict[str, int] = {}
    for path in (*holders, *weights.modules):
        if (index := path.rpartition("/")[2]).isdecimal():
            last[parent(path)] = max(last.get(parent(path), 0), int(index))
    found = {}
    for path in weights.layers:
        index = path.rpartition("/")[2]
        if index.isdecimal() and int(index) < last[parent(path)]:
            found[path] = join(parent(path), str(int(index) + 1)) not in holders
    # A container with no gap at all is a ModuleList, whose activations are functions.
    sequential = {parent(path) for path, gap in found.items() if gap}
    return {path: gap for path, gap in found.items() if parent(path) in sequential}


def from_layers(weights: Weights, embedding: str | None = None) -> list[Unit]:
    """A unit for each layer that has a known place in a chain. `embedding` names one to read as a table."""
    layers = [
        layer for layer in weights.layers.values() if layer.kind not in ("other", "conv", "unsupported")
    ]
    prefix, gap = shared_prefix([layer.path for layer in layers]), gaps(weights)
    return [
        _unit(
            layer,
            weights,
            role(layer.alias or layer.path.removeprefix(prefix)),
            gap.get(layer.path),
            embedding,
        )
        for layer in layers
    ]


def _unit(layer: Layer, weights: Weights, part: Role, gap: bool | None, embedding: str | None) -> Unit:
    path, name = layer.path, layer.alias or layer.path
    if layer.cells:
        reads, gives = layer.cells[0].input_weight.shape[1], layer.cells[-1].units
        return Unit(path, "main", reads, gives, (Entry(layer.kind, path),), part, "bare", gap, name)
    first = next(iter(layer.tensors.values()), None) or layer.tensor("weight")
    if layer.kind == "embedding" or path == embedding:
        table = layer.tensor("weight")
        return Unit(
            path, "main", TOKENS, table.shape[-1], (Entry("embedding", path),), part, "bare", gap, name
        )
    if layer.kind == "dense":
        reads, gives = layer.tensor("weight").shape[:: -1 if weights.framework.out_first else 1]
        return Unit(path, "main", reads, gives, (Entry("dense", path),), part, "open", gap, name)
    if layer.kind in ("prelu", "vector"):
        width = None if first.size == 1 else first.size
        kind: Literal["prelu", "vector"] = "prelu" if layer.kind == "prelu" or width is None else "vector"
        return Unit(path, kind, width, width, (Entry("prelu", path),), part, "open", gap, name)
    norm = Entry(
        layer.kind if layer.kind in ("batch_norm", "rms_norm", "standardize") else "layer_norm", path
    )
    return Unit(path, "norm", first.size, first.size, (norm,), part, "open", gap, name)
