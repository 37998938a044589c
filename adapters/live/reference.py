"""`--reference`: the user's own model, named on the command line or given in Python."""

import sys
from pathlib import Path

import numpy as np

from ..errors import RefusedError
from ..reading import Reference
from . import torch_objects
from .blame import blamed_on, call_model
from .calling import as_reference
from .capture import capture
from .code import process, whole
from .kinds import Live, kind_of


def user_reference(given: Live, checkpoint: Path | None, policy: str | None) -> Reference:
    who = f"your reference {given}" if isinstance(given, str) else "your reference"
    if isinstance(given, str):
        with (
            process.as_script(given),
            blamed_on(who, "That is an error in your code, not in the export; correct it."),
        ):
            given = call_model(_function(given), str(checkpoint) if checkpoint else None)
    if kind_of(given) not in (None, "tree") and (own := capture(given, None).reference(policy)):
        return own
    if not callable(given):
        raise RefusedError(
            f"{who} gives an object of type {type(given).__name__}. "
            "Make it give a model or a function of the inputs."
        )
    # A function that wraps a torch model may take tensors only.
    return as_reference(
        given, who, (np.array, torch_objects.from_numpy) if "torch" in sys.modules else (np.array,)
    )


def _function(name: str) -> Live:
    module_name, _, function = name.rpartition(":")
    if not module_name or not function:
        raise RefusedError(
            f"--reference takes MODULE:FUNCTION, not '{name}'. Write it as my_model:load or my_model.py:load."
        )
    if module_name.endswith(".py") and not Path(module_name).is_file():
        raise RefusedError(f"the reference {module_name} does not exist. Check the path.")
    module = whole.load(module_name)
    if not callable(found := getattr(module, function, None)):
        raise RefusedError(f"your module {module_name} has no function '{function}'. Correct --reference.")
    return found
