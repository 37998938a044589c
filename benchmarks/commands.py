"""The commands that are timed, with the environments and checkpoints that they need, each made once."""

import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from .measure import OUT, ROOT, WORK, once

MODEL = OUT / "m.onnx"
_REQUIREMENTS = {
    "ours": ("--editable", ROOT),
    "peers": ("onnxscript", "jax2onnx"),
    "keras": ("tensorflow-cpu", "keras", "tf2onnx", "onnx", "onnxruntime", "ml_dtypes!=0.7.0"),
}


def python(name):
    """The interpreter of an environment. That of the peers also sees ckpt2onnx, torch and JAX."""
    folder = WORK / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if name == "peers":
            packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
            (packages / "dev.pth").write_text(f"{sysconfig.get_path('purelib')}\n{ROOT}\n")
        subprocess.run(
            [folder / "bin/python", "-m", "pip", "install", "-q", *_REQUIREMENTS[name]], check=True
        )
        (folder / "ready").touch()
    return folder / "bin/python"


def checkpoint(kind, sizes=(), suffix=""):
    stem = f"{kind}-{len(sizes)}x{sizes[len(sizes) // 2]}" if sizes else kind
    path = WORK / "checkpoints" / (stem + suffix)
    if not path.exists():
        # A work tree of their own, or an export would take this project's tests for the checkpoint's code.
        subprocess.run(["git", "init", "--quiet", path.parent], check=True)
        once([sys.executable, "-m", "benchmarks.checkpoints", kind, path, *sizes], ROOT)
    return path


@cache
def _compile():
    """As pip does when it installs."""
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", ROOT / "adapters", ROOT / "exporter"], check=True
    )


def ckpt2onnx(*arguments, environment="ours"):
    """In an environment with no framework, unless another is named."""
    _compile()
    return [python(environment), "-m", "exporter", *arguments]


def ours(source, *flags, output=MODEL, environment="ours"):
    return ckpt2onnx("--checkpoint", source, "--output", output, *flags, environment=environment)


def peer(script, source, *arguments, output=MODEL):
    environment = "keras" if script == "with_keras.py" else "peers"
    return [python(environment), ROOT / "benchmarks/peers" / script, source, output, *arguments]
