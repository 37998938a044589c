"""What the three trainers in Isaac Lab's run layout share."""

from collections.abc import Callable, Sequence

from .. import ir
from ..decisions import assume
from ..environments import NOT_IN_THE_CHECKPOINT
from ..errors import RefusedError
from ..formats.weights.layers import Layer
from . import parts
from .parts import PolicyBuilder, sizes
from .parts.section import Section


def note_environment(net: PolicyBuilder) -> None:
    net.note("unknown", "action", NOT_IN_THE_CHECKPOINT)


def first_width(net: PolicyBuilder, layers: Sequence[Layer]) -> int:
    """The width that the first of these layers reads."""
    if not layers or layers[0].kind not in ("dense", "lstm", "gru"):
        raise sizes.no_shape(net, "obs", "WIDTH")
    return parts.reads(layers[0], net.weights)


def assume_without_config(
    net: PolicyBuilder, settings: Section, what: str, stage: ir.Stage = "network"
) -> None:
    """Say what is taken for granted if the config lacks these settings, or there is no config."""
    if settings.exists:
        return
    if settings.config:
        why = f"{settings.config.name} has no `{settings.path}` section"
    else:
        why = f"the run's config was not found with {net.weights.name}"
    remedy = "Give the trainer's config with --config, or confirm with --expect."
    assume(net.choose, "missing_config", what, why, remedy, stage, parts.CONFIG)


def require_statistics(net: PolicyBuilder, setting: str) -> None:
    """For a checkpoint without a normaliser, whose config asks for one at this setting."""
    if not net.request.no_normalizer:
        raise RefusedError(
            f"{setting} says that observations were normalised, but {net.weights.name} has no statistics. "
            "Give the config of this run with --config, or say --normalizer none."
        )


def lacks_value(net: PolicyBuilder, why: str, *paths: str) -> None:
    """The critic, whose weights are at these paths, cannot be computed from the policy's inputs."""
    net.missing["value"] = why
    net.leave_out("a critic that reads other inputs than the policy", *paths)


def assume_critic_input(net: PolicyBuilder) -> None:
    what = "that the critic reads the policy's observation"
    why = "a critic may be given privileged observations of the same width"
    assume(net.choose, "critic_input", what, why, "Confirm with --expect.", "value", parts.EXPECT)


def optional_value(net: PolicyBuilder, critic: Callable[[], ir.Value], *paths: str) -> None:
    """Add the critic, whose weights are at these paths. One that cannot be read costs only `value`."""
    try:
        net.outputs["value"] = critic()
    except RefusedError as error:
        net.missing["value"] = str(error).removesuffix(".")
        net.leave_out("a critic that is not supported", *paths)
