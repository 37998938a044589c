import numpy as np
import onnx
import onnxruntime
import pytest

from tests.builder.networks import NETWORKS, written
from tests.support import assert_close, case, rows

RISKY = {"GRU", "Scan", "DequantizeLinear", "LayerNormalization"}
SHAPE_ARITHMETIC = {"Shape", "Expand"}


def nodes(model, kind):
    return [node for node in onnx.load(model.path).graph.node if node.op_type == kind]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("batch_size", "precision"), [(None, "fp32"), (2, "int8")])
def test_it_is_the_same_network_in_safer_forms(name, batch_size, precision, home, export):
    path, options = written(name, home)
    options |= {"batch_size": batch_size, "precision": precision}
    usual, portable = export(path, **options), export(path, portable=True, **options)
    x = rows(3, 2, *NETWORKS[name][0], scale=2)
    # Unless told otherwise, onnxruntime rounds the activations too where DequantizeLinear feeds a MatMul.
    exact = onnxruntime.SessionOptions()
    exact.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    usual.session = onnxruntime.InferenceSession(usual.path, exact)
    assert_close(portable.step(x)["logits"], usual.step(x)["logits"])
    assert (portable.inputs, portable.outputs) == (usual.inputs, usual.outputs)
    assert RISKY & set(portable.operators) == ({"GRU"} if name == "gru_long_sequence" else set())
    assert not (batch_size and SHAPE_ARITHMETIC & set(portable.operators))
    assert portable.manifest["warnings"] == []


def test_a_step_is_written_out_and_a_sequence_starts_from_explicit_zeros(home, export):
    path, options = written("lstm_step", home)
    assert "LSTM" not in export(path, portable=True, **options).operators
    path, options = written("lstm_sequence", home)
    (lstm,) = nodes(export(path, portable=True, **options), "LSTM")
    assert len(lstm.input) == 7 and all(lstm.input[5:])


@pytest.mark.parametrize(
    ("name", "present", "absent"), [("gelu_tanh", "Pow", "Erf"), ("mish", "Sigmoid", "Tanh")]
)
def test_activations_that_engines_fuse_wrongly(name, present, absent, home, export):
    path, options = written(name, home)
    usual, portable = export(path, **options), export(path, portable=True, **options)
    assert present in portable.operators and absent not in portable.operators
    x = np.outer([-1000, -30, 0, 30, 1000], rows(5)).astype(np.float32)
    assert_close(portable(x), usual(x))


def test_an_average_leaves_out_the_attribute_that_unity_ignores(home, export):
    path, options = written("average_pool", home)
    (pool,) = nodes(export(path, portable=True, **options), "AveragePool")
    assert "count_include_pad" not in [attribute.name for attribute in pool.attribute]


def test_a_constant_can_be_the_output_of_a_fixed_batch(export):
    checkpoint, described, answers = case("rllib-old-bias-only")
    spec = checkpoint.with_name("spec.yaml")
    model = export(checkpoint, spec=spec, portable=True, batch_size=2)
    feeds = {name: answers[name][:2] for name in described["inputs"]}
    assert_close(model(feeds), answers["logits"][:2])
    assert not SHAPE_ARITHMETIC & set(model.operators)


def test_int8_no_longer_needs_opset_13(home, export, refused):
    path, options = written("gelu", home)
    refused(path, "--portable", precision="int8", opset=11, **options)
    assert export(path, precision="int8", opset=11, portable=True, **options).manifest["dtype"] == "int8"


def test_a_symbolic_size_draws_a_warning(home, export):
    path, options = written("gru_sequence", home, shape=[None, 5])
    (warning,) = export(path, portable=True, **options).manifest["warnings"]
    assert "--input obs=N,5" in warning
    assert export(path, **options).manifest["warnings"] == []
    sized = export(path, portable=True, input="obs=7,5", **options)
    assert sized.manifest["warnings"] == [] and "GRU" not in sized.operators
