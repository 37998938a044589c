"""What exports on a guess, what stops it, and the command that a refusal ends with."""

import importlib.util
import json
import shlex
import textwrap

import keras
import numpy as np
import pytest
import torch
from torch import nn

import exporter
from exporter.cli.main import main
from tests import flax_models
from tests.support import Model, assert_close, rows

HEADER = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n"
LAYERS = "self.fc1, self.fc2, self.fc3 = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 2)"
CHAIN = "self.fc3(F.relu(self.fc2(F.relu(self.fc1(x)))))"
LISTED = "self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in ((4, 8), (8, 6), (6, 2)))"
FILLED = """\
layers = []
for a, b in ((4, 8), (8, 6)):
    layers += [nn.Linear(a, b), nn.{}(), nn.Dropout()]
self.net = nn.Sequential(*layers, nn.Linear(6, 2))"""


def code(constructor, forward, name="Net", parameters=""):
    body = [textwrap.indent(text, " " * 8) for text in (constructor, forward)]
    return (
        f"class {name}(nn.Module):\n    def __init__(self{parameters}):\n        super().__init__()\n"
        f"{body[0]}\n\n    def forward(self, x):\n{body[1]}\n"
    )


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("made", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def trained(home, text, where="model.py", *arguments):
    net = written(home / where, HEADER + text).Net(*arguments).eval()
    torch.save(net.state_dict(), home / "best.pt")
    return net, home / "best.pt"


def test_a_class_that_calls_its_instance_otherwise(home, export, refused):
    _, path = trained(home, code(LAYERS, f"return torch.tanh({CHAIN})").replace("self", "s"))
    refused(path, "Net", "tanh")
    net, path = trained(home, code(LAYERS, f"return {CHAIN}").replace("self", "this"))
    assert_close(export(path)(rows(3, 4)), net(torch.tensor(rows(3, 4))).detach())


def last_line(error):
    return shlex.split(str(error).rpartition("\n")[2])


@pytest.mark.parametrize(
    ("constructor", "forward"),
    [
        (LAYERS, f"return {CHAIN}"),
        (
            LAYERS,
            "x = self.fc1(x.view(x.size(0), -1).float()).relu()\nreturn self.fc3(torch.relu(self.fc2(x)))",
        ),
        (
            f"{LAYERS}\nself.relu, self.drop = nn.ReLU(inplace=True), nn.Dropout(0.3)",
            "for fc in (self.fc1, self.fc2):\n    x = self.drop(self.relu(fc(x)))\nreturn self.fc3(x)",
        ),
        (LAYERS, f"if isinstance(x, np.ndarray):\n    x = torch.tensor(x)\nreturn {CHAIN}"),
        (LAYERS, f"if self.training:\n    x = x + torch.randn_like(x)\nreturn {CHAIN}"),
        (LISTED, "for layer in self.layers[:-1]:\n    x = F.relu(layer(x))\nreturn self.layers[-1](x)"),
        (
            LISTED,
            "for i, layer in enumerate(self.layers):\n    x = layer(x)\n"
            "    if i < len(self.layers) - 1:\n        x = F.relu(x)\nreturn x",
        ),
        (
            "self.net = nn.Sequential(nn.Flatten(), nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))",
            "return self.net(x)",
        ),
        (FILLED.format("ReLU"), "return self.net(x)"),
        (
            "self.fc, self.pi, self.v = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 1)",
            "x = F.relu(self.fc(x))\nreturn self.pi(x), self.v(x).squeeze(-1)",
        ),
    ],
)
def test_a_class_that_only_chains_its_layers_lets_the_guess_pass(home, export, constructor, forward):
    net, path = trained(home, code(constructor, forward))
    model, x = export(path), rows(5, 4, scale=3)
    answer = net(torch.tensor(x))
    assert_close(model(x), answer[0] if isinstance(answer, tuple) else answer)
    assert model.manifest["evidence"] == "guessed"


@pytest.mark.parametrize(
    ("constructor", "forward", "words"),
    [
        (LAYERS, f"return torch.tanh({CHAIN})", "calls tanh"),
        (LAYERS, f"return F.softmax({CHAIN}, dim=-1)", "calls softmax"),
        (LAYERS, f"return 2 * {CHAIN}", "computes"),
        (LAYERS, f"return {CHAIN}.clamp(-1, 1)", "calls clamp"),
        (LAYERS, f"y = {CHAIN}\ny.tanh_()\nreturn y", "calls tanh"),
        (LAYERS, f"y = {CHAIN}\ny[:, 0] = 0\nreturn y", "writes into"),
        (LAYERS, f"x = x / 255\nreturn {CHAIN}", "x / 255"),
        (
            LAYERS,
            f"return {CHAIN.replace('F.relu(self.fc1(x))', 'F.leaky_relu(self.fc1(x), 0.2)')}",
            "leaky_relu:0.2",
        ),
        (LAYERS, "return self.fc3(self.fc2(F.relu(self.fc1(x))))", "has no relu"),
        (LAYERS, "h = F.relu(self.fc1(x))\nreturn self.fc3(h + F.relu(self.fc2(h)))", "computes"),
        (
            f"{LAYERS}\nself.squash = True",
            f"y = {CHAIN}\nif self.squash:\n    y = y.tanh()\nreturn y",
            "tanh",
        ),
        (
            f"{LAYERS}\nself.n = nn.LayerNorm(4, elementwise_affine=False)",
            f"x = self.n(x)\nreturn {CHAIN}",
            "LayerNorm",
        ),
        (LISTED, "for layer in self.layers:\n    x = F.relu(layer(x))\nreturn x", "calls relu"),
        (FILLED.format("ELU"), "return self.net(x)", "calls elu"),
    ],
)
def test_a_class_that_does_more_stops_it_and_the_command_works(
    home, refused, monkeypatch, constructor, forward, words
):
    net, path = trained(home, code(constructor, forward))
    monkeypatch.chdir(home)
    command = last_line(refused(path, "the class Net in model.py", words, "network: obs[4]", "--guess"))
    assert command[:5] == ["ckpt2onnx", "--checkpoint", str(path), "--model", "model.py:Net"]
    if "calls" in words:
        assert main(command[1:]) == 0
        assert_close(Model(command[-1])(rows(5, 4, scale=3)), net(torch.tensor(rows(5, 4, scale=3))))


def test_activations_that_are_stated_are_held_against_the_class(home, export, refused):
    net, path = trained(home, code(LAYERS, f"return {CHAIN.replace('F.relu', 'F.elu')}.tanh()"))
    refused(path, "calls elu", activation="relu")
    refused(path, "calls tanh", activation="elu")
    assert_close(export(path, activation="elu,elu,tanh")(rows(3, 4)), net(torch.tensor(rows(3, 4))))
    assert "calls elu" in " ".join(export(path, guess=True).manifest["warnings"])


def test_an_activation_from_a_setting_must_be_stated(home, export, refused):
    text = code(
        f"{LAYERS}\nself.f = f", f"return {CHAIN.replace('F.relu', 'self.f')}", parameters=", f, *, k"
    )
    net = written(home / "model.py", HEADER + text).Net(torch.tanh, k=1)
    torch.save(net.state_dict(), home / "best.pt")
    assert last_line(refused(home / "best.pt", "a setting chooses"))[4].endswith("model.py:Net")
    refused(home / "best.pt", "a trial value for 'f'", model=str(home / "model.py"))
    assert_close(export(home / "best.pt", activation="tanh")(rows(3, 4)), net(torch.tensor(rows(3, 4))))


TWO_HEADS = """\
import keras

class Net(keras.Model):
    def __init__(self, squash=True):
        super().__init__()
        self.hidden = keras.layers.Dense(8, activation="relu")
        if squash:
            self.head = keras.layers.Dense(2, activation="tanh")
        else:
            self.head = keras.layers.Dense(2)

    def call(self, x):
        return self.head(self.hidden(x))
"""


def test_a_layer_that_is_made_in_two_ways_stops_it(home, refused):
    net = written(home / "model.py", TWO_HEADS).Net()
    net(rows(1, 4))
    net.save_weights(home / "best.weights.h5")
    refused(home / "best.weights.h5", "'head'", "--model")


def test_samples_lift_the_class(home, export):
    net, path = trained(home, code(LAYERS, f"return torch.tanh({CHAIN})"))
    np.savez(home / "s.npz", obs=rows(32, 4), logits=net(torch.tensor(rows(32, 4))).detach())
    assert export(path, expect=home / "s.npz").manifest["evidence"] == "samples"


def test_where_classes_are_looked_for(tmp_path, export, refused):
    home = tmp_path / "project" / "runs" / "a"
    _, path = trained(home, text := code(LAYERS, f"return torch.tanh({CHAIN})"), "../../src/nets/actor.py")
    export(path)
    (tmp_path / "project" / ".git").mkdir()
    refused(path, "actor.py")
    (tmp_path / "project" / "src" / "pyvenv.cfg").touch()
    export(path)
    (home.parent / "old.py").write_text(f"print 'Python 2'\n{text}raise SystemExit\n")
    refused(path, "old.py")
    (home.parent / "old.py").unlink()
    cells = [{"cell_type": "code", "source": ["%matplotlib inline\n", "!pip list\n", *text.splitlines(True)]}]
    (home / "train.ipynb").write_text(json.dumps({"cells": cells}))
    refused(path, "train.ipynb")


def test_a_class_of_other_sizes_or_with_more_layers_is_another_model(home, export):
    critic = code(LAYERS.replace("8, 2", "8, 1"), f"return {CHAIN}.sigmoid()", "Critic")
    deeper = code(f"{LAYERS}\nself.fc4 = nn.Linear(2, 2)", f"return self.fc4({CHAIN})", "Deeper")
    export(trained(home, critic + deeper + code(LAYERS, f"return {CHAIN}"))[1])


def test_of_several_classes_only_a_name_chooses(home, refused):
    _, path = trained(home, code(LAYERS, f"return {CHAIN}.tanh()", "Actor") + code(LAYERS, f"return {CHAIN}"))
    assert "FILE.py:EXPRESSION" in last_line(refused(path, "class Actor", "class Net"))
    assert last_line(refused(path.rename(home / "actor.pt")))[4].endswith("model.py:Actor")


TANH = "nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)"


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        (f"model = nn.Sequential({TANH})", ""),
        (f"parts = [{TANH}]\nmodel = nn.Sequential(*parts)", ""),
        (f"def mlp():\n    parts = [{TANH}]\n    return nn.Sequential(*parts)\nmodel = mlp()", ""),
        (
            f"class N(nn.Sequential):\n  def __init__(self): super().__init__({TANH})\nmodel = N()",
            "",
        ),
        (
            code(f"self.renamed = nn.Sequential({TANH})", "return self.renamed(x)") + "model = Net().renamed",
            "net.",
        ),
    ],
)
def test_a_sequential_that_no_name_leads_to(home, export, refused, text, prefix):
    net = written(home / "train.py", HEADER + text).model
    torch.save(net.state_dict(prefix=prefix), home / "m.pt")
    refused(home / "m.pt", "train.py", "calls tanh")
    assert_close(export(home / "m.pt", activation="tanh")(rows(3, 4)), net(torch.tensor(rows(3, 4))))


