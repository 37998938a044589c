"""Sections on plain stacks of dense layers, read from their weights alone. Each yields its tables."""

import shutil

from . import commands, tables
from .commands import MODEL, ckpt2onnx, python
from .measure import OUT, WORK, Result, in_turn, latency, once, seconds_to_hash
from .tables import at_least, at_most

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


def ours(source, *flags, output=MODEL):
    """The checkpoints lie in this work tree, whose tests are code nearby and so a sign against a guess."""
    return commands.ours(source, "--guess", *flags, output=output)


def peer(name, widths, output=MODEL):
    script, mode, kind = PEERS[name]
    return commands.peer(script, checkpoint(kind, widths), mode, *widths, output=output)


def times_faster(results, kind):
    """Against the fastest peer that reads the format."""
    fastest = min(x.median for name, x in results.items() if name in PEERS and PEERS[name][2] == kind)
    return fastest / results[f"ckpt2onnx, {kind}"].median


def small(rounds=7):
    """A 3 MB network from each format, against every peer and the bare imports"""
    own = {"bare imports": [python("ours"), "-c", "import numpy, onnx, onnxruntime"]}
    own |= {f"ckpt2onnx, {kind}": ours(checkpoint(kind, SMALL)) for kind in FORMATS}
    own["ckpt2onnx, NatureCNN"] = ours(checkpoint("sb3", [4, 84, 84]))
    results = in_turn(own | {name: peer(name, SMALL) for name in PEERS}, rounds)
    yield tables.timings(results)
    # These are short enough to repeat more often, and a ratio of two short times needs that.
    close = in_turn(own, 3 * rounds, warm_up=False)
    imports = close["bare imports"].median
    yield tables.goals(
        *(
            at_most(f"From {kind}, over the bare imports", close[f"ckpt2onnx, {kind}"].median / imports, 1.5)
            for kind in FORMATS
        )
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


def large(rounds=3):
    """1 GiB of 4096-wide layers"""
    timed = {f"ckpt2onnx, {kind}": ours(checkpoint(kind, GIB)) for kind in (*FORMATS, "safetensors")}
    # tf2onnx is killed for want of memory at this size, on a machine with 24 GiB.
    timed |= {name: peer(name, GIB) for name in PEERS if PEERS[name][2] != "h5"}
    results = in_turn(timed, rounds, warm_up=False)
    yield tables.timings(results)
    yield tables.goals(
        at_least("From torch, times faster than the fastest peer", times_faster(results, "torch"), 4),
        at_least("From orbax, times faster than the fastest peer", times_faster(results, "orbax"), 3),
        *(
            at_most(
                f"From {kind}, memory over the weights", results[f"ckpt2onnx, {kind}"].peak_mib / 1024, 1.3
            )
            for kind in ("torch", "orbax")
        ),
    )


def huge(rounds=1):
    """Export, verify and run 2.5 GiB"""
    source = checkpoint("torch", [4096] * 41)
    results = in_turn({"export": ours(source, "--test-vectors")}, rounds, warm_up=False)
    seconds, peak = once(ckpt2onnx("verify", OUT / "m.json", "--checkpoint", source, "--run"))
    yield tables.timings(results | {"verify --checkpoint --run": Result([seconds], peak)})


def scaling(rounds=3):
    """Ten times the layers, the bytes and the optimiser state"""
    pairs = {
        "200 to 2,000 layers of 32": [("torch", [32] * 201), ("torch", [32] * 2001)],
        "107 MB to 1,074 MB": [("torch", [1295] * 17), ("torch", GIB)],
        "67 MB to 672 MB of optimiser state": [("torch+2", [1024] * 9), ("torch+20", [1024] * 9)],
    }
    rows = []
    for name, sizes in pairs.items():
        timed = {str(i): ours(checkpoint(*size)) for i, size in enumerate(sizes)}
        few, many = in_turn(timed, rounds).values()
        rows.append([name, few, many, f"{many.median / few.median:.1f}"])
    yield tables.table(["Work", "Before", "Ten times", "Ratio"], rows)
    hashing = [seconds_to_hash(checkpoint(*size)) for size in sizes]
    yield f"Hashing the extra optimiser state alone takes {hashing[1] - hashing[0]:.2f} s.\n"


def batch(rounds=3):
    """Many small checkpoints in one call, against one call each"""
    source, folder = checkpoint("torch", [16, 64, 64, 4]), WORK / "checkpoints/many/files"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [shutil.copy(source, folder / f"policy{index}.pt") for index in range(2000)]
    single = in_turn({"one": ours(source)}, rounds)["one"]
    rows = [["one command each", 1, f"{1000 * single.median:.0f}", "1.0", f"{single.peak_mib:.0f}"]]
    for jobs, count in ((1, 200), (2, 200), (2, 2000)):
        command = ckpt2onnx("batch", *paths[:count], "--output-dir", OUT, "--jobs", jobs, "--guess")
        result = in_turn({"batch": command}, rounds, warm_up=False)["batch"]
        each = result.median / count
        figures = [f"{1000 * each:.1f}", f"{single.median / each:.1f}", f"{result.peak_mib:.0f}"]
        rows.append([f"batch --jobs {jobs}", count, *figures])
    yield tables.table(["Command", "Checkpoints", "ms each", "Times faster", "Peak MiB"], rows)


def inference(rounds=31):
    """The exported 3 MB network in onnxruntime"""
    OUT.mkdir(parents=True, exist_ok=True)
    paths = {}
    for index, name in enumerate([*FORMATS, *PEERS]):
        path = paths[name if name in PEERS else f"ckpt2onnx, {name}"] = OUT / f"{index}.onnx"
        once(peer(name, SMALL, path) if name in PEERS else ours(checkpoint(name, SMALL), output=path))
    yield tables.latencies(latency(python("ours"), paths, (1, 256), rounds), (1, 256))
