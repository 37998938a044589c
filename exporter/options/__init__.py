"""The options of an export. Each is one field of `Options`, which gives its flag, keyword and help.

A new option also needs its type in `keywords.py`.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Struct, field

from ..adapters import decisions, errors
from ..adapters.ir import activations, ops
from ..targets import targets
from ..targets.shaping import Interface
from ..targets.sizes import Stated
from . import privacy, values
from .metadata import pairs as metadata_pairs
from .values import as_path as as_path

OPSETS = range(11, 24)
PRECISIONS = ("fp32", "fp16", "int8")
REQUIRABLE = decisions.LEVELS[1:]
LOADERS = ("builtin", "framework")
_OF_CALIBRATION = 13  # the least opset

PathLike: TypeAlias = str | os.PathLike[str]
Group: TypeAlias = Literal["reading", "writing", "replacing", "printing", "python"]


@dataclass(frozen=True, slots=True)
class Option:
    """How a field of `Options` is given, checked and recorded."""

    group: Group  # `inspect` has no "writing" options, and a "python" one has no flag
    metavar: str | None  # None for a switch, which takes no value
    help: str
    parse: values.Parser = values.as_given
    form: Literal["plain", "number", "repeated", "negatable"] = "plain"
    is_recorded: bool = True  # in the manifest's `options`


def _switch(group: Group, help: str, *, is_negatable: bool = False, is_recorded: bool = True) -> Option:
    return Option(group, None, help, values.switch, "negatable" if is_negatable else "plain", is_recorded)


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
            "FILE[:EXPRESSION]",
            "your own model, as in model.py or 'model.py:Actor(33, 4)', or `transformers` or `lerobot` "
            "for its folder; this runs the model's code, and traces it",
            values.own_code,
        ),
    ] = None
    method: Annotated[
        str | None,
        Option(
            "reading", "NAME", "the method, submodule or function to trace (default: forward)", values.name
        ),
    ] = None
    config: Annotated[
        Path | None,
        Option(
            "reading",
            "FILE",
            "the run's YAML, JSON or TOML (default: look beside the checkpoint)",
            values.as_location,
        ),
    ] = None
    no_config: Annotated[
        bool, _switch("reading", "go by no config, and by no settings saved beside a traced model")
    ] = False
    activation: Annotated[
        tuple[ops.Activation, ...],
        Option(
            "reading",
            "A[,B,...]",
            "one for all hidden layers, or one each: identity, relu, tanh, elu, selu, gelu, gelu_tanh, "
            "silu, leaky_relu, sigmoid, softplus, mish",
            values.activation_list,
        ),
    ] = ()
    spec: Annotated[Path | None, Option("reading", "FILE", "the wiring, written out", values.as_location)] = (
        None
    )
    weights: Annotated[
        str | None, Option("reading", "KEY", "which model, where the checkpoint holds several", values.name)
    ] = None
    step: Annotated[
        int | None,
        Option(
            "reading",
            "N",
            "which step of a run (default: the latest finished one)",
            values.at_least(0),
            "number",
        ),
    ] = None
    policy: Annotated[
        str | None, Option("reading", "ID", "which policy of a multi-agent checkpoint", values.name)
    ] = None
    normalizer: Annotated[
        object,
        Option(
            "reading",
            "FILE|none",
            "VecNormalize statistics, or a word that there are none",
            values.normalizer,
        ),
    ] = None
    expect: Annotated[
        Path | None,
        Option(
            "reading",
            "FILE.npz",
            "recorded inputs and outputs, which settle what is unknown",
            values.as_location,
        ),
    ] = None
    reference: Annotated[
        object,
        Option(
            "reading",
            "MODULE:FUNCTION",
            "your own model: FUNCTION(checkpoint) gives a callable",
            values.own_code,
        ),
    ] = None
    loader: Annotated[
        str,
        Option(
            "reading",
            "|".join(LOADERS),
            "`framework` opens the file with torch, Orbax or Keras",
            values.one_of(LOADERS),
        ),
    ] = "builtin"
    input: Annotated[
        tuple[Stated, ...],
        Option(
            "reading",
            "NAME=SHAPE[:DTYPE]",
            "one row of an input, as in obs=4,84,84:uint8 or ids=seq:int64, where a word is a size that "
            "stays open; repeatable, in the order of the arguments",
            values.input_rows,
            "repeated",
        ),
    ] = ()
    batch_size: Annotated[
        int | None,
        Option("reading", "N", "a fixed batch in place of a dynamic one", values.at_least(1), "number"),
    ] = None
    example_inputs: Annotated[
        object, Option("python", None, "inputs to run a live model on", is_recorded=False)
    ] = None

    outputs: Annotated[
        tuple[str, ...],
        Option(
            "reading",
            "A,B",
            "any of action, logits, value, or the model's own output names",
            values.distinct_names,
        ),
    ] = ()
    actions: Annotated[
        str | None,
        Option(
            "writing",
            "continuous|discrete|N,M|NAME=KIND:N,...",
            "what the output is, where the checkpoint records no action space, or the actions that it merges",
            values.action_space,
        ),
    ] = None
    action_mask: Annotated[
        bool, _switch("writing", "add an input that says which discrete actions are legal")
    ] = False
    target: Annotated[
        str | None,
        Option(
            "writing", "NAME", f"a consumer's interface: {targets.choices()}", values.one_of(targets.TARGETS)
        ),
    ] = None
    rename: Annotated[
        Mapping[str, str],
        Option("writing", "OLD=NEW", "rename a port; repeatable", values.renames, "repeated"),
    ] = field(default_factory=dict)
    opset: Annotated[
        int | None,
        Option(
            "writing",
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
            "|".join(PRECISIONS),
            "how the weights are stored (default: fp32)",
            values.one_of(PRECISIONS),
        ),
    ] = "fp32"
    calibrate: Annotated[
        Path | None,
        Option(
            "writing",
            "FILE.npz",
            "with --precision int8: quantise the activations too, on these inputs, which saves time",
            values.as_location,
        ),
    ] = None
    max_loss: Annotated[
        float,
        Option(
            "writing",
            "PERCENT",
            "refuse fp16 or int8 that changes an output by more of its range (default: 5)",
            values.percentage,
        ),
    ] = 5.0
    portable: Annotated[
        bool,
        _switch(
            "writing", "write out layer norms and recurrent steps, for engines that lack those operators"
        ),
    ] = False
    keep_names: Annotated[
        bool,
        _switch(
            "writing",
            "name nodes and weights after the checkpoint's layers (default: yes)",
            is_negatable=True,
        ),
    ] = True
    external_data: Annotated[
        bool | None,
        _switch("writing", "weights in a file of their own (default: above 256 MiB)", is_negatable=True),
    ] = None
    metadata: Annotated[
        Mapping[str, object],
        Option(
            "writing",
            "KEY=VALUE",
            "for the model and the manifest; repeatable",
            metadata_pairs,
            "repeated",
        ),
    ] = field(default_factory=dict)
    metadata_file: Annotated[
        Path | None, Option("writing", "FILE", "more metadata, as YAML or JSON", values.as_location)
    ] = None
    checksums: Annotated[bool, _switch("writing", "also write SHA256SUMS")] = False
    test_vectors: Annotated[bool, _switch("writing", "also write inputs with their expected outputs")] = False
    sign: Annotated[
        Path | None,
        Option(
            "writing", "KEY.pem", "also write a signature of the files", values.key_path, is_recorded=False
        ),
    ] = None
    provenance: Annotated[
        str | None,
        Option("writing", "BUILDER_URI", "also write SLSA provenance that names this builder", values.uri),
    ] = None
    force: Annotated[
        bool,
        _switch("replacing", "replace a file that is not an unedited one of ckpt2onnx's", is_recorded=False),
    ] = False
    guess: Annotated[
        bool, _switch("writing", "accept what has to be assumed; the evidence is then `guessed`")
    ] = False
    strict: Annotated[bool, _switch("writing", "the same as --require recorded")] = False
    require: Annotated[
        decisions.Level | None,
        Option(
            "writing",
            "|".join(REQUIRABLE),
            "refuse to export with less evidence than this",
            values.one_of(REQUIRABLE),
        ),
    ] = None

    json: Annotated[bool, _switch("printing", "print the result as JSON on stdout", is_recorded=False)] = (
        False
    )
    quiet: Annotated[bool, _switch("printing", "print errors and warnings only", is_recorded=False)] = True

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


def parse(keywords: Mapping[str, object]) -> Options:
    """Check the keywords of a call, or the flags of a command. None stands for an option's default."""
    given: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in DECLARED:
            raise errors.RefusedError(f"there is no option '{name}'. {errors.suggestion(name, DECLARED)}")
        if value is not None:
            given[name] = DECLARED[name].parse(value, flag(name))
    if "target" in given:
        given = targets.with_defaults(given["target"], given)
    if given.pop("strict", False):
        given.setdefault("require", "recorded")
    options = Options(**given)
    _check_together(options)
    return options


def _check_together(options: Options) -> None:
    if options.target:
        targets.check_options(options.target, options.batch_size, options.opset, options.external_data)
    if options.calibrate and options.precision != "int8":
        raise errors.RefusedError("--calibrate quantises to int8. Add --precision int8.")
    if options.calibrate and (options.opset or _OF_CALIBRATION) < _OF_CALIBRATION:
        raise errors.RefusedError(
            f"--calibrate gives each channel its own scale, which needs --opset {_OF_CALIBRATION} or newer."
        )
    for first, second, clash in (
        ("--config", "--no-config", options.config and options.no_config),
        ("--expect", "--reference", options.expect and options.reference is not None),
        ("--model", "--spec", options.model is not None and options.spec),
        ("--model", "--reference", options.model is not None and options.reference is not None),
        ("--model", "--activation", options.model is not None and options.activation),
        ("--input", "example_inputs=", options.input and options.example_inputs is not None),
        ("--outputs", "--target", options.outputs and options.target),
    ):
        if clash:
            raise errors.RefusedError(f"{first} and {second} cannot be used together. Leave one out.")
