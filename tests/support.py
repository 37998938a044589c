"""Running exports, with nothing of the exporter's own code in between."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "data" / "cases"
CARTPOLE = ROOT / "examples" / "cartpole" / "run" / "checkpoint"


def rows(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def assert_close(got, wanted, atol=2e-5):
    wanted = np.asarray(wanted.detach() if hasattr(wanted, "detach") else wanted)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=atol)


def command(*arguments, python=(sys.executable, "-m", "exporter"), **settings):
    done = subprocess.run(
        [*python, *map(str, arguments)], capture_output=True, text=True, timeout=300, **settings
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def case(name):
    """A stored checkpoint, with its description and the answers of the library that wrote it."""
    described = json.loads((CASES / name / "case.json").read_text())
    answers = dict(np.load(CASES / name / "io.npz")) if "refuse" not in described else {}
    return CASES / name / described["checkpoint"], described, answers


class Model:
    def __init__(self, result):
        self.path = Path(getattr(result, "model_path", result))
        self.manifest = json.loads(self.path.with_suffix(".json").read_text())
        self.session = onnxruntime.InferenceSession(self.path)
        self.inputs = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = {port.name: port.shape for port in self.session.get_outputs()}

    @property
    def operators(self):
        return [node.op_type for node in onnx.load(self.path, load_external_data=False).graph.node]

    @property
    def assumed(self):
        return {assumption["code"] for assumption in self.manifest["assumptions"]}

    @property
    def sha256(self):
        return self.manifest["model_sha256"]

    @property
    def left_out(self):
        return {name for group in self.manifest["left_out"] for name in group["weights"]}

    def run(self, feeds):
        feeds = feeds if isinstance(feeds, dict) else {"obs": feeds}
        results = self.session.run(None, {name: np.asarray(x) for name, x in feeds.items()})
        return dict(zip(self.outputs, results, strict=True))

    def __call__(self, feeds):
        return next(iter(self.run(feeds).values()))

    def step(self, sequence):
        """Run [time, batch, ...] inputs from a zero state."""
        sequence = sequence if isinstance(sequence, dict) else {"obs": sequence}
        steps, batch = next(iter(sequence.values())).shape[:2]
        pairs = {piece["input"]: piece["output"] for piece in self.manifest["state"]}
        dtypes = {port["name"]: port["dtype"] for port in self.manifest["inputs"]}
        state = {
            name: np.zeros([batch if n == "batch" else n for n in self.inputs[name]], dtypes[name])
            for name in pairs
        }
        history = []
        for t in range(steps):
            history.append(self.run({name: x[t] for name, x in sequence.items()} | state))
            state = {old: history[-1][new] for old, new in pairs.items()}
        return {name: np.stack([results[name] for results in history]) for name in self.outputs}
