"""`load_into`: a checkpoint's weights into a live model of any framework."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...errors import UnsupportedSourceError
from ...formats.containers.checkpoint import Checkpoint
from ...formats.weights import flax, keras, torch
from ...formats.weights.finite import as_weight
from ...formats.weights.layers import Layer, Weights
from ...formats.weights.models import choose_model, path_of, plain_path, weights_of
from ...ir.tensor import Array, Tensor
from .. import keras_objects, rllib_objects
from ..blame import attributed
from ..frameworks import refuse_old_for
from ..kinds import Live, kind_of
from ..trees import to_numpy, to_tree
from . import pairing

_LAYERS: dict[str, Callable[[Mapping[str, Tensor]], dict[str, Layer]]] = {
    "torch": lambda tensors: torch.layers(tensors, {}),
    "flax": flax.layers,
    "keras": keras.layers,
}


class _Target(Struct, frozen=True):
    """A live model's weights, and how to give it new ones by name and get the result."""

    weights: Weights
    assign: Callable[[Mapping[str, Array]], Live]


@attributed()
def load_into(target: Live, source: Weights, names: Mapping[str, str | None], policy: str | None) -> Live:
    refuse_old_for(target)
    opened = _open(target, policy)
    problems: list[str] = []
    pairs = pairing.pair(source, opened.weights, names, problems)
    arrays = _arrange(pairs, source, opened.weights, problems)
    if problems:
        raise pairing.refusal(problems)
    return opened.assign(arrays)


def _arrange(
    pairs: list[tuple[Layer, Layer]], source: Weights, target: Weights, problems: list[str]
) -> dict[str, Array]:
    """The target's new tensors.

    Reading a model whose every element holds its own number shows where each canonical element is stored,
    so the readers' layouts and gate orders need no inverse.
    """
    stored = {name: tensor for name, tensor in target.tensors.items() if tensor.is_float}
    starts = dict(zip(stored, np.cumsum([1, *(x.size for x in stored.values())]).tolist(), strict=False))
    numbers = {
        name: as_weight(
            Tensor.of(np.arange(starts[name], starts[name] + x.size, dtype=float).reshape(x.shape)), name
        )
        for name, x in stored.items()
    }
    numbered = replace(
        target, tensors=numbers, layers=_LAYERS[target.framework.name]({**target.tensors, **numbers})
    )
    places_of = {layer.path: pairing.canonical(layer, numbered) for layer in pairing.layers_of(numbered)}
    flat = np.zeros(1 + sum(x.size for x in stored.values()))  # element 0 stands for "stored nowhere"
    filled: set[str] = set()
    for first, second in pairs:
        if not second.cells and any(len(x.origins) != 1 for x in second.tensors.values()):
            problems.append(f"the target's '{second.path}' is parametrized or pruned; remove that first")
            continue
        values = {role: x.exact().ravel() for role, x in pairing.canonical(first, source).items()}
        places = {role: x.read().ravel().astype(np.int64) for role, x in places_of[second.path].items()}
        _merge_biases(first, values, places)
        for role, where in places.items():
            if values[role][where == 0].any():
                problems.append(
                    f"the target's '{second.path}' has no place for the {role.split()[0]} of '{first.path}'"
                )
            flat[where] = values[role]
            filled.update(places_of[second.path][role].origins)
    kinds = {layer.kind for layer in source.layers.values()}
    if {"conv", "dense"} <= kinds and source.framework.channels != target.framework.channels:
        channels = {pairing.canonical(x, source)["weight"].shape[0] for x, _ in pairs if x.kind == "conv"}
        widths = [pairing.canonical(x, source)["weight"].shape for x, _ in pairs if x.kind == "dense"]
        if any(reads not in channels | {gives for gives, _ in widths} for _, reads in widths):
            problems.append(
                "a dense layer reads a flattened image, whose order differs between these frameworks"
            )
    return {
        name: flat[starts[name] : starts[name] + stored[name].size].reshape(stored[name].shape)
        for name in filled
    }


