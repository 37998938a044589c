"""Fetching and uploading an export's files, and the files that options name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from ..adapters import errors, files
from ..options import Options, PathLike, flag
from ..release import checksums, manifest, ownership, signing, suffixes
from ..system import interrupts, urls
from .bucket import DeniedError
from .mirror import Mirror

_SIDE_SUFFIXES = (".json", suffixes.VECTORS, suffixes.PROVENANCE, suffixes.SIGNATURE)
_LARGEST_WITH_DATA = 64 << 20  # a larger model holds its own weights


def fetch_options(mirror: Mirror, options: Options) -> Options:
    """The options, with a fetched file for each URL."""
    named = {name: path for name, path in options.paths().items() if urls.parse(path)}
    return replace(options, **{name: mirror.file(path, flag(name)) for name, path in named.items()})


def prepare_output(mirror: Mirror, model: Path, force: bool) -> None:
    """Fetch what an earlier export left, so that the rules for replacing it hold as they do on a disk."""
    if not mirror.holds(model):
        return
    mirror.outline(model.parent)
    earlier = [model, model.with_suffix(suffixes.EARLIER_MANIFEST), *_side_files(model)]
    mirror.fetch_if_there(earlier, is_needed=not force)
    beside = [path for path in mirror.stored if path.parent == model.parent]
    if data := [path for path in beside if ownership.is_data_of(model, path.name)]:
        # Old data is removed only if it is unedited, and no other model points to it.
        mirror.fetch([*data, *(path for path in beside if _may_be_a_model(mirror, path, model))])


def _may_be_a_model(mirror: Mirror, path: Path, model: Path) -> bool:
    """Whether an object may point to a model's data, going by its name and its size."""
    size = mirror.stored[path].size
    is_copy = model in mirror.stored and size == mirror.stored[model].size
    return is_copy or (".onnx" in path.name.lower() and size < _LARGEST_WITH_DATA)


def prepare_job(mirror: Mirror, folder: Path, force: bool) -> None:
    """Fetch the exports in the folder of a batch's job, so that current ones are skipped."""
    if not mirror.holds(folder):
        return
    with suppress(DeniedError):
        mirror.outline_below(folder)
    mirror.fetch([*folder.rglob("model.*"), *folder.rglob(checksums.NAME)])
    for model in dict.fromkeys([folder / "model.onnx", *folder.rglob("model.onnx")]):
        prepare_output(mirror, model, force)


def publish(mirror: Mirror, models: Sequence[Path]) -> None:
    """Upload finished exports. The manifests go last, so that nobody finds one whose files are missing."""
    models = [model for model in models if mirror.holds(model)]
    folders = list(dict.fromkeys(model.parent for model in models))
    manifests = [model.with_suffix(".json") for model in models]
    written = [path for folder in folders for path in mirror.written(folder)]
    copies = [copy for path in manifests if (copy := _keep_proof(mirror, path, written))]
    # New names go first, as they leave an earlier export whole.
    for path in sorted(written, key=lambda path: (path in manifests, path in mirror.stored)):
        if path in mirror.stored and path not in manifests:
            _replace(mirror, path, [each for each in manifests if each.parent == path.parent])
        else:
            mirror.upload(path)
    removed = [path for folder in folders for path in mirror.removed(folder)]
    for path in removed:
        if not path.name.endswith(suffixes.EARLIER_MANIFEST):
            mirror.delete(path)
    for path in (*copies, *removed):
        with suppress(DeniedError):
            mirror.delete(path)


def _keep_proof(mirror: Mirror, earlier: Path, written: Sequence[Path]) -> Path | None:
    """Copy a manifest that will be withdrawn while some of its files remain, as it proves them ours."""
    replaced = [path for path in written if path.parent == earlier.parent and path in mirror.stored]
    if earlier not in replaced or len({*replaced, *mirror.removed(earlier.parent)} - {earlier}) < 2:
        return None
    copy = earlier.with_suffix(suffixes.EARLIER_MANIFEST)
    if copy.exists():  # ours would have been removed as stale
        return None
    with suppress(DeniedError):
        mirror.copy(earlier, copy)
    return copy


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