def test_the_forward_round_a_renamed_sequential_counts(home, refused):
    text = code(f"self.renamed = nn.Sequential({TANH})", "return x[:, :2] + self.renamed(x)")
    torch.save(
        written(home / "model.py", HEADER + text).Net().renamed.state_dict(prefix="net."), home / "m.pt"
    )
    assert "--activation" not in last_line(refused(home / "m.pt", "computes", activation="tanh"))


def test_a_library_that_is_given_an_activation(home, export, refused):
    (home / "train.py").write_text("from library import FeedForward\nnet = FeedForward(4, 2, func=nn.Tanh)")
    torch.save(eval(f"nn.Sequential({TANH})").state_dict(prefix="solver.model."), home / "m.pt")
    refused(home / "m.pt", "FeedForward in train.py", "is given tanh")
    export(home / "m.pt", activation="tanh")


def test_an_unrelated_class_is_no_sign(home, export):
    (home / "other.py").write_text(code(LAYERS, f"return {CHAIN}.tanh()"))
    torch.save(eval(f"nn.Sequential({TANH})").state_dict(prefix="net."), home / "m.pt")
    export(home / "m.pt")


def test_the_command_has_the_literals_that_no_shape_shows(home, refused):
    layers = "self.fc1, self.fc2 = nn.Linear(n, width), nn.Linear(width, m)"
    text = code(layers, "return self.fc2(self.fc1(x).tanh())", parameters=", n, limit, width=64, m=2")
    path = trained(home, text + "Net(4, 2.0, width=8)\n", "model.py", 4, 2.0, 8)[1]
    assert last_line(refused(path))[4].endswith("model.py:Net(..., limit=2.0)")


