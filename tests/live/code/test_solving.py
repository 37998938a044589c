"""A class that is named without its arguments gets them from the checkpoint, or they are asked for."""

import shlex

import jax
import pytest
import torch
from flax import serialization

import exporter
from tests.support import assert_close, command, rows
from tests.torch_models import answer, lively, saved


def model_class(signature, making, forward="self.net(x)", name="Net"):
    return (
        f"class {name}(nn.Module):\n    def __init__(self, {signature}):\n        super().__init__()\n"
        f"        {making}\n    def forward(self, x):\n        return {forward}"
    )


STACK = """
def stack(widths):
    pairs = [(nn.Linear(a, b), nn.ELU()) for a, b in zip(widths, widths[1:])]
    return nn.Sequential(*[layer for pair in pairs for layer in pair][:-1])
"""
LIMITED = ("self.net, self.limit = stack([n, 8, 2]), limit", "self.limit * self.net(x).tanh()")
X = rows(5, 6)


@pytest.mark.parametrize(
    ("signature", "making", "arguments"),
    [
        ("n, m, seed", "torch.manual_seed(seed); self.net = stack([n, 8, m])", "6, 3, 0"),
        ("n, m, hidden=64, p=0.5", "self.net = stack([n, hidden, hidden // 2, m])", "6, 3, 20"),
        ("n, hidden_sizes, m", "self.net = stack([n, *hidden_sizes, m])", "6, (9, 7, 7), 3"),
        ("n, m, sizes=(4,)", "self.net = stack([n, *sizes, m])", "6, 3, (9, 5)"),
        ("spec", "self.net = stack(spec)", "[6, 4, 4, 2]"),
        ("n, width, num_layers", "self.net = stack([n] + [width] * num_layers + [1])", "6, 5, 4"),
        ("obs_shape, device", "self.net = stack([obs_shape[0], 4]).to(device)", "(6,), 'cpu'"),
        ("a, b", "self.net = stack([a + b, 4])", "4, 2"),
        (
            "n, use_bn=False",
            "self.net = nn.Sequential(*[nn.BatchNorm1d(n)] * use_bn, nn.Linear(n, 2))",
            "6, True",
        ),
        ("cfg", "self.net = stack([cfg['inputs'], cfg['width'], 2])", "{'inputs': 6, 'width': 3}"),
        (
            "envs",
            "self.net = stack([envs.space.shape[0], envs.actions.n])",
            "N(space=N(shape=(6,)), actions=N(n=3))",
        ),
    ],
)
def test_arguments_come_from_the_shapes(signature, making, arguments, defined, home, export):
    names = defined("from argparse import Namespace as N", STACK, model_class(signature, making))
    module = lively(eval(f"Net({arguments})", names))
    assert_close(export(saved(module, home), model="model.py")(X), answer(module, X))


@pytest.mark.parametrize(
    ("signature", "making", "forward", "arguments", "asked"),
    [
        ("n, limit", *LIMITED, "6, 2.0", "limit"),
        (
            "n, squash",
            "self.net, self.s = stack([n, 2]), squash",
            "self.net(x).tanh() if self.s else x",
            "6, 0",
            "squash",
        ),
        ("n, v", "self.net, self.v = stack([n, 2]), v", "self.net(-x if self.v == 3 else x)", "6, 3", "v"),
        (
            "n, mode",
            "self.net, self.m = stack([n, 2]), mode",
            "self.net(-x if self.m == 'b' else x)",
            "6, 'b'",
            "mode",
        ),
        (
            "n, activation",
            "self.net = nn.Sequential(nn.Linear(n, 2), activation())",
            "self.net(x)",
            "6, nn.Tanh",
            "activation",
        ),
        ("a, b", "self.net, self.a = stack([a + b, 2]), a", "self.net(x.roll(self.a, 1))", "4, 2", "a"),
        (
            "d, nhead",
            "self.net = nn.TransformerEncoderLayer(d, nhead, 8, batch_first=True)",
            "self.net(x[:, None].repeat(1, 2, 1).cumsum(1))",
            "6, 2",
            "nhead",
        ),
    ],
)
def test_what_no_shape_shows_is_asked_for(
    signature, making, forward, arguments, asked, defined, home, refused
):
    module = eval(f"Net({arguments})", defined(STACK, model_class(signature, making, forward)))
    error = refused(saved(module, home), f"'{asked}'", model="model.py", input="obs=6")
    assert f"{asked}=VALUE" in error.command


