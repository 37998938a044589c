"""Finds the code that defines a checkpoint's model, by the names and sizes of its layers."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from ..containers.checkpoint import natural
from ..weights.layers import WRAPPERS, Weights, join, parent, words
from . import nearby
from .syntax import DENSE, Function, assigned, callee, calls, class_named, is_compact, lineage, methods, units
from .units import shared_prefix

_AUTOMATIC_NAME = r"([A-Z]\w*)_\d+"  # as Flax names the layers of a compact method
_GENERIC_WORDS = {
    "model",
    "net",
    "network",
    "nn",
    "best",
    "final",
    "weights",
    "checkpoint",
    "state",
    "policy",
}
_WEIGHTED = r"Linear|Dense|Conv(Transpose)?([123][dD])?|LSTM(Cell)?|GRU(Cell)?|Embedding"


class Definition(Struct, frozen=True, eq=False):
    """A class, a bare torch Sequential, or the function or script that lists a Keras model's layers.

    `prefix` is the path of its layers among the weights. With `is_by_name` it has the very names of those
    layers. Otherwise the framework numbered them, and only their kinds and sizes tie it to the checkpoint.
    """

    source: nearby.Source
    node: ast.ClassDef | ast.Call | Function | ast.Module
    prefix: str = ""
    is_by_name: bool = False

    def __str__(self) -> str:
        match self.node:
            case ast.ClassDef(name):
                return f"the class {name} in {self.source.name}"
            case ast.FunctionDef(name):
                return f"the function {name} in {self.source.name}"
        return f"the model in {self.source.name}"


def find(weights: Weights, checkpoint: Path) -> list[Definition]:
    """The definitions nearby that could have saved these weights, the nearest first."""
    tops = _top_names(weights)
    wanted = [_telltale_words(names, weights) for names in tops.values()]
    found = [each for source in nearby.sources(checkpoint, wanted) for each in in_source(source, weights)]
    if by_name := [each for each in found if each.is_by_name]:
        return by_name
    return [each for each in found if each.source.distance == found[0].source.distance]


def in_source(source: nearby.Source, weights: Weights) -> list[Definition]:
    found = []
    classes = [node for node in ast.walk(source.tree) if isinstance(node, ast.ClassDef)]
    for prefix, names in _top_names(weights).items():
        if all(name.isdecimal() for name in names):
            if not prefix:
                found += [Definition(source, call) for call in _bare_sequentials(source.tree, weights)]
            continue
        for node in classes:
            if _defines(node, source.tree, names, prefix, weights):
                is_by_name = not any(re.fullmatch(_AUTOMATIC_NAME, name) for name in names)
                found.append(Definition(source, node, prefix, is_by_name))
    if weights.framework.name == "keras" and not found:
        found += [Definition(source, scope) for scope in _keras_scopes(source.tree, weights)]
    return found


def likeliest(found: list[Definition], weights: Weights) -> Definition | None:
    """The nearest, of those that the checkpoint is named after if there are any. None if those differ."""
    whole = [each for each in found if not each.prefix] or found
    in_names = {*words(weights.name), *words(weights.chosen)} - _GENERIC_WORDS
    group = [each for each in whole if in_names & set(words(getattr(each.node, "name", "")))] or whole
    nearest = [each for each in group if each.source.distance == group[0].source.distance]
    return nearest[0] if len({_behaviour(each) for each in nearest}) == 1 else None


def expression(definition: Definition) -> str:
    """What --model takes after the colon. Required arguments stand by name, for the user to fill in."""
    node, tree = definition.node, definition.source.tree
    if isinstance(node, Function):
        return f"{node.name}({', '.join(_required(node))})"
    if not isinstance(node, ast.ClassDef):
        return "EXPRESSION"
    if constructor := methods(node, tree).get("__init__"):
        needed = _required(constructor)[1:]
    else:  # Flax's and Equinox's modules are dataclasses
        fields = (x for each in lineage(node, tree)[::-1] for x in each.body if isinstance(x, ast.AnnAssign))
        needed = [ast.unparse(field.target) for field in fields if field.value is None]
    return f"{node.name}({', '.join(needed)})" if needed else node.name


def _required(function: Function) -> list[str]:
    arguments = function.args
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return [
        *positional[: len(positional) - len(arguments.defaults)],
        *(f"{each.arg}={each.arg}" for each, default in keywords if default is None),
    ]


def _behaviour(definition: Definition) -> str:
    node = definition.node
    return "".join(map(ast.dump, node.body)) if isinstance(node, ast.ClassDef) else ast.dump(node)


def _top_names(weights: Weights) -> dict[str, list[str]]:
    """The first part of each layer's path, below the root and below each module that holds all layers."""
    paths = [path for path, layer in weights.layers.items() if layer.kind != "other"]
    found, prefix = {}, shared_prefix(paths)
    while paths:
        found[prefix] = sorted({path.removeprefix(prefix).strip("/").partition("/")[0] for path in paths})
        if not prefix:
            break
        prefix = parent(prefix)
    return dict(reversed(found.items()))


