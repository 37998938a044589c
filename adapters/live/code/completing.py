"""Completes the call of a class that is named without all of its arguments, or asks for what is missing."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from inspect import Parameter

from msgspec.structs import replace

from ...errors import ExportError, RefusedError, listing, unsettled
from ...formats.weights import hyperparameters, models
from ...formats.weights.fitting import MisfitError
from ...formats.weights.layers import Weights
from ...guessing.parameters import is_incidental, kind_of
from ...guessing.syntax import is_activation
from ...guessing.uses import Uses
from ...ir.shapes import show
from ..kinds import Live
from ..tracing import dependence
from ..tracing.arguments import UnknownInputsError, parameters
from ..tracing.making import Made
from ..tracing.model import TracingError
from ..tracing.read import Job
from . import calls
from .calls import Call, Place
from .recipes import Recipe
from .run import UnavailableError
from .solving import Changes, Outcome, Solver

_MOST_LAYERS = 24


class Completion:
    """Making it finds a call that fits, or raises a MisfitError. `made` checks that it is the only one."""

    def __init__(self, recipe: Recipe, job: Job) -> None:
        self._recipe, self._job = recipe, job
        stated = (recipe.written.stated if recipe.written else None) or {}
        self._taken = [x for x in calls.taken_by(recipe.thing) if x.name not in {*stated, *calls.SEEDS}]
        if harm := recipe.origin.harm_of(recipe.name):
            raise RefusedError(
                f"making {recipe.name} would run {harm}, which could overwrite your checkpoint. If it does "
                "not with your arguments, write the whole call, as in "
                f"--model 'FILE.py:{recipe.name}(33, 4)'."
            )
        self._weights = models.choose_parts(job.checkpoint, [""])
        self._solver = Solver(self._attempt, self._likely_weights(), self._compared)
        with warnings.catch_warnings(action="ignore"):  # of the values that are only tried
            self._call = self._solved(Call(recipe.name, stated))

    def made(self) -> Made:
        with warnings.catch_warnings(action="ignore"):
            return self._made()

    def _made(self) -> Made:
        made = self._recipe.made(self._call)
        weights = self._job.weights_for(made.model)
        rivals = self._solver.rivals(self._call)
        if open_places := self._open_places(made, weights, rivals):
            raise self._question(open_places)
        words = frozenset({"", ".", "cpu", *made.settings.words})
        unused = [x for x in self._taken if (x.name,) not in self._call.values and x.default is not x.empty]
        own = [x for x in unused if x.name not in ("parent", "name")]  # each Flax module has these
        defaults = [f"{x.name}={calls.show_value(x.default, words)}" for x in own]
        return replace(made, call=self._call.show(words, dict.fromkeys(rivals, "ANY")), defaults=defaults)

    @cached_property
    def _uses(self) -> Uses | None:
        positional = [x.name for x in parameters(self._recipe.thing) if x.kind != x.KEYWORD_ONLY]
        path, name = self._recipe.origin.defined_in(self._recipe.thing), self._recipe.thing.__name__
        return Uses(path, name, positional) if path else None

    @cached_property
    def _tables(self) -> list[dict[str, Live]]:
        return calls.saved_tables(self._recipe.thing, self._job.checkpoint, self._job.request)

    def _compared(self, name: str) -> Sequence[Live]:
        """A text may be tested under any name, however far it is handed on."""
        if self._uses is None:
            return ()
        is_text = kind_of(name) == "text" and not is_incidental(name)
        return list(
            dict.fromkeys([*self._uses.compared_with(name), *(self._uses.texts() if is_text else ())])
        )

    def _likely_weights(self) -> Weights:
        try:
            return models.choose_model(self._job.checkpoint, self._job.request.weights)
        except RefusedError:
            return self._weights

    def _attempt(self, call: Call) -> Outcome:
        try:
            model = self._recipe.sketch(call, most_tensors=4 * len(self._weights.tensors) + 256)
        except UnavailableError:
            raise
        except RefusedError as error:
            if error.__cause__ is None:  # not the constructor's own, so no argument would mend it
                raise
            return Outcome(error=error)
        try:
            weights = self._job.weights_for(model)
            if model.is_lazy:
                self._job.steps_of(model, weights)
        except MisfitError as error:
            return Outcome(error.args[1:])
        except (TracingError, UnknownInputsError) as error:
            return Outcome(error=error)
        return Outcome()

    def _solved(self, call: Call) -> Call:
        call = replace(call, values={(name,): x for name, x in self._saved().items()})
        left = [x for x in self._taken if (x.name,) not in call.values]
        unknown = [x for x in left if x.default is x.empty or self._is_overridden(x)]
        if asked := [(x.name,) for x in unknown if _is_activation(x)]:
            self._call = call
            raise self._question(asked)
        forms: dict[Place, list[Live]] = {
            (x.name,): self._forms(x, number) for number, x in enumerate(unknown)
        }
        started = self._solver.started(call, forms)
        saved = {place for place, value in started.values.items() if value in self._tables}
        call = replace(started, invented=started.invented - saved)
        free: Changes = {(x.name,): x.default for x in left if x not in unknown and calls.is_plain(x.default)}
        call = self._solver.fitted(call, free)
        if (outcome := self._solver.outcome(call)).error:
            raise MisfitError(*outcome.error.args, *self._beside_layers()) from outcome.error.__cause__
        if outcome.problems:
            raise MisfitError(
                f"no call of {call.name} that was tried fits {self._job.checkpoint.name}. The nearest is "
                f"{call.show(frozenset())}. {self._recipe.advice()}",
                *outcome.problems,
                *self._beside_layers(),
            )
        return call

    def _saved(self) -> dict[str, Live]:
        """The checkpoint's own, and for what the class cannot do without, those of a config beside it."""
        checkpoint, names = self._job.checkpoint, [x.name for x in self._taken]
        found = {x: y for x, y in calls.saved_arguments(self._recipe.thing, checkpoint).items() if x in names}
        if objects := [name for name, value in found.items() if not calls.is_plain(value)]:
            raise RefusedError(
                f"the hyperparameter {listing(objects)} in {checkpoint.name} is an object, and nothing in a "
                f"checkpoint is run. {self._recipe.advice()}"
            )
        settings = self._job.request.saved_settings(checkpoint)
        for each in self._taken:
            stored = hyperparameters.named(each.name, settings)
            if each.default is each.empty and len(stored) == 1 and kind_of(each.name) != "activation":
                found.setdefault(each.name, stored[0])
        return {name: "cpu" if kind_of(name) == "device" else x for name, x in found.items()}

    def _is_overridden(self, parameter: Parameter) -> bool:
        """Whether a call nearby may give it another value than its default."""
        passed = self._uses.passed(parameter.name) if self._uses else set()
        if calls.is_plain(parameter.default):
            return bool(passed - {repr(parameter.default)})
        name = calls.show_value(parameter.default)
        return _is_activation(parameter) and any(not str(x).endswith(f".{name}") for x in passed)

    def _forms(self, parameter: Parameter, number: int) -> list[Live]:
        if parameter.default is not parameter.empty:
            return [parameter.default]
        forms = self._solver.forms((parameter.name,), number)
        return [*self._tables, *forms] if forms[0] == {} else forms

    def _open_places(self, made: Made, weights: Weights, found: Mapping[Place, list[Changes]]) -> list[Place]:
        """The invented arguments that could be otherwise, and would then give another forward."""
        rivals = {place: each for place, each in found.items() if kind_of(str(place[-1])) != "device"}
        if not rivals:
            return []
        try:
            steps = self._job.steps_of(made.model, weights)
        except RefusedError as error:
            if tried := [".".join(map(str, x)) for x in rivals if not is_incidental(str(x[-1]))]:
                error.args += (
                    f"It was made with a trial value for {listing(tried)}. {self._recipe.advice()}",
                )
            raise

        labels = {".".join(map(str, place)): place for place in rivals}
        open_places = [place for place, each in rivals.items() if not each]
        for turn in range(max(map(len, rivals.values()))):
            left = {x: y for x, y in labels.items() if y not in open_places and turn < len(rivals[y])}
            changes = {label: rivals[place][turn] for label, place in left.items()}
            open_places += [labels[label] for label in self._that_show(changes, steps)]
        return open_places

    def _that_show(self, each: Mapping[str, Changes], steps: object) -> list[str]:
        """The changes that give other steps by themselves, or all of them if they do so only together."""

        def merged(labels: Iterable[str]) -> Changes:
            return {place: value for label in labels for place, value in each[label].items()}

        @cache
        def differs(*labels: str) -> bool | None:
            try:
                model = self._recipe.made(self._call.with_values(merged(labels))).model
                return self._job.steps_of(model, self._job.weights_for(model)) != steps
            except ExportError:
                return None

        def shows(labels: Sequence[str]) -> bool:
            if (outcome := differs(*labels)) is None:
                return len(merged(labels)) > 1 or not _is_zero(merged(labels))
            return outcome

        alone = dependence.culprits(list(each), shows, may_be_none=True)
        return list(each) if each and not alone and differs(*each) else alone

    def _question(self, places: Sequence[Place]) -> RefusedError:
        call, recipe = self._call, self._recipe
        literals: dict[Place, str | None] = {
            place: self._uses.agreed(place[0]) if self._uses else None for place in places if len(place) == 1
        }
        texts = {place: literals.get(place) or "VALUE" for place in places}
        roots = {place[0] for place in places}
        kept = replace(call, values={x: _without_texts(y) for x, y in call.values.items() if x[0] in roots})
        asked = kept.show(without=texts).replace(f"{call.name}(", f"{call.name}(..., ", 1)
        names = listing(".".join(map(str, place)) for place in places)
        return unsettled(
            ("--model", f"{recipe.origin.name}:{asked}"),
            f"the answers of {call.name} depend on {names}, which {self._job.checkpoint.name} neither saved "
            f"nor shows in a shape.",
            *self._hints(places),
            "Give the value that it was trained with:",
        )

    def _hints(self, places: Sequence[Place]) -> Iterator[str]:
        defaults = {x.name: x.default for x in self._taken if x.default is not x.empty}
        for name in (place[0] for place in places if len(place) == 1):
            if self._uses and (literal := self._uses.agreed(name)):
                yield f"The code nearby gives '{name}' the value {literal}."
            elif name in defaults:
                shown = calls.show_value(defaults[name])
                yield f"The default of '{name}' is {shown}, but the code nearby passes a value of its own."

    def _beside_layers(self) -> list[str]:
        """The signature and the shapes of the layers, from which a reader can tell the arguments."""
        layers = [f"  {path} {show(x.shape)}" for path, x in self._weights.tensors.items() if x.ndim > 1]
        if len(layers) > _MOST_LAYERS:
            layers[_MOST_LAYERS - 4 : -4] = [f"  and {len(layers) - _MOST_LAYERS} more, up to"]
        maker = self._recipe.thing
        own = [each for each in parameters(maker) if each.name != "parent"]  # each Flax module has one
        signature = ", ".join(str(each.replace(annotation=each.empty)) for each in own)
        return [
            f"it takes: {maker.__name__}({signature})",
            f"{self._job.checkpoint.name} has the layers:",
            *layers,
        ]


def _without_texts(value: Live) -> Live:
    """Of a saved config. Its texts may be paths or tokens, and a batch publishes its errors."""
    if not isinstance(value, dict):
        return value
    items = {key: _without_texts(item) for key, item in value.items()}
    return {key: item for key, item in items.items() if hyperparameters.public(item, ()) == item}


def _is_activation(parameter: Parameter) -> bool:
    is_function = callable(parameter.default) and is_activation(calls.show_value(parameter.default))
    return is_function or kind_of(parameter.name) == "activation"


def _is_zero(changes: Changes) -> bool:
    """A zero is tried in case the argument is a flag. A size or a divisor may well fail with it."""
    return all(type(value) is int and value == 0 for value in changes.values())
