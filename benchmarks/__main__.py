"""`python -m benchmarks [SECTION ...]` prints Markdown tables. It needs Linux, 16 GiB and 20 GiB of disk."""

import json
import shutil
import subprocess
import sys

from .measure import OUT, ROOT, WORK, Result, environment, in_turn, once, seconds_to_hash, table

SMALL = [454, 512, 512, 512, 96]
GIB = [4096] * 17
ONNX = ("onnx", "onnxruntime", "ml_dtypes!=0.7.0")
# Each peer's environment with its requirements, its script with its mode, and the format that it reads.
PEERS = {
    "torch.onnx.export": ("torch", "with_torch.py", "default", "torch"),
    "torch.onnx.export, legacy": ("torch", "with_torch.py", "legacy", "torch"),
    "jax2onnx": ("jax", "with_flax.py", "jax2onnx", "orbax"),
    "Flax and onnx.helper by hand": ("jax", "with_flax.py", "by hand", "orbax"),
    "Keras through tf2onnx": ("keras", "with_keras.py", "default", "h5"),
}
REQUIREMENTS = {
    "torch": ("torch==2.13.0", "onnxscript"),
    "jax": ("jax", "flax", "orbax-checkpoint", "jax2onnx"),
    "keras": ("tensorflow-cpu", "keras", "tf2onnx"),
}
FORMATS = ("torch", "orbax", "h5")


def checkpoint(kind, widths):
    suffix = {"h5": ".h5", "sb3": ".zip"}.get(kind, "")
    path = WORK / "checkpoints" / f"{kind}-{len(widths)}x{widths[1]}{suffix}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        once([sys.executable, ROOT / "benchmarks/checkpoints.py", kind, ",".join(map(str, widths)), path])
    return path


def bare_python():
    """An environment with this checkout installed and no framework."""
    python = environment("ours", "--editable", ROOT)
    subprocess.run([python, "-m", "compileall", "-q", ROOT / "adapters", ROOT / "exporter"], check=True)
    return python


def ours(path, *flags, output=OUT / "m.onnx"):
    return [bare_python(), "-m", "exporter", "--checkpoint", path, "--output", output, *flags]


def peer(name, widths, output=OUT / "m.onnx"):
    own, script, mode, kind = PEERS[name]
    python = environment(own, *REQUIREMENTS[own], *ONNX)
    return [
        python,
        ROOT / "benchmarks/peers" / script,
        checkpoint(kind, widths),
        output,
        ",".join(map(str, widths)),
        mode,
    ]


def against_peers(results):
    rows = [
        [
            name,
            result,
            f"{result.peak_mib:,.0f}",
            f"{result.median / results[f'ckpt2onnx, {PEERS[name][3]}'].median:.1f}" if name in PEERS else "",
        ]
        for name, result in results.items()
    ]
    table(["Command", "Median (range)", "Peak MiB", "Times ours on that format"], rows)


def small():
    """454-512-512-512-96 from each format, against every peer and the bare imports."""
    commands = {"bare imports": [bare_python(), "-c", "import numpy, onnx, onnxruntime"]}
    commands |= {f"ckpt2onnx, {kind}": ours(checkpoint(kind, SMALL)) for kind in FORMATS}
    commands["ckpt2onnx, NatureCNN"] = ours(checkpoint("sb3", [4, 84, 84]))
    results = in_turn(commands | {name: peer(name, SMALL) for name in PEERS}, rounds=7)
    against_peers(results)
    imports = results.pop("bare imports").median
    table(
        ["Export", "Times the bare imports"],
        [[name, f"{x.median / imports:.2f}"] for name, x in results.items() if name not in PEERS],
    )
    del results["ckpt2onnx, NatureCNN"]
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
    figure.savefig(ROOT / "docs/benchmark.png", dpi=110)


def large():
    """1 GiB of 4096-wide layers."""
    commands = {f"ckpt2onnx, {kind}": ours(checkpoint(kind, GIB)) for kind in (*FORMATS, "safetensors")}
    # tf2onnx is killed for want of memory at this size, on a machine with 24 GiB.
    commands |= {name: peer(name, GIB) for name in PEERS if PEERS[name][0] != "keras"}
    against_peers(in_turn(commands, rounds=3, warm_up=False))


