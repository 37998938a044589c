"""The files that the exporter opens: checkpoints, specs and recorded samples."""

from pathlib import Path

from .containers.blob import Blob
from .containers.checkpoint import is_safe_name
from .containers.detect import open_checkpoint, run_steps
from .errors import RefusedError, parsing
from .files import Files
from .tensor import Array, Tensor
from .wiring import spec_file
from .wiring.spec import Spec
from .wiring.spec_file import render as render_spec

__all__ = ["is_safe_name", "open_checkpoint", "read_arrays", "read_spec", "render_spec", "run_steps"]


def read_spec(path: Path, files: Files) -> Spec:
    files.add(path, "spec")
    with parsing(path.name, "See docs/spec.md."):
        return spec_file.read(path)


def read_arrays(path: Path, files: Files) -> dict[str, Array]:
    """The arrays of an .npz, by name."""
    from .containers.archive import Archive
    from .containers.npz import read_npz

    files.add(path, "samples")
    remedy = "Write it with numpy.savez, one array for each port."
    with parsing(path.name, remedy):
        blob = Blob.of(path.name, path)
        if blob.head(2) != b"PK":
            raise RefusedError(f"{path.name} is not an .npz file. {remedy}")
        tree = read_npz(Archive(blob)).tree
    for name, value in tree.items():
        if not isinstance(value, Tensor):
            raise RefusedError(f"'{name}' in {path.name} is not an array of numbers. {remedy}")
    return {name: tensor.read() for name, tensor in tree.items()}
