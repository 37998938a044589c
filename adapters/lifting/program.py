"""The user's files, with what a call in one of them may lead to. Calls are followed by name alone."""

import ast
from collections.abc import Callable, Sequence

from msgspec import Struct

from . import names
from .files import Statement
from .names import Function, Import

_CONSTRUCTORS = ("__init__", "__post_init__")
_MOST_BASES = 64


class Script:
    """One file. `libraries` has the package of each name that it imports from one that is installed."""

    def __init__(self, statements: Sequence[Statement], is_own: Callable[[Import], bool]) -> None:
        self.statements = statements
        self.nodes = [each.node for each in statements]
        self.libraries: dict[str, str] = {}
        # Each name from another of the user's files, with its name there.
        self.neighbours: dict[str, str] = {}
        self.assigned: dict[str, list[ast.expr]] = {}
        for node in names.nodes_run(self.nodes, (ast.ClassDef,)):
            if isinstance(node, Import):
                for alias in node.names:
                    if is_own(node):
                        self.neighbours[names.imported_name(alias)] = alias.name
                    else:
                        module = getattr(node, "module", None) or alias.name
                        self.libraries[names.imported_name(alias)] = module.partition(".")[0]
            elif isinstance(node, ast.Assign):
                for name in names.bound(node.targets):
                    self.assigned.setdefault(name, []).append(node.value)


class Routine(Struct, frozen=True, eq=False):
    """A function, or a method of the class `owner`."""

    script: Script
    node: Function
    owner: ast.ClassDef | None = None


class Program:
    def __init__(self) -> None:
        self.scripts: list[Script] = []
        self._functions: dict[str, list[Routine]] = {}
        self._methods: dict[str, list[Routine]] = {}
        self._classes: dict[str, list[ast.ClassDef]] = {}

    def add(self, script: Script) -> None:
        self.scripts.append(script)
        owners: dict[ast.AST, ast.ClassDef] = {}
        for node in (each for top in script.nodes for each in ast.walk(top)):
            if isinstance(node, ast.ClassDef):
                self._classes.setdefault(node.name, []).append(node)
                owners |= dict.fromkeys(node.body, node)
            elif isinstance(node, Function):
                table = self._methods if node in owners else self._functions
                table.setdefault(node.name, []).append(Routine(script, node, owners.get(node)))

    def called(self, named: ast.expr, script: Script, owner: ast.ClassDef | None = None) -> list[Routine]:
        """What calling this may run, where it stands in a method of `owner`, if in any."""
        if isinstance(named, ast.Name):
            return self._made_by(script.neighbours.get(named.id, named.id))
        if not isinstance(named, ast.Attribute):
            return []
        path = names.path_of(named)
        if owner and (names.is_on_instance(named, owner) or ast.unparse(named.value).startswith("super(")):
            return self._of_lineage(owner.name, [named.attr])
        if path and (path[0] in script.libraries or self._is_a_librarys(path[0], script)):
            return []
        methods = [] if named.attr in _CONSTRUCTORS else self._methods.get(named.attr, [])
        return [*methods, *(self._made_by(named.attr) if path and path[0] in script.neighbours else ())]

    def _made_by(self, name: str) -> list[Routine]:
        return [*self._functions.get(name, ()), *self._of_lineage(name, _CONSTRUCTORS)]

    def _of_lineage(self, name: str, wanted: Sequence[str]) -> list[Routine]:
        lineage = list(self._classes.get(name, ()))
        for each in lineage:
            bases = (x for base in each.bases for x in self._classes.get(names.last_name(base), ()))
            lineage += [base for base in bases if base not in lineage][: _MOST_BASES - len(lineage)]
        return [x for method in wanted for x in self._methods.get(method, ()) if x.owner in lineage]

    def _is_a_librarys(self, name: str, script: Script) -> bool:
        """Whether the object is always made as in `env = gym.make(...)`, and so has none of our methods."""
        makers = [
            names.path_of(x.func) if isinstance(x, ast.Call) else () for x in script.assigned.get(name, ())
        ]
        return bool(makers) and all(path and path[0] in script.libraries for path in makers)