def huge():
    """Export, verify and run 2.5 GiB."""
    source = checkpoint("torch", [4096] * 41)
    results = in_turn({"export": ours(source, "--test-vectors")}, rounds=1, warm_up=False)
    seconds, peak = once(
        [bare_python(), "-m", "exporter", "verify", OUT / "m.json", "--checkpoint", source, "--run"]
    )
    results["verify --checkpoint --run"] = Result([seconds], peak)
    table(
        ["2.5 GiB", "Seconds", "Peak MiB"],
        [[name, f"{x.median:.1f}", f"{x.peak_mib:,.0f}"] for name, x in results.items()],
    )


def scaling():
    """Ten times the layers, the bytes and the optimiser state."""
    pairs = {
        "200 to 2,000 layers of 32": [("torch", [32] * 201), ("torch", [32] * 2001)],
        "107 MB to 1,074 MB": [("torch", [1295] * 17), ("torch", GIB)],
        "67 MB to 672 MB of optimiser state": [("torch+2", [1024] * 9), ("torch+20", [1024] * 9)],
    }
    rows = []
    for name, sizes in pairs.items():
        few, many = in_turn({str(i): ours(checkpoint(*size)) for i, size in enumerate(sizes)}, 3).values()
        rows.append([name, few, many, f"{many.median / few.median:.1f}"])
    table(["Work", "Before", "Ten times", "Ratio"], rows)
    hashing = [seconds_to_hash(checkpoint(*size)) for size in sizes]
    print(f"Hashing the extra optimiser state alone takes {hashing[1] - hashing[0]:.2f} s.\n")


def batch():
    """Many small checkpoints in one call, against one call each."""
    source, folder = checkpoint("torch", [16, 64, 64, 4]), WORK / "checkpoints/many/files"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [shutil.copy(source, folder / f"policy{index}.pt") for index in range(2000)]
    single = in_turn({"one": ours(source)}, rounds=7)["one"]
    rows = [["one command each", 1, f"{1000 * single.median:.0f}", "1.0", f"{single.peak_mib:.0f}"]]
    for jobs, count in ((1, 200), (2, 200), (2, 2000)):
        command = [
            bare_python(),
            "-m",
            "exporter",
            "batch",
            *paths[:count],
            "--output-dir",
            OUT,
            "--jobs",
            jobs,
        ]
        result = in_turn({"batch": command}, rounds=3, warm_up=False)["batch"]
        each = result.median / count
        rows.append(
            [
                f"batch --jobs {jobs}",
                count,
                f"{1000 * each:.1f}",
                f"{single.median / each:.1f}",
                f"{result.peak_mib:.0f}",
            ]
        )
    table(["Command", "Checkpoints", "ms each", "Times faster", "Peak MiB"], rows)


def inference():
    """The exported graphs in onnxruntime."""
    paths = {name: OUT / f"{index}.onnx" for index, name in enumerate([*FORMATS, *PEERS])}
    OUT.mkdir(parents=True, exist_ok=True)
    for name, path in paths.items():
        once(peer(name, SMALL, path) if name in PEERS else ours(checkpoint(name, SMALL), output=path))
    times = json.loads(
        subprocess.check_output([bare_python(), ROOT / "benchmarks/latency.py", *paths.values()])
    )
    rows = [
        [
            name if name in PEERS else f"ckpt2onnx, {name}",
            *(f"{middle:,.0f} ({low:,.0f} to {high:,.0f})" for low, middle, high in times[str(path)]),
        ]
        for name, path in paths.items()
    ]
    table(["Graph from", "Batch 1, µs (quartiles)", "Batch 256, µs (quartiles)"], rows)


SECTIONS = {section.__name__: section for section in (small, large, huge, scaling, batch, inference)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {SECTIONS[name].__doc__}\n")
        SECTIONS[name]()