def test_for_a_class_inside_a_function_the_command_has_its_activations(home, refused):
    text = code(LAYERS, f"return {CHAIN.replace('F.relu', 'F.silu')}.sigmoid()")
    net, path = trained(home, text)
    (home / "model.py").write_text(f"def main():\n{textwrap.indent(text, '    ')}")
    command = last_line(refused(path))
    assert (command[3:5], main(command[1:])) == (["--activation", "silu,silu,sigmoid"], 0)
    assert_close(Model(command[-1])(rows(3, 4)), net(torch.tensor(rows(3, 4))))


def test_the_json_that_keras_wrote_beside_its_weights(home, refused):
    built = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(3, "softmax")]
    )
    built.save_weights(home / "m.weights.h5")
    (home / "architecture.json").write_text(built.to_json())
    command = last_line(refused(home / "m.weights.h5", "architecture.json", "calls softmax"))
    assert main(command[1:]) == 0
    assert_close(Model(command[-1])(rows(3, 4)), built(rows(3, 4)))


@pytest.mark.parametrize(("end", "passes"), [("x", True), ("nn.tanh(x)", False)])
def test_a_compact_flax_module(home, export, refused, end, passes):
    (home / "model.py").write_text(
        "import flax.linen as nn\n\nclass Net(nn.Module):\n    widths: tuple\n\n    @nn.compact\n"
        "    def __call__(self, x):\n        for n in self.widths:\n            x = nn.relu(nn.Dense(n)(x))\n"
        f"        x = nn.Dense(2)(x)\n        return {end}\n"
    )
    path = flax_models.saved(flax_models.initialised(flax_models.Mlp((8, 6, 2)), rows(1, 4)), home)
    if passes:
        assert export(path).operators == ["Gemm", "Relu", "Gemm", "Relu", "Gemm"]
    else:
        assert last_line(refused(path, "calls tanh"))[4].endswith("model.py:Net")


