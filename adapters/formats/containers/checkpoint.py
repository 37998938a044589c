"""What every container gives: a tree of plain data, lazy tensors and inert stand-ins."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from msgspec import Struct, field

from ... import limits

# Whatever a file held. Code that reads it runs under `errors.parsing`.
Data: TypeAlias = Any
Keys: TypeAlias = tuple[str, ...]

# The manifest records these names. The first kinds hold one model and say how it runs; the others are
# trees of tensors, which may hold any number of models.
SelfDescribing: TypeAlias = Literal[
    "keras",
    "keras h5",
    "torchscript",
    "torch.export",
    "rllib (old stack)",
    "rllib (new stack)",
    "stable-baselines3",
]
TorchTree: TypeAlias = Literal["torch", "torch (legacy)", "torch module", "ml-agents run"]
OtherTree: TypeAlias = Literal[
    "orbax", "flax msgpack", "equinox", "safetensors", "pickle", "npz", "npy", "tree"
]
Format: TypeAlias = SelfDescribing | TorchTree | OtherTree


class Extras(Struct, frozen=True, kw_only=True):
    """What a container keeps beside its tree. Each format fills in its own."""

    keras_config: Data = None
    keras_version: Data = None
    # TorchScript's source files by name, its constants, and the inputs that a trace was made with.
    script_code: Mapping[str, bytes] = {}
    script_constants: Data = ()
    traced_inputs: Data = None
    # The graph of a .pt2 file, as its JSON has it.
    program: Data = None
    # For each name that safetensors dropped, the name of the tensor that it shared.
    aliases: Mapping[str, str] = {}
    # The line of JSON before an Equinox file's arrays.
    header: Data = None
    # What Stable-Baselines3, RLlib or Brax saved of its settings, under its own keys.
    settings: Mapping[str, Data] = {}
    # The VecNormalize of a live Stable-Baselines3 model, as its pickle would give it.
    vec_normalize: Data = None
    # The file that each behavior of an ML-Agents run came from.
    behavior_files: Mapping[str, Path] = {}


class Checkpoint(Struct, frozen=True):
    """An opened checkpoint.

    `ordered` says that the tree's keys are in the order in which they were made. `path` is None for a
    live object.
    """

    name: str
    format: Format
    tree: Data
    ordered: bool = False
    extras: Extras = Extras()
    path: Path | None = None
    step: int | None = None
    steps: tuple[int, ...] = ()

    @property
    def describes_itself(self) -> bool:
        return self.format in get_args(SelfDescribing)


class Global(Struct, frozen=True):
    """A class or function that a pickle names. It is never imported."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Instance(Struct, eq=False):
    """What a pickle would have got by calling `maker`: the call is recorded, not made."""

    maker: Global | Instance
    arguments: tuple[Data, ...] = ()
    state: Data = None
    entries: dict[Data, Data] = field(default_factory=dict)
    items: list[Data] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.kind}>"  # its parts may be shared without bound

    @property
    def kind(self) -> Global:
        """The class, which cloudpickle may have stored by value."""
        if isinstance(self.maker, Global):
            return self.maker
        return Global("__main__", class_name(self.maker))

    @property
    def attributes(self) -> dict[Data, Data]:
        state = self.state[0] if isinstance(self.state, tuple) and self.state else self.state
        return state if isinstance(state, dict) else {}


class Table(dict[Data, Data]):
    """A dict with attributes: a torch state_dict keeps its `_metadata` there."""

    attributes: Mapping[str, Data] = {}


def class_name(kind: Data) -> str:
    """The name of a pickled class, whether it was stored by reference or by value."""
    for _ in range(3):
        if not isinstance(kind, Instance):
            break
        if names := [argument for argument in kind.arguments if isinstance(argument, str)]:
            return names[0]
        kind = kind.arguments[0] if kind.arguments else None
    return kind.name if isinstance(kind, Global) else kind if isinstance(kind, str) else "unknown"


def children(node: Data) -> Mapping[Data, Data] | None:
    """What a branch of a tree holds, or None for a leaf. A list of plain values is a leaf."""
    if isinstance(node, dict):
        return node
    if isinstance(node, Instance):
        return node.entries or node.attributes or dict(enumerate(node.items or node.arguments))
    if isinstance(node, list | tuple) and not all(isinstance(item, int | float | str) for item in node[:64]):
        return dict(enumerate(node))
    return None


def stated(node: Data, *keys: str, default: Data = None) -> Data:
    """The value at a path, null included. The default is only for a path that is absent."""
    for key in keys:
        branch = children(node) or {}
        if key in branch:
            node = branch[key]
        elif key.isdecimal() and int(key) in branch:
            node = branch[int(key)]
        else:
            return default
    return node


def dig(node: Data, *keys: str, default: Data = None) -> Data:
    """The value at a path, or the default if it is absent or null. Where null has a meaning, use `stated`."""
    value = stated(node, *keys)
    return default if value is None else value


def leaves(
    tree: Data, what: str, skip: Callable[[Keys, Data], bool] = lambda keys, node: False
) -> Iterator[tuple[Keys, Data]]:
    """Each leaf with its path, in stored order. Cycles are cut, and shared branches count each time."""
    count = 0
    stack: list[tuple[Keys, Data, tuple[int, ...]]] = [((), tree, ())]
    while stack:
        keys, node, ancestors = stack.pop()
        if id(node) in ancestors or skip(keys, node):
            continue
        branch = children(node)
        if branch is None:
            yield keys, node
            continue
        count += len(branch)
        limits.ENTRIES.check(count, what)
        limits.NESTING.check(len(keys), what)
        ancestors = (*ancestors, id(node))
        stack.extend(((*keys, str(key)), child, ancestors) for key, child in reversed(list(branch.items())))


def natural(text: str) -> tuple[tuple[str, int], ...]:
    """A sort key under which Dense_2 comes before Dense_10."""
    return tuple((word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d{0,18})", text))
