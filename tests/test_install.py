"""The package as users get it: outside the checkout, with no framework."""

import shutil
import subprocess
import sys

import pytest

from tests.support import CARTPOLE, ROOT, command
from tests.torch_models import mlp, saved

SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"


def run(*arguments, **settings):
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True, **settings)


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    for name in ("adapters", "exporter"):
        shutil.copytree(ROOT / name, folder / "repo" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "repo")
    for line in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        run("git", *line.split(), cwd=folder / "repo")
    run(sys.executable, "-m", "build", "--outdir", folder, folder / "repo")
    run(sys.executable, "-m", "venv", folder / "venv")
    return {
        "bin": folder / "venv" / SCRIPTS,
        "wheel": next(folder.glob("*.whl")),
        "git": f"git+{(folder / 'repo').as_uri()}",
    }


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_both_commands_work_beside_the_users_own_adapters(how, places, home):
    python = places["bin"] / "python"
    run(python, "-m", "pip", "uninstall", "--yes", "ckpt2onnx")
    run(python, "-m", "pip", "install", places[how])
    (home / "adapters").mkdir()
    (home / "adapters/__init__.py").write_text("MINE = True")
    for launcher in ([places["bin"] / "ckpt2onnx"], [python, "-m", "exporter"]):
        assert (
            command("--checkpoint", CARTPOLE, "--output", "m.onnx", python=launcher, cwd=home).returncode == 0
        )
    code = (
        f"import adapters, exporter, importlib.resources as r; exporter.export({str(CARTPOLE)!r}, 'm.onnx')\n"
    )
    code += "print(adapters.MINE, (r.files('exporter') / 'py.typed').is_file())"
    assert command("-c", code, python=[python], cwd=home).stdout == "True True\n"
    done = command(
        "--checkpoint",
        saved(mlp(5, 3), home),
        "--output",
        "m.onnx",
        "--loader",
        "framework",
        python=launcher,
        cwd=home,
    )
    assert (done.returncode, 'pip install "ckpt2onnx[torch]"' in done.stderr) == (2, True)
