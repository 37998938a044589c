"""Sections on plain stacks of dense layers, read from their weights alone. Each yields its tables."""

import shutil

from . import commands, tables
from .commands import MODEL, ckpt2onnx, ours, python
from .measure import OUT, WORK, Result, in_turn, latency, once

SMALL = [454, 512, 512, 512, 96]
GIB = [4096] * 17
FORMATS = ("torch", "orbax", "h5")
# Each peer's script with its mode, and the format that it reads.
PEERS = {
    "torch.onnx.export": ("with_torch.py", "default", "torch"),
    "torch.onnx.export, legacy": ("with_torch.py", "legacy", "torch"),
    "jax2onnx": ("with_flax.py", "jax2onnx", "orbax"),
    "Flax and onnx.helper by hand": ("with_flax.py", "by hand", "orbax"),
    "Keras through tf2onnx": ("with_keras.py", "default", "h5"),
}


def checkpoint(kind, widths):
    return commands.checkpoint(kind, widths, {"h5": ".h5", "sb3": ".zip"}.get(kind, ""))


def peer(name, widths, output=MODEL):
    script, mode, kind = PEERS[name]
    return commands.peer(script, checkpoint(kind, widths), mode, *widths, output=output)


def times_faster(results, kind):
    """Against the fastest peer that reads the format."""
    fastest = min(x.median for name, x in results.items() if name in PEERS and PEERS[name][2] == kind)
    return fastest / results[f"ckpt2onnx, {kind}"].median


def small(rounds=5):
    """A 3 MB network from each format, against every peer and the bare imports"""
    own = {"bare imports": [python("ours"), "-c", "import numpy, onnx, onnxruntime"]}
    own |= {f"ckpt2onnx, {kind}": ours(checkpoint(kind, SMALL)) for kind in FORMATS}
    own["ckpt2onnx, NatureCNN"] = ours(checkpoint("sb3", [4, 84, 84]))
    results = in_turn(own | {name: peer(name, SMALL) for name in PEERS}, rounds)
    yield tables.timings(results)
    # These are short enough to repeat more often, and a ratio of two short times needs that.
    close = in_turn(own, 4 * rounds, warm_up=False)
    imports = close["bare imports"].median
    yield tables.ratios(
        {
            f"From {kind}, over the bare imports": close[f"ckpt2onnx, {kind}"].median / imports
            for kind in FORMATS
        }
    )
    del results["bare imports"], results["ckpt2onnx, NatureCNN"]
    plot(results)


def plot(results: dict[str, Result]):
    import matplotlib.pyplot as plt

    ranked = sorted(results.items(), key=lambda item: -item[1].median)
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    colours = ["#999999" if name in PEERS else "#1f77b4" for name, _ in ranked]
    axes.bar_label(
        axes.barh([name for name, _ in ranked], [x.median for _, x in ranked], color=colours),
        fmt="%.2f s",
        padding=3,
    )
    axes.set_xlabel("median seconds to load, export, check and hash a 3 MB network")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(WORK / "benchmark.png", dpi=110)


def large(rounds=5):
    """1 GiB of 4096-wide layers, against the peer that is fastest for each format"""
    timed = {f"ckpt2onnx, {kind}": ours(checkpoint(kind, GIB)) for kind in (*FORMATS, "safetensors")}
    # tf2onnx is killed for want of memory at this size, on a machine with 24 GiB.
    peers = {name: peer(name, GIB) for name in PEERS if PEERS[name][2] != "h5"}
    heats = in_turn(peers, 1, warm_up=False)
    yield tables.timings(heats)
    for kind in ("torch", "orbax"):
        fastest = min((name for name in peers if PEERS[name][2] == kind), key=lambda name: heats[name].median)
        timed[fastest] = peers[fastest]
    results = in_turn(timed, rounds, warm_up=False)
    yield tables.timings(results)
    found = {}
    for kind in ("torch", "orbax"):
        found[f"From {kind}, times as fast as the fastest peer"] = times_faster(results, kind)
        found[f"From {kind}, memory over the weights"] = results[f"ckpt2onnx, {kind}"].peak_mib / 1024
    yield tables.ratios(found)


def huge(rounds=5):
    """Export 2.5 GiB, and verify it"""
    source, kept = checkpoint("torch", [4096] * 41), WORK / "kept/huge.onnx"
    once(ours(source, "--test-vectors", output=kept))
    verify = ckpt2onnx("verify", kept.with_suffix(".json"), "--checkpoint", source, "--run")
    timed = {"export": ours(source, "--test-vectors"), "verify --checkpoint --run": verify}
    yield tables.timings(in_turn(timed, rounds, warm_up=False))


def batch(rounds=5):
    """Many small checkpoints in one call, against one call each"""
    source, folder = checkpoint("torch", [16, 64, 64, 4]), WORK / "checkpoints/many/files"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [shutil.copy(source, folder / f"policy{index}.pt") for index in range(200)]
    single = in_turn({"one": ours(source)}, rounds)["one"]
    rows = [["one command each", 1, f"{1000 * single.median:.0f}", "1.0", f"{single.peak_mib:.0f}"]]
    for jobs, count in ((1, 200), (2, 200)):
        command = ckpt2onnx("batch", *paths[:count], "--output-dir", OUT, "--jobs", jobs)
        result = in_turn({"batch": command}, rounds, warm_up=False)["batch"]
        each = result.median / count
        figures = [f"{1000 * each:.1f}", f"{single.median / each:.1f}", f"{result.peak_mib:.0f}"]
        rows.append([f"batch --jobs {jobs}", count, *figures])
    yield tables.table(["Command", "Checkpoints", "ms each", "Times faster", "Peak MiB"], rows)


def inference(rounds=51):
    """The exported 3 MB network in onnxruntime"""
    OUT.mkdir(parents=True, exist_ok=True)
    paths = {}
    for index, name in enumerate([*FORMATS, *PEERS]):
        path = paths[name if name in PEERS else f"ckpt2onnx, {name}"] = OUT / f"{index}.onnx"
        once(peer(name, SMALL, path) if name in PEERS else ours(checkpoint(name, SMALL), output=path))
    yield tables.latencies(latency(python("ours"), paths, ("1", "256"), rounds), ("1", "256"))
