"""Finds the class that defines a checkpoint's model, by the names and sizes of its layers."""

import ast
import re

from msgspec import Struct

from ..formats.weights.layers import WRAPPERS, Weights, join, parent
from ..formats.weights.names import role
from .nearby import Nearby, Source
from .syntax import (
    DENSE,
    FORWARDS,
    Function,
    assigned,
    callee,
    calls,
    class_named,
    is_compact,
    is_on_instance,
    last_name,
    lineage,
    listed_layers,
    methods,
    units,
)
from .units import shared_prefix

_MOST_PARSED_BYTES = 300_000
_AUTOMATIC_NAME = r"([A-Z]\w*)_\d+"  # as Flax names the layers of a compact method
_WEIGHTED = r"Linear|Dense|Conv(Transpose)?([123][dD])?|LSTM(Cell)?|GRU(Cell)?|Embedding"


class Definition(Struct, frozen=True, eq=False):
    """A class, or a call, a function or a script that lists layers.

    `prefix` is their path in the weights. With `is_renamed`, the code calls them by another name by now.
    """

    source: Source
    node: ast.ClassDef | ast.Call | Function | ast.Module
    prefix: str = ""
    is_renamed: bool = False

    def __str__(self) -> str:
        match self.node:
            case ast.ClassDef(name):
                return f"the class {name} in {self.source.name}"
            case ast.FunctionDef(name):
                return f"the function {name} in {self.source.name}"
            case ast.Call() as call:
                return f"the {callee(call)} in {self.source.name}"
        return f"the model in {self.source.name}"


def find(weights: Weights, nearby: Nearby) -> list[Definition]:
    """The classes that could have saved these weights, the nearest first."""
    tops = {prefix: names for prefix, names in _top_names(weights).items() if not "".join(names).isdecimal()}
    wanted = [["class ", *{re.sub(r"_\d+$", "", name) for name in names}] for names in tops.values()]
    found = [
        Definition(source, node, prefix)
        for source in nearby.sources(wanted, _MOST_PARSED_BYTES)
        for node in ast.walk(source.tree)
        if isinstance(node, ast.ClassDef) and _is_a_model(node, source.tree)
        for prefix, names in tops.items()
        if _defines(node, source.tree, names, prefix, weights)
    ]
    by_name = [x for x in found if not any(re.fullmatch(_AUTOMATIC_NAME, name) for name in tops[x.prefix])]
    return by_name or [each for each in found if each.source.distance == found[0].source.distance]


def models(nearby: Nearby) -> list[Definition]:
    """Every class of a model, whatever its layers are called."""
    return [
        Definition(source, node)
        for source in nearby.sources([["class "]], _MOST_PARSED_BYTES)
        for node in source.tree.body
        if isinstance(node, ast.ClassDef) and _is_a_model(node, source.tree)
    ]


def _top_names(weights: Weights) -> dict[str, list[str]]:
    """The first part of each layer's path, below each module that holds all the layers, or the actor's."""
    paths = [path for path, layer in weights.layers.items() if layer.kind != "other"]
    prefixes = [shared_prefix(paths)]
    while prefixes[0]:
        prefixes.insert(0, parent(prefixes[0]))

    def names_below(prefix: str) -> list[str]:
        below = [path for path in paths if not prefix or path.startswith(f"{prefix}/")]
        return sorted({path.removeprefix(prefix).strip("/").partition("/")[0] for path in below})

    prefixes += [join(prefixes[-1], name) for name in names_below(prefixes[-1]) if role(name) == "actor"]
    return {prefix: names for prefix in prefixes if (names := names_below(prefix))}


def _is_a_model(node: ast.ClassDef, tree: ast.Module) -> bool:
    """An agent or a trainer holds a model, but is none."""
    bases = [last_name(base) for each in lineage(node, tree) for base in each.bases]
    has_forward = any(name in methods(node, tree) for name in FORWARDS)
    return any(base.endswith(("Module", "Model")) or (has_forward and base != "object") for base in bases)


def _defines(node: ast.ClassDef, tree: ast.Module, names: list[str], prefix: str, weights: Weights) -> bool:
    attributes, has_compact = assigned(node, tree), any(map(is_compact, methods(node, tree).values()))
    kinds = {callee(call) for call in calls(node)} if has_compact else set()
    stated = {_stated_name(call) for call in calls(node)}

    def has(name: str) -> bool:
        stem = re.sub(r"_\d+$", "", name)  # Flax numbers the items of a list
        is_listed = weights.framework.name == "flax" and stem in attributes
        return name in attributes or name in stated or stem in kinds or is_listed

    if not all(map(has, names)) or (has_compact and not _may_call_as_many(node, names)):
        return False
    return all(
        any(fits(value, join(prefix, "" if name in WRAPPERS else name), tree, weights) for value in values)
        for name, values in attributes.items()
        if name in names or _is_always_assigned(name, node)
    )


def _stated_name(call: ast.Call) -> object:
    named = (x.value for x in call.keywords if x.arg == "name")
    return next((value.value for value in named if isinstance(value, ast.Constant)), None)


def _may_call_as_many(node: ast.ClassDef, names: list[str]) -> bool:
    if any(isinstance(each, ast.For | ast.While | ast.If | ast.comprehension) for each in ast.walk(node)):
        return True
    unnamed = [call for call in calls(node) if callee(call) == "Dense" and not _stated_name(call)]
    return len(unnamed) == sum(bool(re.fullmatch(r"Dense_\d+", name)) for name in names)


def _is_always_assigned(name: str, node: ast.ClassDef) -> bool:
    """Whether the class's own constructor assigns the attribute, outside any `if`."""
    return any(
        isinstance(statement, ast.Assign)
        and is_on_instance(statement.targets[0], node)
        and last_name(statement.targets[0]) == name
        for method in node.body
        if isinstance(method, Function) and method.name == "__init__"
        for statement in method.body
    )


def fits(value: ast.expr, path: str, tree: ast.Module, weights: Weights) -> bool:
    """Whether what this expression makes may have saved the weights at this path."""
    if not isinstance(value, ast.Call):
        return True
    if callee(value) == "Sequential" and (listed := listed_layers(value)) is not None:
        stored = {x.path.removeprefix(path).strip("/").partition("/")[0] for x in weights.under(path)}
        fitting = (fits(item, join(path, key), tree, weights) for key, item in listed.items())
        return stored <= listed.keys() and all(fitting)
    if class_named(callee(value), tree) or not re.fullmatch(_WEIGHTED, callee(value)):
        return True
    if path not in weights.layers:
        return bool(weights.under(path))
    return callee(value) not in DENSE or has_sizes(value, path, weights)


def has_sizes(dense: ast.Call, path: str, weights: Weights) -> bool:
    stored = stored_widths(path, weights)
    return bool(stored) and all(size in (None, n) for size, n in zip(units(dense), stored, strict=True))


def stored_widths(path: str, weights: Weights) -> tuple[int, ...]:
    """What a dense layer reads and gives. It is empty for anything else."""
    weight = weights.layers[path].tensors.get("weight") if path in weights.layers else None
    if weight is None or weight.ndim != 2:
        return ()
    return weight.shape[::-1] if weights.framework.out_first else weight.shape
