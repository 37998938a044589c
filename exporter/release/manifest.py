"""The manifest as a plain value. manifests/manifest.schema.json is generated from these types."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from ..adapters import decisions as levels, errors, files as sources
from . import sizes

FORMAT: Final = "ckpt2onnx-manifest-v1"
_SEAL = "content_sha256"

Sha256: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Count: TypeAlias = Annotated[int, Meta(ge=0)]
Numbers: TypeAlias = float | list[float | None] | None


class Written(Struct, frozen=True):
    """A file beside the manifest."""

    name: str
    role: Literal["model", "data", "test_vectors"]
    size_bytes: Count
    sha256: Sha256


class Read(Struct, frozen=True):
    """A file that was read, named relative to the checkpoint or by its base name."""

    name: str
    role: sources.Role
    size_bytes: Count
    sha256: Sha256


class Source(Struct, frozen=True):
    """Where the weights came from. `folder` is the part of the checkpoint whose every file is listed.

    `call` is the one that --model solved for a class, and `defaults` are those that it relied on.
    """

    format: str
    framework: str
    library: str | None
    policy: str | None
    step: int | None
    weights: str | None
    sha256: Sha256 | None
    folder: str | None
    files: list[Read]
    call: str | None = None
    defaults: list[str] = []


class Assumption(Struct, frozen=True):
    """Something that nothing confirmed. The code is stable; the message is not."""

    code: str
    message: str


class Decision(Struct, frozen=True):
    """One thing that the weights do not say, and what settled it."""

    code: str
    subject: str
    value: str
    source: str


class Slice(Struct, frozen=True, omit_defaults=True):
    """The columns from `start` up to `stop` of a port that packs several actions or observations.

    The other keys are there if the run's files state them. Each has one number, or one for each of `columns`.
    """

    name: str
    start: Count
    stop: Count
    meaning: str
    columns: tuple[str, ...] = ()
    scale: Numbers = None
    offset: Numbers = None
    clip_low: Numbers = None
    clip_high: Numbers = None


class Port(Struct, frozen=True):
    """An input or an output. A size given as text is symbolic."""

    name: str
    dtype: str
    shape: list[int | str]
    meaning: str
    slices: list[Slice] = []


class Range(Struct, frozen=True):
    """The numbers that a symbolic size may take, both ends included. A `max` of null is no limit."""

    min: Count
    max: Count | None


class State(Struct, frozen=True):
    """An output to feed back into an input on the next call."""

    input: str
    output: str
    kind: str
    batch_axis: Count


class Processing(Struct, frozen=True):
    """What the graph does round the network, what the caller must do, and what the checkpoint cannot tell."""

    inside: list[str]
    caller: list[str]
    unknown: list[str]


class LeftOut(Struct, frozen=True):
    """Stored tensors that the graph does not use."""

    reason: str
    weights: list[str]


class Proof(Struct, frozen=True):
    """What the samples or the user's model showed."""

    outputs: list[str]
    rows: Count
    max_abs_error: float
    found: list[str]
    search: Literal["complete", "partial"]


class Checks(Struct, frozen=True):
    """The largest error in each engine. `error_scale` is above 1 where float32 rounding widened the bound."""

    engines: dict[str, float]
    rtol: float
    atol: float
    error_scale: float
    rows: Count
    steps: Count
    proof: Proof | None


class Calibration(Struct, frozen=True):
    """Of so many `layers`, the nodes of these names stay in float. The loss `is_held_out` of calibration."""

    layers: Count
    left_in_float: list[str]
    is_held_out: bool


class Loss(Struct, frozen=True, omit_defaults=True):
    """What fp16 or int8 costs against float32. `percent` of an output's range is what --max-loss limits."""

    max_abs_error: float
    actions_changed: float | None
    percent: float | None = None
    rows: Count | None = None
    calibration: Calibration | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    """What ckpt2onnx exported, from what, and what it proved. docs/manifest.md describes each key."""

    format: Literal["ckpt2onnx-manifest-v1"]
    model_file: str
    model_size_bytes: Count
    model_sha256: Sha256
    source_checkpoint: str | None
    source_config: str | None
    observation_size: Count | None
    action_size: Count | None
    hidden_size: Count | None
    num_layers: Count | None
    dtype: str
    validation_max_abs_error: float
    verified_against: Literal["weights", "samples", "model"]
    evidence: levels.Level = "guessed"  # release 0.1.0 wrote none; `read` then derives it
    assumptions: list[Assumption]
    warnings: list[str]
    network: str
    inputs: list[Port]
    outputs: list[Port]
    sizes: dict[str, Range] = {}
    conditions: list[str] = []
    state: list[State]
    processing: Processing
    decisions: list[Decision]
    left_out: list[LeftOut]
    checks: Checks
    precision_loss: Loss | None
    opset: Count
    ir_version: Count
    options: dict[str, Any]
    metadata: dict[str, Any]
    files: list[Written]
    source: Source
    versions: dict[str, str]
    content_sha256: Sha256 | None = None


