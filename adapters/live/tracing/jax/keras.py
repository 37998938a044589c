"""Keras models on the JAX back end."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import keras
import numpy as np
from msgspec.structs import replace

from ....errors import RefusedError
from ....files import Files
from ....formats.containers import detect
from ....formats.containers.checkpoint import Checkpoint, dig
from ....formats.weights import fitting, keras as keras_weights, keras_config
from ....formats.weights.layers import Weights, join
from ....ir import Row
from ....ir.tensor import Array
from ... import keras_objects
from ...blame import blamed_on, call_model
from ...kinds import Live
from .. import arguments
from ..model import Method, TracingError
from . import keras_ports
from .network import Loader, Network, method_of

_BUILD_IT = "Call it once on zeros, in the function that --model names."
_ANY_SIZE = 64  # for an open size, while the model makes its weights


class Keras(Network):
    """The model is never assigned to: the checkpoint's arrays stand in for its variables during a call.

    A live model has been loaded already, and is called as it is.
    """

    takes_one_row = False

    def __init__(self, model: Live, method: Method, *, is_live: bool) -> None:
        self.name = f"the {type(model).__name__}"
        if keras.backend.backend() != "jax":
            raise TracingError(
                f"{self.name} runs on Keras's {keras.backend.backend()} back end, and only the JAX one is "
                "traced. Set KERAS_BACKEND=jax."
            )
        if any(getattr(layer, "stateful", False) for layer in model._flatten_layers()):
            raise TracingError(
                f"{self.name} has a stateful layer, whose state a trace would take for a constant. Export a "
                "whole .keras file without --model, or make the call take the state and return it."
            )
        self.parameters = arguments.parameters(method_of(model, method, self.name, "call"))
        self._model, self._method, self._is_live = model, method, is_live
        self._assigned: set[str] = set()
        self._last: tuple[Checkpoint, dict[str, Live]] | None = None

    def prepare(self, rows: Sequence[Row]) -> None:
        if len(rows) == 1 and not self._model.built:
            shape = [size if isinstance(size, int) else _ANY_SIZE for size in rows[0].shape]
            self._call_once(shape, rows[0].dtype)

    def completed(self, given: arguments.Given) -> arguments.Given:
        graph = self._graph()
        return given if graph is None else keras_ports.completed(graph, given)

    def _graph(self) -> Live:
        return None if self._method else keras_ports.graph_of(self._model)

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        if not self._is_live:
            self._refuse_changed_meanings(keras_config.release(checkpoint.extras.keras_version))
        variables = self._variables(weights, checkpoint)
        return fitting.differences({path: tuple(x.shape) for path, x in variables.items()}, weights)

    def _refuse_changed_meanings(self, release: tuple[int, ...]) -> None:
        """The same code gave another model in the release that saved the weights."""
        for layer in self._model._flatten_layers() if release < (3,) else ():
            gate, own = (getattr(layer, name, None) for name in ("recurrent_activation", "activation"))
            was_default = release < (2, 3) and gate is keras.activations.sigmoid
            if was_default or keras.activations.hard_sigmoid in (gate, own):
                raise RefusedError(
                    f"these weights are from Keras {'.'.join(map(str, release))}, whose hard_sigmoid was "
                    "clip(0.2 * x + 0.5, 0, 1), and before 2.3 the default gate of an LSTM or a GRU. Give "
                    f"'{layer.name}' the function that it was trained with, as a lambda."
                )

    def assigned(self) -> set[str]:
        return self._assigned

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        variables = self._variables(weights, checkpoint)
        function = method_of(self._model, self._method, self.name) if self._method else self._model
        graph = self._graph()

        def forward(arrays: Mapping[str, Live], /, *inputs: Live, **settings: Live) -> Live:
            if graph is not None and inputs:
                inputs = (keras_ports.packed(graph, inputs[0]), *inputs[1:])
            values = [(variable, arrays[path]) for path, variable in variables.items()]
            loading = nullcontext() if self._is_live else _as_loaded(self._model)
            with keras.StatelessScope(values) as scope, loading:
                before = {path: scope.get_current_value(x) for path, x in variables.items()}
                result = call_model(function, *inputs, **settings)
            self._assigned = {p for p, x in variables.items() if scope.get_current_value(x) is not before[p]}
            return keras_ports.named_results(graph, result) if graph is self._model else result

        return lambda arrays: partial(forward, arrays)

    def _variables(self, weights: Weights, checkpoint: Checkpoint) -> dict[str, Live]:
        """Each variable under the path that it would have in a checkpoint of this kind."""
        if self._last and self._last[0] is checkpoint:
            return self._last[1]
        if not self._model.built:
            self._build(checkpoint, weights)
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
            found = max(found, self._by_class(found), key=lambda x: len(x.keys() & weights.tensors.keys()))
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
                call_model(self._model.save_weights, path)
            own = replace(checkpoint, tree=detect.open_checkpoint(path, None, Files()).tree)
            tensors = keras_weights.with_own_variables(keras_weights.weights(own), own).tensors
            return {name: self._numbered(name, x.read()) for name, x in tensors.items()}

    def _by_class(self, found: Mapping[str, Live]) -> dict[str, Live]:
        """Keras also loads a subclass from a Sequential's file, which has the layers by class and order."""
        counts: Counter[str] = Counter()
        owners: dict[int, str] = {}
        for layer in self._model.layers:
            kind = keras.src.utils.naming.to_snake_case(type(layer).__name__)
            name = f"{kind}_{counts[kind]}" if counts[kind] else kind
            owners |= dict.fromkeys(map(id, layer.weights), name)
            counts[kind] += 1
        return {join(owners.get(id(x), ""), path.partition("/")[2]): x for path, x in found.items()}

    def _numbered(self, name: str, numbers: Array) -> Live:
        for place, variable in enumerate(self._model.weights):
            if (
                tuple(variable.shape) == numbers.shape
                and (numbers == np.array(place).astype(variable.dtype)).all()
            ):
                return variable
        raise TracingError(
            f"{self.name} saves '{name}', which is not one of its variables as it stands. Load the model "
            "yourself, and pass it to exporter.export."
        )

    def _build(self, checkpoint: Checkpoint, weights: Weights) -> None:
        """Of dense layers alone, the first is the one that reads a width which no other gives."""
        shape = dig(checkpoint.extras.keras_config, "build_config", "input_shape")
        if not shape and all(layer.kind == "dense" for layer in weights.layers.values()):
            kernels = [x.shape for x in weights.tensors.values() if x.ndim == 2]
            widths = Counter(x[0] for x in kernels) - Counter(x[1] for x in kernels)
            shape = [None, *widths] if len(widths) == 1 else None
        if not shape or not all(isinstance(size, int) for size in shape[1:]):
            raise TracingError(
                f"{self.name} has no weights yet. {_BUILD_IT} For a lone input, --input does that."
            )
        self._call_once(shape[1:], "float32")

    def _call_once(self, row: Sequence[int], dtype: str) -> None:
        with blamed_on(f"building {self.name}", _BUILD_IT, TracingError):
            call_model(self._model, np.zeros((1, *row), dtype))


@contextmanager
def _as_loaded(model: Live) -> Iterator[None]:
    """Run what each layer does when it is loaded, as Normalization reads its statistics, and then undo it."""
    layers = model._flatten_layers()
    before = [dict(vars(layer)) for layer in layers]
    try:
        for layer in layers:
            if not type(layer).load_own_variables.__module__.startswith("keras."):
                store: dict[str, Live] = {}
                layer.save_own_variables(store)
                layer.load_own_variables({key: keras.ops.convert_to_tensor(x) for key, x in store.items()})
            elif isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()
        yield
    finally:
        for layer, attributes in zip(layers, before, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)
