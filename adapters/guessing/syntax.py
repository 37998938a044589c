"""Small questions about the syntax tree of a model's code."""

import ast
from collections.abc import Iterator, Mapping

from ..ir import activations, ops
from ..lifting.names import callee as callee, is_on_instance as is_on_instance, last_name as last_name

Function = ast.FunctionDef
DENSE = ("Linear", "Dense")
FORWARDS = ("forward", "__call__", "call")
_MOST_BASES = 16
# Arguments that do not change what an activation computes on a row.
_NEUTRAL = ("inplace", "dim", "axis", "name")


def calls(node: ast.AST) -> list[ast.Call]:
    """The calls below a node, each after those that it holds."""
    found, stack = [], [node]
    while stack:
        current = stack.pop()
        if isinstance(current, ast.Call):
            found.append(current)
        stack.extend(ast.iter_child_nodes(current))
    return found[::-1]


def class_named(name: str, tree: ast.Module) -> ast.ClassDef | None:
    return next((x for x in reversed(tree.body) if isinstance(x, ast.ClassDef) and x.name == name), None)


def lineage(node: ast.ClassDef, tree: ast.Module) -> list[ast.ClassDef]:
    """A class, and then those of its bases that the file defines."""
    found = [node]
    for each in found:
        bases = (class_named(base.id, tree) for base in each.bases if isinstance(base, ast.Name))
        found += [base for base in bases if base and base not in found][: _MOST_BASES - len(found)]
    return found


def methods(node: ast.ClassDef, tree: ast.Module) -> dict[str, Function]:
    own_last = reversed(lineage(node, tree))
    return {x.name: x for each in own_last for x in each.body if isinstance(x, Function)}


def is_compact(method: Function) -> bool:
    return any(last_name(decorator) == "compact" for decorator in method.decorator_list)


def assigned(node: ast.ClassDef, tree: ast.Module) -> dict[str, list[ast.expr]]:
    """Each attribute of `self`, with every expression that is assigned to it."""
    found: dict[str, list[ast.expr]] = {}
    for each in lineage(node, tree):
        for target, value in (pair for statement in ast.walk(each) for pair in _assignments(statement)):
            if isinstance(target, ast.Attribute) and is_on_instance(target, each):
                found.setdefault(target.attr, []).append(value)
    return found


def _assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _unpacked(target, statement.value)
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        yield statement.target, statement.value


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    match target, value:
        case ast.Tuple(targets), ast.Tuple(values):
            for pair in zip(targets, values, strict=False):
                yield from _unpacked(*pair)
        case ast.Tuple(targets), _:
            for index, part in enumerate(targets):
                yield from _unpacked(part, ast.Subscript(value, ast.Constant(index)))
        case _:
            yield target, value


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


def width_arguments(dense: ast.Call) -> tuple[ast.expr | None, ast.expr | None]:
    """What a dense layer is told to read and to give."""
    given = {str(keyword.arg): keyword.value for keyword in dense.keywords}
    if callee(dense) == "Linear" and (len(dense.args) > 1 or "out_features" in given):
        given = dict(zip(("in_features", "out_features"), dense.args, strict=False)) | given
    elif dense.args:
        given["units"] = dense.args[0]
    return given.get("in_features"), given.get("out_features") or given.get("units") or given.get("features")


def units(dense: ast.Call) -> list[int | None]:
    """Those widths, where the call has them as numbers."""
    given = width_arguments(dense)
    return [x.value if isinstance(x, ast.Constant) and type(x.value) is int else None for x in given]


def activation_argument(call: ast.Call) -> str | None:
    """The name of a module that the call is given, as in `func=nn.Tanh`."""
    given = (x.value.func if isinstance(x.value, ast.Call) else x.value for x in call.keywords)
    named = (x.attr for x in given if isinstance(x, ast.Attribute) and last_name(x.value) == "nn")
    return next(filter(is_activation, named), None)


def is_activation(name: str) -> bool:
    return name not in DENSE and name.lower() != "linear" and activations.lookup(name) is not None


def activation(name: str, call: ast.Call | None, dialect: str, skip: int = 0) -> ops.Activation | None:
    """What a function or a module of this name computes, or None if the code leaves a setting open.

    `skip` is the number of arguments that are tensors.
    """
    if name.lower().endswith("softmax") or call is None:
        return activations.lookup(name, dialect)
    settings = [*call.args[skip:], *(x.value for x in call.keywords if x.arg not in _NEUTRAL)]
    try:
        values = [ast.literal_eval(setting) for setting in settings]
    except (ValueError, TypeError):
        return None
    if name.lower() == "gelu" and values:
        return activations.make("gelu_tanh" if values[0] in (True, "tanh") else "gelu")
    numbers = [str(value) for value in values if not isinstance(value, bool)]
    return activations.lookup(":".join([name, *numbers]), dialect)
