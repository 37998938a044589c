"""What speaks against reading a checkpoint as a plain network: its code nearby, its contents and its name."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from msgspec import Struct

from ..formats.containers.checkpoint import Checkpoint, leaves
from ..formats.weights import names
from ..formats.weights.layers import Weights, parent, words
from ..formats.weights.models import is_optimiser_state
from ..ir import activations, ops
from ..ir.tensor import Tensor
from . import constructors, forwards, syntax
from .chains import Chain, Configured, Dense, Other, Step
from .definitions import Definition
from .likenesses import keras_layers

_MOST_TURNS = 64


class Layer(Struct, frozen=True):
    """A dense layer of a plain network, and the activation that it is read with."""

    path: str
    width: int
    activation: ops.Activation


def in_the_file(chain: Sequence[Layer], weights: Weights, checkpoint: Checkpoint) -> Iterator[str]:
    """The signs that the activations are other than the reading's. Each follows "but"."""
    used = {layer.activation.kind for layer in chain}
    weightless = _weightless_modules(weights)
    for module in weightless:
        if (named := _named_activation(module)) and named.kind not in used:
            yield f"it has a module named '{module}'"
    if chain[-1].activation == activations.IDENTITY and (last := _after_the_end(chain, weightless, weights)):
        yield f"the module '{last}' comes after its last layer"
    if saved := next(_scales(checkpoint), None):
        yield f"it also saves '{saved}', as a policy that squashes or scales its output does"
    if chain[-1].width == 1:
        yield "it has a single output, which is often a probability"
    folder = checkpoint.path.absolute().parent.name if checkpoint.path else ""
    for name in (weights.name, weights.chosen, "" if names.says_q_learning(weights.name) else folder):
        if algorithm := names.squashing_algorithm(name):
            yield f"the name '{name}' says {algorithm}, whose actors end in tanh"


def _weightless_modules(weights: Weights) -> list[str]:
    holders = {
        "/".join(path.split("/")[:depth]) for path in weights.tensors for depth in range(path.count("/") + 1)
    }
    return [module for module in weights.modules if module not in holders]


def _named_activation(module: str) -> ops.Activation | None:
    """The activation in a name such as `tanh2`, `out_sigmoid` or `leaky_re_lu_1`."""
    parts = words(names.last_part(module))
    runs = ["".join(parts[start:]) for start in range(len(parts))] + parts
    return next(
        (activations.lookup(run) for run in runs if syntax.is_activation(run) and run != "none"), None
    )


def _after_the_end(chain: Sequence[Layer], weightless: list[str], weights: Weights) -> str | None:
    """A class may register its one ReLU last, but more of them than it has hidden layers are one too many."""
    ends = [index for index, module in enumerate(weights.modules) if module in weights.layers]
    later = [x for x in weights.modules[max(ends, default=len(weights.modules)) :] if x in weightless]
    hidden = {layer.activation.kind for layer in chain[:-1]}
    usual = [x for x in weightless if (named := _named_activation(x)) and named.kind in hidden]
    is_one_too_many = len(usual) >= len(chain)
    for module in later:
        is_beside = parent(chain[-1].path).startswith(parent(module))
        if is_beside and not names.is_passive(module) and (module not in usual or is_one_too_many):
            return module
    return None


def _scales(checkpoint: Checkpoint) -> Iterator[str]:
    for keys, value in leaves(checkpoint.tree, checkpoint.name, is_optimiser_state):
        path = "/".join(keys).replace(".", "/")
        is_deviation = isinstance(value, Tensor) and names.is_exploration_noise(path)
        if is_deviation or (names.is_output_scale(path) and value is not None):
            yield re.sub(r"/(weight|bias|kernel)$", "", path)


