"""Holds the source to its import rules: `python tools/check_imports.py [CHECKOUT]`.

The layers are in pyproject.toml. They are checked on a copy in the installed layout, because in a checkout
every import from `exporter` into `adapters` ends at a shim. Outside packages are checked here, against a
list of those that are allowed, so that a new one cannot slip in unlisted.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import grimp

# sympy is how torch spells the sizes of a trace.
_FRAMEWORKS = (
    "equinox",
    "flax",
    "jax",
    "keras",
    "lerobot",
    "orbax",
    "ray",
    "sentence_transformers",
    "sympy",
    "tensordict",
    "torch",
    "transformers",
)
_ANYWHERE = ("ml_dtypes", "msgspec", "numpy", "yaml")
# The other outside packages, and the parts of ours that may import each.
_PLACES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_FRAMEWORKS, ("adapters.live",)),
    **dict.fromkeys(("h5py", "msgpack", "safetensors", "tensorstore"), ("adapters.formats.containers",)),
    "onnxruntime": ("checks", "quantizing.quantizer"),
    "threadpoolctl": ("checks",),
    "onnx": (
        "adapters.formats.containers.onnx_inputs",
        "builder",
        "checks",
        "commands",
        "describing",
        "quantizing",
        "release",
        "remote",
    ),
    "obstore": ("remote",),
    **dict.fromkeys(("cryptography", "filelock"), ("release",)),
    "rich": ("cli",),
}


def install(checkout: Path, folder: Path) -> None:
    """Lay the source out as the wheel does."""
    shutil.copytree(
        checkout / "exporter", folder / "exporter", ignore=shutil.ignore_patterns("adapters", "__pycache__")
    )
    shutil.copytree(
        checkout / "adapters", folder / "exporter/adapters", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copy(checkout / "pyproject.toml", folder)


def stray_imports(folder: Path) -> Iterator[str]:
    sys.path.insert(0, str(folder))
    graph = grimp.build_graph("exporter", include_external_packages=True, cache_dir=None)
    for module in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(module)):
            if not _is_allowed(module, imported):
                yield f"{module} may not import {imported}"


def _is_allowed(module: str, imported: str) -> bool:
    if imported == "exporter":  # the public names are for users, and would go round the layers
        return False
    if imported.startswith("exporter.") or imported in sys.stdlib_module_names or imported in _ANYWHERE:
        return True
    return any(f"{module}.".startswith(f"exporter.{place}.") for place in _PLACES.get(imported, ()))


def main(checkout: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        install(checkout, Path(scratch))
        strays = list(stray_imports(Path(scratch)))
        for stray in strays:
            print(stray)
        linter = Path(sys.executable).with_name("lint-imports")
        layers = subprocess.run([linter, "--no-cache"], cwd=scratch, check=False)
    return 1 if strays or layers.returncode else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]))