def test_flags_that_show_only_together_are_asked_for(defined, home, refused):
    making = "self.net, self.both = nn.Linear(6, 2), use_a and use_b"
    code = model_class("use_a, use_b", making, "self.net(-x if self.both else x)")
    refused(saved(defined(code)["Net"](True, True), home), "'use_a' and 'use_b'", model="model.py")


def test_the_rest_is_solved_round_what_is_stated(defined, home, export):
    module = lively(defined(STACK, model_class("n, limit, p=0.1", *LIMITED))["Net"](6, 2.5))
    model = export(saved(module, home), model="model.py:Net(..., limit=2.5)")
    assert_close(model(X), answer(module, X))
    source = model.manifest["source"]
    assert (source["call"], source["defaults"]) == ("Net(n=6, limit=2.5)", ["p=0.1"])


def test_a_default_that_the_training_overrides_is_asked_for(defined, write, home, export, refused):
    module = lively(defined(STACK, model_class("n, limit=1.0", *LIMITED))["Net"](6))
    path = saved(module, home)
    write("from model import Net\nnet = Net(6, 1.0)", name="train.py")
    assert_close(export(path, model="model.py")(X), answer(module, X))
    write("from model import Net\nnet = Net(6, env.action_space.high[0])", name="train.py")
    refused(path, "'limit'", "The default of 'limit' is 1.0", model="model.py")


def test_a_function_that_the_training_overrides_is_asked_for(defined, write, home, refused):
    code = model_class(
        "gate=torch.relu", "self.net, self.gate = nn.Linear(6, 2), gate", "self.gate(self.net(x))"
    )
    path = saved(defined(code)["Net"](), home)
    write("from model import Net\nnet = Net(gate=torch.tanh)", name="train.py")
    assert "Net(..., gate=torch.tanh)" in refused(path, "'gate'", model="model.py").command


@pytest.mark.parametrize("key", ["cfg", "hyper_parameters"])
def test_a_saved_config_is_given_whole(key, defined, home, export, refused):
    making = "self.net, self.gain = stack([cfg.n, cfg['width'], 2]), cfg.gain"
    names = defined(STACK, model_class("cfg", making, "self.gain * self.net(x)"))
    layers = lively(names["stack"]([6, 3, 2]))
    state = {f"net.{name}": x for name, x in layers.state_dict().items()}
    path = saved({"model": state, key: {"n": 6, "gain": 2.0, "token": "private-text"}}, home)
    model = export(path, model="model.py")
    assert_close(model(X), 2 * answer(layers, X))
    assert "private-text" not in str(model.manifest)
    path = saved({"model": state, key: {"n": 6, "token": "private-text"}}, home)
    assert "private-text" not in str(refused(path, "'cfg.gain'", "gain=VALUE", model="model.py"))


def test_two_classes_that_fit_need_a_name(defined, home, export, refused):
    making = "self.net = stack([n, 2])"
    classes = model_class("n", making), model_class("n", making, "-self.net(x)", name="Other")
    module = lively(defined(STACK, *classes)["Other"](6))
    refused(saved(module, home), "'Net' and 'Other'", model="model.py")
    assert_close(export(saved(module, home), model="model.py:Other")(X), answer(module, X))


def test_a_constructor_that_trains_is_not_called(write, home, refused):
    write(STACK, model_class("n", "self.net = stack([n, 2]); torch.save(self.state_dict(), 'model.pt')"))
    refused(
        saved({"net.0.weight": torch.ones(2, 6), "net.0.bias": torch.ones(2)}, home),
        "torch.save()",
        model="model.py",
    )


@pytest.mark.parametrize("hidden", ["nn.tanh(nn.Dense(self.width)(x))", "x"])
def test_a_flax_module(hidden, defined, home, export):
    code = f"""
        from flax import linen as nn

        class Net(nn.Module):
            actions: int
            width: int = 64

            @nn.compact
            def __call__(self, x):
                return nn.Dense(self.actions)({hidden})
    """
    module = defined(code, header="")["Net"](3, 5)
    variables = module.init(jax.random.key(0), X)
    (home / "net.msgpack").write_bytes(serialization.to_bytes(variables))
    assert_close(export(home / "net.msgpack", model="model.py")(X), module.apply(variables, X))


