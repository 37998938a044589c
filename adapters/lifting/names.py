"""The names that a piece of code binds and reads as it runs."""

import ast
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from .files import is_main_block

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Import: TypeAlias = ast.Import | ast.ImportFrom
# A name, and the attributes that lead on from it.
Path: TypeAlias = tuple[str, ...]

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def nodes_run(nodes: Sequence[ast.AST], stop: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """All but the bodies of functions, what is there for `__main__` alone, and the inside of `stop`."""
    pending = list(reversed(nodes))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and is_main_block(node):
            pending += reversed(node.orelse)
        elif isinstance(node, Function | ast.Lambda):
            defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += [*getattr(node, "decorator_list", ()), *defaults]
        elif not isinstance(node, stop):
            pending += reversed(list(ast.iter_child_nodes(node)))


def bound(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that they may assign or delete, in the scope where they stand."""
    found = set()
    for node in nodes_run(nodes, (ast.ClassDef, *_COMPREHENSIONS)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.ClassDef | Function):
            found.add(node.name)
        elif isinstance(node, ast.alias) and node.name != "*":
            found.add(imported_name(node))
    return found


def receivers(owner: ast.ClassDef) -> set[str]:
    """What the methods of a class call their instance, which need not be `self`."""
    methods = (x for x in owner.body if isinstance(x, Function))
    bound_ones = (x for x in methods if "staticmethod" not in map(last_name, x.decorator_list))
    return {"self", *(first.arg for x in bound_ones for first in [*x.args.posonlyargs, *x.args.args][:1])}


def is_on_instance(named: ast.expr, owner: ast.ClassDef | None) -> bool:
    """Whether it is an attribute of the instance, where it stands in a method of `owner`."""
    holder = named.value if isinstance(named, ast.Attribute) else None
    return owner is not None and isinstance(holder, ast.Name) and holder.id in receivers(owner)


def imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def surely_binds(node: ast.stmt) -> bool:
    """Whether the names' earlier values are gone after it. `import a.b` adds to what `a` was."""
    if isinstance(node, ast.Import):
        return all(alias.asname for alias in node.names)
    if isinstance(node, ast.AnnAssign):
        return node.value is not None
    return isinstance(node, ast.Assign | ast.ClassDef | Function | ast.ImportFrom)


def read(node: ast.AST) -> set[str]:
    own = bound(node.body) if isinstance(node, ast.ClassDef) else set()
    names = (x for x in nodes_run([node]) if isinstance(x, ast.Name))
    return {x.id for x in names if isinstance(x.ctx, ast.Load) or isinstance(node, ast.AugAssign)} - own


def calls(node: ast.AST) -> list[ast.Call]:
    """Those that running it makes. A decorator is one."""
    found = []
    for each in nodes_run([node]):
        if isinstance(each, ast.Call):
            found.append(each)
        elif isinstance(each, ast.ClassDef | Function):
            found += [ast.Call(x, [], []) for x in each.decorator_list]
    return found


def path_of(node: ast.expr) -> Path:
    """`a.b[0].c` lies within `a.b`. It is empty for anything that does not begin with a name."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (start := path_of(node.value)):
        return (*start, node.attr)
    return path_of(node.value) if isinstance(node, ast.Subscript | ast.Starred) else ()


def last_name(node: ast.expr) -> str:
    """`relu`, of `torch.nn.functional.relu`. It is empty for anything but a name."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def callee(call: ast.Call) -> str:
    return last_name(call.func)
