"""Replays an export's test vectors in another engine: `python run_engine.py ENGINE MODEL.onnx...`.

This runs in the engines' own environment, which has NumPy and nothing of ckpt2onnx. It prints each model's
name as it passes, so that a crash in an engine shows which model caused it.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

# OpenVINO reports each import if this package is installed. With None here, importing it fails.
sys.modules["openvino_telemetry"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TOLERANCE = 1e-4


def openvino(path, inputs, outputs):
    import openvino

    # On newer CPUs it would compute in bfloat16, and round the inputs of layers whose weights are int8.
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
    model = openvino.Core().compile_model(path, "CPU", exact)

    def run(feeds):
        results = model(feeds)
        return [np.array(results[index]) for index in range(len(outputs))]

    return run


def opencv(path, inputs, outputs):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))

    def run(feeds):
        for name, values in feeds.items():
            net.setInput(values, name)
        return [np.array(values) for values in net.forward(outputs)]

    return run


def tract(path, inputs, outputs):
    import tract

    model = tract.onnx().load(str(path)).into_model().into_runnable()
    return lambda feeds: [values.to_numpy() for values in model.run([feeds[name] for name in inputs])]


def onnxruntime(path, inputs, outputs):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    return lambda feeds: session.run(outputs, feeds)


def replay(engine, path):
    manifest = json.loads(path.with_suffix(".json").read_text())
    shapes = {port["name"]: port["shape"] for port in manifest["inputs"]}
    outputs = [port["name"] for port in manifest["outputs"]]
    run = engine(path, list(shapes), outputs)
    vectors = dict(np.load(path.with_suffix(".vectors.npz")))
    if manifest["checks"]["steps"] == 1:
        vectors = {name: values[None] for name, values in vectors.items()}
    first = manifest["inputs"][0]
    rows = vectors[first["name"]].shape[1] if first["shape"][0] == "batch" else first["shape"][0]
    pairs = {piece["input"]: piece["output"] for piece in manifest["state"]}
    state = {old: np.zeros([rows if n == "batch" else n for n in shapes[old]], np.float32) for old in pairs}
    for step in range(manifest["checks"]["steps"]):
        now = {name: np.ascontiguousarray(values[step, :rows]) for name, values in vectors.items()}
        feeds = {name: now[name] for name in shapes if name not in state}
        results = dict(zip(outputs, run(feeds | state), strict=True))
        for name in now.keys() - feeds.keys():
            got = results[name].reshape(now[name].shape)
            np.testing.assert_allclose(got, now[name], TOLERANCE, TOLERANCE, err_msg=name)
        state = {old: results[new].reshape(state[old].shape) for old, new in pairs.items()}


if __name__ == "__main__":
    chosen = {"openvino": openvino, "opencv": opencv, "tract": tract, "onnxruntime": onnxruntime}[sys.argv[1]]
    for argument in sys.argv[2:]:
        replay(chosen, Path(argument))
        print(Path(argument).stem, flush=True)
