"""Where each release of rsl_rl keeps an actor, a student or a critic, and its settings."""

from msgspec import Struct

from ...ir.tensor import Tensor
from ..parts import PolicyBuilder
from ..parts.section import Section

MODEL = "model_state_dict"


class Tower(Struct, frozen=True):
    """One network's parts, by path.

    Up to release 3, all networks share the config's `policy` section, where some keys begin with `prefix`.
    `groups` are the observation groups that it reads, if the config lists them, and `images` are those that
    have a CNN. `cnn_settings` describes the CNNs.
    """

    mlp: str
    memory: str
    cnns: str
    normalisers: tuple[str, ...]
    settings: Section
    prefix: str
    groups: list[str] | None
    images: list[str]
    cnn_settings: Section

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.mlp, self.memory, self.cnns, *self.normalisers)

    @property
    def vector_groups(self) -> list[str] | None:
        return None if self.groups is None else [name for name in self.groups if name not in self.images]

    def normaliser(self, net: PolicyBuilder) -> str | None:
        return next((path for path in self.normalisers if f"{path}/_mean" in net.weights.tensors), None)

    def statistic(self, net: PolicyBuilder, name: str) -> Tensor | None:
        return net.weights.tensors.get(f"{self.normaliser(net)}/{name}")


def find_tower(net: PolicyBuilder, settings: Section, name: str) -> Tower:
    own = f"{name}_state_dict"
    if net.weights.under(own):
        mlp, memory, cnns = f"{own}/mlp", f"{own}/rnn/rnn", f"{own}/cnns"
        normalisers: tuple[str, ...] = (f"{own}/obs_normalizer",)
        section, prefix, observation_set = settings.at(name), "", name
    else:
        mlp, memory, cnns = f"{MODEL}/{name}", f"{MODEL}/memory_{name[0]}/rnn", f"{MODEL}/{name}_cnns"
        normalisers = (f"{MODEL}/{name}_obs_normalizer", *_runners_normalisers(name))
        section, prefix = settings.at("policy"), f"{name}_"
        observation_set = "critic" if name == "critic" else "policy"
    groups = settings.at(f"obs_groups.{observation_set}").tree
    groups = [str(group) for group in groups] if isinstance(groups, list | tuple) else None
    cnn_settings = section.at(f"{prefix}cnn_cfg")
    if name == "critic" and not prefix and settings.get("algorithm.share_cnn_encoders") is True:
        cnn_settings = settings.at("actor.cnn_cfg")
    images = _images(net, cnns, groups or [])
    return Tower(mlp, memory, cnns, normalisers, section, prefix, groups, images, cnn_settings)


def _runners_normalisers(name: str) -> tuple[str, ...]:
    """Release 2 keeps the normalisers in the runner, beside the model."""
    if name == "critic":
        return ("privileged_obs_norm_state_dict", "critic_obs_norm_state_dict")
    return ("obs_norm_state_dict",)


def _images(net: PolicyBuilder, cnns: str, groups: list[str]) -> list[str]:
    """The groups that have a CNN, in the order in which their features are joined."""
    paths = [path.removeprefix(f"{cnns}/") for path in net.weights.layers if path.startswith(f"{cnns}/")]
    stored = list(dict.fromkeys(path.partition("/")[0] for path in paths))
    return [group for group in groups if group in stored] if set(stored) <= set(groups) else stored
