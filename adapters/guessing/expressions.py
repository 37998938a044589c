"""How --model would name a definition."""

import ast
import re

from ..errors import RefusedError
from ..lifting import files, harm, names
from ..lifting.program import Program, Script
from . import parameters
from .definitions import Definition
from .ranking import parameters_of
from .syntax import (
    Function,
    callee,
    calls,
    class_named,
)
from .uses import Uses

_MODELS = ("Sequential", "Model")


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
    defaults = parameters_of(_named(name, definition.source.tree), definition.source.tree)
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