@pytest.mark.parametrize(("end", "passes"), [("linear", True), ("softmax", False)])
def test_a_function_that_builds_a_keras_model(home, export, refused, end, passes):
    built = written(
        home / "train.py",
        "from keras import Input, Sequential\nfrom keras.layers import Dense\n\ndef build():\n"
        f"    return Sequential([Input((4,)), Dense(8, activation='relu'), Dense(3, '{end}')])\n",
    ).build()
    built.save_weights(path := home / "m.weights.h5")
    if passes:
        assert_close(export(path)(rows(3, 4)), built(rows(3, 4)))
    else:
        assert last_line(refused(path, "calls softmax"))[4].endswith("train.py:build")


def chain(*more, outputs=2, **modules):
    return nn.ModuleDict(
        {"fc1": nn.Linear(4, 8), **modules, "fc2": nn.Linear(8, outputs), **dict(more)}
    ).state_dict()


@pytest.mark.parametrize(
    ("name", "saved", "words"),
    [
        ("m.pt", chain(sigmoid=nn.Sigmoid()), "named 'sigmoid'"),
        ("m.pt", chain(("squash", nn.Tanh())), "'squash' comes after"),
        ("m.pt", chain(("relu2", nn.ReLU()), relu1=nn.ReLU()), "'relu2' comes after"),
        ("m.pt", chain() | {"log_std": torch.zeros(2)}, "saves 'log_std'"),
        ("m.pt", {"model": chain(), "max_action": 2.0}, "saves 'max_action'"),
        ("m.pt", chain(outputs=1), "single output"),
        ("TD3_walker.pt", chain(), "says TD3"),
        ("ddpg/best.pt", chain(), "says DDPG"),
    ],
)
def test_signs_in_the_file_stop_it_until_the_activations_are_named(home, export, refused, name, saved, words):
    (path := home / name).parent.mkdir(exist_ok=True)
    torch.save(saved, path)
    assert last_line(refused(path, words))[3:5] == ["--activation", "HIDDEN,FINAL"]
    assert export(path, activation="relu,tanh").operators == ["Gemm", "Relu", "Gemm", "Tanh"]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("isaac.pt", chain(("relu", nn.ReLU()), ("dropout", nn.Dropout()))),
        ("m.pt", {"model": chain(), "scaler": {"scale": 65536.0}, "reward_scale": 0.1}),
    ],
)
def test_what_is_no_sign(home, export, name, saved):
    torch.save(saved, home / name)
    assert export(home / name).operators == ["Gemm", "Relu", "Gemm"]


