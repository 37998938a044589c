"""Sections on models that come with their graph or their code. Each yields its tables."""

import shutil

from . import tables
from .commands import checkpoint, ckpt2onnx, ours, peer, python
from .measure import ROOT, WORK, in_turn, latency, once, output
from .tables import at_least, at_most

_PEER = "torch.onnx.export"
_BATCHES = (1, 4)


def _real_model(name, times_faster, rounds):
    source, kept = checkpoint(name, suffix=".pt2"), WORK / "kept"
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir()
    paths = {"ckpt2onnx": kept / "ours.onnx", _PEER: kept / "peer.onnx"}
    once(ours(source, output=paths["ckpt2onnx"]))  # these two are the warm-up as well
    once(peer("with_pt2.py", source, output=paths[_PEER]))
    results = in_turn({"ckpt2onnx": ours(source), _PEER: peer("with_pt2.py", source)}, rounds, warm_up=False)
    times = latency(python("ours"), paths, _BATCHES, inputs=checkpoint(f"{name}_inputs", suffix=".npz"))
    mine, theirs = results.values()
    yield tables.timings(results)
    yield tables.latencies(times, _BATCHES)
    yield tables.goals(
        at_least(f"Times faster than {_PEER}", theirs.median / mine.median, times_faster),
        at_most("Memory, over the peer's", mine.peak_mib / theirs.peak_mib, 1),
        *(
            at_most(f"Inference at batch {batch}, over the peer's", own[1] / other[1], 1.05)
            for batch, own, other in zip(_BATCHES, *times.values(), strict=True)
        ),
    )


def resnet(rounds=3):
    """ResNet-50 from a .pt2 file"""
    return _real_model("resnet", 3, rounds)


def minilm(rounds=3):
    """MiniLM from a .pt2 file"""
    return _real_model("minilm", 5, rounds)


def int8(rounds=21):
    """Calibrated int8 against float32, in onnxruntime"""
    kept = WORK / "kept"
    shutil.rmtree(kept, ignore_errors=True)
    for name, title in (("minilm", "MiniLM"), ("resnet", "ResNet-50")):
        source, inputs = checkpoint(name, suffix=".pt2"), checkpoint(f"{name}_inputs", suffix=".npz")
        paths = {f"{title}, {kind}": kept / f"{name}_{kind}.onnx" for kind in ("float32", "int8")}
        plain, small = paths.values()
        once(ours(source, output=plain))
        once(ours(source, "--precision", "int8", "--calibrate", inputs, output=small))
        times = latency(python("ours"), paths, _BATCHES, rounds, inputs)
        yield tables.latencies(times, _BATCHES)
        goals = [
            at_least(f"{title}, times as fast at batch {batch}", slow[1] / fast[1], 1.5)
            for batch, slow, fast in zip(_BATCHES, *times.values(), strict=True)
        ]
        if name == "minilm":
            others = checkpoint("minilm_others", suffix=".npz")
            least = float(output(python("ours"), ROOT / "benchmarks/cosine.py", others, plain, small))
            goals.append(at_least("Least cosine of a pooled embedding, on other sentences", least, 0.98))
        yield tables.goals(*goals)


def actor(rounds=3):
    """A small actor from a .pt2 file, from its spec, and from its code"""
    program, weights = checkpoint("actor", suffix=".pt2"), checkpoint("actor", suffix=".pth")
    params = checkpoint("actor", suffix=".msgpack")
    torch_model = f"{ROOT}/examples/actor/model.py:Actor(33, 4)"
    flax_model = f"{ROOT}/benchmarks/peers/flax_actor.py:Actor(4)"
    spec = WORK / "specs" / "actor.yaml"  # above the checkpoints, every export would try it as a config
    spec.parent.mkdir(exist_ok=True)
    spec.unlink(missing_ok=True)
    once(ckpt2onnx("inspect", weights, "--model", torch_model, "--write-spec", spec, environment="peers"))
    commands = {
        "ckpt2onnx, .pt2": ours(program),
        "ckpt2onnx, spec": ours(weights, "--spec", spec),
        "ckpt2onnx, torch code": ours(weights, "--model", torch_model, environment="peers"),
        "ckpt2onnx, Flax code": ours(params, "--model", flax_model, "--input", "obs=33", environment="peers"),
        f"{_PEER}, .pt2": peer("with_pt2.py", program),
        f"{_PEER}, code": peer("with_torch_actor.py", weights),
        "jax2onnx": peer("with_flax_actor.py", params),
    }
    results = in_turn(commands, rounds, warm_up=False)
    yield tables.timings(results)
    contests = [
        (".pt2", f"{_PEER}, .pt2", 10),
        ("spec", f"{_PEER}, code", 10),
        ("torch code", f"{_PEER}, code", 1),
        ("Flax code", "jax2onnx", 1),
    ]
    yield tables.goals(
        *(
            at_least(
                f"Times faster from {route}",
                results[other].median / results[f"ckpt2onnx, {route}"].median,
                goal,
            )
            for route, other, goal in contests
        )
    )


def nodes(rounds=3):
    """Ten times the nodes of a traced graph"""
    commands = {f"{4 * n:,} nodes": ours(checkpoint("blocks", [n], ".pt2")) for n in (100, 1000)}
    results = in_turn(commands, rounds)
    few, many = results.values()
    yield tables.timings(results)
    yield tables.goals(at_most("Time for ten times the nodes", many.median / few.median, 11))
