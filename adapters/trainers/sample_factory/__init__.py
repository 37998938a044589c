"""Sample Factory 2: encoders, a recurrent core and a decoder, shared with the critic or not."""

from functools import partial

from ... import ir, standalone
from ...decisions import Basis, Claim, Decision, assume
from ...formats.configs.config import Config
from ...formats.containers.checkpoint import Checkpoint, dig
from ...formats.weights.models import path_of
from ...ir.formulas import arithmetic, views
from ...ir.spaces import Box, Discrete
from ...reading import Reading, Request, stated_sizes
from ...spec.document import Spec
from ...wiring.assemble import NetworkAsRead
from .. import Trainer, parts
from ..parts import PolicyBuilder, Steps, outside, running
from ..parts.section import Section
from . import encoders

_HEAD = "action_parameterization/distribution_linear"
_DEVIATION = "action_parameterization/learned_stddev"
_BOX = "Box"
_DISCRETE = "Discrete"
_SPACE_REMEDY = "Give --actions or --expect, or export --outputs logits and act on those."


def matches(checkpoint: Checkpoint) -> bool:
    model = dig(checkpoint.tree, "model")
    if not isinstance(model, dict) or "env_steps" not in checkpoint.tree:
        return False
    return any(path_of((str(name),)) == f"{_HEAD}/weight" for name in model)


def _is_config(config: Config) -> bool:
    return config.has("nonlinearity") and config.has("use_rnn")


def read(checkpoint: Checkpoint, request: Request) -> Reading:
    if request.spec and _replaces_normaliser(request.spec):
        return standalone.read(checkpoint, request)
    settings = Section(request.trainers_config(checkpoint, _is_config))
    build = partial(_build, settings)
    return parts.reading("sample_factory", checkpoint, checkpoint.tree["model"], request, build)


def surround(checkpoint: Checkpoint, request: Request, bare: Reading) -> Reading:
    settings = Section(request.trainers_config(checkpoint, _is_config))
    steps = outside.saved_statistics(checkpoint, "obs_normalizer/.*/running_mean$")
    if encoders.fixed_scaling(settings) != (0, 1):
        steps.append(outside.Step("the run's config has obs_subtract_mean or obs_scale"))
    return outside.doubted(bare, request, steps)


def _replaces_normaliser(written: Spec) -> bool:
    """A spec that asks for no action and sets the normaliser aside describes the whole graph."""
    set_aside = any("obs_normalizer" in path and not path.endswith("count") for path in written.unused)
    return set_aside and "action" not in written.outputs


def _build(settings: Section, net: PolicyBuilder) -> NetworkAsRead:
    if settings.config is None or not _is_config(settings.config):
        why = "no config.json of Sample Factory's was found"
        remedy = "Give it with --config, or confirm with --expect."
        what = "that observations and means are not scaled"
        assume(net.choose, "missing_config", what, why, remedy, flags=parts.CONFIG)
    is_shared = not any(path.startswith("actor_") for path in net.weights.layers)
    actor, critic = ("", "") if is_shared else ("actor_", "critic_")
    observations = encoders.observations(net, settings, actor)
    inputs = {part.port: encoders.preprocess(net, settings, part) for part in observations}
    claims = settings.activation("nonlinearity", "elu", "Sample Factory")

    def tower(prefix: str) -> ir.Value:
        encoded = [
            encoders.encode(net, settings, net.inputs[part.port], part, prefix) for part in observations
        ]
        x = net.recur(views.concat(encoded, 1), f"{prefix}core/core")
        decoder = net.weights.under(f"{prefix}decoder/mlp")
        settings.check_sizes("decoder_mlp_layers", decoder, net.weights.name)
        return net.mlp(x, decoder, claims, activate_last=True)

    def stored() -> None:
        hidden = tower(actor)
        net.outputs["logits"] = _action_logits(net, settings, net.dense(hidden, _HEAD))
        net.outputs["value"] = net.dense(hidden if is_shared else tower(critic), "critic_linear")

    logits = net.network(inputs, stored)
    running.denormalise_value(net, "returns_normalizer")
    sees_images = any(x.rank > 2 for x in inputs.values())
    return net.whole(lambda: _act(net, settings, logits, sees_images))


def _action_logits(net: PolicyBuilder, settings: Section, head: ir.Value) -> ir.Value:
    """The library's `action_logits`. With a fixed deviation, the head has only the means."""
    if _DEVIATION not in net.weights.tensors:
        return head
    if (scale := settings.number("continuous_tanh_scale", 0)) > 0:
        head = arithmetic.activate(head / scale, "tanh") * scale
    return parts.with_log_std(net, head, _DEVIATION)


def _act(net: PolicyBuilder, settings: Section, logits: ir.Value, sees_images: bool) -> None:
    steps = Steps()
    if deviation := net.weights.tensors.get(_DEVIATION):
        width = deviation.size
        scale = settings.number("continuous_tanh_scale", 0)
        if scale > 0 and logits.width == width:  # a spec that ends at the head
            steps.then(parts.scaling("division by continuous_tanh_scale", 1 / scale)).tanh()
            steps.then(parts.scaling("multiplication by continuous_tanh_scale", scale))
    elif choices := _choices(net, settings, logits.width, sees_images):
        net.discrete("action", Discrete(choices, is_scalar=len(choices) == 1), logits)
        return
    else:
        width = logits.width // 2
    net.note("unknown", "action", "the environment's action bounds; Sample Factory does not clip to them")
    net.continuous("action", Box.unbounded(width), parts.columns(logits, 0, width), steps)


def _choices(net: PolicyBuilder, settings: Section, width: int, sees_images: bool) -> tuple[int, ...]:
    """The size of each choice, or none for a Box.

    No file has the space: 6 numbers may be 6 choices, or 3 means and 3 deviations.
    """
    may_be_box = width % 2 == 0 and settings.flag("adaptive_stddev", default=True)
    if stated := net.request.actions:
        sizes = stated_sizes(stated, width)
        # A Box that cannot be is refused later, as any stated space is that differs from the one read.
        return sizes if sizes or may_be_box else (width,)
    options = [_BOX, _DISCRETE] if may_be_box else [_DISCRETE]
    likely = options[-1] if sees_images else options[0]
    fitting = ", ".join(options)
    why = f"Sample Factory does not save the action space, and {width} outputs fit {fitting} or a Tuple"
    claims = (Claim(likely, Basis.GUESS, why),)
    decision = Decision(
        "action_space", "", claims, _SPACE_REMEDY, lambda: options, "action", flags=parts.ACTIONS
    )
    return () if net.choose(decision) == _BOX else (width,)


TRAINER = Trainer(matches, read, surround)
