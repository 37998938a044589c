"""Digests of the definitions that a spec was traced from, which show when the code has changed since."""

import ast
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import RefusedError, listing
from ..lifting import files

# By file, the digest of each name that it defines.
Digests = Mapping[str, Mapping[str, str]]
# Lightning's hooks, which no forward calls.
_OF_TRAINING = r"(training|validation|test)_step|configure_\w+|on_(train|validation|test)_\w+|\w+_dataloader"


def of_definitions(paths: Mapping[str, Path], expression: str) -> dict[str, dict[str, str]]:
    """The definitions that the expression depends on. Comments, docstrings and layout do not count."""
    defined = {name: _definitions(path) for name, path in paths.items()}
    needed: set[str] = set()
    pending = _mentioned(ast.parse(expression))
    while pending:
        needed |= pending
        nodes = [x for names in defined.values() for name in pending & names.keys() for x in names[name]]
        pending = {name for node in nodes for name in _mentioned(node)} - needed
    found = {
        file: {name: _digest(nodes) for name, nodes in names.items() if name in needed}
        for file, names in defined.items()
    }
    return {file: digests for file, digests in found.items() if digests}


def check(recorded: Digests, spec: Path) -> None:
    """Refuse a spec whose code is at hand, beside it or in the working folder, and has changed."""
    for file, digests in recorded.items():
        for path in (spec.parent / file, Path(file)):
            names = _definitions(path) if path.suffix in files.SUFFIXES and path.is_file() else {}
            # A file with none of the same classes and functions is another file of that name.
            if not any(
                isinstance(x, ast.ClassDef | ast.FunctionDef) for y in digests for x in names.get(y, ())
            ):
                continue
            if changed := [
                name for name, digest in digests.items() if _digest(names.get(name, [])) != digest
            ]:
                raise RefusedError(
                    f"{spec.name} was traced from {file}, in which {listing(changed)} has changed since. "
                    "Write it again with `inspect --model ... --write-spec`. If this checkpoint was trained "
                    "with the earlier code, delete `code` from the spec."
                )
            break


def _definitions(path: Path) -> dict[str, list[ast.AST]]:
    found: dict[str, list[ast.AST]] = {}
    with suppress(RefusedError):
        for statement in (each for each in files.statements(path) if not each.is_main):
            for name, node in _bindings(statement.node):
                found.setdefault(name, []).append(node)
    return found


def _bindings(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """Each name that a statement sets or changes, with the code that does so."""
    match statement:
        case ast.ClassDef(name) | ast.FunctionDef(name):
            yield name, statement
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            origin = getattr(statement, "module", None) or ""
            for alias in aliases:
                name = (alias.asname or alias.name).partition(".")[0]
                imported = ast.Name(f"{origin}.{alias.name}" if alias.asname or origin else name)
                vars(imported).pop("ctx", None)  # Python 3.13 and newer fill it in
                yield name, imported
        case ast.Assign(targets) | ast.Delete(targets):
            yield from ((name, statement) for target in targets for name in _roots(target))
        case ast.AnnAssign(target) | ast.AugAssign(target) | ast.Expr(ast.Call(ast.Attribute(target))):
            if isinstance(target, ast.Name) or not isinstance(statement, ast.Expr):
                is_change = not isinstance(statement, ast.Expr) or _is_change(statement.value)
                yield from ((name, statement) for name in _roots(target) if is_change)
        case ast.If(_, body, other):
            yield from (pair for inner in (*body, *other) for pair in _bindings(inner))
        case ast.Try(body) | ast.With(_, body):
            yield from (pair for inner in body for pair in _bindings(inner))


def _is_change(call: ast.expr) -> bool:
    return ast.unparse(call).partition("(")[0].endswith((".update", ".append", ".extend", ".setdefault"))


def _roots(target: ast.expr) -> list[str]:
    while isinstance(target, ast.Attribute | ast.Subscript | ast.Starred):
        target = target.value
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _roots(part)]
    return [target.id] if isinstance(target, ast.Name) else []


def _mentioned(node: ast.AST) -> set[str]:
    """An attribute counts too, as it may be a name in a neighbouring module."""
    names = (x.id if isinstance(x, ast.Name) else getattr(x, "attr", "") for x in ast.walk(node))
    return {name.rpartition(".")[2] for name in names}


def _digest(nodes: list[ast.AST]) -> str:
    text = " ".join(dict.fromkeys(map(_spelled, nodes)))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _spelled(node: object) -> str:
    """Unlike ast.dump, this is the same in each version of Python, whose empty fields and parts differ."""
    if isinstance(node, list):
        return ",".join(filter(None, map(_spelled, node)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.FunctionDef) and re.fullmatch(_OF_TRAINING, node.name):
        return ""
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.JoinedStr):
        parts = (ast.Constant(x.value) if isinstance(x, ast.Constant) else x for x in node.values)
        node = ast.JoinedStr([x for x in parts if getattr(x, "value", None) != ""])
    fields = (
        f"{name}={_spelled(x)}"
        for name, x in ast.iter_fields(node)
        if x is not None and x != [] and name != "is_lazy"
    )
    return f"{type(node).__name__}({' '.join(fields)})"
