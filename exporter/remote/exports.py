"""Fetching and uploading an export's files, and the files that options name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from .. import interrupts, urls
from ..adapters import errors, files
from ..options import Options, PathLike, flag
from ..release import checksums, manifest, side_files, signing, suffixes
from .bucket import DeniedError
from .mirror import Mirror

_SIDE_SUFFIXES = (".json", suffixes.VECTORS, suffixes.PROVENANCE, suffixes.SIGNATURE)
_LARGEST_WITH_DATA = 64 << 20  # a larger model holds its own weights


def fetch_options(mirror: Mirror, options: Options) -> Options:
    """The options, with a fetched file for each URL."""
    named = {name: path for name, path in options.paths().items() if urls.parse(path)}
    return replace(options, **{name: mirror.file(path, flag(name)) for name, path in named.items()})


def prepare_output(mirror: Mirror, model: Path) -> None:
    """Fetch what an earlier export left, so that the rules for replacing it hold as they do on a disk."""
    if not mirror.holds(model):
        return
    mirror.outline(model.parent)
    mirror.fetch_if_there(_side_files(model))
    if side_files.may_be_vouched_for(model):  # its hash says whether another tool's signature goes stale
        mirror.fetch([model])
    if any(path.name.startswith(f"{model.stem}.") for path in model.parent.glob("*.data")):
        # Old data is removed only if no other model points to it.
        others = [path for path in model.parent.glob("*.onnx") if path != model and path in mirror.stored]
        mirror.fetch(path for path in others if mirror.stored[path].size < _LARGEST_WITH_DATA)


def prepare_job(mirror: Mirror, folder: Path) -> None:
    """Fetch the exports in the folder of a batch's job, so that current ones are skipped."""
    if not mirror.holds(folder):
        return
    with suppress(DeniedError):
        mirror.outline_below(folder)
    mirror.fetch([*folder.rglob("model.*"), *folder.rglob(checksums.NAME)])


def publish(mirror: Mirror, models: Sequence[Path]) -> None:
    """Upload finished exports. The manifests go last, so that nobody finds one whose files are missing."""
    models = [model for model in models if mirror.holds(model)]
    folders = list(dict.fromkeys(model.parent for model in models))
    manifests = [model.with_suffix(".json") for model in models]
    written = [path for folder in folders for path in mirror.written(folder)]
    # New names go first, as they leave an earlier export whole.
    for path in sorted(written, key=lambda path: (path in manifests, path in mirror.stored)):
        if path in mirror.stored and path not in manifests:
            _replace(mirror, path, [each for each in manifests if each.parent == path.parent])
        else:
            mirror.upload(path)
    for folder in folders:
        for path in mirror.removed(folder):
            mirror.delete(path)


def _replace(mirror: Mirror, path: Path, manifests: Sequence[Path]) -> None:
    try:
        mirror.upload(path)
        _withdraw(mirror, manifests)
    except (errors.RefusedError, KeyboardInterrupt):
        # The upload may have arrived all the same.
        with interrupts.held(), suppress(errors.RefusedError):
            if mirror.was_replaced(path):
                _withdraw(mirror, manifests)
        raise


def _withdraw(mirror: Mirror, manifests: Sequence[Path]) -> None:
    """An earlier manifest is untrue from the moment that one of its files is replaced."""
    for path in manifests:
        with suppress(DeniedError):  # it is about to be overwritten anyway
            mirror.delete(path)


@contextmanager
def uploading(mirror: Mirror, path: Path | None) -> Iterator[None]:
    """Round the writing of one file, which may be local or none. What it would replace is fetched first."""
    if path is None or not mirror.holds(path):
        yield
        return
    mirror.fetch_if_there([path])
    yield
    mirror.upload(path)


def fetch_export(mirror: Mirror, location: PathLike) -> Path:
    """A manifest, with the files that it lists and those that vouch for it."""
    path = mirror.file(location, "the manifest")
    if not mirror.holds(path):
        return path
    record = manifest.read(path)
    names = filter(files.is_safe_name, [record.model_file, *(file.name for file in record.files)])
    listed = [path.parent / name for name in names]
    mirror.fetch(file for file in listed if mirror.look(file))
    mirror.fetch_if_there(_side_files(path))
    # model-signing signs all of a folder.
    signed = filter(files.is_safe_name, signing.listed_names(path.with_suffix(suffixes.SIGNATURE)))
    mirror.fetch_if_there([path.parent / name for name in signed])
    return path


def fetch_model(mirror: Mirror, location: PathLike, what: str) -> Path:
    """An ONNX file, with its external data and its manifest."""
    import onnx

    path = mirror.file(location, what)
    if not mirror.holds(path):
        return path
    with errors.parsing(path.name, "Give an ONNX file that onnxruntime can load."):
        tensors = onnx.ModelProto.FromString(path.read_bytes()).graph.initializer
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    for name in filter(files.is_safe_name, sorted(names)):
        mirror.file(mirror.shown(path.parent / name), "the data file")
    mirror.fetch_if_there([path.with_suffix(".json")])
    return path


def _side_files(path: Path) -> list[Path]:
    return [*(path.with_suffix(suffix) for suffix in _SIDE_SUFFIXES), path.with_name(checksums.NAME)]
