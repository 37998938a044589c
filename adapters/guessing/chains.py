"""What an expression in a model's code stands for, when the code is read and not run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from ..ir import ops


class Dense(Struct, frozen=True):
    path: str


class Configured(Struct, frozen=True):
    """An activation that the code takes from a setting."""

    name: str


class Other(Struct, frozen=True):
    """Anything else that is done to the input. `text` follows "it"."""

    text: str


Step: TypeAlias = Dense | ops.Activation | Configured | Other


class Chain(Struct, frozen=True):
    """The input after these steps. As a module, it is one that applies them."""

    steps: tuple[Step, ...] = ()
    is_module: bool = False

    def then(self, *steps: Step) -> Chain:
        return Chain((*self.steps, *steps))


class Instance(Struct, frozen=True, eq=False):
    """An instance of a class of the user's."""

    node: ast.ClassDef
    path: str


class Container(Struct, frozen=True):
    """A Sequential, a ModuleList or a list."""

    items: tuple[Value, ...]


# A Chain, an Instance, a Container, an int, a Configured for an unknown attribute, or None for the unknown.
Value: TypeAlias = Any


def as_module(*steps: Step) -> Chain:
    return Chain(steps, is_module=True)


def chains_in(value: Value) -> list[Chain]:
    """The tensors in a value."""
    if isinstance(value, Container):
        return [chain for item in value.items for chain in chains_in(item)]
    return [value] if isinstance(value, Chain) and not value.is_module else []


def altered(values: Sequence[Value], text: str) -> Chain | None:
    chains = [chain for value in values for chain in chains_in(value)]
    return max(chains, key=lambda chain: len(chain.steps)).then(Other(text)) if chains else None
