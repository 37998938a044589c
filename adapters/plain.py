"""Reads a network that no RL library wraps: from its recorded graph, a spec, or its weights alone."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import msgspec

from . import ir
from .configs.config import Config
from .containers.checkpoint import Checkpoint
from .decisions import Basis, Choose, Claim, assume
from .errors import RefusedError, listing
from .guessing.arrange import Arrangement, arrange_layers
from .guessing.infer import Evidence
from .ir import activations, ops
from .reading import Reading, Request
from .weights import keras, models, torch
from .weights.layers import Weights
from .wiring.assemble import Assembly, Wiring
from .wiring.written import declared_inputs, follow

_STATISTICS = re.compile(r"(obs|state|input)\w*(rms|norm|mean|stat|scaler)|normali[sz]er", re.IGNORECASE)
# Keras names a layer after its class, so an activation layer shows even in a weights-only file.
_KERAS_ACTIVATIONS = {"leaky_re_lu": "leaky_relu:0.3", "elu": "elu"}


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    """Each recogniser is imported only for its own format."""
    example = next(iter(request.examples.values()), None)
    recorded: Callable[[Wiring], Assembly] | None = None
    if checkpoint.format == "torchscript":
        from .graphs.torch.script.model import Script

        script = Script(checkpoint)
        weights = script.weights
        recorded = lambda net: script.build(net.choose, request.examples)  # noqa: E731
    elif checkpoint.format.startswith("keras"):
        from .graphs.keras import model

        weights = keras.weights(checkpoint)
        if model.describes_wiring(config := checkpoint.extras.get("config")):
            recorded = lambda net: model.build(net, config, example)  # noqa: E731
    else:
        weights = models.choose_model(checkpoint, request.weights)
    if checkpoint.format == "equinox":  # its arrays have no names to tell their layout, which is torch's
        equinox = msgspec.structs.replace(torch.TORCH, name="equinox", dialect="flax")
        weights = msgspec.structs.replace(weights, framework=equinox)

    @cache
    def evidence() -> Evidence:
        configs = [
            Config(checkpoint.name, Basis.CHECKPOINT, checkpoint.tree),
            request.run_config(checkpoint, lambda config: _may_describe(config, weights)),
        ]
        return Evidence([config for config in configs if config], _fallback(weights))

    @cache
    def arrangement() -> Arrangement:
        return arrange_layers(weights, evidence())

    def build(choose: Choose) -> Assembly:
        net = Wiring(weights, choose)
        if request.spec:
            for name, value in declared_inputs(request.spec, request.spec_name).items():
                net.input(name, value)
            follow(net, request.spec, request.spec_name)
            return net.finish(replace(net.bare_network(), default=tuple(request.spec.outputs or ["logits"])))
        if recorded:
            return recorded(net)
        _warn_of_surroundings(net)
        if weights.objects:
            from .graphs.torch import modules

            return modules.build(net, evidence, example)
        arrangement().wire(net, net.input("obs", arrangement().input(net, example)))
        return net.finish()

    return Reading(weights, build)


def _may_describe(config: Config, weights: Weights) -> bool:
    """Whether a config is worth reading. A stray that would stop the export is another model's."""
    if not config.describes_network():
        return False

    def arranges(*configs: Config) -> bool:
        try:
            arrange_layers(weights, Evidence(configs, _fallback(weights)))
        except RefusedError:
            return False
        return True

    return not config.is_stray or (config.is_understood() and (arranges(config) or not arranges()))


def _fallback(weights: Weights) -> Claim[ops.Activation]:
    kinds = {re.sub(r"_\d+$", "", name.rpartition("/")[2]) for name in weights.modules}
    if weights.framework.name == "keras" and len(named := kinds & set(_KERAS_ACTIVATIONS)) == 1:
        why = f"{weights.name} has a layer of that name, but records neither its place nor its settings"
        return Claim(activations.parse(_KERAS_ACTIVATIONS[named.pop()], "Keras"), Basis.GUESS, why)
    return Claim(activations.RELU, Basis.GUESS, f"{weights.name} records no activation")


def _warn_of_surroundings(net: Wiring) -> None:
    """Signs that training did something round the network that its weights do not hold."""
    weights = net.weights
    if statistics := [path for path in weights.outside if _STATISTICS.search(path)]:
        why = f"nothing says how {listing(statistics, 3)} were applied"
        assume(
            net.choose, "normalizer", "that the caller normalises the input", why, "Confirm with --expect."
        )
    if scaling := [path for path in weights.tensors if re.search(r"action_(scale|bias)$", path)]:
        net.leave_out("applied to the action after the network", *scaling)
        net.notes.append(
            ir.Note("warning", "network", f"the output is the raw head: {listing(scaling)} are not applied")
        )
    if any(path.endswith("actor_logstd") for path in weights.tensors):
        warning = (
            "this looks like CleanRL's continuous PPO, whose wrappers normalise and clip observations and "
            "clip actions; their statistics are not saved, so the graph has none of that"
        )
        net.notes.append(ir.Note("warning", "network", warning))
