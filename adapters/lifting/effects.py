"""What a statement may change, besides the names that it binds.

A library's function is taken to leave its arguments as they are, unless its name says otherwise. The user's
own functions are read.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from . import names
from .names import Path
from .program import Program, Routine, Script

_MUTATING = (
    r"append|extend|insert|pop\w*|remove|clear|sort|reverse|update\w*|setdefault|add(_(argument|module)\w*)?"
    r"|discard|set(_\w+)?|merge\w*|read(_\w+)?|register\w*|(partial_)?fit\w*|adapt|__set\w+__|[a-z]\w*[a-z]_"
)
# What these do to a model, the checkpoint and evaluation mode undo.
_OF_WEIGHTS = (
    r"load_(state_dict|weights)|set_weights|fit(_generator)?|learn|train(_on_batch)?|eval|compile"
    r"|to|cuda|cpu|zero_grad|requires_grad_"
)
_LEAVING_AS_IT_IS = (
    r"debug|info|warn\w*|error|exception|critical|log\w*|print\w*|summary|show|plot\w*|save\w*|write\w*|dump"
    r"|close|flush|render|reset|step|seed|head|describe|mkdir|backward|predict|evaluate|forward"
)
_CHANGING_ITS_ARGUMENT = ("setattr", "delattr", "shuffle", "update", "set_struct")
_GIVING_A_PART = ("get", "values", "items", "setdefault", "add_argument_group", "modules", "children")
_GIVING_ITS_ARGUMENT = ("vars", "getattr", "enumerate", "zip", "reversed")
_WEIGHTS = ("weight", "bias", "data", "requires_grad", "grad")


class Change(Struct, frozen=True):
    """To the object at a path from a script's global. With `rebinds`, the name itself gets another.

    With `imported_by`, the path begins at a name that a function imports for itself.
    """

    script: Script
    path: Path
    is_of_weights: bool = False
    rebinds: bool = False
    imported_by: names.Import | None = None


class _Scope(Struct, frozen=True):
    """A script's top level, or a function's body. `aliases` has what each name may have been given."""

    script: Script
    aliases: dict[str, list[ast.expr]]
    routine: Routine | None = None
    local: frozenset[str] = frozenset()


class Effects:
    """What a function does to a parameter, its caller does to the argument."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._scopes: dict[Script | Routine, _Scope] = {}
        self._of_routines: dict[Routine, tuple[set[Change], set[Change]]] = {}

    def of(self, node: ast.stmt, script: Script) -> set[Change]:
        if script not in self._scopes:
            self._scopes[script] = _Scope(script, _aliases(script.nodes))
        return self._within([node], self._scopes[script])[0]

    def _scope_of(self, routine: Routine) -> _Scope:
        if routine not in self._scopes:
            body = routine.node.body
            local = {*names.bound(body), *_parameters(routine)} - _declared_global(body)
            self._scopes[routine] = _Scope(routine.script, _aliases(body), routine, frozenset(local))
        return self._scopes[routine]

    def _of_routine(self, routine: Routine) -> tuple[set[Change], set[Change]]:
        if routine not in self._of_routines:
            self._of_routines[routine] = (set(), set())  # for a call of itself
            body = routine.node.body
            outer, own = self._within(body, self._scope_of(routine))
            rebound = names.bound(body) & _declared_global(body)
            outer |= {Change(routine.script, (name,), rebinds=True) for name in rebound}
            self._of_routines[routine] = outer, own
        return self._of_routines[routine]

    def _within(self, body: Sequence[ast.stmt], scope: _Scope) -> tuple[set[Change], set[Change]]:
        """The changes to globals, and those to the scope's own names."""
        outer: set[Change] = set()
        touched: list[tuple[ast.expr, bool]] = []
        for node in names.nodes_run(body):
            touched += _stored(node)
        discarded = {x.value for x in names.nodes_run(body) if isinstance(x, ast.Expr)}
        owner = scope.routine.owner if scope.routine else None
        for call in (each for node in body for each in names.calls(node)):
            routines = self._program.called(call.func, scope.script, owner)
            touched += _by_name(call, scope.script, is_discarded=call in discarded and not routines)
            for routine in routines:
                theirs, of_parameters = self._of_routine(routine)
                outer |= theirs
                given = _arguments(call, routine)
                is_of_weights = bool(re.fullmatch(_OF_WEIGHTS, names.callee(call)))
                touched += [
                    (given[x.path[0]], x.is_of_weights or is_of_weights)
                    for x in of_parameters
                    if x.path[0] in given
                ]
        own: set[Change] = set()
        for expression, is_of_weights in touched:
            for where, path in self._held_by(expression, scope, set()):
                is_local = path[0] in where.local
                if is_local and where.routine and (source := _import_of(path[0], where.routine)):
                    outer.add(Change(where.script, path, is_of_weights, imported_by=source))
                elif where is scope or not is_local:
                    (own if is_local else outer).add(Change(where.script, path, is_of_weights))
        return outer, own

    def _held_by(self, node: ast.expr, scope: _Scope, seen: set[ast.expr]) -> Iterator[tuple[_Scope, Path]]:
        """The paths at which the value of an expression, or the object that has it, may be found."""
        if node in seen:
            return
        seen.add(node)
        parts: list[ast.expr] = []
        if path := names.path_of(node):
            yield scope, path
            parts = scope.aliases.get(path[0], [])
        elif isinstance(node, ast.Call):
            if isinstance(node.func, ast.Attribute) and node.func.attr in _GIVING_A_PART:
                parts = [node.func.value]
            elif names.callee(node) in _GIVING_ITS_ARGUMENT:
                parts = node.args
            for routine in self._program.called(node.func, scope.script):
                returns = (x for x in names.nodes_run(routine.node.body) if isinstance(x, ast.Return))
                for value in (x.value for x in returns if x.value and not routine.owner):
                    yield from self._held_by(value, self._scope_of(routine), seen)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            parts = [node.value]
        elif isinstance(node, ast.Tuple | ast.List | ast.Dict | ast.IfExp | ast.BoolOp):
            parts = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
        for part in parts:
            yield from self._held_by(part, scope, seen)


