import onnx
import pytest

from tests.builder.networks import NETWORKS, written
from tests.support import assert_close, case, rows

RISKY = {"GRU", "Scan", "LayerNormalization"}
SHAPE_ARITHMETIC = {"Shape", "Expand"}


def nodes(model, kind):
    return [node for node in onnx.load(model.path).graph.node if node.op_type == kind]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("batch_size", "precision"), [(None, "fp32"), (1, "fp16"), (2, "int8")])
def test_it_is_the_same_network_in_safer_forms(name, batch_size, precision, home, export):
    path, options = written(name, home)
    options |= {"batch_size": batch_size, "precision": precision}
    usual, portable = export(path, **options), export(path, portable=True, **options)
    x = rows(3, batch_size or 2, *NETWORKS[name][0], scale=2)
    assert_close(portable.step(x)["logits"], usual.step(x)["logits"])
    assert (portable.inputs, portable.outputs) == (usual.inputs, usual.outputs)
    assert RISKY & set(portable.operators) == ({"GRU"} if name == "gru_long_sequence" else set())
    if batch_size == 1 and name != "folded_steps":
        assert not SHAPE_ARITHMETIC & {*usual.operators, *portable.operators}
    if not RISKY & set(usual.operators):
        assert portable.sha256 == usual.sha256
    assert portable.manifest["warnings"] == []


def test_a_step_is_written_out_and_a_sequence_starts_from_explicit_zeros(home, export):
    path, options = written("lstm_step", home)
    assert "LSTM" not in export(path, **options).operators
    path, options = written("lstm_sequence", home)
    (lstm,) = nodes(export(path, **options), "LSTM")
    assert len(lstm.input) == 7 and all(lstm.input[5:])


def test_an_average_leaves_out_the_attribute_that_unity_ignores(home, export):
    path, options = written("average_pool", home)
    (pool,) = nodes(export(path, **options), "AveragePool")
    assert "count_include_pad" not in [attribute.name for attribute in pool.attribute]


def test_a_constant_can_be_the_output_of_a_fixed_batch(export):
    checkpoint, described, answers = case("rllib-old-bias-only")
    spec = checkpoint.with_name("spec.yaml")
    model = export(checkpoint, spec=spec, batch_size=1)
    feeds = {name: answers[name][:1] for name in described["inputs"]}
    assert_close(model(feeds), answers["logits"][:1])
    assert not SHAPE_ARITHMETIC & set(model.operators)


def test_a_symbolic_size_draws_a_warning(home, export):
    path, options = written("gru_sequence", home, shape=[None, 5])
    (warning,) = export(path, portable=True, **options).manifest["warnings"]
    assert "--input obs=N,5" in warning
    assert export(path, **options).manifest["warnings"] == []
    sized = export(path, portable=True, input="obs=7,5", **options)
    assert sized.manifest["warnings"] == [] and "GRU" not in sized.operators