def _telltale_words(names: list[str], weights: Weights) -> list[str]:
    """Words without which a file is not worth parsing."""
    if weights.framework.name == "keras":
        return ["Dense"]
    if all(name.isdecimal() for name in names):
        return ["Sequential(", "Linear("]
    return ["class ", *{re.sub(r"_\d+$", "", name) for name in names}]


def _defines(node: ast.ClassDef, tree: ast.Module, names: list[str], prefix: str, weights: Weights) -> bool:
    if not node.bases:  # an agent or a trainer, which holds a model but is none
        return False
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
        any(_fits(value, join(prefix, "" if name in WRAPPERS else name), tree, weights) for value in values)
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
        isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == f"self.{name}"
        for method in node.body
        if isinstance(method, Function) and method.name == "__init__"
        for statement in method.body
    )


def _fits(value: ast.expr, path: str, tree: ast.Module, weights: Weights) -> bool:
    """Whether what this expression makes may have saved the weights at this path."""
    if not isinstance(value, ast.Call):
        return True
    if callee(value) == "Sequential" and (listed := listed_layers(value)) is not None:
        stored = {x.path.removeprefix(path).strip("/").partition("/")[0] for x in weights.under(path)}
        fitting = (_fits(item, join(path, key), tree, weights) for key, item in listed.items())
        return stored <= listed.keys() and all(fitting)
    if class_named(callee(value), tree) or not re.fullmatch(_WEIGHTED, callee(value)):
        return True
    if path not in weights.layers:
        return bool(weights.under(path))
    return callee(value) not in DENSE or _has_sizes(value, path, weights)


def listed_layers(sequential: ast.Call) -> Mapping[str, ast.expr] | None:
    """The modules of a torch Sequential by their keys, or None if the call does not spell them out."""
    match sequential.args:
        case [ast.Call(args=[ast.List(pairs)]) as table] if callee(table) == "OrderedDict":
            found = {}
            for pair in pairs:
                match pair:
                    case ast.Tuple([ast.Constant(str(key)), module]):
                        found[key] = module
                    case _:
                        return None
            return found
        case [] | [ast.Name() | ast.List()]:
            return None
    if any(isinstance(item, ast.Starred) for item in sequential.args):
        return None
    return {str(index): item for index, item in enumerate(sequential.args)}


def _has_sizes(call: ast.Call, path: str, weights: Weights) -> bool:
    weight = weights.layers[path].tensors.get("weight")
    if weight is None or weight.ndim != 2:
        return False
    stored = weight.shape[::-1] if weights.framework.out_first else weight.shape
    return all(size in (None, actual) for size, actual in zip(units(call), stored, strict=True))


def _bare_sequentials(tree: ast.Module, weights: Weights) -> Iterator[ast.Call]:
    for call in calls(tree):
        if callee(call) == "Sequential" and listed_layers(call) and _fits(call, "", tree, weights):
            yield call


def _keras_scopes(tree: ast.Module, weights: Weights) -> Iterator[Function | ast.Module]:
    stored = keras_layers(weights)
    functions = [node for node in ast.walk(tree) if isinstance(node, Function)]
    script = ast.Module([x for x in tree.body if not isinstance(x, Function | ast.ClassDef)], [])
    scopes: list[Function | ast.Module] = [*functions, script]
    for scope in scopes:
        dense = [call for call in calls(scope) if callee(call) == "Dense"]
        is_as_many = bool(dense) and len(dense) == len(stored)
        if is_as_many and all(_has_sizes(*pair, weights) for pair in zip(dense, stored, strict=True)):
            yield scope


def keras_layers(weights: Weights) -> list[str]:
    """The dense layers in the order in which they were made."""
    paths = [path for path, layer in weights.layers.items() if layer.kind == "dense"]
    return sorted(paths, key=natural) if weights.order == "none" else paths
