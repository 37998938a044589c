"""Which of the definitions nearby is meant."""

import ast
from collections.abc import Iterator

from ..formats.weights.layers import Weights, join, words
from .definitions import Definition, stored_widths
from .syntax import (
    DENSE,
    Function,
    assigned,
    callee,
    lineage,
    listed_layers,
    methods,
    width_arguments,
)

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


def ranked(found: list[Definition], weights: Weights) -> list[Definition]:
    """Those that are the likeliest, and equally so."""
    in_names = {*words(weights.name), *words(weights.chosen)} - _GENERIC_WORDS

    def rank(each: Definition) -> tuple[bool, bool, int, bool, int]:
        is_named = bool(in_names & set(words(getattr(each.node, "name", ""))))
        is_in_named_file = bool(in_names & set(words(each.source.path.stem)))
        defaults, sizes = parameters_of(each.node, each.source.tree), _sizes(each, weights)
        misfits = sum(
            isinstance(x := defaults.get(k), ast.Constant) and x.value != n for k, n in sizes.items()
        )
        return bool(each.prefix), not is_named, each.source.distance, not is_in_named_file, misfits

    ranks = list(map(rank, found))
    best = min(ranks, default=None)
    return [each for each, own in zip(found, ranks, strict=True) if own == best]


def likeliest(found: list[Definition], weights: Weights) -> Definition | None:
    """None if several are equally likely, and differ."""
    best = ranked(found, weights)
    if len({_behaviour(each) for each in best}) != 1:
        return None
    copies = [each for each in found if _behaviour(each) == _behaviour(best[0])]
    return next((each for each in (*best, *copies) if each.source.path.suffix == ".py"), best[0])


def _behaviour(definition: Definition) -> str:
    node = definition.node
    return "".join(map(ast.dump, node.body)) if isinstance(node, ast.ClassDef) else ast.dump(node)


def parameters_of(node: ast.AST | None, tree: ast.Module) -> dict[str, ast.expr | None]:
    """Each with its default."""
    if isinstance(node, Function):
        return _of_function(node)
    if not isinstance(node, ast.ClassDef):
        return {}
    if constructor := methods(node, tree).get("__init__"):
        return dict(list(_of_function(constructor).items())[1:])
    # Flax's and Equinox's modules are dataclasses.
    fields = (x for each in lineage(node, tree)[::-1] for x in each.body if isinstance(x, ast.AnnAssign))
    return {ast.unparse(field.target): field.value for field in fields}


def _of_function(function: Function) -> dict[str, ast.expr | None]:
    given = function.args
    names = [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]
    defaults = [*given.defaults, *given.kw_defaults]
    return dict(zip(names, [*[None] * (len(names) - len(defaults)), *defaults], strict=True))


def _sizes(definition: Definition, weights: Weights) -> dict[str, int]:
    """The parameters that are, just as they stand, the width of a stored layer."""
    if not isinstance(node := definition.node, ast.ClassDef):
        return {}
    seen: dict[str, set[int]] = {}
    for name, values in assigned(node, definition.source.tree).items():
        for path, dense in _dense_layers(values[0], join(definition.prefix, name)):
            for given, size in zip(width_arguments(dense), stored_widths(path, weights), strict=False):
                if isinstance(given, ast.Name):
                    seen.setdefault(given.id, set()).add(size)
    changed = {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    return {name: sizes.pop() for name, sizes in seen.items() if len(sizes) == 1 and name not in changed}


def _dense_layers(value: ast.expr, path: str) -> Iterator[tuple[str, ast.Call]]:
    if isinstance(value, ast.Call) and callee(value) in DENSE:
        yield path, value
    elif isinstance(value, ast.Call) and callee(value) == "Sequential":
        for key, item in (listed_layers(value) or {}).items():
            yield from _dense_layers(item, join(path, key))
