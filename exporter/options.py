"""The options of an export, checked before any file is opened."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

from msgspec import Struct, field

from .adapters import errors
from .adapters.ir import activations, ops
from .ports.shaping import Interface
from .ports.targets import TARGETS

OPSETS = range(11, 24)
PRECISIONS = ("fp32", "fp16", "int8")
LOADERS = ("builtin", "framework")
_UNRECORDED = ("json", "quiet", "example_inputs")

PathLike: TypeAlias = str | os.PathLike[str]
Pairs: TypeAlias = Mapping[str, str] | Iterable[str]


class ReadingKeywords(TypedDict, total=False):
    """The options that say how a source is read. docs/python.md describes each."""

    config: PathLike | None
    no_config: bool
    activation: str | Iterable[str] | None
    spec: PathLike | None
    weights: str | None
    step: int | None
    policy: str | None
    normalizer: object
    expect: PathLike | None
    reference: object
    loader: str
    example_inputs: object


class Keywords(ReadingKeywords, total=False):
    """All the options of an export."""

    outputs: str | Iterable[str] | None
    action_mask: bool
    target: str | None
    rename: Pairs | None
    batch_size: int | None
    opset: int
    precision: str
    external_data: bool | None
    metadata: Pairs | None
    checksums: bool
    test_vectors: bool
    strict: bool
    json: bool
    quiet: bool


class Options(Struct, frozen=True):
    """`Keywords` in one form each. `normalizer` is a path, "none", or a live VecNormalize."""

    config: Path | None = None
    no_config: bool = False
    activation: tuple[ops.Activation, ...] = ()
    spec: Path | None = None
    weights: str | None = None
    step: int | None = None
    policy: str | None = None
    normalizer: object = None
    expect: Path | None = None
    reference: object = None
    loader: str = "builtin"
    example_inputs: object = None
    outputs: tuple[str, ...] = ()
    action_mask: bool = False
    target: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    batch_size: int | None = None
    opset: int = 17
    precision: str = "fp32"
    external_data: bool | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    checksums: bool = False
    test_vectors: bool = False
    strict: bool = False
    json: bool = False
    quiet: bool = True

    @property
    def interface(self) -> Interface:
        return Interface(self.target, self.outputs, self.action_mask, self.rename)

    def recorded(self) -> dict[str, Any]:
        """The options that differ from their defaults and affect the result, without any path."""
        default, found = Options(), dict[str, Any]()
        for name in (name for name in self.__struct_fields__ if name not in _UNRECORDED):
            value = getattr(self, name)
            if name in ("reference", "normalizer") and not isinstance(value, str | Path | None):
                found[name] = "a Python object"
            elif name == "reference" and value:
                found[name] = os.path.basename(value)  # noqa: PTH119
            elif value != getattr(default, name):
                found[name] = _plain(value)
        return found


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [activations.show(item) if isinstance(item, ops.Activation) else item for item in value]
    return value.name if isinstance(value, Path) else value


def parse(keywords: Mapping[str, Any]) -> Options:
    known = Options.__struct_fields__
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in keywords.keys() - set(known):
        raise errors.RefusedError(f"there is no option '{name}'. {errors.suggestion(name, known)}")
    for name in given.keys() & {"config", "spec", "expect"}:
        given[name] = as_path(given[name], f"--{name}")
    if isinstance(normalizer := given.get("normalizer"), str | os.PathLike):
        given["normalizer"] = "none" if str(normalizer).lower() == "none" else Path(normalizer)
    for name in given.keys() & {"rename", "metadata"}:
        given[name] = _pairs(given[name], f"--{name}")
    if "outputs" in given:
        given["outputs"] = tuple(dict.fromkeys(_names(given["outputs"], "--outputs")))
    if "activation" in given:
        given["activation"] = tuple(
            activations.parse(x, "--activation") for x in _names(given["activation"], "--activation")
        )
    options = Options(**given)
    _check(options)
    return options


def as_path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise errors.RefusedError(
            f"{what} takes a path, not {value!r:.60}. Give the name of a file or folder."
        )
    return Path(value)


def _names(value: object, flag: str) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    items = list(listed) if isinstance(listed, Iterable) else [listed]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise errors.RefusedError(f"{flag} takes names separated by commas, not {value!r:.60}. Correct it.")
    return [str(item).strip() for item in items]


def _pairs(value: Any, flag: str) -> dict[str, str]:
    if isinstance(value, Mapping):
        value = [
            f"{key}={','.join(map(str, x)) if isinstance(x, list | tuple) else x}" for key, x in value.items()
        ]
    pairs: dict[str, str] = {}
    for item in [value] if isinstance(value, str) or not isinstance(value, Iterable) else value:
        for part in str(item).split(",") if flag == "--rename" else [str(item)]:
            key, equals, text = part.partition("=")
            if not (key and equals) or (flag == "--rename" and not text) or not part.isprintable():
                form = "OLD=NEW" if flag == "--rename" else "KEY=VALUE"
                raise errors.RefusedError(f"{flag} takes {form} in printable text, not {part!r}. Correct it.")
            if pairs.setdefault(key, text) != text:
                raise errors.RefusedError(f"{flag} gives '{key}' both '{pairs[key]}' and '{text}'. Keep one.")
    return dict(sorted(pairs.items()))


def _check(options: Options) -> None:
    for flag, value, known in (
        ("--precision", options.precision, PRECISIONS),
        ("--target", options.target, tuple(TARGETS)),
        ("--loader", options.loader, LOADERS),
    ):
        if value is not None and value not in known:
            raise errors.RefusedError(f"{flag} cannot be '{value}'. Choose from {errors.listing(known)}.")
    if type(options.opset) is not int or options.opset not in OPSETS:
        raise errors.RefusedError(
            f"--opset {options.opset!r} is not supported. Choose from {OPSETS[0]} to {OPSETS[-1]}."
        )
    for flag, number, least in (("--batch-size", options.batch_size, 1), ("--step", options.step, 0)):
        if number is not None and (type(number) is not int or number < least):
            raise errors.RefusedError(
                f"{flag} cannot be {number!r}. Give a whole number of at least {least}."
            )
    if options.precision == "int8" and options.opset < 13:
        raise errors.RefusedError(
            f"--precision int8 needs per-channel DequantizeLinear, which opset {options.opset} lacks. "
            "Use --opset 13 or newer."
        )
    for first, second, clash in (
        ("--config", "--no-config", options.config and options.no_config),
        ("--expect", "--reference", options.expect and options.reference is not None),
        ("--outputs", "--target", options.outputs and options.target),
    ):
        if clash:
            raise errors.RefusedError(f"{first} and {second} cannot be used together. Leave one out.")
