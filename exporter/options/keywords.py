"""The types of the Python keywords, for editors and type checkers. `Options` says what each means."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypedDict

from .declarations import PathLike

Names: TypeAlias = str | Iterable[str]
Pairs: TypeAlias = Mapping[str, str] | Names


class ReadingKeywords(TypedDict, total=False):
    """The options that say how a source is read."""

    model: object
    method: str | None
    config: PathLike | None
    no_config: bool
    activation: Names | None
    spec: PathLike | None
    weights: str | None
    step: int | None
    policy: str | None
    normalizer: object
    expect: PathLike | None
    reference: object
    loader: str
    input: Mapping[str, str | int | Sequence[int | str]] | Names | None
    batch_size: int | None
    example_inputs: object
    outputs: Names | None


class Keywords(ReadingKeywords, total=False):
    """All the options of an export."""

    actions: str | int | Sequence[int] | None
    action_mask: bool
    target: str | None
    rename: Pairs | None
    opset: int | None
    precision: str
    calibrate: PathLike | None
    max_loss: float
    portable: bool
    keep_names: bool
    external_data: bool | None
    metadata: Mapping[str, object] | Names | None
    metadata_file: PathLike | None
    checksums: bool
    test_vectors: bool
    sign: PathLike | None
    provenance: str | None
    force: bool
    guess: bool
    strict: bool
    require: str | None
    json: bool
    quiet: bool