def test_any_other_network_needs_guess(home, export, refused):
    towers = {
        x: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, n))
        for x, n in (("actor", 3), ("critic", 1))
    }
    for saved in (chain(norm=nn.LayerNorm(8)), nn.ModuleDict(towers).state_dict()):
        torch.save(saved, home / "m.pt")
        refused(home / "m.pt", "--guess", activation="tanh")
        assert export(home / "m.pt", guess=True).manifest["evidence"] == "guessed"
        refused(home / "m.pt", "--require recorded", guess=True, strict=True)
        assert exporter.inspect(home / "m.pt")["needs_guess"]


def test_the_command_keeps_the_other_flags_and_a_live_source_gets_keywords(home, refused):
    torch.save(chain(outputs=1), path := home / "my model.pt")
    options = {"opset": 15, "keep_names": False, "rename": {"obs": "x"}, "checksums": True}
    command = last_line(refused(path, **options))
    assert command[2:-4] == [
        str(path),
        "--rename",
        "obs=x",
        "--opset",
        "15",
        "--no-keep-names",
        "--checksums",
    ]
    assert str(refused(chain(outputs=1))).endswith("activation='HIDDEN,FINAL'")


def test_batch_follows_the_same_rule(home, capsys):
    torch.save(chain(outputs=1), home / "m.pt")
    command = ["batch", str(home / "m.pt"), "--output-dir", str(home / "out"), "--jobs", "1"]
    assert main(command) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("ckpt2onnx batch ")
    assert main([*command, "--guess"]) == 0


def test_weak_samples_settle_nothing(home, refused):
    net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    torch.save(net.state_dict(), home / "m.pt")
    np.savez(home / "s.npz", obs=rows(1, 4), logits=net(torch.tensor(rows(1, 4))).detach())
    refused(home / "m.pt", "prove nothing", "--guess", expect=home / "s.npz")


def test_flax_gelu_is_the_approximation(home, export, refused):
    path = flax_models.saved(flax_models.initialised(flax_models.Mlp((8, 2)), rows(1, 4)), home)
    refused(path, "gelu_tanh", activation="gelu")
    export(path, activation="gelu_tanh")


@pytest.mark.parametrize("options", [{"strict": "false"}, {"portable": "no"}, {"weights": 3}])
def test_a_value_of_the_wrong_type_is_refused(refused, options):
    refused("m.pt", f"--{next(iter(options))}", "takes", **options)
