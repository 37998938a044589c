"""A call of a class or a factory, some of whose arguments are still to be found."""

import inspect
import re
import sys
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from ...formats.containers.checkpoint import Checkpoint, Data, Instance
from ...formats.weights import hyperparameters
from ...guessing.parameters import kind_of
from ...reading import Request
from ..kinds import Live
from ..tracing.arguments import parameters, required

# A parameter, and then the keys or attributes within its value, as of `envs.single_action_space.n`.
Place: TypeAlias = tuple[str, ...]
# What NNX and Equinox draw the first weights with. The checkpoint replaces those, so any seed will do.
SEEDS = {"rngs", "key"}
_LONGEST_VALUE = 80
_QUOTE = "['\"]"


class LacksError(AttributeError, KeyError):
    """The model read something that a `Table` does not have."""

    place: Place
    is_attribute: bool


class Table(dict[str, Live]):
    """Stands for a config, a script's flags or an environment, whether keys or attributes are read."""

    _place: Place = ()

    def __getattr__(self, name: str) -> Live:
        if name in self:
            return self[name]
        raise self._lacks(name, is_attribute=True)

    def __setattr__(self, name: str, value: Live) -> None:
        self[name] = value

    def __missing__(self, name: str | slice) -> Live:
        if isinstance(name, slice):  # from Python 3.12 on, one can be a key
            raise TypeError("a table cannot be sliced")
        raise self._lacks(name, is_attribute=False)

    def _lacks(self, name: str, *, is_attribute: bool) -> LacksError:
        place = ".".join(map(str, (*self._place, name)))
        error = LacksError(f"nothing gives '{place}', so write that argument out in --model's expression")
        error.place, error.is_attribute = (*self._place, name), is_attribute
        return error


class Call(Struct, frozen=True):
    """`values` are the arguments that we chose, or found saved. `invented` are the places of the former.

    `stated` has the code of those that the user gave, and `dotted` the tables that are read by attribute.
    """

    name: str
    stated: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[Place, Live] = field(default_factory=dict)
    invented: frozenset[Place] = frozenset()
    dotted: frozenset[Place] = frozenset()

    def with_values(self, values: Mapping[Place, Live]) -> "Call":
        kept = {x: y for x, y in self.values.items() if not any(_is_within(x, place) for place in values)}
        invented = self.invented & kept.keys() | values.keys()
        return replace(self, values={**kept, **values}, invented=frozenset(invented))

    def keywords(self, maker: Live, seed: int = 0) -> dict[str, Live]:
        """Made afresh, as a constructor may change what it is given."""
        return _seeds(maker, seed) | dict(_made(self._tree(), ()))

    def show(self, words: frozenset[str] | None = None, without: Mapping[Place, str] | None = None) -> str:
        """With `words`, any other text stands as its hash. `without` has a text for some places."""
        tree = self.with_values({place: _Text(text) for place, text in (without or {}).items()})._tree()
        shown = [f"{name}={self._shown(value, (name,), words)}" for name, value in tree.items()]
        is_public = words is not None
        shown += [
            f"{name}={'...' if is_public and re.search(_QUOTE, x) else x}" for name, x in self.stated.items()
        ]
        return f"{self.name}({', '.join(shown)})"

    def _shown(self, value: Live, place: Place, words: frozenset[str] | None) -> str:
        if not isinstance(value, dict):
            return show_value(value, words)
        if place not in self.invented and words is not None:
            return "..."  # a whole saved config
        parts = {key: self._shown(item, (*place, key), words) for key, item in value.items()}
        if place in self.dotted:
            return f"Namespace({', '.join(f'{key}={text}' for key, text in parts.items())})"
        return "{" + ", ".join(f"{key!r}: {text}" for key, text in parts.items()) + "}"

    def _tree(self) -> dict[str, Live]:
        tree: dict[str, Live] = {}
        for place, value in sorted(self.values.items(), key=lambda pair: len(pair[0])):
            holder = tree
            for key in place[:-1]:
                holder[key] = holder = dict(holder[key])
            holder[place[-1]] = value
        return tree


