"""A module of the user's, in which a name has its value only if no statement for it was passed over."""

import builtins
import sys
from collections.abc import Callable
from types import ModuleType

from msgspec import Struct

from ...errors import RefusedError
from ...lifting.files import Statement
from ..kinds import Live
from .sharing import PREFIX
from .sources import Source


class Waiting(Struct, frozen=True):
    """The statements that must run before a name is read, or the error for which it cannot be.

    `origin` is the module and the name that it was imported from. `untrained` holds its value, where all that
    those statements change is a model's weights.
    """

    statements: tuple[Statement, ...] = ()
    error: RefusedError | None = None
    origin: "tuple[Names, str] | None" = None
    untrained: tuple[Live, ...] = ()


class _Builtins(dict[str, Live]):
    """Python looks here for each name that a module lacks."""

    def __init__(self, missing: Callable[[str], Live]) -> None:
        super().__init__(vars(builtins))
        self._missing = missing

    def __missing__(self, name: str) -> Live:
        return self._missing(name)


class Names:
    """`values` are the module's globals. `demand` gives the value of a name that waits, or raises."""

    def __init__(
        self, source: Source, demand: Callable[["Names", str], Live], importer: Callable[..., Live]
    ) -> None:
        self.source, self._demand = source, demand
        self.waiting: dict[str, Waiting] = {}
        self.failed_star: RefusedError | None = None
        self._builtins = _Builtins(self._global)
        self._builtins["__import__"] = importer
        # A name of its own keeps it from replacing a module that is in use.
        self.module = ModuleType(f"{PREFIX}.{source.name}")
        self.values = vars(self.module)
        self.values |= {
            "__file__": str(source.path or ""),
            "__builtins__": self._builtins,
            "__getattr__": lambda name: self._awaited(name, AttributeError),
        }
        sys.modules[self.module.__name__] = self.module  # dataclasses look their module up there

    def _global(self, name: str) -> Live:
        """A name that nothing binds may be from a package that `import *` did not find."""
        if self.failed_star:
            self.waiting.setdefault(name, Waiting(error=self.failed_star))
        return self._awaited(name, KeyError)

    def _awaited(self, name: str, absent: type[Exception]) -> Live:
        if name not in self.waiting:
            raise absent(f"module '{self.source.name}' has no attribute '{name}'")
        return self._demand(self, name)

    def has(self, name: str) -> bool:
        return name in self.values or name in self.waiting

    def is_ready(self, name: str) -> bool:
        return name in self.values or name in self._builtins

    def public(self) -> list[str]:
        """What `import *` takes."""
        if self.has("__all__"):
            return list(self.module.__all__)
        return [name for name in (*self.values, *self.waiting) if not name.startswith("_")]

    def set(self, name: str, value: Live) -> None:
        self.values[name] = value
        self.waiting.pop(name, None)

    def replace(self, name: str, waiting: Waiting) -> None:
        self.values.pop(name, None)
        self._builtins.pop(name, None)
        self.waiting[name] = waiting

    def add(self, name: str, more: Waiting, *, is_of_weights: bool = False) -> None:
        """The name waits for these too."""
        before = Waiting(untrained=(self.values[name],)) if name in self.values else self.waiting.get(name)
        before = before or Waiting()
        statements = tuple(dict.fromkeys([*before.statements, *more.statements]))
        untrained = before.untrained if is_of_weights else ()
        self.replace(name, Waiting(statements, before.error or more.error, None, untrained))

    def take(self, name: str, other: "Names", there: str) -> None:
        """As `from other import there as name` does, without reading it yet."""
        if there in other.values:
            self.set(name, other.values[there])
        else:
            waiting = other.waiting[there]
            origin = waiting.origin or (other, there)
            self.replace(name, Waiting(waiting.statements, waiting.error, origin, waiting.untrained))
