"""The options of an export. Each is one field of `Options`, which gives its flag, keyword and help.

A new option also needs its type in `keywords.py`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Struct, field

from ..adapters import decisions
from ..adapters.ir import activations, ops
from ..targets import targets
from ..targets.shaping import Interface
from ..targets.sizes import Stated
from . import privacy, values
from .metadata import pairs as metadata_pairs

OPSETS = range(11, 24)
PRECISIONS = ("fp32", "fp16", "int8")
REQUIRABLE = decisions.LEVELS[1:]
LOADERS = ("builtin", "framework")

PathLike: TypeAlias = str | os.PathLike[str]
Group: TypeAlias = Literal["reading", "writing", "replacing", "printing", "python"]
Topic: TypeAlias = Literal["common", "source", "network", "interface", "format", "release", "general"]


@dataclass(frozen=True, slots=True)
class Option:
    """How a field of `Options` is given, checked and recorded."""

    group: Group  # `inspect` has no "writing" options, and a "python" one has no flag
    topic: Topic  # its section of --help
    metavar: str | None  # None for a switch, which takes no value
    help: str
    parse: values.Parser = values.as_given
    form: Literal["plain", "number", "repeated", "negatable"] = "plain"
    is_recorded: bool = True  # in the manifest's `options`


def _switch(
    group: Group, topic: Topic, help: str, *, is_negatable: bool = False, is_recorded: bool = True
) -> Option:
    return Option(
        group, topic, None, help, values.switch, "negatable" if is_negatable else "plain", is_recorded
    )


class BatchModel(Struct, frozen=True):
    """The text of --model, as the exports of one batch share it. `batch` tells that batch from any other."""

    text: str
    batch: str


class Options(Struct, frozen=True):
    """The options, parsed. They are checked before any file is opened."""

    model: Annotated[
        object,
        Option(
            "reading",
            "common",
            "FILE[:EXPRESSION]",
            "your model's code, as in model.py or 'model.py:Actor(33, 4)'; it is run and traced. "
            "`transformers`, `sentence_transformers` or `lerobot` opens that library's folder",
            values.own_code,
        ),
    ] = None
    method: Annotated[
        str | None,
        Option(
            "reading",
            "source",
            "NAME",
            "with --model: the method, submodule or function to trace (default: forward)",
            values.name,
        ),
    ] = None
    config: Annotated[
        Path | None,
        Option(
            "reading",
            "network",
            "FILE",
            "the run's YAML, JSON or TOML config (default: look beside the checkpoint)",
            values.as_location,
        ),
    ] = None
    no_config: Annotated[
        bool,
        _switch(
            "reading",
            "network",
            "ignore any config, and do not compare a traced model with the saved hyperparameters",
        ),
    ] = False
    activation: Annotated[
        tuple[ops.Activation, ...],
        Option(
            "reading",
            "network",
            "A[,B,...]",
            "one for all hidden layers, or one for each: identity, relu, tanh, elu, selu, gelu, gelu_tanh, "
            "silu, leaky_relu, sigmoid, softplus, mish and others",
            values.activation_list,
        ),
    ] = ()
    spec: Annotated[
        Path | None,
        Option(
            "reading",
            "network",
            "FILE",
            "the network's layers as YAML or JSON; `inspect --write-spec` writes one",
            values.as_location,
        ),
    ] = None
    weights: Annotated[
        str | None,
        Option("reading", "source", "KEY", "which model, if the checkpoint has several", values.name),
    ] = None
    step: Annotated[
        int | None,
        Option(
            "reading",
            "source",
            "N",
            "which step of a run (default: the latest finished one)",
            values.at_least(0),
            "number",
        ),
    ] = None
    policy: Annotated[
        str | None, Option("reading", "source", "ID", "which policy of a multi-agent checkpoint", values.name)
    ] = None
    normalizer: Annotated[
        object,
        Option(
            "reading",
            "network",
            "FILE|none",
            "the VecNormalize statistics to apply, or `none` to leave any normaliser out",
            values.normalizer,
        ),
    ] = None
    expect: Annotated[
        Path | None,
        Option(
            "reading",
            "common",
            "FILE.npz",
            "inputs and outputs recorded from the trained model, which the export must reproduce",
            values.as_location,
        ),
    ] = None
    reference: Annotated[
        object,
        Option(
            "reading",
            "network",
            "MODULE:FUNCTION",
            "check against your model without tracing it: FUNCTION(checkpoint) returns a callable",
            values.own_code,
        ),
    ] = None
    loader: Annotated[
        str,
        Option(
            "reading",
            "source",
            "|".join(LOADERS),
            "`framework` opens the file with torch, Orbax or Keras (default: builtin)",
            values.one_of(LOADERS),
        ),
    ] = "builtin"
    input: Annotated[
        tuple[Stated, ...],
        Option(
            "reading",
            "common",
            "NAME=SHAPE[:DTYPE]",
            "an input's shape without the batch axis, as in obs=4,84,84:uint8 or ids=seq:int64; a word is "
            "a dynamic size; repeat it in the order of the arguments",
            values.input_rows,
            "repeated",
        ),
    ] = ()
    batch_size: Annotated[
        int | None,
        Option(
            "reading", "interface", "N", "fix the batch size (default: dynamic)", values.at_least(1), "number"
        ),
    ] = None
    example_inputs: Annotated[
        object, Option("python", "interface", None, "inputs to run a live model on", is_recorded=False)
    ] = None

    outputs: Annotated[
        tuple[str, ...],
        Option(
            "reading",
            "common",
            "A,B",
            "what to export: any of action, logits, value, or the model's own output names",
            values.distinct_names,
        ),
    ] = ()
    actions: Annotated[
        str | None,
        Option(
            "writing",
            "interface",
            "continuous|discrete|N,M|NAME=KIND:N,...",
            "the action space, if the checkpoint records none, or the names of actions that were merged "
            "for training",
            values.action_space,
        ),
    ] = None
    action_mask: Annotated[
        bool, _switch("writing", "interface", "add an input that says which discrete actions are legal")
    ] = False
    target: Annotated[
        str | None,
        Option(
            "writing",
            "interface",
            "NAME",
            f"use the inputs and outputs that this program expects: {targets.choices()}",
            values.one_of(targets.TARGETS),
        ),
    ] = None
    rename: Annotated[
        Mapping[str, str],
        Option(
            "writing",
            "interface",
            "OLD=NEW",
            "rename an input or an output; repeatable",
            values.renames,
            "repeated",
        ),
    ] = field(default_factory=dict)
    opset: Annotated[
        int | None,
        Option(
            "writing",
            "format",
            "N",
            f"{OPSETS[0]} to {OPSETS[-1]} (default: 17, or newer if the model needs it; 15 for unity)",
            values.within(OPSETS),
            "number",
        ),
    ] = None
    precision: Annotated[
        str,
        Option(
            "writing",
            "format",
            "|".join(PRECISIONS),
            "how the weights are stored (default: fp32)",
            values.one_of(PRECISIONS),
        ),
    ] = "fp32"
    calibrate: Annotated[
        Path | None,
        Option(
            "writing",
            "format",
            "FILE.npz",
            "with --precision int8: quantise the activations too, on these inputs, for a faster model",
            values.as_location,
        ),
    ] = None
    max_loss: Annotated[
        float,
        Option(
            "writing",
            "format",
            "PERCENT",
            "refuse fp16 or int8 if an output changes by more than this share of its range (default: 5)",
            values.percentage,
        ),
    ] = 5.0
    portable: Annotated[
        bool,
        _switch(
            "writing",
            "format",
            "expand layer norms and unroll recurrent layers, for engines that lack those operators",
        ),
    ] = False
    keep_names: Annotated[
        bool,
        _switch(
            "writing",
            "format",
            "name nodes and initializers after the checkpoint's layers (default: yes)",
            is_negatable=True,
        ),
    ] = True
    external_data: Annotated[
        bool | None,
        _switch(
            "writing",
            "format",
            "store the weights in a separate file (default: above 256 MiB)",
            is_negatable=True,
        ),
    ] = None
    metadata: Annotated[
        Mapping[str, object],
        Option(
            "writing",
            "release",
            "KEY=VALUE",
            "add metadata to the model and the manifest; repeatable",
            metadata_pairs,
            "repeated",
        ),
    ] = field(default_factory=dict)
    metadata_file: Annotated[
        Path | None,
        Option(
            "writing", "release", "FILE", "add the metadata in this YAML or JSON file", values.as_location
        ),
    ] = None
    checksums: Annotated[bool, _switch("writing", "release", "also write SHA256SUMS")] = False
    test_vectors: Annotated[
        bool, _switch("writing", "release", "also write inputs with their expected outputs")
    ] = False
    sign: Annotated[
        Path | None,
        Option(
            "writing",
            "release",
            "KEY.pem",
            "also sign the files with this private key",
            values.key_path,
            is_recorded=False,
        ),
    ] = None
    provenance: Annotated[
        str | None,
        Option(
            "writing",
            "release",
            "BUILDER_URI",
            "also write SLSA provenance that names this builder",
            values.uri,
        ),
    ] = None
    force: Annotated[
        bool,
        _switch(
            "replacing",
            "general",
            "overwrite files that ckpt2onnx did not write, or that were edited since",
            is_recorded=False,
        ),
    ] = False
    guess: Annotated[
        bool,
        _switch(
            "writing",
            "network",
            "accept the assumptions that would stop the export; the evidence is then `guessed`",
        ),
    ] = False
    strict: Annotated[bool, _switch("writing", "network", "the same as --require recorded")] = False
    require: Annotated[
        decisions.Level | None,
        Option(
            "writing",
            "common",
            "|".join(REQUIRABLE),
            "refuse to export with weaker evidence than this",
            values.one_of(REQUIRABLE),
        ),
    ] = None

    json: Annotated[
        bool, _switch("printing", "general", "print the result as JSON on stdout", is_recorded=False)
    ] = False
    quiet: Annotated[
        bool, _switch("printing", "general", "print errors and warnings only", is_recorded=False)
    ] = True

    @property
    def interface(self) -> Interface:
        return Interface(
            self.target, self.outputs, self.action_mask, self.rename, self.portable, self.actions
        )

    @property
    def fixed_batch(self) -> int | None:
        """The batch that --batch-size or the target asks for."""
        return self.batch_size or (targets.TARGETS[self.target].batch_size if self.target else None)

    def paths(self) -> dict[str, Path]:
        """The options that name a file."""
        return {name: value for name in DECLARED if isinstance(value := getattr(self, name), Path)}

    def recorded(self) -> dict[str, Any]:
        """The options that differ from their defaults and affect the result, without any path."""
        default = Options()
        found: dict[str, Any] = {}
        for name, option in DECLARED.items():
            value = getattr(self, name)
            if not option.is_recorded:
                continue
            if isinstance(value, BatchModel):
                value = value.text
            if name in ("model", "reference", "normalizer") and not isinstance(value, str | Path | None):
                found[name] = "a Python object"
            elif name in ("model", "reference") and value:
                found[name] = privacy.public_code(str(value))
            elif value != getattr(default, name):
                found[name] = _plain(value)
        return found


DECLARED: Mapping[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Options.__annotations__.items()
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [activations.show(item) if isinstance(item, ops.Activation) else str(item) for item in value]
    return value.name if isinstance(value, Path) else value
