"""A model's weights, grouped into layers in terms that no longer depend on the framework."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct, field

from ...errors import RefusedError, suggestion
from ...ir.ops import GATES, CellKind
from ...ir.tensor import Tensor
from ..containers.checkpoint import Data, natural

# A `vector` is a lone 1-D weight, which could be a PReLU or a norm; `other` is tensors that form no layer.
Kind: TypeAlias = Literal[
    "dense", "conv", "batch_norm", "layer_norm", "rms_norm", "standardize", "prelu", "vector", "embedding",
    "lstm", "gru", "rnn", "unsupported", "other",
]  # fmt: skip

# Parts of a key that a wrapper adds, as DataParallel, torch.compile and Haiku do. Paths leave them out.
WRAPPERS = ("module", "_orig_mod", "~")


class Framework(Struct, frozen=True):
    """How a framework lays tensors out, and its defaults. `dialect` is for `activations.lookup`.

    `variant` names a library that shares the framework's layout but has defaults of its own.
    """

    name: str
    dialect: str
    out_first: bool
    channels: Literal["first", "last"]
    conv_padding: Literal["valid", "same"]
    epsilons: Mapping[str, float]
    gate: str = "sigmoid"
    variant: str = ""


class Cell(Struct, frozen=True):
    """A recurrent layer's weights, in the layout and the gate order of `ops.Recurrent`."""

    kind: CellKind
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    reset_after: bool = True
    projection: Tensor | None = None

    @property
    def units(self) -> int:
        return self.hidden_weight.shape[0] // GATES[self.kind]

    @property
    def state_widths(self) -> tuple[int, ...]:
        h = self.projection.shape[0] if self.projection else self.units
        return (h, self.units) if self.kind == "lstm" else (h,)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By role."""
        roles = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        parts = (self.input_weight, self.hidden_weight, self.input_bias, self.hidden_bias, self.projection)
        return {role: part for role, part in zip(roles, parts, strict=True) if part}


class Layer(Struct, frozen=True, eq=False):
    """Tensors by role (weight, bias, mean, variance), or recurrent cells.

    `alias` is the name that its author gave it, where the path is not. `problem` says what an
    unsupported layer is.
    """

    path: str
    kind: Kind
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    cells: tuple[Cell, ...] = ()
    problem: str = ""
    alias: str = ""

    def tensor(self, role: str) -> Tensor:
        if role not in self.tensors:
            raise RefusedError(
                f"'{self.path}' has no {role}, so the checkpoint is incomplete or this is another kind of "
                "layer. Save all of the model's variables, or give its code with --model."
            )
        return self.tensors[role]


class Weights(Struct, frozen=True):
    """The chosen model.

    `order` says what the order of `layers` shows: nothing, the order in which they were made, or the order
    in which they run. `modules` names sub-modules, even those without weights, where the file records
    them, and `objects` has them as pickled. `outside` lists the tensors of the file that are not the model's.
    `outside_sizes` has their sizes, and those of the file's plain lists of floats. `wrappers` are the pickled
    modules whose child has taken their path. `former_names` has the tensors' paths in older specs.
    """

    name: str
    framework: Framework
    tensors: Mapping[str, Tensor]
    layers: Mapping[str, Layer]
    order: Literal["none", "made", "run"] = "none"
    modules: tuple[str, ...] = ()
    objects: Mapping[str, Data] = field(default_factory=dict)
    chosen: str = ""
    outside: tuple[str, ...] = ()
    outside_sizes: Mapping[str, int] = field(default_factory=dict)
    wrappers: tuple[tuple[str, Data], ...] = ()
    former_names: Mapping[str, str] = field(default_factory=dict)

    def own_path(self, key: str) -> str:
        """The path for a key as the file spells it, with its wrappers and the chosen model's own path."""
        path = clean_path(key)
        if path in self.layers or path in self.tensors:
            return path
        former = [new for old, new in self.former_names.items() if old == path or _overlaps(old, path)]
        if len(former) == 1:
            return former[0]
        bare = join(*(part for part in path.split("/") if part not in WRAPPERS))
        for option in (path, bare, bare.removeprefix(f"{self.chosen}/")):
            if option and any(f"/{option}/" in f"/{name}/" for name in self.tensors):
                return option
        return bare or path

    def layer(self, path: str) -> Layer:
        """The layer at a path, which may be an alias, or leave out leading parts if it stays unique."""
        path = self.own_path(path)
        if path in self.layers:
            return self.layers[path]
        near = [layer for layer in self.layers.values() if layer.alias == path or _overlaps(layer.path, path)]
        if len(near) != 1:
            raise RefusedError(f"{self.name} has no layer '{path}'. {suggestion(path, self.layers)}")
        return near[0]

    def tensor(self, path: str) -> Tensor:
        path = self.own_path(path)
        near = [path] if path in self.tensors else [name for name in self.tensors if _overlaps(name, path)]
        if len(near) != 1:
            raise RefusedError(f"{self.name} has no tensor '{path}'. {suggestion(path, self.tensors)}")
        return self.tensors[near[0]]

    def under(self, prefix: str) -> list[Layer]:
        """The layers at or below a path, in numbered order."""
        found = [
            layer for path, layer in self.layers.items() if not prefix or f"{path}/".startswith(f"{prefix}/")
        ]
        return sorted(found, key=lambda layer: natural(layer.path))


def _overlaps(stored: str, asked: str) -> bool:
    return stored.endswith(f"/{asked}") or (asked.endswith(f"/{stored}") and asked.startswith("params/"))


def clean_path(path: str) -> str:
    return "/".join(part for part in re.split(r"[/.]", path) if part)


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def words(path: str) -> list[str]:
    """The lower-case words of a path: `ActorHead_0/fc1` gives actor, head, fc."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", path)]


def group(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Tensors by the path of their owner, then by their own name."""
    groups: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        owner, _, leaf = name.rpartition("/")
        groups.setdefault(owner, {})[leaf] = tensor
    return groups


def by_role(found: Mapping[str, Tensor], roles: Mapping[str, str]) -> dict[str, Tensor]:
    return {roles[name]: tensor for name, tensor in found.items() if name in roles}


def zeros(size: int) -> Tensor:
    return Tensor((size,), "float32", lambda: np.zeros(size, np.float32))


def linear(path: str, tensors: Mapping[str, Tensor]) -> Layer:
    """The layer whose weight has two or more axes."""
    weight, bias = tensors["weight"], tensors.get("bias")
    if weight.ndim > 2 and bias is not None and bias.ndim > 1:
        problem = (
            f"stacked along a leading axis of {weight.shape[0]}, as when several seeds or an ensemble are "
            "trained under vmap (index one of them and save that)"
        )
        return Layer(path, "unsupported", tensors, problem=problem)
    return Layer(path, "dense" if weight.ndim == 2 else "conv", tensors)