def _merge_biases(layer: Layer, values: dict[str, Array], places: Mapping[str, Array]) -> None:
    """Where the target keeps one bias for a gate, it gets the sum of the two."""
    for index, cell in enumerate(layer.cells):
        sides = (f"input_bias {index}", f"hidden_bias {index}")
        is_summed = np.ones(cell.input_bias.size, bool)
        if cell.kind == "gru" and cell.reset_after:
            is_summed[2 * cell.units :] = False
        for absent, present in (sides, sides[::-1]):
            moved = np.where(is_summed & (places[absent] == 0) & (places[present] != 0), values[absent], 0)
            values[absent], values[present] = values[absent] - moved, values[present] + moved


def _open(target: Live, policy: str | None) -> _Target:
    match kind_of(target):
        case "torch" | "rllib_module":
            return _flat_dict(target.state_dict(), lambda state: _load_torch(target, state), target)
        case "rllib_policy":
            return _flat_dict(target.get_weights(), target.set_weights, target)
        case "rllib_algorithm":
            return _algorithm(target, rllib_objects.lone_policy(target, policy))
        case "keras":
            return _keras(target)
        case "nnx":
            return _nnx(target)
        case "tree" if isinstance(target, Mapping):
            return _flax_tree(target)
    raise UnsupportedSourceError(
        f"weights cannot be loaded into an object of type {type(target).__name__}. Give a torch Module, a "
        "Keras model, an NNX module, a Flax params tree, or a torch RLlib Policy, RLModule or Algorithm."
    )


def _flat_dict(state: Mapping[str, Live], put: Callable[[dict[str, Live]], object], result: Live) -> _Target:
    def assign(arrays: Mapping[str, Array]) -> Live:
        names = {key: path_of((key,)) for key in state}
        put(
            {
                key: arrays[names[key]].astype(to_numpy(x).dtype) if names[key] in arrays else x
                for key, x in state.items()
            }
        )
        return result

    return _Target(replace(weights_of(to_tree(state), "the target"), order="made"), assign)


def _load_torch(module: Live, state: dict[str, Live]) -> None:
    import torch as real_torch

    module.load_state_dict({key: real_torch.as_tensor(value) for key, value in state.items()})


def _algorithm(algorithm: Live, policy: str) -> _Target:
    """The learner has the whole model, and the env runners are brought up to date from it."""
    is_new = rllib_objects.is_new_stack(algorithm)
    owner = algorithm.learner_group if is_new else algorithm.env_runner

    def put(state: dict[str, Live]) -> None:
        owner.set_weights({policy: state})
        for runners in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
            runners.sync_weights(from_worker_or_learner_group=owner, inference_only=is_new)

    return _flat_dict(owner.get_weights()[policy], put, algorithm)


def _keras(model: Live) -> _Target:
    weights = keras.weights(keras_objects.checkpoint_of(model, "the target"))
    held = [variable for layer in model.layers for _, variable in keras_objects.variables(layer, layer.name)]
    variables = dict(zip(weights.tensors, held, strict=True))

    def assign(arrays: Mapping[str, Array]) -> Live:
        for name, values in arrays.items():
            variables[name].assign(values.astype(to_numpy(variables[name]).dtype))
        return model

    return _Target(weights, assign)


def _flax_tree(tree: Live) -> _Target:
    import jax

    def assign(arrays: Mapping[str, Array]) -> Live:
        def replaced(keys: Live, leaf: Live) -> Live:
            parts = [str(getattr(key, "key", getattr(key, "idx", ""))) for key in keys]
            name = plain_path(path_of(tuple(parts)))
            return jax.numpy.asarray(arrays[name], leaf.dtype) if name in arrays else leaf

        return jax.tree_util.tree_map_with_path(replaced, tree)

    return _Target(choose_model(Checkpoint("the target", "tree", to_tree(tree), ordered=True), None), assign)


def _nnx(module: Live) -> _Target:
    from flax import nnx

    state = nnx.state(module, nnx.Any(nnx.Param, nnx.BatchStat))
    tree = _flax_tree(nnx.to_pure_dict(state))

    def assign(arrays: Mapping[str, Array]) -> Live:
        nnx.replace_by_pure_dict(state, tree.assign(arrays))
        nnx.update(module, state)
        return module

    return _Target(tree.weights, assign)
