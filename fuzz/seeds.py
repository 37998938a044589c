"""The first inputs of each target, from a folder such as tests/data/cases."""

import contextlib
import tempfile
import zipfile
from pathlib import Path

import exporter

_SMALL = 100_000
_CHECKPOINTS = (".pt", ".pth", ".pkl", ".msgpack", ".npz", ".safetensors", ".h5", ".zip", ".pt2", ".keras")
_GRAPHS = {"pt2": "models/model.json", "keras": "config.json", "torchscript": "code/__torch__.py"}


def graph_in(archive):
    ends = tuple(f"/{end}" for end in _GRAPHS.values())
    return next((name for name in archive.namelist() if f"/{name}".endswith(ends)), None)


def weights_beside(path):
    return [x for x in sorted(path.parent.iterdir()) if x.suffix in _CHECKPOINTS and x.name != "io.npz"][:1]


def of(target, folder):
    """Each host file, with the content to begin from."""
    small = [path for path in sorted(folder.rglob("*.*")) if path.is_file() and path.stat().st_size < _SMALL]
    checkpoints = [path for path in small if path.suffix in _CHECKPOINTS and not path.name.startswith("io")]
    if target in _GRAPHS:
        for path in filter(zipfile.is_zipfile, checkpoints):
            with zipfile.ZipFile(path) as archive:
                if (graph := graph_in(archive)) and graph.endswith(_GRAPHS[target]):
                    yield path, archive.read(graph)
    elif target == "spec":
        for path in checkpoints:
            with tempfile.TemporaryDirectory() as work, contextlib.suppress(exporter.ExportError):
                exporter.inspect(path, write_spec=Path(work, "spec.yaml"))
                lines = Path(work, "spec.yaml").read_bytes().splitlines(keepends=True)
                yield path, b"".join(x for x in lines if not x.startswith((b"written_by", b"digest")))
    else:
        chosen = {
            "checkpoint": checkpoints,
            "settings": [path for path in small if path.parent.name in ("params", "io_descriptors")],
            "code": [path for path in small if path.suffix in (".py", ".ipynb")],
        }
        yield from ((path, path.read_bytes()) for path in chosen[target])
