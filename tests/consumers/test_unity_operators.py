"""Unity cannot be run here, so its exports are held to what its importer is known to take."""

import onnx
import pytest

from tests.builder.networks import NETWORKS, written
from tests.support import case

pytestmark = pytest.mark.consumer

# Of the operators that the builder can write, those in the importer of Sentis (Inference Engine) 2.4.
IMPORTED = {
    "Abs", "Acos", "Add", "And", "ArgMax", "Asin", "Atan", "AveragePool", "Cast", "Ceil", "Clip", "Concat",
    "Conv", "ConvTranspose", "Cos", "Cosh", "CumSum", "Div", "Elu", "Equal", "Erf", "Exp", "Expand",
    "Flatten", "Floor", "Gather", "GatherElements", "Gemm", "Greater", "HardSigmoid", "Identity",
    "LeakyRelu", "Less", "Log", "LogSoftmax", "LSTM", "MatMul", "Max", "MaxPool", "Min", "Mul", "Not", "Or",
    "Pad", "Pow", "PRelu", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "Relu", "Reshape", "Resize", "Round", "Selu", "Shape", "Sigmoid", "Sign", "Sin", "Sinh", "Slice",
    "Softmax", "Softplus", "Sqrt", "Sub", "Tan", "Tanh", "Transpose", "Where", "Xor",
}  # fmt: skip
IGNORED_ATTRIBUTES = {("AveragePool", "count_include_pad"), ("MaxPool", "dilations")}
POLICIES = [
    "brax-sac-layernorm", "mlagents-goal-hypernetwork", "mlagents-poca-branches", "mlagents-ppo-lstm",
    "rllib-old-dict-spaces", "rslrl-v6-gru", "skrl-v2-separate",
]  # fmt: skip


def assert_imports(model):
    graph = onnx.load(model.path).graph
    assert set(model.operators) <= IMPORTED
    assert (
        not {(node.op_type, each.name) for node in graph.node for each in node.attribute} & IGNORED_ATTRIBUTES
    )
    assert all(port["dtype"] == "float32" for port in model.manifest["inputs"])
    assert all(shape[0] == "batch" and str not in map(type, shape[1:]) for shape in model.inputs.values())


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("options", [{}, {"precision": "int8", "opset": 17}])
def test_a_unity_export(name, options, export):
    assert_imports(export(case(name)[0], target="unity", **options))


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {"gru_long_sequence"}))
def test_a_portable_export(name, home, export):
    path, options = written(name, home)
    assert_imports(export(path, portable=True, opset=15, **options))
