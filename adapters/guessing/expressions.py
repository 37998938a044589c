"""Which of the definitions nearby is meant, and how --model would name it."""

import ast
import re
from collections.abc import Iterator

from ..errors import RefusedError
from ..formats.weights.layers import Weights, join, words
from ..lifting import files, harm, names
from ..lifting.program import Program, Script
from . import parameters
from .definitions import Definition, stored_widths
from .syntax import (
    DENSE,
    Function,
    assigned,
    callee,
    calls,
    class_named,
    lineage,
    listed_layers,
    methods,
    width_arguments,
)
from .uses import Uses

_MODELS = ("Sequential", "Model")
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
        defaults, sizes = _parameters(each.node, each.source.tree), _sizes(each, weights)
        misfits = sum(
            isinstance(x := defaults.get(k), ast.Constant) and x.value != n for k, n in sizes.items()
        )
        return bool(each.prefix), not is_named, each.source.distance, not is_in_named_file, misfits

    ranks = list(map(rank, found))
    return [each for each, own in zip(found, ranks, strict=True) if own == min(ranks)]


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


def expression(definition: Definition) -> str | None:
    """What --model takes after the colon, if the model can be made without running the script."""
    tree, node = definition.source.tree, definition.node
    if definition.is_renamed or definition.source.path.suffix not in files.SUFFIXES:
        return None
    try:
        files.statements(definition.source.path)
    except RefusedError:  # it is Python 2
        return None
    if isinstance(node, Function):  # an agent's method, which builds a Keras model
        node = next((x for x in tree.body if isinstance(x, ast.ClassDef) and node in x.body), node)
    if isinstance(node, ast.ClassDef):
        # In a notebook, a later class of the same name takes its place.
        last = class_named(node.name, tree)
        return node.name if last and ast.dump(last) == ast.dump(node) else None
    holder = next((x for x in tree.body if isinstance(x, Function) and node in ast.walk(x)), None)
    if holder:
        return holder.name if _only_makes_it(holder, tree) else None
    if not isinstance(node, ast.Module) and node not in names.nodes_run(tree.body, (ast.ClassDef,)):
        return None
    assigned = [x for x in names.nodes_run(tree.body, (ast.ClassDef,)) if isinstance(x, ast.Assign)]
    making = [x for x in assigned if any(callee(call) in _MODELS for call in calls(x.value))]
    own = [x for x in making if node in ast.walk(x)] or making
    variables = [name for each in own for name in names.bound(each.targets)]
    is_only = len(variables) == 1 and sum(variables[0] in names.bound(x.targets) for x in making) == 1
    return variables[0] if is_only else None


def with_literals(name: str, definition: Definition) -> str:
    """With what every call nearby gives the parameters that no shape shows."""
    defaults = _parameters(_named(name, definition.source.tree), definition.source.tree)
    uses, stated = Uses(definition.source.path, name, list(defaults)), []
    for parameter, default in defaults.items():
        literal = uses.agreed(parameter)
        if (
            literal is None
            or parameters.is_incidental(parameter)
            or (default and literal == ast.unparse(default))
        ):
            continue
        is_sizes = re.fullmatch(r"[\d\s,()\[\]]+", literal) and parameters.may_show_in_shapes(parameter)
        stated += [] if is_sizes else [f"{parameter}={literal}"]
    return f"{name}(..., {', '.join(stated)})" if stated else name


def _named(name: str, tree: ast.Module) -> ast.AST | None:
    return next((x for x in reversed(tree.body) if getattr(x, "name", None) == name), None)


def _only_makes_it(function: Function, tree: ast.Module) -> bool:
    script = Script([files.Statement(node, "") for node in tree.body], is_own=lambda node: False)
    program = Program()
    program.add(script)
    returns = any(isinstance(x, ast.Return) and x.value for x in names.nodes_run(function.body))
    call = ast.Call(ast.Name(function.name), [], [])
    return returns and not harm.first_harm(call, script, program, is_strict=False)


def _parameters(node: ast.AST | None, tree: ast.Module) -> dict[str, ast.expr | None]:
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
