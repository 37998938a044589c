"""Stops --model before it runs a training script, which could save over the very checkpoint to export."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import RefusedError
from ...guessing.syntax import Function, callee

_TRAINS_OR_WRITES = (
    r"backward|learn|fit(_generator)?|apply_(updates|gradients)|save(z\w*|_\w+)?|dump|tree_serialise_leaves"
    r"|write_(bytes|text)|rmtree|unlink"
)
_PREPROCESSING = r"(?i)scaler|encoder|pca|vectori[sz]er|tokeni[sz]er|save_hyperparameters|save_for_backward"


def refuse_training(path: Path, folders: Sequence[Path]) -> None:
    """Look at what importing the file would run, in it and in the neighbours that it imports."""
    trees = _with_neighbours(path, folders)
    functions: dict[str, list[Function]] = {}
    for node in (node for tree in trees.values() for node in ast.walk(tree)):
        if isinstance(node, Function):
            functions.setdefault(node.name, []).append(node)
    for file, tree in trees.items():
        for call in _calls_run(tree.body):
            if found := _first_harm(call, functions):
                raise RefusedError(
                    f"{file.name} trains or saves as it is imported: line {call.lineno} runs {found}. That "
                    "could overwrite your checkpoint, so nothing was run. Put such lines under "
                    "`if __name__ == '__main__':`, or copy the model's class to a file of its own."
                )


def _with_neighbours(path: Path, folders: Sequence[Path]) -> dict[Path, ast.Module]:
    trees: dict[Path, ast.Module] = {}
    pending = [path]
    while pending:
        if (file := pending.pop()) in trees or not file.is_file():
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                trees[file] = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # running it will say so, before any of its lines runs
            continue
        for node in _nodes_run(trees[file].body):
            pending += _imported_files(node, file, folders)
    return trees


def _imported_files(node: ast.AST, file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        modules = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        folders = file.parents[node.level - 1 : node.level] if node.level else folders
    else:
        return
    for module in modules:
        parts = list(filter(None, module.split(".")))
        for depth in range(1, len(parts) + 1):
            for stem in (folder.joinpath(*parts[:depth]) for folder in folders):
                yield from (stem.with_suffix(".py"), stem / "__init__.py")


def _nodes_run(statements: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """All but the bodies of functions, and what is there for `__main__` alone."""
    pending = list(reversed(statements))
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and re.search(
            r"__name__ (==|in) .?'__main__|__' == __name__", ast.unparse(node.test)
        ):
            pending += reversed(node.orelse)
        elif not isinstance(node, Function | ast.AsyncFunctionDef | ast.Lambda):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _calls_run(statements: Sequence[ast.AST]) -> Iterator[ast.Call]:
    return (node for node in _nodes_run(statements) if isinstance(node, ast.Call))


def _first_harm(start: ast.Call, functions: dict[str, list[Function]]) -> str | None:
    """A call that trains or writes, here or in a function of the user's that this one leads to by name."""
    pending, followed = [start], set()
    while pending:
        call = pending.pop()
        name, spelled = callee(call), ast.unparse(call.func)
        if _opens_to_write(call) or (
            re.fullmatch(_TRAINS_OR_WRITES, name) and not re.search(_PREPROCESSING, spelled)
        ):
            return f"{spelled:.60}()"
        if name in functions and name not in followed:
            followed.add(name)
            pending += [inner for function in functions[name] for inner in _calls_run(function.body)]
    return None


def _opens_to_write(call: ast.Call) -> bool:
    """Only a binary file can be a checkpoint. A text file is a log."""
    modes = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    return callee(call) == "open" and any(
        isinstance(x, ast.Constant) and x.value in ("wb", "w+b", "wb+") for x in modes
    )
