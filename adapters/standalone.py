"""Reads a network that no RL library wraps: from its recorded graph, a spec, or its weights alone."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial

from msgspec.structs import replace

from .decisions import Basis, Choose, Claim
from .errors import RefusedError, unsettled
from .formats.configs.config import Config
from .formats.containers import pretrained
from .formats.containers.checkpoint import Checkpoint, children
from .formats.weights import fitting, hyperparameters, keras, models, names, torch
from .formats.weights.layers import Weights
from .guessing.arrange import Arrangement, arrange_layers
from .guessing.infer import Evidence
from .ir import activations, ops
from .reading import Reading, Request
from .spec.document import Spec
from .surroundings import doubt_statistics
from .wiring.assemble import NetworkAsRead, Wiring
from .wiring.from_spec import declared_inputs, follow

_GRAPH_FORMATS = ("torchscript", "pt2", "keras")
_LAYER_NOISE = "the noise of a noisy layer, which evaluation does not use"


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    """Each recogniser is imported only for its own format."""
    if request.spec and request.spec.hyperparameters:
        saved = request.saved_settings(checkpoint)
        hyperparameters.check(request.spec.hyperparameters, saved, checkpoint.name, request.spec_name)
    recorded: Callable[[Choose], NetworkAsRead] | None = None
    if checkpoint.format == "torchscript":
        from .graphs.torch.script.model import Script

        script = Script(checkpoint)
        weights, recorded = script.weights, partial(script.build, request=request)
    elif checkpoint.format == "torch.export":
        from .graphs.torch.pt2 import Program

        program = Program(checkpoint)
        weights, recorded = program.weights, partial(program.build, request=request)
    elif checkpoint.format.startswith("keras"):
        from .graphs.keras import model

        weights = keras.weights(checkpoint)
        if request.spec and request.spec.tensors:
            weights = keras.with_own_variables(weights, checkpoint)
        if model.describes_wiring(config := checkpoint.extras.keras_config):
            weights = keras.with_stated_statistics(weights, config)
            recorded = partial(model.build, weights, checkpoint=checkpoint, request=request)
    elif request.spec and request.spec.tensors:
        remedy = "It was written for another model. Write this one's with `inspect --model ... --write-spec`."
        mismatches = partial(_differences, request.spec)
        if any(
            path.startswith(("policy_preprocessor", "policy_postprocessor")) for path in request.spec.tensors
        ):
            checkpoint = with_processors(checkpoint, request)
        weights = fitting_weights(checkpoint, request, mismatches, request.spec_name, remedy)
    else:
        _refuse_a_librarys_folder(checkpoint, request)
        weights = _laid_out(models.choose_model(checkpoint, request.weights), checkpoint)
    return read_weights(checkpoint, request, weights, recorded=recorded)


def with_processors(checkpoint: Checkpoint, request: Request) -> Checkpoint:
    """A checkpoint of LeRobot, with the statistics that lie beside its weights."""
    from .formats.containers import lerobot_folder

    if request.no_normalizer:
        raise RefusedError("LeRobot's processors are part of the exported policy. Leave --normalizer out.")
    folder = checkpoint.path and pretrained.folder_of(checkpoint.path)
    return lerobot_folder.with_statistics(checkpoint, folder, request.files) if folder else checkpoint


def _differences(spec: Spec, weights: Weights) -> list[str]:
    present = {path: shape for path, shape in spec.tensors.items() if path in weights.tensors}
    return fitting.differences(present | spec.needed(), weights)


def _refuse_a_librarys_folder(checkpoint: Checkpoint, request: Request) -> None:
    if not checkpoint.path or request.spec or request.weights:
        return
    if library := pretrained.library_of(checkpoint.path):
        raise unsettled(
            ("--model", library),
            f"{checkpoint.name} holds weights only, and its config.json names a model of {library}.",
            "Export it through that library, which must be installed:",
        )


def models_in(checkpoint: Checkpoint, request: Request) -> list[Weights]:
    """The likely model, or else each one, for finding the code that saved it."""
    if checkpoint.format.startswith(_GRAPH_FORMATS):
        return [read(checkpoint, request).weights]
    try:
        return [models.choose_model(checkpoint, request.weights)]
    except RefusedError:
        return [models.choose_parts(checkpoint, [name]) for name in models.model_names(checkpoint)]


def fitting_weights(
    checkpoint: Checkpoint, request: Request, mismatches: fitting.Mismatches, who: str, remedy: str
) -> Weights:
    """The weights of a model that is known from its code, or from the spec that its trace gave."""
    if not checkpoint.format.startswith(_GRAPH_FORMATS):
        key = request.weights or (
            request.policy if request.policy in (children(checkpoint.tree) or ()) else None
        )
        chosen = fitting.choose(
            checkpoint,
            key,
            lambda x: mismatches(_laid_out(x, checkpoint)),
            who,
            remedy,
            may_be_a_part=request.is_framed,
        )
        return _laid_out(chosen, checkpoint)
    weights = read(checkpoint, request).weights
    if checkpoint.format.startswith("keras"):
        weights = keras.with_own_variables(weights, checkpoint)
    if problems := mismatches(weights):
        raise fitting.MisfitError(f"{who} does not fit {checkpoint.name}. {remedy}", *problems)
    return weights


def _laid_out(weights: Weights, checkpoint: Checkpoint) -> Weights:
    """An Equinox file's arrays have no names to tell their layout, which is torch's."""
    if checkpoint.format != "equinox":
        return weights
    equinox = replace(torch.TORCH, name="equinox", dialect="flax")
    return replace(weights, framework=equinox)


def read_weights(
    checkpoint: Checkpoint,
    request: Request,
    weights: Weights,
    excuses: Mapping[str, str] | None = None,
    *,
    recorded: Callable[[Choose], NetworkAsRead] | None = None,
) -> Reading:
    """Read a model that has been picked out already. `excuses` says why some tensors need no place."""
    example = next(iter(request.examples.values()), None)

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

    def build(choose: Choose) -> NetworkAsRead:
        if recorded and not request.spec:
            return recorded(choose)
        net = Wiring(weights, choose)
        for path, reason in (excuses or {}).items():
            net.leave_out(reason, path)
        net.leave_out(_LAYER_NOISE, *filter(torch.is_layer_noise, weights.tensors))
        if request.spec:
            for name, value in declared_inputs(request.spec, request.spec_name, request.batch_size).items():
                net.input(name, value)
            follow(net, request.spec, request.spec_name)
            network = replace(net.bare_network(), default=tuple(request.spec.outputs or ["logits"]))
            as_read = net.finish(network)
        elif weights.objects:
            from .graphs.torch import holders

            as_read = holders.build(net, evidence, example, request.examples_are_stated)
        else:
            arrangement().wire(net, net.input("obs", arrangement().input(net, example)))
            as_read = net.finish()
        doubt_statistics(net, checkpoint, request)
        return as_read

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
    if weights.framework.name == "keras" and len(named := kinds & set(names.KERAS_ACTIVATIONS)) == 1:
        why = f"{weights.name} has a layer of that name, but records neither its place nor its settings"
        return Claim(activations.parse(names.KERAS_ACTIVATIONS[named.pop()], "Keras"), Basis.GUESS, why)
    return Claim(activations.RELU, Basis.GUESS, f"{weights.name} records no activation")
