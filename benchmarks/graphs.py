"""Sections on models that come with their graph or their code. Each yields its tables."""

import shutil
from functools import partial

from . import tables
from .commands import checkpoint, ckpt2onnx, ours, peer, python
from .measure import ROOT, WORK, in_turn, latency, once, output

_PEER = "torch.onnx.export"
_BATCHES, _LENGTHS = ("1", "4"), ("1x16", "1x128", "4x128", "1x512")
_KEPT = WORK / "kept"


def _contest(commands, rounds, sizes=(), inputs=None):
    """`commands` gives ours and the peer's for an output. Their graphs are timed at these `sizes`."""
    shutil.rmtree(_KEPT, ignore_errors=True)
    _KEPT.mkdir()
    paths = {"ckpt2onnx": _KEPT / "ours.onnx", _PEER: _KEPT / "peer.onnx"}
    for command, path in zip(commands, paths.values(), strict=True):  # this is the warm-up as well
        once(command(output=path))
    timed = {name: command() for name, command in zip(paths, commands, strict=True)}
    results = in_turn(timed, rounds, warm_up=False)
    yield tables.timings(results)
    mine, theirs = results.values()
    found = {"Export, times as fast": theirs.median / mine.median}
    found["Export, share of the memory"] = mine.peak_mib / theirs.peak_mib
    if sizes:
        times = latency(python("ours"), paths, sizes, inputs=checkpoint(inputs, suffix=".npz"))
        yield tables.latencies(times, sizes)
        for size, own, other in zip(sizes, *times.values(), strict=True):
            found[f"Inference at {tables.size_name(size)}, times as fast"] = other[1] / own[1]
    yield tables.ratios(found)


def _from_program(name):
    source = checkpoint(name, suffix=".pt2")
    return partial(ours, source), partial(peer, "with_pt2.py", source)


def _spec(name, weights, model):
    spec = WORK / "specs" / name  # above the checkpoints, every export would try it as a config
    if not spec.exists():
        spec.parent.mkdir(exist_ok=True)
        once(ckpt2onnx("inspect", weights, "--model", model, "--write-spec", spec, environment="peers"))
    return spec


def resnet(rounds=5):
    """ResNet-50 from a .pt2 file"""
    return _contest(_from_program("resnet"), rounds, _BATCHES, "resnet_inputs")


def minilm(rounds=5):
    """MiniLM from a .pt2 file, with an open length"""
    return _contest(_from_program("minilm"), rounds, _LENGTHS, "tokens")


def minilm_fixed(rounds=5):
    """MiniLM from a .pt2 file, at 16 tokens"""
    return _contest(_from_program("minilm_fixed"), rounds)


def gpt2(rounds=5):
    """A fine-tuned DistilGPT-2 from its spec"""
    spec, tuned = _spec("gpt2.yaml", checkpoint("gpt2"), "transformers"), checkpoint("gpt2_tuned")
    commands = partial(ours, tuned, "--spec", spec), partial(peer, "with_transformers.py", tuned)
    return _contest(commands, rounds, ("1x16", "1x128", "1x512"), "tokens")


def int8(rounds=21):
    """Calibrated int8 against float32, in onnxruntime"""
    shutil.rmtree(_KEPT, ignore_errors=True)
    for name, title in (("minilm", "MiniLM"), ("resnet", "ResNet-50")):
        source, inputs = checkpoint(name, suffix=".pt2"), checkpoint(f"{name}_inputs", suffix=".npz")
        paths = {f"{title}, {kind}": _KEPT / f"{name}_{kind}.onnx" for kind in ("float32", "int8")}
        plain, small = paths.values()
        once(ours(source, output=plain))
        once(ours(source, "--precision", "int8", "--calibrate", inputs, output=small))
        times = latency(python("ours"), paths, _BATCHES, rounds, inputs)
        yield tables.latencies(times, _BATCHES)
        found = {
            f"{title}, times as fast at batch {batch}": slow[1] / fast[1]
            for batch, slow, fast in zip(_BATCHES, *times.values(), strict=True)
        }
        if name == "minilm":
            others = checkpoint("minilm_others", suffix=".npz")
            least = float(output(python("ours"), ROOT / "benchmarks/cosine.py", others, plain, small))
            found["Least cosine of a pooled embedding, on other sentences"] = least
        yield tables.ratios(found)


def actor(rounds=5):
    """A small actor from a .pt2 file, from its spec, and from its code"""
    program, weights = checkpoint("actor", suffix=".pt2"), checkpoint("actor", suffix=".pth")
    params = checkpoint("actor", suffix=".msgpack")
    torch_model = f"{ROOT}/examples/actor/model.py:Actor(33, 4)"
    flax_model = f"{ROOT}/benchmarks/peers/flax_actor.py:Actor(4)"
    spec = _spec("actor.yaml", weights, torch_model)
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
    rivals = {
        ".pt2": f"{_PEER}, .pt2",
        "spec": f"{_PEER}, code",
        "torch code": f"{_PEER}, code",
        "Flax code": "jax2onnx",
    }
    yield tables.ratios(
        {
            f"From {route}, times as fast": results[rival].median / results[f"ckpt2onnx, {route}"].median
            for route, rival in rivals.items()
        }
    )
