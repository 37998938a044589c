"""How an export's time grows with its job."""

import shutil

from . import commands, tables
from .commands import ckpt2onnx, ours
from .measure import OUT, WORK, in_turn
from .networks import GIB, checkpoint


def _run_of(steps):
    """A folder with a checkpoint for each step."""
    source, folder = checkpoint("torch", [16, 64, 64, 4]), WORK / f"checkpoints/run-{steps}/steps"
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(steps):
        shutil.copy(source, folder / f"model_{step}.pt")
    return folder


def scaling(rounds=5):
    """Ten times the nodes, the length, the bytes and a run's steps"""
    encoder = commands.checkpoint("minilm", suffix=".pt2")
    pairs = {
        "400 to 4,000 nodes, from .pt2": [
            ours(commands.checkpoint("blocks", [n], ".pt2")) for n in (100, 1000)
        ],
        "200 to 2,000 layers, from weights": [ours(checkpoint("torch", [32] * n)) for n in (201, 2001)],
        "MiniLM fixed at 50 to 500 tokens": [
            ours(encoder, "--input", f"input_ids={n}:int64", "--input", f"attention_mask={n}:int64")
            for n in (50, 500)
        ],
        "107 to 1,074 MB of weights": [ours(checkpoint("torch", widths)) for widths in ([1295] * 17, GIB)],
        "67 to 672 MB of optimiser state": [ours(checkpoint(f"torch+{n}", [1024] * 9)) for n in (2, 20)],
        "40 to 400 steps of a run, in a batch": [
            ckpt2onnx("batch", _run_of(n), "--output-dir", OUT) for n in (40, 400)
        ],
    }
    rows = []
    for name, pair in pairs.items():
        few, many = in_turn(dict(enumerate(pair)), rounds, warm_up=False).values()
        rows.append([name, few, many, f"{many.median / few.median:.1f}"])
    yield tables.table(["Work", f"Smaller, median of {rounds} (range)", "Larger", "Ratio"], rows)