def to_json(value: object) -> bytes:
    """ASCII, so that the bytes and their reading are the same in every locale."""
    return (json.dumps(msgspec.to_builtins(value), indent=2) + "\n").encode()


def sealed(data: Mapping[str, Any]) -> dict[str, Any]:
    """The content of one of our JSON files with the hash of all its other keys, by which an edit shows."""
    rest = {key: value for key, value in data.items() if key != _SEAL}
    return rest | {_SEAL: hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()}


def is_sealed(path: Path, format: str, keys: Collection[str]) -> bool:
    """Whether a file of this format is as we wrote it.

    Releases 0.1.0 and 0.2.0 wrote no hash. Of their files, we can only ask for our own keys and layout.
    """
    named, data = _load(path)
    if named != format or not isinstance(data, dict):
        return False
    if _SEAL in data:
        return bool(data[_SEAL] == sealed(data)[_SEAL])
    return data.keys() <= set(keys) and path.read_bytes().splitlines() == to_json(data).splitlines()


def is_unedited(path: Path) -> bool:
    return is_sealed(path, FORMAT, Manifest.__struct_fields__)


def keeps_its_claims(record: Manifest, path: Path) -> bool:
    """Whether the keys that this release knows are as they were written. `record` is the file's content."""
    return record.content_sha256 in (None, sealed(msgspec.to_builtins(record))[_SEAL]) or is_unedited(path)


def as_written(record: Manifest, path: Path) -> list[bytes]:
    """The bytes that the file may have had, if only its spacing or the order of its keys has changed."""
    data = _load(path)[1]
    return [to_json(data), *([to_json(record)] if msgspec.to_builtins(record) == data else [])]


def format_of(path: Path) -> str:
    """The `format` of one of our JSON files; empty for any other file."""
    return _load(path)[0]


def _load(path: Path) -> tuple[str, object]:
    try:
        data = (
            json.loads(path.read_bytes())
            if path.is_file() and path.stat().st_size <= sizes.MANIFEST.most
            else None
        )
    except (ValueError, RecursionError):
        return "", None
    named = data.get("format") if isinstance(data, dict) else None
    return named if isinstance(named, str) and named.startswith("ckpt2onnx-") else "", data


def read(path: Path) -> Manifest:
    if not path.is_file():
        raise errors.RefusedError(f"the manifest {path} does not exist or is not a file. Check the path.")
    sizes.MANIFEST.check(path.stat().st_size, path.name)
    named, data = _load(path)
    if named != FORMAT and re.fullmatch(r"ckpt2onnx-manifest-v\d+", named):
        raise errors.RefusedError(
            f"{path.name} is in the format {named}, newer than this release reads. Upgrade ckpt2onnx."
        )
    if named != FORMAT:
        raise errors.RefusedError(
            f"{path.name} is not a ckpt2onnx manifest, or is damaged. "
            "Give the .json file that was written beside the model."
        )
    try:
        record = msgspec.convert(data, Manifest)
    except msgspec.ValidationError as error:
        raise errors.RefusedError(
            f"{path.name} does not follow the manifest's schema: {error}. "
            "Restore it, or repeat the export with --force."
        ) from error
    is_stated = isinstance(data, dict) and "evidence" in data
    return record if is_stated else msgspec.structs.replace(record, evidence=_derived_evidence(record))


def supported_evidence(record: Manifest) -> levels.Level:
    """The most that a manifest's other keys allow."""
    is_assumed = any(
        x.source in ("default", "guess") or (x.code, x.source) == (levels.FORWARD, "convention")
        for x in record.decisions
    )
    if record.assumptions or is_assumed:
        return "guessed"
    roles = {file.role for file in record.source.files}
    ran_a_model = "checkpoint" not in roles or "model" in record.options or "reference" in record.options
    if record.checks.proof and record.verified_against == "model" and ran_a_model:
        return "model"
    if record.checks.proof and record.verified_against == "samples" and "samples" in roles:
        return "samples"
    return "recorded"


def _derived_evidence(record: Manifest) -> levels.Level:
    """What the other keys prove, for a manifest that does not say."""
    most, proof = supported_evidence(record), record.checks.proof
    if most in ("guessed", "model") or (
        most == "samples" and proof and _has_enough_samples(proof, record.outputs)
    ):
        return most
    # Only a model whose layers were arranged by inference has a `wiring` decision.
    return "guessed" if any(decision.code == "wiring" for decision in record.decisions) else "recorded"


def _has_enough_samples(proof: Proof, outputs: list[Port]) -> bool:
    """A manifest does not hold the samples, so only their number can be judged."""
    numbers = sum(
        math.prod(size for size in port.shape if isinstance(size, int))
        for port in outputs
        if port.name in proof.outputs and port.dtype == "float32"
    )
    return proof.rows > 1 and (
        proof.rows * numbers >= levels.FEWEST_NUMBERS or proof.rows >= 4 * levels.FEWEST_CHOICES
    )
