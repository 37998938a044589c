"""Code that may have made a checkpoint's model, where no class has the names of its layers.

Only the kinds and the sizes of layers tie such code to the checkpoint, so only the nearest counts.
"""

import ast
import copy
import json
from collections.abc import Iterator
from pathlib import Path

from ..files import folders
from ..formats.containers.checkpoint import Data, dig, natural
from ..formats.weights.layers import Weights, parent
from ..formats.weights.names import last_part
from .definitions import Definition, fits, has_sizes
from .nearby import Nearby, Source
from .syntax import (
    Function,
    activation_argument,
    assigned,
    callee,
    calls,
    class_named,
    last_name,
    listed_layers,
    units,
)
from .units import shared_prefix

_MOST_PARSED_BYTES = 120_000
_MOST_JSON_FILES = 32
_MOST_JSON_BYTES = 1 << 20


def find(weights: Weights, nearby: Nearby) -> list[Definition]:
    if weights.framework.name == "keras":
        sources = [*_architectures(nearby.folder), *nearby.sources([["Dense"]], _MOST_PARSED_BYTES)]
        found = [Definition(x, scope) for x in sources for scope in _keras_scopes(x.tree, weights)]
    else:
        wanted = [["Sequential", "Linear("], ["=nn."], ["=torch.nn."]]
        sources = list(nearby.sources(wanted, _MOST_PARSED_BYTES)) if _is_numbered(weights) else []
        found = [each for source in sources for each in _sequentials(source, weights)]
        found = found or [each for source in sources for each in _library_calls(source, weights)]
    return [each for each in found if each.source.distance == found[0].source.distance]


def _is_numbered(weights: Weights) -> bool:
    """Whether all the layers are in one Sequential."""
    prefix = shared_prefix(list(weights.layers))
    return all(path.removeprefix(prefix).strip("/").isdecimal() for path in weights.layers)


def _scopes(tree: ast.Module) -> list[Function | ast.Module]:
    functions = [node for node in ast.walk(tree) if isinstance(node, Function)]
    return [*functions, ast.Module([x for x in tree.body if not isinstance(x, Function | ast.ClassDef)], [])]


def _sequentials(source: Source, weights: Weights) -> Iterator[Definition]:
    """One that is spelled out may have been renamed. One that a loop fills counts only for a bare file."""
    prefix = shared_prefix(list(weights.layers))
    for call in calls(source.tree):
        if callee(call) == "Sequential" and listed_layers(call) and fits(call, prefix, source.tree, weights):
            is_sized = any(any(units(inner)) for inner in calls(call) if callee(inner) == "Linear")
            if is_sized or not prefix:
                yield _with_its_class(source, call, prefix)
    if prefix:
        return
    for node in source.tree.body:
        if isinstance(node, ast.ClassDef) and "Sequential" in map(last_name, node.bases) and _is_dense(node):
            yield Definition(source, node)
    for scope in _scopes(source.tree):
        is_filled = any(callee(x) == "Sequential" and listed_layers(x) is None for x in calls(scope))
        if is_filled and getattr(scope, "name", "") != "__init__" and _is_dense(scope):
            yield Definition(source, scope)


def _with_its_class(source: Source, sequential: ast.Call, prefix: str) -> Definition:
    """If a class saved it under another name, that class with the stored name, since its forward counts."""
    classes = [node for node in source.tree.body if isinstance(node, ast.ClassDef)] if prefix else []
    for node in classes:
        for name, values in assigned(node, source.tree).items():
            if sequential in values:
                renamed = copy.deepcopy(node)
                for each in ast.walk(renamed):
                    if isinstance(each, ast.Attribute) and each.attr == name:
                        each.attr = last_part(prefix)
                return Definition(source, renamed, parent(prefix), is_renamed=True)
    return Definition(source, sequential, prefix)


def _is_dense(scope: ast.AST) -> bool:
    made = {callee(call) for call in calls(scope)}
    return "Linear" in made and not any(name.startswith("Conv") for name in made)


def _library_calls(source: Source, weights: Weights) -> Iterator[Definition]:
    """A class that is not at hand, and that is given an activation, as in `FeedForward(func=nn.Tanh)`."""
    for call in calls(source.tree):
        is_foreign = callee(call)[:1].isupper() and not class_named(callee(call), source.tree)
        if is_foreign and activation_argument(call) and shared_prefix(list(weights.layers)):
            yield Definition(source, call)


def _keras_scopes(tree: ast.Module, weights: Weights) -> Iterator[Function | ast.Module]:
    stored = keras_layers(weights)
    for scope in _scopes(tree):
        dense = [call for call in calls(scope) if callee(call) == "Dense"]
        is_as_many = bool(dense) and len(dense) == len(stored)
        if is_as_many and all(has_sizes(*pair, weights) for pair in zip(dense, stored, strict=True)):
            yield scope


def keras_layers(weights: Weights) -> list[str]:
    """The dense layers in the order in which they were made."""
    paths = [path for path, layer in weights.layers.items() if layer.kind == "dense"]
    return sorted(paths, key=natural) if weights.order == "none" else paths


@folders.once_in_a_batch
def _json_files(folder: Path) -> list[Path]:
    return folders.matching(folder, "*.json")[:_MOST_JSON_FILES]


def _architectures(folder: Path) -> Iterator[Source]:
    """What Keras's `to_json` wrote beside the weights, as the calls that would make its layers."""
    for path in _json_files(folder):
        try:
            if not path.is_file() or path.stat().st_size > _MOST_JSON_BYTES:
                continue
            config = dig(json.loads(path.read_bytes()), "config")
        except (OSError, ValueError, RecursionError):
            continue
        layers = config if isinstance(config, list) else dig(config, "layers")
        if isinstance(layers, list):
            yield Source(path, path.name, 0, ast.Module([ast.Expr(_as_call(layer)) for layer in layers], []))


def _as_call(layer: Data) -> ast.Call:
    settings = {key: dig(layer, "config", key) for key in ("units", "activation", "alpha", "negative_slope")}
    keywords = [ast.keyword(key, ast.Constant(x)) for key, x in settings.items() if x]
    return ast.Call(ast.Name(str(dig(layer, "class_name"))), [], keywords)
