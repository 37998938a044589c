"""Finds and reads the user's own files, as Python's import would find them."""

import ast
import importlib.util
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from msgspec import Struct

from ...lifting import files
from ...lifting.effects import Change, Effects
from ...lifting.files import Statement
from ...lifting.names import Import
from ...lifting.program import Program, Script
from ..blame import is_installed


class Source(Struct, frozen=True, eq=False):
    """A module of the user's. A folder without an `__init__.py` has no `path`, and no statements."""

    name: str
    path: Path | None
    script: Script
    folders: tuple[str, ...] | None = None  # those of a package

    @property
    def package(self) -> str:
        return self.name.rpartition(".")[0] if self.folders is None else self.name

    def absolute(self, name: str, level: int) -> str:
        """What it imports by this name. A file in no package may still take its neighbours with a dot."""
        with suppress(ImportError):
            return importlib.util.resolve_name("." * level + name, self.package)
        return name


class Sources:
    """`first` is the file that --model names."""

    def __init__(self, path: Path) -> None:
        self.program = Program()
        self._effects = Effects(self.program)
        self._changes: dict[Statement, set[Change]] = {}
        self._read: dict[Path | str, Source] = {}
        self._installed_paths = set(sys.path) - {"", *map(str, files.folders(path))}
        package = path.parent.relative_to(files.root(path)).parts
        self.first = self._source(".".join([*package, path.stem.replace(".", "_")]), path, None)

    def find(self, name: str) -> Source | None:
        """None for a module that is installed, or missing."""
        above, _, _ = name.rpartition(".")
        folders = None
        if above:
            if (package := self.find(above)) is None or package.folders is None:
                return None
            folders = list(package.folders)
        elif not self._is_own(name):
            return None
        if (spec := PathFinder.find_spec(name.rpartition(".")[2], folders)) is None:
            return None
        if spec.origin and not spec.origin.endswith(".py"):
            return None
        inner = spec.submodule_search_locations
        path = Path(spec.origin).resolve() if spec.origin else None
        within = tuple(getattr(inner, "_path", inner)) if inner is not None else None
        return self._source(name, path, within)

    def changes(self, statement: Statement, source: Source) -> set[Change]:
        if statement not in self._changes:
            self._changes[statement] = self._effects.of(statement.node, source.script)
        return self._changes[statement]

    def _is_own(self, top: str) -> bool:
        """A package that was installed in editable form lies on the path that Python began with."""
        if top in sys.builtin_module_names or not (spec := PathFinder.find_spec(top)):
            return False
        place = Path(spec.origin or next(iter(spec.submodule_search_locations or ())))
        folder = place.parent.parent if place.name == "__init__.py" else place.parent
        return not is_installed(place) and str(folder) not in self._installed_paths

    def _imports_own(self, node: Import) -> bool:
        if isinstance(node, ast.ImportFrom):
            return bool(node.level) or self._is_own(str(node.module).partition(".")[0])
        return self._is_own(node.names[0].name.partition(".")[0])

    def _source(self, name: str, path: Path | None, folders: tuple[str, ...] | None) -> Source:
        if (key := path or name) not in self._read:
            script = Script(files.statements(path) if path else [], self._imports_own)
            self.program.add(script)
            self._read[key] = Source(name, path, script, folders)
        return self._read[key]
