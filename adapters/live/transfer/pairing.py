"""Which layer of a checkpoint goes into which layer of a live model."""

import re
from collections.abc import Mapping

from ...errors import RefusedError, listing
from ...formats.containers.checkpoint import natural
from ...formats.weights.layers import Layer, Weights, clean_path
from ...formats.weights.names import is_transposed_conv, role
from ...ir.tensor import Tensor

_ONE_VECTOR = ("prelu", "vector", "rms_norm")
# Names that a framework numbers by itself; the same one may mean different layers in two models.
_AUTOMATIC = re.compile(r"(dense|conv\dd|lstm|gru|embedding|\w+_normalization|[A-Z]\w*)(_\d+)?|\d+")


def canonical(layer: Layer, weights: Weights) -> dict[str, Tensor]:
    """A layer's tensors in torch's layout. An embedding's table is the same in all frameworks."""
    if layer.cells:
        parts = ("input_weight", "hidden_weight", "input_bias", "hidden_bias")
        return {f"{part} {i}": getattr(cell, part) for i, cell in enumerate(layer.cells) for part in parts}
    tensors = dict(layer.tensors)
    if layer.kind in ("dense", "conv") and not weights.framework.out_first:
        last = tensors["weight"].ndim - 1
        tensors["weight"] = tensors["weight"].transpose(last, last - 1, *range(last - 1))
    return tensors


def signature(layer: Layer, weights: Weights) -> str:
    kind: str = (
        "vector" if layer.kind in _ONE_VECTOR else "dense" if layer.kind == "embedding" else layer.kind
    )
    if layer.kind == "conv" and not weights.framework.out_first and is_transposed_conv(layer.path):
        kind = f"transposed conv of {weights.framework.name}"  # each framework lays it out in its own way
    kind += " without reset_after" * any(cell.kind == "gru" and not cell.reset_after for cell in layer.cells)
    shapes = sorted((name, list(tensor.shape) or [1]) for name, tensor in canonical(layer, weights).items())
    return f"{kind} with {', '.join(f'{name} {shape}' for name, shape in shapes)}"


def _is_stated(layer: Layer) -> bool:
    """Whether its numbers come from the model's config, as a Keras Normalization's can."""
    return layer.kind == "standardize" and not any(x.origins for x in layer.tensors.values())


def layers_of(weights: Weights) -> list[Layer]:
    """The layers, and each other float tensor as a layer of its own, in the best known order."""
    layers = [layer for layer in weights.layers.values() if layer.kind != "other" and not _is_stated(layer)]
    held = {origin for layer in layers for x in canonical(layer, weights).values() for origin in x.origins}
    loose = {name: x for name, x in weights.tensors.items() if name not in held and x.is_float}
    layers += [
        Layer(name, "other", {"value": x})
        for name, x in loose.items()
        if not name.endswith("clip_param_const")
    ]
    return layers if weights.order != "none" else sorted(layers, key=lambda layer: natural(layer.path))


def pair(
    source: Weights, target: Weights, names: Mapping[str, str | None], problems: list[str]
) -> list[tuple[Layer, Layer]]:
    """Pairs by `names`, then by name, then by order and shape. What does not work out goes to `problems`."""
    sources, targets = layers_of(source), layers_of(target)
    pairs = []

    def take(first: Layer, second: Layer) -> None:
        sources.remove(first)
        targets.remove(second)
        if (theirs := signature(first, source)) == (ours := signature(second, target)):
            pairs.append((first, second))
        else:
            problems.append(f"'{_name(first)}' is a {theirs}, but the target's '{_name(second)}' is a {ours}")

    for old, new in names.items():
        first = _named(old, sources, "checkpoint", problems)
        second = None if new is None else _named(new, targets, "target", problems)
        if first and second:
            take(first, second)
        elif first:
            sources.remove(first)
    is_same_model = sorted(map(_name, sources)) == sorted(map(_name, targets))
    for first in [
        x for x in sources if is_same_model or not _AUTOMATIC.fullmatch(_name(x).rpartition("/")[2])
    ]:
        alike = [x for x in targets if _name(x) == _name(first)] or _ending_in(_name(first), targets)
        if len(alike) == 1:
            take(first, alike[0])
    for shape in dict.fromkeys(signature(layer, source) for layer in sources):
        firsts, seconds = (
            [x for x in side if signature(x, whole) == shape]
            for side, whole in ((sources, source), (targets, target))
        )
        if len(firsts) > 1:
            firsts, seconds = (
                sorted(side, key=lambda layer: role(_name(layer)) == "critic") for side in (firsts, seconds)
            )
        if len(firsts) == len(seconds) and (
            len(firsts) == 1 or _is_unambiguous(firsts, source, seconds, target)
        ):
            for first, second in zip(firsts, seconds, strict=True):
                take(first, second)
    problems += [
        f"nothing in the target certainly takes '{_name(x)}', a {signature(x, source)}" for x in sources
    ]
    problems += [
        f"nothing in the checkpoint certainly fills '{_name(x)}', a {signature(x, target)}" for x in targets
    ]
    return pairs


def _name(layer: Layer) -> str:
    """Without the wrapper that RLlib's SlimFC adds."""
    return (layer.alias or layer.path).removesuffix("/_model/0")


def _ending_in(name: str, layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if f"/{_name(layer)}".endswith(f"/{name}")]


def _named(name: str, layers: list[Layer], side: str, problems: list[str]) -> Layer | None:
    path = clean_path(name).removesuffix("/_model/0")
    found = [layer for layer in layers if _name(layer) == path] or _ending_in(path, layers)
    if len(found) != 1:
        problems.append(
            f"'{name}' in names= is not one free layer of the {side}, which has "
            f"{listing(map(_name, layers), 20)}"
        )
    return found[0] if len(found) == 1 else None


def _is_unambiguous(firsts: list[Layer], source: Weights, seconds: list[Layer], target: Weights) -> bool:
    """Layers of one shape go in order, if both sides have an order and agree on which are the critic's."""
    critics = [[role(_name(layer)) == "critic" for layer in side] for side in (firsts, seconds)]
    return critics[0] == critics[1] and all(
        whole.order != "none"
        or len(
            {(re.sub(r"_?\d+", "", x.path), is_critic) for x, is_critic in zip(side, critics[0], strict=True)}
        )
        == len(set(critics[0]))
        for side, whole in ((firsts, source), (seconds, target))
    )


def refusal(problems: list[str]) -> RefusedError:
    advice = "No weight was changed. Map the checkpoint's layers to the target's with names=; None skips one."
    return RefusedError("the checkpoint does not fit the target:", *problems, advice)
