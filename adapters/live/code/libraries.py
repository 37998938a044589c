"""A saved folder that names its class. Its library opens it, offline and without remote code."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ... import standalone
from ...errors import RefusedError
from ...formats.containers import pretrained
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights.hyperparameters import Setting
from ...reading import Request
from ..blame import blamed_on
from ..tracing import making, read
from ..tracing.arguments import Given
from ..tracing.making import Made
from ..tracing.model import Model
from ..tracing.settings import Settings
from . import process

NAMES = ("transformers", "sentence_transformers", "lerobot")


def traced(
    library: str, checkpoint: Checkpoint, request: Request, given: Given, method: str | None
) -> read.Traced:
    """The model has its usual inputs, with those that the user gave."""
    folder = checkpoint.path and pretrained.folder_of(checkpoint.path)
    needed = pretrained.MODULES if library == "sentence_transformers" else pretrained.CONFIG
    if not folder or not (folder / needed).is_file():
        raise RefusedError(
            f"--model {library} opens a folder with a {needed}, and {checkpoint.name} has none. Point "
            "--checkpoint at the folder that was saved or downloaded."
        )
    if importlib.util.find_spec(library) is None:
        raise RefusedError(
            f"--model {library} needs that package. Run: pip install {library.replace('_', '-')}"
        )
    if method:
        raise RefusedError(f"--model {library} traces the model's forward. Leave --method out.")
    pretrained.settings(folder, request.files)
    whole: Callable[[Model], Model] = _itself
    with process.as_script(library), blamed_on(f"opening {folder.name}, {library}", _remedy(folder)):
        if library == "lerobot":
            from . import lerobot_policy

            checkpoint = standalone.with_processors(checkpoint, request)
            opened, whole = lerobot_policy.opened(folder, request.files, given.rows)
        else:
            from . import hugging_face

            opened = hugging_face.opened(library, folder, checkpoint, given.rows)

    @contextmanager
    def again(changes: Mapping[str, Setting]) -> Iterator[Model]:
        with making.changed(opened, None, changes) as changed:
            yield whole(changed)

    made = Made(whole(making.model_of(opened, None, lambda: (opened, None))), again, Settings())
    if given.examples is None:
        return read.read(made, checkpoint, request, replace(given, rows=opened.rows, holder=dict))
    return read.read(made, checkpoint, request, replace(given, rows={}, examples=(given.examples,)))


def _itself(model: Model) -> Model:
    return model


def _remedy(folder: Path) -> str:
    return (
        f"Only the library's own classes are used, and no code in {folder.name} is run. For a class of your "
        "own, give --model FILE.py:EXPRESSION."
    )
