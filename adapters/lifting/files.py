"""A Python file or a notebook as a list of statements."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..errors import RefusedError, parsing

SUFFIXES = (".py", ".ipynb")
# A colon may also follow a drive's letter, or stand in a folder's name or in a string of the expression.
_FILE_FIRST = re.compile(r"""([^"']+?\.(?:py|ipynb))(?::(.+))?""", re.DOTALL)
_ANY_FIRST = re.compile(r"(.+?):(?![/\\])(.+)", re.DOTALL)
_IPYTHON_LINE = re.compile(r"^([ \t]*)(?:[%!].*|[\w.]+\?\??)$", re.MULTILINE)
_IPYTHON_VALUE = re.compile(r"^([ \t]*\w+ *= *)[%!].*", re.MULTILINE)
_NOT_PYTHON = re.compile(r"\s*%%(?!time\b|capture\b)")
_IS_MAIN = re.compile(r"__name__ (==|in) .?'__main__|__' == __name__")


class Statement(Struct, frozen=True, eq=False):
    """One statement at the top level. `filename` is for tracebacks, and has a notebook's cell in it.

    With `is_main`, it stands under `if __name__ == "__main__":`.
    """

    node: ast.stmt
    filename: str
    is_main: bool = False

    @property
    def place(self) -> str:
        return f"{Path(self.filename).name}, line {self.node.lineno}"


def statements(path: Path) -> list[Statement]:
    with parsing(path.name):
        content = path.read_bytes()
        if path.suffix == ".ipynb":
            each = cells(content).items()
            return [x for number, code in each for x in _flat(_cell(code), f"{path}, cell {number}")]
    try:
        return list(_flat(parse(content), str(path)))
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise RefusedError(
            f"{path.name}{line} is not valid in this Python ({getattr(error, 'msg', error)}). Correct it."
        ) from error


def split_option(text: str) -> tuple[str, str | None]:
    """The file or module of `--model`, and the expression after its colon."""
    match = _FILE_FIRST.fullmatch(text) or _ANY_FIRST.fullmatch(text)
    return (match[1], match[2]) if match else (text, None)


def parse(code: str | bytes) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):  # such as of an unknown escape in a string
        return ast.parse(code).body


def cells(notebook: bytes) -> dict[int, str]:
    """A notebook's Python, by the place of each cell. The first is 1, and text cells count."""
    try:
        every = enumerate(json.loads(notebook)["cells"], 1)
        code = {number: "".join(cell["source"]) for number, cell in every if cell["cell_type"] == "code"}
    except (KeyError, TypeError) as error:
        raise ValueError("it has no cells") from error
    return {number: text for number, text in code.items() if not _NOT_PYTHON.match(text)}


def without_ipython(cell: str) -> str:
    """With `pass` for each of IPython's own lines. A value that one of them gives cannot be had."""
    return _IPYTHON_LINE.sub(r"\1pass", _IPYTHON_VALUE.sub(r"\1get_ipython()", cell))


def _cell(code: str) -> list[ast.stmt]:
    """A cell that does not parse did not run either."""
    for form in (code, without_ipython(code)):
        with suppress(SyntaxError, ValueError, RecursionError):
            return parse(form)
    return []


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and bool(_IS_MAIN.search(ast.unparse(node.test)))


def _flat(body: list[ast.stmt], filename: str, is_main: bool = False) -> Iterator[Statement]:
    """The main block's statements stand by themselves, and so does each name of an import."""
    for node in body:
        if isinstance(node, ast.If) and is_main_block(node):
            yield from _flat(node.orelse, filename, is_main)
            yield from _flat(node.body, filename, is_main=True)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                yield Statement(ast.copy_location(ast.Import([alias]), node), filename, is_main)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                alone = ast.ImportFrom(node.module, [alias], node.level)
                yield Statement(ast.copy_location(alone, node), filename, is_main)
        else:
            yield Statement(node, filename, is_main)


def root(path: Path) -> Path:
    """The folder that holds the file, or its outermost package."""
    folder = path.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def folders(path: Path) -> list[Path]:
    """Where the file's neighbours are looked for, the likeliest first. Scripts run from any of these."""
    project = next((x for x in path.parents if (x / ".git").exists()), None)
    above = [x for x in root(path).parents if project and x.is_relative_to(project)]
    return list(dict.fromkeys([root(path), path.parent, Path.cwd(), *above]))
