"""Live Keras models."""

import json
import random
from collections.abc import Iterator

from ..errors import RefusedError
from ..formats.containers.checkpoint import Checkpoint, Extras, Table
from ..formats.weights.keras_config import MODELS
from ..formats.weights.models import path_of
from .blame import call_model
from .calling import as_reference
from .kinds import Captured, Live, is_a
from .trees import to_numpy, to_tensor


def variables(layer: Live, scope: str) -> Iterator[tuple[str, Live]]:
    """Each variable under the names of the models that hold it."""
    if is_a(layer, "keras", "Model"):
        for inner in layer.layers:
            yield from variables(inner, f"{scope}/{inner.name}")
    else:
        owners = {variable.path.rpartition("/")[0] for variable in layer.weights}
        is_plain = len(owners) == 1 and len({x.name for x in layer.weights}) == len(layer.weights)
        yield from ((f"{scope}/{x.name if is_plain else x.path}", x) for x in layer.weights)


def checkpoint_of(model: Live, name: str) -> Checkpoint:
    """Laid out as in a legacy .h5, where weights go by their names."""
    import keras

    root = Table()
    root.attributes = {"layer_names": [layer.name for layer in model.layers]}
    for layer in model.layers:
        held = dict(variables(layer, layer.name))
        root[layer.name] = Table()
        root[layer.name].attributes = {"weight_names": list(held)}
        for path, variable in held.items():
            *scopes, leaf = path.split("/")
            branch = root[layer.name]
            for scope in scopes:
                branch = branch.setdefault(scope, {})
            branch[leaf] = to_tensor(variable)
    is_described = type(model).__module__.startswith("keras.")
    extras = Extras(
        keras_config=json.loads(call_model(model.to_json)) if is_described else None,
        keras_version=keras.__version__,
    )
    return Checkpoint(name, "keras", root, extras=extras)


def capture(model: Live) -> Captured:
    name = f"the Keras model '{model.name}'"
    if not model.weights:
        raise RefusedError(f"{name} has no weights yet. Build it, or call it once.")
    if any(getattr(layer, "stateful", False) for layer in model.layers):
        raise RefusedError(
            f"{name} is stateful, and calling it would change its state. Save it and export the file."
        )

    def reference(policy: str | None) -> Live:
        exact = (
            model if all(layer.compute_dtype == "float32" for layer in model.layers) else _in_float32(model)
        )

        def forward(x: Live) -> Live:
            is_listed = isinstance(x, dict) and not isinstance(getattr(exact, "input", None), dict)
            return exact(list(x.values()) if is_listed else x, training=False)

        return as_reference(forward, f"the call of {name}")

    if not _has_own_code(model):
        return Captured(checkpoint_of(model, name), reference)
    saved = Checkpoint(name, "tree", {path: to_tensor(x) for path, x in by_path(model).items()}, ordered=True)
    return Captured(checkpoint_of(model, name), reference, model, saved)


def by_path(model: Live) -> dict[str, Live]:
    """Each variable under its own path, with a number after it where two have the same."""
    found: dict[str, Live] = {}
    for variable in model.weights:
        path = path_of((variable.path,))
        found[f"{path}_{len(found)}" if path in found else path] = variable
    return found


def _has_own_code(layer: Live) -> bool:
    """Whether a part of its forward is Python that its config does not describe, or that we do not read."""
    from ..graphs.keras.layers import LAYERS
    from ..graphs.keras.operations import OPERATIONS

    kind = type(layer)
    if not kind.__module__.startswith("keras.") or kind.__name__ not in (*MODELS, *LAYERS, *OPERATIONS):
        return True
    parts = getattr(layer, "operations", None) or getattr(layer, "layers", ())
    return any(map(_has_own_code, parts))


def _in_float32(model: Live) -> Live:
    import keras

    before = random.getstate()  # new layers draw their seeds from it
    clone = keras.models.clone_model(
        model,
        clone_function=lambda layer: type(layer).from_config(layer.get_config() | {"dtype": "float32"}),
        recursive=True,
    )
    random.setstate(before)
    clone.set_weights([to_numpy(variable) for variable in model.weights])
    return clone
