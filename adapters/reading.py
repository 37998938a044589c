"""What a recogniser is asked, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct, field

from .decisions import Choose
from .errors import RefusedError
from .files import Files
from .formats.configs.config import Config
from .formats.configs.search import find_config, find_trainers_config, given_config, read_config
from .formats.containers import pretrained
from .formats.containers.checkpoint import Checkpoint
from .formats.weights import hyperparameters
from .formats.weights.layers import Weights
from .ir import Network, Row, Value
from .ir.tensor import Array
from .spec.document import Spec
from .wiring.assemble import NetworkAsRead

# Runs a model on [time, batch, ...] inputs, and names its results after a network's outputs.
Reference: TypeAlias = Callable[[Network, dict[str, Array]], dict[str, Array]]


class Request(Struct, frozen=True):
    """The user's reading options. `examples` are inputs whose shapes the weights may not give.

    With `examples_are_stated` they come from --input and are exact. Otherwise they come from samples, whose
    rows may have a time axis that the input lacks. `layers` takes the place of a trainer's network: it is
    given the prepared observations, and gives the logits. With `is_framed`, a trainer answers for whatever
    lies round a traced model.
    """

    files: Files
    config: Path | None = None
    no_config: bool = False
    spec: Spec | None = None
    spec_name: str = ""
    weights: str | None = None
    policy: str | None = None
    normalizer: Path | None = None
    no_normalizer: bool = False
    examples: Mapping[str, Row] = field(default_factory=dict)
    examples_are_stated: bool = False
    outputs: tuple[str, ...] = ()  # those asked for by name
    actions: str | None = None  # as --actions states them
    batch_size: int | None = None
    layers: Callable[[Mapping[str, Value]], Value] | None = None
    is_framed: bool = False

    def run_config(
        self, checkpoint: Checkpoint, is_wanted: Callable[[Config], bool] = Config.describes_network
    ) -> Config | None:
        """The config that was given, or else one that lies with the checkpoint."""
        if self.config:
            return given_config(self.config, self.files)
        if self.no_config or checkpoint.path is None:
            return None
        return find_config(checkpoint, checkpoint.path, self.files, is_wanted)

    def trainers_config(self, checkpoint: Checkpoint, is_wanted: Callable[[Config], bool]) -> Config | None:
        """The config that was given, or else the one where a trainer writes it."""
        if self.config:
            return given_config(self.config, self.files)
        if self.no_config or checkpoint.path is None:
            return None
        return find_trainers_config(checkpoint.path, self.files, is_wanted)

    def saved_settings(self, checkpoint: Checkpoint) -> Mapping[str, hyperparameters.Setting]:
        """What the checkpoint saved, with the config.json in its folder and the run's own config."""
        if checkpoint.path:
            pretrained.require_no_adapter(checkpoint.path)
        if self.no_config:
            return {}
        of_model = None
        if checkpoint.path:
            folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
            if pretrained.has_parts(folder):
                of_model = pretrained.settings(folder, self.files)
            elif (folder / hyperparameters.CONFIG).is_file():
                of_model = read_config(folder / hyperparameters.CONFIG, self.files).tree
        of_run = (
            self.trainers_config(checkpoint, lambda config: True) if self.config or not of_model else None
        )
        return hyperparameters.saved(checkpoint, of_model, of_run and of_run.tree)


class Reading(Struct, frozen=True):
    """A model's weights, and how to build its network once each decision has an answer.

    `checkpoint` is the one that was recognised. A traced model has none. `preprocess` does to a batch of
    inputs what a trainer's normaliser does in front of such a model. `call` is the one that was solved to
    make it, and `defaults` are those that it relied on.
    """

    weights: Weights
    build: Callable[[Choose], NetworkAsRead]
    trainer: str | None = None
    checkpoint: Checkpoint | None = None
    preprocess: Callable[[dict[str, Array]], dict[str, Array]] = dict
    call: str | None = None
    defaults: Sequence[str] = ()

    def with_preprocessing(self, model: Reference) -> Reference:
        return lambda network, feeds: model(network, self.preprocess(feeds))


def stated_sizes(stated: str, width: int) -> tuple[int, ...]:
    """The size of each choice that --actions makes of this many logits. `continuous` makes none."""
    if stated == "continuous":
        return ()
    sizes = (width,) if stated == "discrete" else tuple(map(int, stated.split(",")))
    if sum(sizes) != width:
        raise RefusedError(
            f"--actions {stated} makes {sum(sizes)} choices, but the network gives {width} logits. "
            "Give sizes that add up to that."
        )
    return sizes
