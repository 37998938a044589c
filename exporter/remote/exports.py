"""Fetching and uploading an export's files, and the files that options name."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ..adapters import errors, files
from ..adapters.files import folders
from ..options import Options, PathLike, flag
from ..release import checksums, manifest, ownership, signing, sizes, suffixes
from ..system import urls
from .failures import DeniedError
from .mirror import Mirror

_LARGEST_WITH_DATA = 64 << 20  # a larger model holds its own weights


def fetch_options(mirror: Mirror, options: Options) -> Options:
    """The options, with a fetched file for each URL."""
    named = {name: path for name, path in options.paths().items() if urls.parse(path)}
    return replace(options, **{name: mirror.file(path, flag(name)) for name, path in named.items()})


def prepare_output(mirror: Mirror, model: Path, force: bool) -> None:
    """Fetch what an earlier export left, so that the rules for replacing it hold as they do on a disk."""
    if not mirror.holds(model):
        return
    mirror.make_folder(model.parent)
    mirror.outline(model.parent)
    manifests = [model.with_suffix(".json"), model.with_suffix(suffixes.EARLIER_MANIFEST)]
    mirror.fetch_if_there(manifests, is_needed=not force, most=sizes.MANIFEST.most)
    mirror.fetch_if_there(_vouching(model), is_needed=not force, most=sizes.VOUCHING.most)
    mirror.fetch_if_there([model, model.with_suffix(suffixes.VECTORS)], is_needed=not force)
    beside = mirror.objects_in(model.parent)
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
    prepare_output(mirror, folder / "model.onnx", force)
    for policy in filter(Path.is_dir, folders.entries(folder)):
        prepare_output(mirror, policy / "model.onnx", force)


def fetch_export(mirror: Mirror, location: PathLike) -> Path:
    """A manifest, with the files that it lists and those that vouch for it."""
    path = mirror.file(location, "the manifest", sizes.MANIFEST.most)
    if not mirror.holds(path):
        return path
    record = manifest.read(path)
    listed = {record.model_file: record.model_size_bytes} | {x.name: x.size_bytes for x in record.files}
    paths = {path.parent / name: size for name, size in listed.items() if files.is_safe_name(name)}
    for file, size in paths.items():
        if mirror.look(file):
            mirror.spare(file, size)
    mirror.fetch(paths)
    mirror.fetch_if_there(_vouching(path), most=sizes.VOUCHING.most)
    return path


def fetch_signed(mirror: Mirror, path: Path, signature: PathLike | None) -> Path | None:
    """The signature of the manifest at `path`, and the files that it covers. The others are only listed."""
    named = None if signature is None else mirror.file(signature, "--signature", sizes.VOUCHING.most)
    if not mirror.holds(path):
        return named
    model = path.with_name(Path(manifest.read(path).model_file).name)
    usual = [] if named else signing.usual_paths(model)
    mirror.fetch_if_there(usual, most=sizes.VOUCHING.most)
    found = named or next(filter(ownership.holds_something, usual), usual[0])
    scope = signing.scope(found, model)
    if scope.is_whole_folder:
        with suppress(DeniedError):
            mirror.outline_below(path.parent)
    else:
        mirror.outline(path.parent)
    mirror.fetch_if_there([path.parent / name for name in sorted(scope.names) if files.is_safe_name(name)])
    return named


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
    mirror.fetch_if_there([path.with_suffix(".json")], most=sizes.MANIFEST.most)
    return path


def _vouching(path: Path) -> list[Path]:
    sides = (suffixes.PROVENANCE, suffixes.SIGNATURE)
    return [*map(path.with_suffix, sides), path.with_name(checksums.NAME)]
