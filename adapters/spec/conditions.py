"""What a checkpoint's tensors must be like, for a traced spec to be its forward too."""

import hashlib

import numpy as np

from ..errors import RefusedError
from ..formats.weights.layers import Weights
from ..ir.shapes import show
from ..ir.tensor import Tensor
from .document import Spec

_MOST_PROBLEMS = 8


def digest(tensor: Tensor) -> str:
    """It is the same for the same numbers, whatever type they were stored in."""
    return f"sha256:{hashlib.sha256(tensor.exact().astype('<f8').tobytes()).hexdigest()[:16]}"


def check(weights: Weights, written: Spec, name: str) -> None:
    tensors, problems = weights.tensors, []
    for path in dict.fromkeys([*written.needed(), *written.fixed, *written.ties, *written.ties.values()]):
        if path not in tensors:
            problems.append(f"'{path}' is missing")
        elif list(tensors[path].shape) != (shape := written.tensors.get(path, list(tensors[path].shape))):
            problems.append(f"'{path}' is {show(tensors[path].shape)}, not {show(shape)}")
    if not problems:
        problems += [
            f"'{path}' differs from '{original}', to which it was tied"
            for path, original in written.ties.items()
            if not np.array_equal(tensors[path].read(), tensors[original].read())
        ]
        problems += [
            f"'{path}' has other numbers, and the model reads them before its forward runs"
            for path, recorded in written.fixed.items()
            if digest(tensors[path]) != recorded
        ]
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"and {len(problems) - _MOST_PROBLEMS} more"]
    if problems:
        raise RefusedError(
            f"{name} was written for another model than the one in {weights.name}: {'; '.join(problems)}. "
            "Write this model's spec with `inspect --model ... --write-spec FILE`."
        )
