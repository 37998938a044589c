"""What --model names, as the reading of a checkpoint."""

import ast
import importlib.util
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from msgspec.structs import replace

from ... import standalone
from ...errors import RefusedError, listing, unsettled
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights import hyperparameters, models
from ...formats.weights.fitting import MisfitError
from ...guessing import definitions, expressions, likenesses, uses
from ...guessing.nearby import Nearby
from ...reading import Request
from ..blame import attributed
from ..frameworks import refuse_old
from ..kinds import Live
from ..tracing import read
from ..tracing.arguments import Given
from ..tracing.making import Made
from ..tracing.read import Job
from . import calls, expression, libraries, process
from .completing import Completion
from .expression import Expression
from .origins import InPython, Origin
from .recipes import Recipe

_MOST_CLASSES = 12


class Maker:
    """It makes a model once for each set of shapes and saved arguments."""

    def __init__(self, named: Live, method: str | None) -> None:
        self._named, self._method = named, method
        self._origin: Origin = InPython()
        self._written: Expression | None = None
        if isinstance(named, str) and named not in libraries.NAMES:
            self._origin, self._written = expression.split(named)
        self._recipes: dict[str, Recipe] = {}
        self._made: dict[str, Made] = {}

    @attributed()
    def read(self, checkpoint: Checkpoint, request: Request, given: Given) -> read.Traced:
        if isinstance(self._named, str) and self._named in libraries.NAMES:
            refuse_old("torch", self._named, *(["transformers"] if "transformers" in self._named else []))
            return libraries.traced(self._named, checkpoint, request, given, self._method)
        if path := self._origin.path:
            given = replace(given, sides=partial(uses.image_sides, path))
        if checkpoint.format.startswith("keras") and importlib.util.find_spec("keras"):
            refuse_old("keras")
            with process.as_script(self._origin.name):
                importlib.import_module("keras")  # before the user's code does, so that it compiles nothing
        job = Job.of(checkpoint, request, given)
        traced = self._origin.retrying(
            lambda: read.read(self._made_for(job), checkpoint, request, given), self._forget
        )
        request.files.seen |= self._origin.files.seen
        return traced

    def _forget(self) -> None:
        self._recipes.clear()
        self._made.clear()

    def _recipe(self, written: Expression | None) -> Recipe:
        if (key := repr(written)) not in self._recipes:
            self._recipes[key] = Recipe(self._origin, written, self._method, self._named)
        return self._recipes[key]

    def _made_for(self, job: Job) -> Made:
        if self._origin.path and not self._written:
            return self._of_the_file(self._origin.path, job)
        return self._fitted(self._recipe(self._written), job)()

    def _fitted(self, recipe: Recipe, job: Job) -> Callable[[], Made]:
        """Raises a MisfitError if no call of a class fits. What it gives may still ask for an argument."""
        key = repr((recipe.written, _what_solves(recipe, job) if recipe.is_maker else ""))
        if key in self._made:
            return lambda: self._made[key]
        make = Completion(recipe, job).made if recipe.is_maker else partial(recipe.made, None)
        return partial(self._kept, key, make)

    def _kept(self, key: str, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _of_the_file(self, path: Path, job: Job) -> Made:
        fitting: dict[str, Callable[[], Made]] = {}
        failures: list[RefusedError] = []
        for name in _candidates(path, job)[:_MOST_CLASSES]:
            try:
                recipe = self._recipe(Expression(name))
                make = self._fitted(recipe, job)
                if not recipe.is_maker:
                    job.weights_for(make().model)
                fitting[name] = make
            except RefusedError as error:
                failures.append(error)
        # One that could not be judged may be the right one.
        if unjudged := [error for error in failures if not isinstance(error, MisfitError)]:
            raise unjudged[0]
        if len(fitting) > 1:
            raise unsettled(
                ("--model", f"{self._origin.name}:CLASS"),
                f"{listing(fitting)} in {path.name} each fit {job.checkpoint.name}. "
                "Name the one that saved it:",
            )
        if fitting:
            return fitting.popitem()[1]()
        if failures:
            raise min(failures, key=lambda error: len(error.args))
        raise RefusedError(
            f"{path.name} defines no model that could have saved {job.checkpoint.name}. Name the file that "
            f"does, or give an expression, as in --model '{path.name}:Actor(33, 4)'."
        )


def _what_solves(recipe: Recipe, job: Job) -> object:
    checkpoint = job.checkpoint
    shapes = {path: x.shape for path, x in models.contents(checkpoint.tree, checkpoint.name).tensors.items()}
    saved, taken = job.request.saved_settings(checkpoint), calls.taken_by(recipe.thing)
    named = [hyperparameters.named(each.name, saved) for each in taken]
    whole = calls.saved_tables(recipe.thing, checkpoint, job.request)
    return shapes, calls.saved_arguments(recipe.thing, checkpoint), named, whole, job.request.weights


def _candidates(path: Path, job: Job) -> list[str]:
    """The names in a file that have the checkpoint's layers, or else all of its models."""
    alone, found = Nearby(path, is_alone=True), []
    for weights in standalone.models_in(job.checkpoint, job.request):
        whole = [each for each in definitions.find(weights, alone) if not each.prefix]
        found += whole or likenesses.find(weights, alone)
    named = [expressions.expression(each) for each in found]
    for each, name in zip(found, named, strict=True):
        if name is None and isinstance(each.node, ast.ClassDef) and not each.is_renamed:
            raise RefusedError(
                f"{each} may have saved {job.checkpoint.name}, but it is inside a function, or another class "
                "takes its name later. Copy the right one to the top level of a file."
            )
    others = (expressions.expression(each) for each in definitions.models(alone))
    return list(dict.fromkeys(filter(None, named))) or list(dict.fromkeys(filter(None, others)))


@lru_cache(1)
def batch_maker(batch: str, named: str, method: str | None) -> Maker:
    """The exports of one batch share their models, and so the traces of them."""
    return Maker(named, method)