class _Text(Struct, frozen=True):
    text: str


def show_value(value: Live, words: frozenset[str] | None = None) -> str:
    if isinstance(value, _Text):
        return value.text
    if not is_plain(value):
        return str(getattr(value, "__name__", type(value).__name__))
    text = repr(value if words is None else hyperparameters.public(value, words))
    return text if words is None or len(text) <= _LONGEST_VALUE else "..."


def is_plain(value: Live) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)


def _is_within(place: Place, outer: Place) -> bool:
    return len(place) > len(outer) and place[: len(outer)] == outer


def _made(value: Live, place: Place) -> Live:
    if isinstance(value, dict):
        table = Table({key: _made(item, (*place, key)) for key, item in value.items()})
        object.__setattr__(table, "_place", place)
        return table
    return type(value)(_made(item, place) for item in value) if type(value) in (list, tuple) else value


def _seeds(maker: Live, seed: int) -> dict[str, Live]:
    needed, seeds = required(parameters(maker)), {}
    if "rngs" in needed and (nnx := sys.modules.get("flax.nnx")):
        seeds["rngs"] = nnx.Rngs(seed)
    if "key" in needed and (jax := sys.modules.get("jax")):
        seeds["key"] = jax.random.key(seed)
    return seeds


def is_maker(thing: Live, *, may_be_jax: bool) -> bool:
    """Among JAX's, a function that needs positional arguments is a model itself, as `f(params, x)` is."""
    if not inspect.isfunction(thing):
        return inspect.isclass(thing)
    needed = required([each for each in parameters(thing) if each.kind != each.KEYWORD_ONLY])
    return not may_be_jax or set(needed) <= SEEDS


def taken_by(maker: Live) -> list[inspect.Parameter]:
    """A class with **kwargs hands those on to the constructors of its bases, which may get others too."""
    found = {each.name: each for each in parameters(maker)}
    for base in getattr(maker, "__mro__", ()):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            for each in parameters(constructor, skip=1):
                found.setdefault(each.name, each.replace(default=None if required([each]) else each.default))
            if not inspect.getfullargspec(constructor).varkw:
                break
    return list(found.values())


def saved_arguments(maker: Live, checkpoint: Checkpoint) -> dict[str, Data]:
    """What the checkpoint saved under the names of the maker's parameters. An object stands as itself.

    They are from the first table that has all that it needs, or else from each in turn.
    """
    names, needed = [each.name for each in taken_by(maker)], set(required(parameters(maker))) - SEEDS
    tables = [{x: table[x] for x in names if x in table} for table in hyperparameters.tables(checkpoint)]
    whole = next((table for table in tables if table and table.keys() >= needed), None)
    found = whole or {name: value for table in reversed(tables) for name, value in table.items()}
    return {name: _plain(value, is_config=kind_of(name) == "table") for name, value in found.items()}


def saved_tables(maker: Live, checkpoint: Checkpoint, request: Request) -> list[dict[str, Data]]:
    """The checkpoint's, and then its run's config, if a parameter takes a whole one, as in `Net(cfg)`."""
    if not any(kind_of(name) == "table" for name in required(parameters(maker))):
        return []
    config = request.trainers_config(checkpoint, lambda config: True)
    tables = [*hyperparameters.tables(checkpoint), config and config.tree]
    return [_plain(table, is_config=True) for table in tables if table]


def _plain(value: Data, *, is_config: bool) -> Data:
    """Anything but plain data would take the checkpoint's own code to rebuild. A config goes without it."""
    if isinstance(value, Instance) and (is_config or value.kind.name == "Namespace"):
        value, is_config = value.entries or value.attributes, True
    if isinstance(value, dict):
        items = {key: _plain(item, is_config=is_config) for key, item in value.items()}
        return {key: item for key, item in items.items() if not is_config or is_plain(item)}
    if isinstance(value, list | tuple):
        return type(value)(_plain(item, is_config=is_config) for item in value)
    return value.read().item() if getattr(value, "shape", None) == () else value
