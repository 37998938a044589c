"""`--model FILE.py:EXPRESSION`: runs the user's file, and evaluates the expression in it."""

import argparse
import importlib
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import CodeType, ModuleType

from ...errors import RefusedError, suggestion
from ...files import Files
from ...guessing import scripts
from ..kinds import Live, blamed_on
from .settings import Settings

_FORM = re.compile(r"(.+?\.py|[\w.]+):(.+)", re.DOTALL)
_YOUR_CODE = "That is an error in your code, not in the export."
# Many classes take a script's `args`, and their files do not import argparse.
_AT_HAND = {"argparse": argparse, "Namespace": argparse.Namespace}
_ONE_AT_A_TIME = threading.RLock()  # sys.argv and sys.stdout belong to the whole process
_PYTHON = Path(re.__file__).parent.parent
# The modules that the last model imported from beside itself. The next one may have others of those names.
_neighbours: list[str] = []


def split(text: str) -> tuple[str, str]:
    """The file or module, and the expression."""
    if ".ipynb" in text.partition("(")[0]:
        raise RefusedError(
            "--model cannot run a notebook. Copy the model's class, with its imports, to a .py file."
        )
    if text.endswith(":EXPRESSION") or not (match := _FORM.fullmatch(text)):
        raise RefusedError(
            f"--model takes your file or module, a colon and an expression, not {text!r:.80}. "
            "Write it as in --model 'model.py:Actor(33, 4)'."
        )
    return match[1], match[2].strip()


def evaluate(text: str, files: Files, settings: Settings) -> Live:
    """What the expression gives. Its files are recorded, and `settings` watches it being made."""
    where, expression = split(text)
    try:
        code = compile(expression, "--model", "eval")
    except SyntaxError as error:
        raise RefusedError(
            f"--model: {expression!r:.80} is no Python expression ({error.msg}). Put the whole value in "
            "quotes, as in --model 'model.py:Actor(33, 4)'."
        ) from error
    if where.endswith(".py"):
        files.add(Path(where), "model")
    while _neighbours:
        sys.modules.pop(_neighbours.pop(), None)
    before = set(sys.modules)
    try:
        return _evaluated(code, where, expression, files, settings)
    finally:
        _note_neighbours(sys.modules.keys() - before, where, files)


def _note_neighbours(names: Iterable[str], where: str, files: Files) -> None:
    """The user's other files that were imported are part of the model's code too."""
    folder = scripts.root(Path(where).resolve()) if where.endswith(".py") else Path.cwd()
    for name in sorted(names):
        source = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
        path = Path(source)
        is_installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_PYTHON)
        if path.suffix == ".py" and path.is_relative_to(folder) and path.is_file() and not is_installed:
            _neighbours.append(name)
            if not any(file.path.resolve() == path for file in files.seen.values()):
                files.add(path, "model", path.relative_to(folder).as_posix())


def _evaluated(code: CodeType, where: str, expression: str, files: Files, settings: Settings) -> Live:
    os.environ.setdefault("KERAS_BACKEND", "jax")  # the back end that is traced
    remedy = f"{_YOUR_CODE} A script's training belongs under `if __name__ == '__main__':`."
    with as_script(where), blamed_on(f"importing {where}", remedy):
        module = load(where)
    if not where.endswith(".py") and module.__file__:
        files.add(Path(module.__file__), "model")
    with as_script(where), blamed_on(f"--model '{expression}'", "Correct the expression, or your code."):
        try:
            settings.change_globals(vars(module))
            with settings.watching_calls():
                return eval(code, vars(module), _AT_HAND | vars(module))
        except NameError as error:
            if error.name not in code.co_names or error.name in vars(module):
                raise
            known = [name for name, x in vars(module).items() if callable(x) and not name.startswith("_")]
            remedy = suggestion(str(error.name), known)
            if not expression.startswith(str(error.name)):
                remedy = (
                    "Write the value that the model was trained with in its place. For a script's flags, "
                    "that is Namespace(NAME=VALUE, ...)."
                )
            raise RefusedError(f"--model: {where} has no '{error.name}'. {remedy}") from error


def load(where: str) -> ModuleType:
    """The user's file, or a module that can be imported from the current folder."""
    return _run_file(Path(where).resolve()) if where.endswith(".py") else _import(where)


@contextmanager
def as_script(name: str) -> Iterator[None]:
    """The user's code sees none of our flags, and what it prints stays out of --json."""
    with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
        arguments, sys.argv = sys.argv, [name]
        try:
            yield
        finally:
            sys.argv = arguments


def _make_importable(folder: Path) -> None:
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()


def _import(name: str) -> ModuleType:
    _make_importable(Path.cwd())  # the console script, unlike `python -m`, does not look there
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise RefusedError(
            f"there is no module '{name}' in this folder or among the installed packages. "
            "Check the name, or give a file, as in model.py."
        ) from error


def _run_file(path: Path) -> ModuleType:
    """The file is run afresh, so that its recorded hash is that of the code which ran."""
    if harm := scripts.harm(path):
        raise RefusedError(
            f"{path.name} does its work as it is imported: {harm}. That could overwrite your checkpoint, so "
            "nothing was run. Put such lines under `if __name__ == '__main__':`, or copy the model's class "
            "to a file of its own."
        )
    root = scripts.root(path)
    for folder in scripts.folders(path):
        _make_importable(folder)
    package = ".".join(path.parent.relative_to(root).parts)
    # A name of its own keeps it from replacing a module that is in use.
    module = ModuleType(f"{package}._{path.stem}_" if package else f"_{path.stem}_")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
