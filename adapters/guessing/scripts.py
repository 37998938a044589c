"""Tells a training script, which could save over the very checkpoint to export, without running it."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .syntax import Function, callee, last_name, lineage

_CONSTRUCTORS = ("__init__", "__post_init__")
_TRAINS_OR_WRITES = (
    r"backward|learn|fit(_generator)?|apply_(updates|gradients)|save(z\w*|_\w+)?|dump|tree_serialise_leaves"
    r"|write_(bytes|text)|rmtree|unlink"
)
_PREPROCESSING = r"(?i)scaler|encoder|pca|vectori[sz]er|tokeni[sz]er|save_hyperparameters|save_for_backward"


def harm(path: Path) -> str | None:
    """Where importing the file would train, save or never end, in it or in a neighbour that it imports."""
    trees = _with_neighbours(path.resolve(), folders(path.resolve()))
    bodies = _bodies(trees.values())
    for file, tree in trees.items():
        for node in _nodes_run(tree.body):
            if isinstance(node, ast.Call | ast.While) and (found := _first_harm(node, bodies)):
                return f"line {node.lineno} of {file.name} runs {found}"
    return None


def _bodies(trees: Iterable[ast.Module]) -> dict[str, list[ast.stmt]]:
    """What calling each function, class or `.method` runs. `alias.` marks what an import has named."""
    found: dict[str, list[ast.stmt]] = {}
    for tree in trees:
        methods: set[Function] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                own = [x for each in lineage(node, tree) for x in each.body if isinstance(x, Function)]
                methods.update(own)
                made = [line for method in own if method.name in _CONSTRUCTORS for line in method.body]
                found.setdefault(node.name, []).extend(made)
            elif isinstance(node, Function) and node.name not in _CONSTRUCTORS:
                found.setdefault(f".{node.name}" if node in methods else node.name, []).extend(node.body)
            elif isinstance(node, ast.alias):
                found[f"{(node.asname or node.name).rpartition('.')[2]}."] = []
    return found


def _names_for(named: ast.expr, bodies: dict[str, list[ast.stmt]]) -> list[str]:
    if not isinstance(named, ast.Attribute):
        return [last_name(named)]
    is_imported = f"{last_name(named.value)}." in bodies
    return [f".{named.attr}", named.attr] if is_imported else [f".{named.attr}"]


def root(path: Path) -> Path:
    """The folder that holds the file, or its outermost package."""
    folder = path.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def folders(path: Path) -> list[Path]:
    """Where the file's neighbours are looked for, the likeliest last."""
    return [Path.cwd(), path.parent, root(path)]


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


def _first_harm(start: ast.AST, bodies: dict[str, list[ast.stmt]]) -> str | None:
    """What trains, writes or loops, here or in the code of the user's that this leads to by name."""
    pending, followed = [start], set[str]()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.While) and node is start and not isinstance(node.test, ast.Compare):
            return "a `while` loop"
        if not isinstance(node, ast.Call):
            continue
        name, spelled = callee(node), ast.unparse(node.func)
        is_named = re.fullmatch(_TRAINS_OR_WRITES, name) and not re.search(_PREPROCESSING, spelled)
        if is_named or _opens_to_write(node):
            return f"{spelled:.60}()"
        # A function that is handed on may be called too, as in `app.run(main)`.
        handed = (node.func, *node.args, *(keyword.value for keyword in node.keywords))
        for reached in {x for each in handed for x in _names_for(each, bodies) if x in bodies} - followed:
            followed.add(reached)
            pending += _nodes_run(bodies[reached])
    return None


def _opens_to_write(call: ast.Call) -> bool:
    """Only a binary file can be a checkpoint. A text file is a log."""
    modes = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    return callee(call) == "open" and any(
        isinstance(x, ast.Constant) and x.value in ("wb", "w+b", "wb+") for x in modes
    )
