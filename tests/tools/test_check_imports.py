"""Each way of breaking the import rules fails the check that `make lint` runs."""

import shutil
import sys

import pytest

from tests.support import ROOT, command

PLANTED = [
    ("adapters/reading.py", "from adapters import errors", "may not import adapters"),
    ("adapters/reading.py", "from exporter import export", "may not import exporter"),
    ("adapters/spec/document.py", "from ... import options", "not allowed to import exporter.options"),
    ("adapters/ir/evaluate.py", "from ..trainers import sb3", "import exporter.adapters.trainers"),
    ("adapters/guessing/draft.py", "from .. import live", "import exporter.adapters.live"),
    (
        "adapters/formats/containers/blob.py",
        "from ...wiring import assemble",
        "import exporter.adapters.wiring",
    ),
    ("adapters/limits.py", "import onnx", "may not import onnx"),
    ("adapters/limits.py", "import gymnasium, optax, brax, sb3_contrib", "may not import sb3_contrib"),
    ("adapters/limits.py", "import torch", "may not import torch"),
    ("adapters/in_no_layer.py", "", "exporter.adapters.in_no_layer"),
    ("exporter/api.py", "import jax", "may not import jax"),
    ("exporter/builder/nodes.py", "from ..adapters.ir import evaluate", "exporter.adapters.ir.evaluate"),
    ("exporter/builder/nodes.py", "from ..adapters.trainers import sb3", "exporter.adapters.trainers"),
    ("exporter/builder/nodes.py", "from ..cli import main", "not allowed to import exporter.cli"),
    ("adapters/graphs/keras/ports.py", "from ..torch import aten", "-> exporter.adapters.graphs.torch.aten"),
    (
        "adapters/graphs/jax/__init__.py",
        "from ...guessing import draft",
        "adapters.guessing.draft",
    ),
    ("adapters/trainers/brax.py", "from . import rsl_rl", "import exporter.adapters.trainers.rsl_rl"),
    ("exporter/release/signing.py", "from ..adapters.trainers import brax", "adapters.trainers.brax"),
    ("exporter/cli/arguments.py", "from ..adapters.graphs.torch import aten", "adapters.graphs.torch.aten"),
    ("exporter/checks/bounds.py", "from ..builder import nodes", "exporter.builder.nodes"),
]


@pytest.mark.parametrize(("file", "line", "complaint"), PLANTED)
def test_a_planted_import_is_caught(file, line, complaint, tmp_path):
    for name in ("adapters", "exporter"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / file).open("a") as source:
        source.write(f"{line}\n")
    done = command(ROOT / "tools/check_imports.py", tmp_path, python=[sys.executable])
    assert done.returncode == 1
    assert complaint in " ".join(done.stdout.split())
