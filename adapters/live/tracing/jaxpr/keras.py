"""Keras models on the JAX back end."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import keras
import numpy as np
from msgspec.structs import replace

from ....containers import detect
from ....containers.checkpoint import Checkpoint, dig
from ....files import Files
from ....ir import ops, shapes
from ....weights import fitting, keras as keras_weights
from ....weights.layers import Weights
from ... import keras_objects
from ...kinds import Live, blamed_on
from .. import arguments
from ..model import TracingError
from .network import Loader, Network, method_of

_BUILD_IT = "Call it once on zeros, in the function that --model names."


class Keras(Network):
    """The model is never assigned to: the checkpoint's arrays stand in for its variables during a call."""

    takes_one_row = False

    def __init__(self, model: Live, method: str | None) -> None:
        self.name = f"the {type(model).__name__}"
        if keras.backend.backend() != "jax":
            raise TracingError(
                f"{self.name} runs on Keras's {keras.backend.backend()} back end, and only the JAX one is "
                "traced. Set KERAS_BACKEND=jax."
            )
        self.parameters = arguments.parameters(method_of(model, method, self.name, "call"))
        self._model, self._method = model, method
        self._last: tuple[Checkpoint, dict[str, Live]] | None = None

    def prepare(self, rows: Sequence[ops.Input]) -> None:
        if len(rows) == 1 and not self._model.built:
            self._call_once(shapes.known(rows[0].shape), rows[0].dtype)

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        variables = self._variables(weights, checkpoint)
        return fitting.differences({path: tuple(x.shape) for path, x in variables.items()}, weights)

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        variables = self._variables(weights, checkpoint)
        function = method_of(self._model, self._method, self.name) if self._method else self._model

        def forward(arrays: Mapping[str, Live], /, *inputs: Live, **settings: Live) -> Live:
            with keras.StatelessScope([(variable, arrays[path]) for path, variable in variables.items()]):
                return function(*inputs, **settings)

        return lambda arrays: partial(forward, arrays)

    def _variables(self, weights: Weights, checkpoint: Checkpoint) -> dict[str, Live]:
        """Each variable under the path that it would have in a checkpoint of this kind."""
        if self._last and self._last[0] is checkpoint:
            return self._last[1]
        if not self._model.built:
            self._build(checkpoint)
        if not checkpoint.format.startswith("keras"):
            found = keras_objects.by_path(self._model)
        elif "layer_names" in checkpoint.tree.get("model_weights", checkpoint.tree).attributes:
            held = [
                x
                for layer in self._model.layers
                for x in layer.trainable_weights + layer.non_trainable_weights
            ]
            found = dict(zip(weights.tensors, held, strict=False))  # a legacy .h5 is loaded by order
        else:
            found = self._as_saved(checkpoint)
        placed = {id(variable) for variable in found.values()}
        found |= {x.path: x for x in self._model.weights if id(x) not in placed}
        self._last = (checkpoint, found)
        return found

    def _as_saved(self, checkpoint: Checkpoint) -> dict[str, Live]:
        """Where Keras stores each variable shows in a file in which each holds its own number."""
        variables = self._model.weights
        numbered = [(x, np.full(x.shape, place, x.dtype)) for place, x in enumerate(variables)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "numbered.weights.h5")
            with blamed_on(f"saving the weights of {self.name}", _BUILD_IT), keras.StatelessScope(numbered):
                self._model.save_weights(path)
            own = replace(checkpoint, tree=detect.open_checkpoint(path, None, Files()).tree)
            tensors = keras_weights.with_own_variables(keras_weights.weights(own), own).tensors
            return {name: variables[int(x.read().flat[0])] for name, x in tensors.items()}

    def _build(self, checkpoint: Checkpoint) -> None:
        shape = dig(checkpoint.extras.get("config"), "build_config", "input_shape")
        if not shape or not all(isinstance(size, int) for size in shape[1:]):
            raise TracingError(
                f"{self.name} has no weights yet. {_BUILD_IT} For a lone input, --input does that."
            )
        self._call_once(shape[1:], "float32")

    def _call_once(self, row: Sequence[int], dtype: str) -> None:
        with blamed_on(f"building {self.name}", _BUILD_IT, TracingError):
            self._model(np.zeros((1, *row), dtype))
