import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import Custom, assert_same, lively, mlp, saved

GOOD = """\
version: 3
inputs: {obs: [batch, 5]}
layers:
  - {name: stem, op: dense, weights: 0, activation: relu}
  - {name: inner, op: dense, weights: "2"}
  - {op: add, from: [stem, inner]}
  - {name: logits, op: dense, weights: "4"}
outputs: [logits]
"""


def written(folder, text):
    (folder / "spec.yaml").write_text(text)
    return folder / "spec.yaml"


def test_residual_network(home, export):
    module = mlp(5, 8, 8, 3)
    model = export(saved(module, home), spec=written(home, GOOD), strict=True)
    assert_same(model, lambda x: module[4](module[:2](x) + module[:3](x)))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("op: add", "op: addd", ["layers[2].op", "Did you mean 'add'"]),
        ("op: add", "op: ReLU", ["`activation: ReLU`"]),
        ("op: add", "op: Linear", ["`op: dense`"]),
        ("op: add", "op: InstanceNorm2d", ["`op: group_norm`"]),
        ("op: add", "op: null", ["layers[2].op", "expected `str`"]),
        ("op: add", "op: sqrt", ["layers[2]", "at most 1"]),
        ("op: add", "op: fold", ["no op 'fold'"]),
        ("op: add", "op: concat, axis: 2", ["layers[2]", "no axis 2"]),
        ("op: add", "op: concat, axis: last", ["layers[2].axis", "expected `int`"]),
        ("op: add, from: [stem, inner]", "op: reshape, shape: [batch, width]", ["layers[2]", "'width'"]),
        ("[batch, 5]", "[5]", ["inputs.obs", "[batch, 5]"]),
        ("[batch, 5]", "[batch, 2 * n]", ["'2 * n'", "a name"]),
        ("version: 3\n", "", ["version: 3"]),
        ("outputs:", "conditions: [batch]\noutputs:", ["conditions", "does not compare"]),
        ("op: add", "op: l2_norm", ["no op 'l2_norm'. Compose it", "--model"]),
        ("activation: relu", "activaton: relu", ["layers[0]", "Did you mean 'activation'"]),
        ("activation: relu", "activation: rleu", ["layers[0]", "Did you mean 'relu'"]),
        ("[stem, inner]", "[stem, iner]", ["layers[2]", "Did you mean 'inner'"]),
        ('"4"', '"44"', ["layers[3]", "Did you mean '4'"]),
        ("batch, 5", "batch, 6", ["layers[0]", "takes [..., 5] but is given [batch, 6]"]),
        ("name: inner", "name: stem", ["layers[1]", "already taken"]),
        ("outputs: [logits]", "outputs: [logit]", ["outputs", "Did you mean 'logits'"]),
        ("outputs:", "output:", ["Did you mean 'outputs'"]),
        ('weights: "2"', 'weights: "0", from: obs', ["does not use", "2/weight", "unused"]),
        ("outputs: [logits]", "unused: [nothing]", ["unused", "nothing"]),
        ("version: 3", "version: 99", ["newer", "Upgrade"]),
        (', weights: "2"', "", ["layers[1]", "weights"]),
    ],
)
def test_mistakes_get_a_place_and_a_suggestion(old, new, words, home, refused):
    refused(saved(mlp(5, 8, 8, 3), home), *words, spec=written(home, GOOD.replace(old, new)))


def test_indices_need_no_quotes(home, export):
    module = mlp(5, 3)
    path = saved([*module.state_dict().values(), torch.ones(2)], home)
    layers = "[{op: dense, weights: {weight: 0, bias: 1}, layout: out_in}]"
    assert_same(
        export(path, spec=written(home, f"inputs: {{obs: [5]}}\nlayers: {layers}\nunused: [2]")), module
    )


def test_logits_and_value_from_one_bias(home, export):
    module = Custom(None, bias=nn.Parameter(torch.zeros(1)), dummy=nn.Linear(1, 1))
    layers = "[{name: logits, op: constant, weights: bias, size: 2}, {name: value, op: mean}]"
    spec = written(home, f"inputs: {{obs: [4]}}\nlayers: {layers}\noutputs: [logits, value]\nunused: [dummy]")
    results = export(saved(module, home), spec=spec).run(rows(3, 4))
    assert_close(results["logits"], module.bias.expand(3, 2))
    assert_close(results["value"], module.bias.expand(3, 1))


def test_tensors_of_any_name(home, export, refused):
    w, b, mean, x = rows(5, 3), rows(3), rows(5, seed=2), rows(7, 5, seed=1)
    np.savez(home / "raw.npz", W1=w, b1=b, centre=mean)
    refused(home / "raw.npz", "W1", "--spec")
    layers = (
        "[{op: scale, mean: centre, factor: 1e-1}, {op: dense, weights: {weight: W1, bias: b1}}, "
        "{name: action, op: argmax}]"
    )
    model = export(
        home / "raw.npz", spec=written(home, f"inputs: {{obs: [5]}}\nlayers: {layers}\noutputs: [action]")
    )
    assert (model(x) == ((x - mean) / 10 @ w + b).argmax(1)).all()


def test_conv_state_dict_gets_a_draft_to_fill_in(home, export, refused):
    module = lively(nn.Sequential(nn.Conv2d(2, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)))
    path, spec = saved(module, home), home / "draft.yaml"
    refused(path, "stride", "padding", "max_pool", "--write-spec")
    assert "stride" in exporter.inspect(path, write_spec=spec)["problem"]
    refused(path, "FILL_IN", "inputs.obs", spec=spec)
    text = spec.read_text().replace("stride: FILL_IN", "stride: 2").replace("padding: FILL_IN", "padding: 0")
    spec.write_text(text.replace("activation: FILL_IN", "activation: relu").replace("FILL_IN", "7"))
    assert_same(export(path, spec=spec), module)