def test_the_printed_command_works_as_it_stands(defined, write, home):
    module = lively(defined(STACK, model_class("n, limit", *LIMITED))["Net"](6, 2.5))
    write("from model import Net\nLIMIT = 2.5\nnet = Net(env.size, LIMIT)\nnet.learn()", name="train.py")
    with pytest.raises(exporter.RefusedError) as caught:
        exporter.export(saved(module, home).name, "net.onnx")
    words = shlex.split(caught.value.command)
    assert words[3:5] == ["--model", "model.py:Net(..., limit=2.5)"]
    assert "made as Net(n=6, limit=2.5)" in command(*words[1:]).stdout


CONVOLUTION = "nn.Conv2d(2, 3, 4, 4), nn.Flatten(), nn.Linear(3 * 7 * 7, 2)"


@pytest.mark.parametrize(
    ("layers", "forward", "nearby", "row"),
    [
        (CONVOLUTION, "self.net(x)", "", [2, 28, 28]),
        (CONVOLUTION, "self.net(x)", "resize(image, (30, 30))", [2, 30, 30]),
        (CONVOLUTION, "self.net(x.permute(0, 3, 1, 2))", "", [28, 28, 2]),
        ("nn.Conv2d(2, 3, 3)", "self.net(x).mean((2, 3))", "", [2, "obs_2", "obs_3"]),
        ("nn.LSTM(3, 4, batch_first=True)", "self.net(x)[0][:, -1]", "", ["obs_1", 3]),
        ("nn.Embedding(9, 4)", "self.net(x).mean(1)", "", ["obs_1"]),
    ],
)
def test_the_layers_and_the_code_settle_the_input(layers, forward, nearby, row, defined, write, home, export):
    module = lively(defined(model_class("", f"self.net = nn.Sequential({layers})", forward))["Net"]())
    write(nearby, name="data.py")
    model = export(saved(module, home), model="model.py")
    assert model.inputs == {"obs": ["batch", *row]}
    x = rows(3, *(size if isinstance(size, int) else 11 for size in row))
    x = abs(x).astype("int64") if "Embedding" in layers else x
    assert_close(model(x), answer(module, x))


def test_inputs_that_are_only_joined_are_not_settled(defined, home, export, refused):
    code = """
        class Critic(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.out = {first}, nn.Linear(7, 1)

            def forward(self, state, action):
                return self.out(torch.cat([self.first(state), action], 1))
    """
    module = defined(code.format(first="nn.Linear(3, 5)"))["Critic"]()
    assert export(saved(module, home), model="model.py").inputs == {
        "state": ["batch", 3],
        "action": ["batch", 2],
    }
    module = defined(code.format(first="nn.Identity()"))["Critic"]()
    refused(saved(module, home), "--input state=SHAPE", model="model.py")


def test_a_row_that_runs_only_by_broadcasting_is_not_taken_for_the_input(defined, home, export):
    making = "self.net, self.places = nn.Linear(3, 4), nn.Parameter(torch.zeros(1, 5, 4))"
    module = lively(defined(model_class("", making, "(self.net(x) + self.places).tanh().mean(1)"))["Net"]())
    x = rows(2, 5, 3)
    assert_close(export(saved(module, home), model="model.py")(x), answer(module, x))


def test_noise_and_a_label(defined, home, export):
    making = "self.net, self.table = nn.Linear(7, 2), nn.Embedding(10, 3)"
    code = model_class("", making, "self.net(torch.cat([x, self.table(y)], 1))").replace(
        "self, x", "self, x, y"
    )
    model = export(saved(defined(code)["Net"](), home), model="model.py")
    assert model.inputs == {"x": ["batch", 4], "y": ["batch"]}


def test_a_batch_that_the_code_fixes(defined, home, export):
    module = lively(
        defined(model_class("", "self.net = nn.Linear(6, 2)", "self.net(x.view(5, -1))"))["Net"]()
    )
    assert_close(
        export(saved(module, home), model="model.py", input="obs=6", batch_size=5)(X), answer(module, X)
    )