def _stored(node: ast.AST) -> list[tuple[ast.expr, bool]]:
    """`sizes += [8]` changes a list for every name that it has. `rate *= 0.9` changes one name."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return [(node, bool(set(names.path_of(node)[1:]) & set(_WEIGHTS)))]
    if isinstance(node, ast.AugAssign) and (
        isinstance(node.value, ast.List) or isinstance(node.op, ast.BitOr)
    ):
        return [(node.target, False)]
    return []


def _by_name(call: ast.Call, script: Script, *, is_discarded: bool) -> list[tuple[ast.expr, bool]]:
    """What a call changes, as far as its name tells. One whose result is not used is there for its effect."""
    name = names.callee(call)
    found = [(each.value, False) for each in call.keywords if each.arg in ("namespace", "out")]
    path = names.path_of(call.func)
    is_function = len(path) == 1 or (bool(path) and path[0] in script.libraries)
    if is_function and call.args and name in _CHANGING_ITS_ARGUMENT:
        found.append((call.args[0], False))
    if not isinstance(call.func, ast.Attribute):
        return found
    is_mutating = bool(re.fullmatch(_MUTATING, name))
    if is_function:  # `np.append` changes nothing, and `plt.rcParams.update` does
        is_change = is_mutating and is_discarded and len(path) > 2 and not name.endswith("_")
        return [*found, (call.func.value, False)] if is_change else found
    is_of_weights = bool(re.fullmatch(_OF_WEIGHTS, name) or set(path[1:]) & set(_WEIGHTS))
    if is_mutating or (is_discarded and not re.fullmatch(_LEAVING_AS_IT_IS, name)):
        found.append((call.func.value, is_of_weights))
    return found


def _aliases(body: Sequence[ast.stmt]) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    for node in names.nodes_run(body, (ast.ClassDef,)):
        if isinstance(node, ast.Assign):
            targets, value = node.targets, node.value
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            targets, value = [node.target], node.value
        elif isinstance(node, ast.For):
            targets, value = [node.target], node.iter
        else:
            continue
        for name in names.bound(targets):
            found.setdefault(name, []).append(value)
    return found


def _import_of(name: str, routine: Routine) -> names.Import | None:
    imports = (x for x in names.nodes_run(routine.node.body) if isinstance(x, names.Import))
    return next((each for each in imports if name in names.bound([each])), None)


def _declared_global(body: Sequence[ast.stmt]) -> set[str]:
    return {name for node in names.nodes_run(body) if isinstance(node, ast.Global) for name in node.names}


def _parameters(routine: Routine) -> list[str]:
    given = routine.node.args
    return [each.arg for each in (*given.posonlyargs, *given.args, *given.kwonlyargs)]


def _arguments(call: ast.Call, routine: Routine) -> dict[str, ast.expr]:
    """By parameter. The object that a constructor fills is a new one."""
    parameters = _parameters(routine)
    given = {str(each.arg): each.value for each in call.keywords}
    if routine.owner and parameters:
        first = parameters.pop(0)
        if isinstance(call.func, ast.Attribute) and call.func.attr == routine.node.name:
            given[first] = call.func.value
    return dict(zip(parameters, call.args, strict=False)) | given
