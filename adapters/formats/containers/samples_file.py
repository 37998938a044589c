"""An .npz of plain arrays, as recorded samples and test vectors are."""

from pathlib import Path

from ...errors import RefusedError, parsing
from ...files import Files, Role
from ...ir.tensor import Array, Tensor
from .blob import Blob


def read_arrays(path: Path, files: Files, role: Role = "samples") -> dict[str, Array]:
    """The arrays by name."""
    from .archive import Archive
    from .npz import read_npz

    files.add(path, role)
    remedy = "Write it with numpy.savez, one array for each input and output."
    with parsing(path.name, remedy):
        blob = Blob.of(path.name, path)
        if blob.head(2) != b"PK":
            raise RefusedError(f"{path.name} is not an .npz file. {remedy}")
        tree = read_npz(Archive(blob)).tree
    for name, value in tree.items():
        if not isinstance(value, Tensor):
            raise RefusedError(f"'{name}' in {path.name} is not an array of numbers. {remedy}")
    return {name: tensor.read() for name, tensor in tree.items()}
