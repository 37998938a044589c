import flax.linen as linen
import keras
import torch
import yaml
from torch import nn

import exporter
from tests import flax_models, keras_models
from tests.support import assert_close, rows
from tests.torch_models import Custom, saved


def drafted(path):
    assert exporter.inspect(path, write_spec=path.with_name("draft.yaml"))["problem"]
    return yaml.safe_load(path.with_name("draft.yaml").read_text())


def test_sorted_names_are_put_in_running_order(home):
    def network(x):
        x = linen.LayerNorm(name="b_norm")(linen.Conv(4, (3, 3), name="z_stem")(x))
        x = linen.Conv(6, (3, 3), name="m_middle")(x).reshape(len(x), -1)
        return linen.Dense(2, name="a_scores")(linen.Dense(9, name="k_hidden")(x))

    variables = flax_models.initialised(flax_models.Compact(network), rows(1, 5, 5, 3))
    spec = drafted(flax_models.saved(variables, home))
    order = [layer.get("weights", layer["op"]) for layer in spec["layers"]]
    assert order == ["z_stem", "b_norm", "m_middle", "flatten", "k_hidden", "a_scores"]
    assert spec["inputs"] == {"obs": ["batch", "FILL_IN", "FILL_IN", 3]}
    assert spec["version"] == 3


def test_the_input_is_not_sized_by_a_layer_behind_an_unknown_one(home):
    module = Custom(None, lstm=nn.LSTM(5, 6, bidirectional=True), out=nn.Linear(12, 3))
    assert drafted(saved(module, home))["inputs"] == {"obs": ["batch", "FILL_IN"]}


def test_no_layer_or_loose_tensor_is_left_out(home):
    module = Custom(
        None,
        position=nn.Parameter(torch.zeros(4, 8)),
        fc=nn.Linear(5, 8),
        gn=nn.GroupNorm(2, 8),
        rnn=nn.RNN(8, 8),
        out=nn.Linear(8, 3),
    )
    ops = {layer["weights"]: layer["op"] for layer in drafted(saved(module, home))["layers"]}
    assert ops == {"position": "FILL_IN", "fc": "dense", "gn": "FILL_IN", "rnn": "FILL_IN", "out": "dense"}


def test_a_draft_cannot_be_exported_unedited(home, refused):
    module = Custom(lambda self, x: self.fc(x) - self.fc(x).mean(0), fc=nn.Linear(5, 3))
    torch.jit.trace(module, torch.ones(2, 5)).save(home / "model.pt")
    assert [layer["op"] for layer in drafted(home / "model.pt")["layers"]] == ["dense", "FILL_IN"]
    refused(home / "model.pt", "FILL_IN", spec=home / "draft.yaml")


def test_a_keras_config_fills_in_what_it_records(home, export):
    model = keras_models.sequential(
        (9, 9, 2),
        keras.layers.Conv2D(3, 3, strides=2, padding="same", activation="elu"),
        keras.layers.Lambda(lambda x: 2 * x),
        keras.layers.MaxPooling2D(2),
        keras.layers.Flatten(),
        keras.layers.Dense(2),
    )
    path = keras_models.saved(model, home, "m.keras")
    spec = drafted(path)
    assert [layer["op"] for layer in spec["layers"]] == ["conv", "FILL_IN", "max_pool", "flatten", "dense"]
    spec["layers"][1] = {"op": "scale", "factor": 2}
    (home / "spec.yaml").write_text(yaml.safe_dump(spec))
    x = rows(3, 9, 9, 2)
    assert_close(export(path, spec=home / "spec.yaml")(x), model(x))
