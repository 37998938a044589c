"""Graphs made by hand, and the three things that run them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from exporter.adapters import ir
from exporter.adapters.ir import evaluate, ops, sizes
from exporter.adapters.ir.passes.lowering import lower
from exporter.builder import model as builder, writing
from exporter.checks import engines

TIME, HEIGHT, WIDTH = map(sizes.named, ("time", "height", "width"))


def given(*shape, dtype="float32"):
    return ir.apply(ops.Input(shape, dtype))


def graph_of(inputs, *outputs):
    return ir.Graph(
        inputs=tuple(ir.Port(f"x{i}", x, "") for i, x in enumerate(inputs)),
        outputs=tuple(ir.Port(f"y{i}", y, "") for i, y in enumerate(outputs)),
    )


def built(graph, opset=17, batch_size=None, **settings):
    made = builder.build(lower(graph), opset, "fp32", batch_size, {}, **settings)
    with tempfile.TemporaryDirectory() as folder:
        writing.write(made, Path(folder) / "model.onnx", False, lambda text: None)
        proto = onnx.load(Path(folder) / "model.onnx")
    onnx.checker.check_model(proto, full_check=True)
    return proto


def operators(graph, **settings):
    return [node.op_type for node in built(graph, **settings).graph.node]


def forward(graph, *arrays):
    graph = lower(graph)
    feeds = {port.value: x for port, x in zip(graph.inputs, arrays, strict=True)}
    return evaluate.compute([port.value for port in graph.outputs], feeds)


def runners(graph, **settings):
    """The NumPy forward, onnxruntime and onnx's evaluator, each as a function of the inputs."""
    proto, names = built(graph, **settings), [port.name for port in graph.outputs]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.onnx").write_bytes(proto.SerializeToString())
        found = {"onnxruntime": engines.runtime(path), "reference": engines.reference(proto, path.parent)}

    def through(engine):
        return lambda *arrays: engine(names, {f"x{i}": x for i, x in enumerate(arrays)})

    return {"forward": lambda *arrays: forward(graph, *arrays)} | {k: through(x) for k, x in found.items()}


def assert_gives(graph, oracle, *batches, **settings):
    """On each tuple of inputs, all three must give the oracle's answer: integers exactly."""
    for who, run in runners(graph, **settings).items():
        for arrays in batches:
            with np.errstate(all="ignore"):
                wanted = np.asarray(oracle(*arrays))
            (got,) = map(np.asarray, run(*arrays))
            assert got.shape == wanted.shape, who
            if who != "forward":
                assert got.dtype == graph.outputs[0].value.dtype, who
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-5, err_msg=who)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=who)