def in_the_code(
    definition: Definition, chains: Sequence[Sequence[Layer]], weights: Weights, is_stated: bool
) -> str:
    """What the code does besides chaining the layers, to follow "it". It is empty if it does only that.

    With `is_stated`, the user or a config named the activations, so the code may take them from a setting.
    """
    node = definition.node
    if isinstance(node, ast.Call) and syntax.callee(node) != "Sequential":
        given = activations.lookup(syntax.activation_argument(node) or "")
        is_read = is_stated or given in [layer.activation for layer in chains[0]]
        return "" if is_read or not given else f"is given {activations.show(given)}"
    failures = []
    for results in _readings(definition, chains, weights):
        found = [_nearest(results, _steps(chain), is_stated) for chain in chains]
        if not any(text for _, text in found):
            return ""
        failures.append(next(pair for pair in found if pair[1]))
    return max(failures)[1]


def activations_in(definition: Definition, chain: Sequence[Layer], weights: Weights) -> list[ops.Activation]:
    """The activation after each layer, if the code only chains them. Otherwise the list is empty."""
    for results in _readings(definition, [chain], weights):
        for steps in (result.steps for result in results):
            after = [
                following if isinstance(following, ops.Activation) else activations.IDENTITY
                for step, following in zip_longest(steps, steps[1:])
                if isinstance(step, Dense)
            ]
            with_those = [Layer(x.path, x.width, y) for x, y in zip(chain, after, strict=False)]
            if len(after) == len(chain) and not _departure(steps, _steps(with_those), is_stated=False)[1]:
                return after
    return []


def _readings(
    definition: Definition, chains: Sequence[Sequence[Layer]], weights: Weights
) -> Iterator[list[Chain]]:
    """What the code returns, for each number of turns that its loops may take."""
    node = definition.node
    if weights.framework.name == "keras" and not isinstance(node, ast.ClassDef):
        after = _after_keras_layers(node, weights)
        yield [Chain(tuple(y for x in chain for y in (Dense(x.path), *after[x.path]))) for chain in chains]
        return
    has_loop = any(isinstance(each, ast.For) for each in ast.walk(node))
    for turns in range(min(len(weights.layers), _MOST_TURNS) + 1 if has_loop else 1):
        yield forwards.results(node, definition.source.tree, weights, definition.prefix, turns)


def _steps(chain: Sequence[Layer]) -> list[Step]:
    pairs = ((Dense(layer.path), layer.activation) for layer in chain)
    return [step for pair in pairs for step in pair if step != activations.IDENTITY]


def _nearest(results: Sequence[Chain], wanted: Sequence[Step], is_stated: bool) -> tuple[int, str]:
    """Of the result that follows the reading longest, for how many steps it does, and what it does then."""
    compared = [_departure(result.steps, wanted, is_stated) for result in results]
    return max(compared, default=(0, "returns something that cannot be read without running it"))


def _departure(steps: Sequence[Step], wanted: Sequence[Step], is_stated: bool) -> tuple[int, str]:
    done = [step for step in steps if step != activations.IDENTITY]
    for index, (step, expected) in enumerate(zip_longest(done, wanted)):
        is_activation = isinstance(expected, ops.Activation)
        if step == expected or (isinstance(step, Configured) and is_activation and is_stated):
            continue
        match step:
            case Other(text):
                return index, text
            case Configured(name):
                return index, f"applies {repr(name) if name else 'an activation'}, which a setting chooses"
            case ops.Activation():
                return index, f"calls {activations.show(step)}"
        if isinstance(expected, ops.Activation):
            return index, f"has no {activations.show(expected)} where the guess has one"
        return index, "calls its layers in another order"
    return len(done) + 1, ""


def _after_keras_layers(scope: ast.AST, weights: Weights) -> dict[str, list[Step]]:
    """Keras's file shows every layer, so only the activations are left to compare."""
    dialect, paths = weights.framework.dialect, iter(keras_layers(weights))
    after: dict[str, list[Step]] = {}
    steps: list[Step] = []
    for call in syntax.calls(scope):
        name = syntax.callee(call)
        if name == "Dense":
            steps = after[next(paths)] = constructors.keras_steps(call, dialect)
        elif name == "Activation":
            steps += constructors.keras_steps(call, dialect)
        elif name[:1].isupper() and syntax.is_activation(name):
            steps.append(syntax.activation(name, call, dialect) or Configured(name))
    return after
