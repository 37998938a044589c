"""Makes the model that an expression gives, as often as is needed, and with other settings."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from ...formats.weights.hyperparameters import Setting
from ...spec import code_digests
from ..blame import blamed_on, call_model
from ..kinds import Live
from ..tracing import making
from ..tracing.making import Made, Method
from ..tracing.model import Model
from ..tracing.settings import Settings
from . import calls, expression
from .calls import Call
from .expression import Expression
from .origins import Origin, Scope


class Recipe:
    """An expression among its names. Without `written`, `thing` is what a Python caller gave."""

    def __init__(
        self, origin: Origin, written: Expression | None, method: str | None, thing: Live = None
    ) -> None:
        self.origin, self.written, self._method = origin, written, method
        self._settings = Settings()
        self._scope, self.thing = self._evaluated(self._settings) if written else (None, thing)
        is_partial = written is not None and written.stated is not None
        self.is_maker = calls.is_maker(self.thing, may_be_jax=origin.uses_jax() and not is_partial)

    def advice(self) -> str:
        where = Path(self.origin.name).name
        return f"Give its arguments in the expression, as in --model '{where}:{self.name}(..., NAME=VALUE)'."

    @property
    def name(self) -> str:
        return self.written.text if self.written else str(getattr(self.thing, "__name__", ""))

    def made(self, call: Call | None) -> Made:
        """With a call, of what the class or factory gives."""

        def afresh(settings: Settings, seed: int = 0) -> tuple[Live, Method]:
            scope, thing = self._evaluated(settings) if self.written else (None, self.thing)
            return self._finished(scope, thing, call, settings, seed)

        def again(changes: Mapping[str, Setting]) -> AbstractContextManager[Model]:
            if changes and (call or self.written):
                changed, own = afresh(Settings(changes))
                return nullcontext(making.model_of(changed, own, lambda: (changed, own)))
            return making.changed(thing, method, changes)

        settings = Settings() if call else self._settings
        thing, method = self._finished(self._scope, self.thing, call, settings)
        # The seed that the training had is unknown.
        model = making.model_of(thing, method, lambda: afresh(Settings(), seed=1))
        return Made(model, again, settings, self._digests, self.origin.name, self.origin.retrying)

    def sketch(self, call: Call, most_tensors: int) -> Model:
        """The model for the sake of its shapes alone."""
        with _unfilled(most_tensors):
            thing = self._constructed(self._scope, self.thing, call, Settings())
        method = self._method_in(self._scope, thing)
        return making.model_of(thing, method, lambda: (thing, method))

    def _evaluated(self, settings: Settings) -> tuple[Scope | None, Live]:
        scope = expression.opened(self.origin, settings)
        return scope, expression.evaluate(self.name, self.origin, scope, settings)

    def _finished(
        self, scope: Scope | None, thing: Live, call: Call | None, settings: Settings, seed: int = 0
    ) -> tuple[Live, Method]:
        if call:
            thing = self._constructed(scope, thing, call, settings, seed, is_watched=True)
        elif self.origin.uses_jax() and callable(thing):
            __import__("jax")  # the function has not needed it yet
        method = self._method_in(scope, thing)
        settings.visit_model(thing, with_globals=self.written is not None or not settings.changes)
        if callable(method):
            settings.visit_model(method)
        return thing, method

    def _constructed(
        self,
        scope: Scope | None,
        maker: Live,
        call: Call,
        settings: Settings,
        seed: int = 0,
        is_watched: bool = False,
    ) -> Live:
        stated = {
            x: expression.evaluate(y, self.origin, scope, settings) for x, y in call.stated.items() if scope
        }
        watching = settings.watching_calls() if is_watched else nullcontext()
        with blamed_on(call.show(frozenset()), self.advice()), self.origin.running(), watching:
            return call_model(maker, **call.keywords(maker, seed) | stated)

    def _method_in(self, scope: Scope | None, thing: Live) -> Method:
        """What the model does not have may be a function of the user's file."""
        if self._method and scope and self._method in scope.names and not hasattr(thing, self._method):
            found = expression.evaluate(self._method, self.origin, scope, Settings())
            return found if callable(found) and not isinstance(found, type) else self._method
        return self._method

    def _digests(self) -> dict[str, dict[str, str]]:
        """A spec names each file from the working folder, and says nothing of where that is."""
        if not self.written:
            return {}
        paths = {}
        for file in self.origin.files.seen.values():
            path = file.path.resolve()
            is_below = path.is_relative_to(Path.cwd())
            paths[path.relative_to(Path.cwd()).as_posix() if is_below else file.name] = path
        function = [self._method] if self._method and self._method.isidentifier() else []
        parts = [self.written.text, *(self.written.stated or {}).values(), *function]
        return code_digests.of_definitions(paths, ", ".join(f"({part})" for part in parts))


@contextmanager
def _unfilled(most_tensors: int) -> Iterator[None]:
    if "torch" not in sys.modules:
        yield
        return
    from ..tracing.torch import habits

    with habits.Unfilled(most_tensors):
        yield
