"""Where the names of an expression come from: a file that is lifted, or a module that is imported whole."""

import ast
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Protocol, TypeVar

from msgspec import Struct, field

from ...errors import ExportError, RefusedError
from ...files import Files
from ...lifting import files, harm
from ...lifting.files import Statement
from ..blame import blamed_on, is_installed
from ..kinds import Live, file_of
from . import process, stand_ins
from .run import Run, UnavailableError
from .sources import Sources

T = TypeVar("T")
_JAX = {"jax", "flax", "equinox", "haiku", "distrax"}
_ON_A_GPU = re.compile(rb"cuda|mps")
# The modules that the last model imported from beside itself. The next one may have others of those names.
_neighbours: list[str] = []


class Scope(Struct, frozen=True):
    """A module with its `names`, some of which may not have been run yet.

    `untrained` are models that the script goes on to train.
    """

    module: ModuleType
    names: Sequence[str]
    untrained: dict[str, Live] = field(default_factory=dict)


class Origin(Protocol):
    """`name` is the origin as the user wrote it. `files` are those whose code has run."""

    name: str
    path: Path | None
    files: Files

    def scope(self) -> Scope:
        """Its names, afresh where that is possible. It is called while `running`."""

    def running(self) -> AbstractContextManager[None]:
        """Round whatever runs its code."""

    def retrying(self, action: Callable[[], T], forget: Callable[[], None] = lambda: None) -> T:
        """Round all use of a scope. `forget` drops whatever was made from the earlier ones."""
        return action()

    def uses_jax(self) -> bool:
        return "jax" in sys.modules

    def harm_of(self, maker: str) -> str | None:
        """What calling the function or class of this name would do that an export must not."""
        return None

    def defined_in(self, maker: Live) -> Path | None:
        """The file of the user's that has this function or class."""
        path = file_of(maker.__module__)
        return path if path.suffix in files.SUFFIXES and not is_installed(path) else None


class InPython(Origin):
    """For an object that the caller gave, which has no names round it."""

    def __init__(self) -> None:
        self.name, self.files, self.path = "FILE.py", Files(), None

    def scope(self) -> Scope:
        return Scope(ModuleType(self.name), ())

    def running(self) -> AbstractContextManager[None]:
        return process.as_script(self.name)

    def defined_in(self, maker: Live) -> None:
        return None


class _StaleError(BaseException):
    """More statements are wanted. It is no Exception, so that it passes through the user's `except`."""


class Lifted(Origin):
    def __init__(self, name: str) -> None:
        self.name, self.files = name, Files()
        self.files.add(Path(name), "model")
        self.path = self._path = Path(name).resolve()
        process.make_importable(files.folders(self._path))
        self._sources = Sources(self._path)
        self._wanted: set[Statement] = set()
        self._runs: list[Run] = []
        self._depth, self._is_stale = 0, False
        self._failure: RefusedError | None = None

    def scope(self) -> Scope:
        run = Run(self._sources, self._wanted, self._want, self._fail)
        self._runs.append(run)
        self._failure = None  # one that a statement met is kept with the names that it binds
        first = run.first
        untrained = {name: x.untrained[0] for name, x in first.waiting.items() if x.untrained}
        return Scope(first.module, first.public(), untrained)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(process.as_script(self.name))
            stack.enter_context(process.without_required_flags())
            stack.enter_context(stand_ins.without_training())
            if self._may_use_a_gpu():
                from ..tracing.torch import habits

                stack.enter_context(habits.OnTheCpu())
            self._failure = None
            yield
            if self._failure:  # the user's code caught it, and went on with something else
                raise self._failure

    def retrying(self, action: Callable[[], T], forget: Callable[[], None] = lambda: None) -> T:
        was_stale = self._is_stale
        self._depth += 1
        try:
            while True:
                self._is_stale, self._failure = False, None
                try:
                    result = action()
                except (_StaleError, ExportError) as error:
                    if not self._is_stale:
                        # A search for the model's inputs takes any error for a wrong guess.
                        raise self._failure or error from (self._failure or error).__cause__
                else:
                    if not self._is_stale:
                        self._record_files()
                        return result
                forget()
        finally:
            self._depth -= 1
            self._is_stale = was_stale

    def uses_jax(self) -> bool:
        return bool(_JAX & self._libraries())

    def harm_of(self, maker: str) -> str | None:
        call = ast.Call(ast.Name(maker), [], [])
        return harm.first_harm(call, self._sources.first.script, self._sources.program, is_strict=False)

    def _libraries(self) -> set[str]:
        return {name for script in self._sources.program.scripts for name in script.libraries.values()}

    def _may_use_a_gpu(self) -> bool:
        """torch is imported for a file that names a GPU, as its first statements may move tensors there."""
        if "torch" in sys.modules:
            return True
        is_named = "torch" in self._libraries() and _ON_A_GPU.search(self._path.read_bytes())
        return bool(is_named and importlib.util.find_spec("torch"))

    def _want(self, statements: Sequence[Statement]) -> None:
        if not self._depth:
            raise UnavailableError(
                f"on some inputs the model depends on {statements[0].place}, which its trace does not. Use "
                "package.module:EXPRESSION to run the whole file."
            )
        self._wanted.update(statements)
        self._is_stale = True
        raise _StaleError

    def _fail(self, error: RefusedError) -> None:
        self._failure = error
        raise error

    def _record_files(self) -> None:
        root = files.root(self._path)
        for source in {source for run in self._runs for source in run.used} - {self._sources.first}:
            if path := source.path:
                self.files.add(
                    path, "model", path.relative_to(root).as_posix() if root in path.parents else None
                )
        self._runs[:-1] = []


class Imported(Origin):
    def __init__(self, name: str) -> None:
        self.name, self.files, self.path = name, Files(), None

    def scope(self) -> Scope:
        while _neighbours:
            sys.modules.pop(_neighbours.pop(), None)
        with self.running(), blamed_on(f"importing {self.name}", "That is an error in your code."):
            module = import_module(self.name)
        if module.__file__:
            self.files.add(Path(module.__file__), "model")
        return Scope(module, [name for name in dir(module) if not name.startswith("_")])

    @contextmanager
    def running(self) -> Iterator[None]:
        before = set(sys.modules)
        try:
            with process.as_script(self.name), stand_ins.without_training():
                yield
        finally:
            self._note_neighbours(sorted(sys.modules.keys() - before - set(_neighbours)))

    def _note_neighbours(self, names: Sequence[str]) -> None:
        """The user's other files that were imported are part of the model's code too."""
        for name in names:
            path = file_of(name)
            is_beside = path.suffix == ".py" and path.is_relative_to(Path.cwd()) and path.is_file()
            if is_beside and not is_installed(path) and name.partition(".")[0] != "exporter":
                _neighbours.append(name)
                self.files.add(path, "model", path.relative_to(Path.cwd()).as_posix())


def import_module(name: str) -> ModuleType:
    process.make_importable([Path.cwd()])  # the console script, unlike `python -m`, does not look there
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise RefusedError(
            f"there is no module '{name}' in this folder or among the installed packages. "
            "Check the name, or give a file, as in model.py."
        ) from error
