"""A saved folder that names its class. Its library opens it, offline and without remote code."""

import importlib.util
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...errors import RefusedError
from ...formats.containers import pretrained
from ...formats.containers.checkpoint import Checkpoint
from ...reading import Request
from ..kinds import blamed_on
from ..tracing import making
from ..tracing.arguments import Given
from ..tracing.making import Made
from ..tracing.settings import Settings
from . import process

NAMES = ("transformers", "sentence_transformers")


def made(
    library: str, checkpoint: Checkpoint, request: Request, given: Given, method: str | None
) -> tuple[Made, Given]:
    """The model, and its usual inputs with those that the user gave."""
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
    with process.as_script(library), blamed_on(f"opening {folder.name}, {library}", _remedy(folder)):
        from . import hugging_face

        opened = hugging_face.opened(library, folder, checkpoint, given.rows)
    model = making.model_of(opened, None, lambda: (opened, None))
    rows = {} if given.examples is not None else opened.rows
    return Made(model, partial(making.changed, opened, None), Settings()), replace(given, rows=rows)


def _remedy(folder: Path) -> str:
    return (
        f"Only the library's own classes are used, and no code in {folder.name} is run. For a class of your "
        "own, give --model FILE.py:EXPRESSION."
    )
