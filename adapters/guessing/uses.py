"""How the code nearby uses a class: what it passes to it, and the sizes of its images."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..lifting import names
from .nearby import Nearby
from .syntax import callee, last_name

_MOST_PARSED_BYTES = 600_000
_LIBRARIES = ("nn", "F", "torch", "jax", "jnp", "nnx")
_SIDE = re.compile(
    rb"\b(\d{1,3}) *[,x] *\1\b|(?:Resize|Crop)\( *(\d{1,3})\b"
    rb"|(?i:(?:img|image|screen|frame)_?size)\D{1,24}(\d{1,3})\b"
)


class Uses:
    """Of the class or function `name` in a file. `parameters` are those that it takes by position."""

    def __init__(self, path: Path, name: str, parameters: Sequence[str]) -> None:
        self._trees: list[ast.Module] = []
        # For each call, the code of each argument, or None where only running the script would tell.
        self._calls: list[dict[str, str | None]] = []
        self._nearby = Nearby(path)
        for source in self._nearby.sources([[name]], _MOST_PARSED_BYTES):
            if source.path.resolve() == path.resolve() or _imports(source.tree, name, path):
                self._trees.append(source.tree)
                made = (x for x in ast.walk(source.tree) if isinstance(x, ast.Call) and callee(x) == name)
                self._calls += [self._arguments(call, parameters, source.tree) for call in made]

    def passed(self, parameter: str) -> set[str | None]:
        """The literals that calls give it. None stands for any other value."""
        return {call.get(parameter) for call in self._calls if parameter in call or "*" in call}

    def agreed(self, parameter: str) -> str | None:
        """The literal that every call gives it."""
        each = {call.get(parameter) for call in self._calls}
        return each.pop() if len(each) == 1 else None

    def compared_with(self, parameter: str) -> list[object]:
        """The constants that the code tests it against, under its own name or an attribute's."""
        nodes = [node for tree in self._trees for node in ast.walk(tree)]
        known = {parameter}
        for node in nodes:
            if isinstance(node, ast.keyword) and last_name(node.value) in known:
                known.add(str(node.arg))
            for target in node.targets if isinstance(node, ast.Assign) else ():
                pairs = zip(_items(target), _items(getattr(node, "value", target)), strict=False)
                known |= {last_name(name) for name, value in pairs if last_name(value) in known} - {""}
        found: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Match) and last_name(node.subject) in known:
                found += (x for case in node.cases for x in _constants(case.pattern))
            elif isinstance(node, ast.Compare):
                named = {last_name(x) for x in ast.walk(node) if isinstance(x, ast.expr)}
                found += _constants(node) if named & known else ()
        return list(dict.fromkeys(found))

    def texts(self) -> list[str]:
        """Every text that a class tests anything against."""
        classes = (x for tree in self._trees for x in tree.body if isinstance(x, ast.ClassDef))
        tests = (x for each in classes for x in ast.walk(each) if isinstance(x, ast.Compare | ast.MatchValue))
        return list(dict.fromkeys(x for test in tests for x in _constants(test) if isinstance(x, str)))

    def _arguments(
        self, call: ast.Call, parameters: Sequence[str], tree: ast.Module
    ) -> dict[str, str | None]:
        given = dict(zip(parameters, call.args, strict=False)) | {
            x.arg or "*": x.value for x in call.keywords
        }
        if any(isinstance(x, ast.Starred) for x in call.args):
            given = {name: x for name, x in given.items() if x not in call.args} | {"*": call}
        return {name: _literal(value) or self._constant(value, tree) for name, value in given.items()}

    def _constant(self, node: ast.expr, tree: ast.Module) -> str | None:
        """The one literal that a name is ever given: in this file, or for one in capitals, in any."""
        name = last_name(node)
        values = _assignments(name, tree) if isinstance(node, ast.Name) else []
        if not values and name.isupper():
            others = self._nearby.sources([[name]], _MOST_PARSED_BYTES)
            values = [value for source in others for value in _assignments(name, source.tree)]
        literals = {_literal(value) if value else None for value in values}
        return literals.pop() if len(literals) == 1 else None


def image_sides(path: Path) -> set[int]:
    """The numbers that the code near a file has as the side of a square image."""
    found = (match for content in Nearby(path).contents() for match in _SIDE.finditer(content))
    return {int(match[1] or match[2] or match[3]) for match in found}


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _constants(node: ast.AST) -> Iterator[object]:
    return (x.value for x in ast.walk(node) if isinstance(x, ast.Constant) and x.value is not None)


def _imports(tree: ast.Module, name: str, path: Path) -> bool:
    """Whether the name, in this file, may be the one that `path` defines."""
    if any(isinstance(x, ast.ClassDef | ast.FunctionDef) and x.name == name for x in tree.body):
        return False
    imports = (ast.unparse(x) for x in ast.walk(tree) if isinstance(x, names.Import))
    return bool({path.stem, path.parent.name} & {word for x in imports for word in re.findall(r"\w+", x)})


def _literal(node: ast.expr) -> str | None:
    """A framework's function counts too."""
    if isinstance(node, ast.Attribute) and names.path_of(node)[:1] in [(x,) for x in _LIBRARIES]:
        return ast.unparse(node)
    try:
        return repr(ast.literal_eval(node))
    except (ValueError, TypeError):
        return None


def _assignments(name: str, tree: ast.Module) -> list[ast.expr | None]:
    """Each value that a name or an attribute is given. None is one that is not written out."""
    stated = {x.targets[0]: x.value for x in ast.walk(tree) if isinstance(x, ast.Assign)}
    stated |= {x.target: x.value for x in ast.walk(tree) if isinstance(x, ast.AnnAssign) and x.value}
    found: list[ast.expr | None] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) == name:
            found += [] if isinstance(node.ctx, ast.Load) else [stated.get(node)]
        elif isinstance(node, ast.arg) and node.arg == name:
            found.append(None)
    return found
