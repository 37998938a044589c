"""A trace holds for certain settings, ties and code. Its spec fits a later checkpoint, or refuses it."""

import json
import runpy
import sys
import textwrap
import types

import equinox as eqx
import flax
import jax
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import exporter
from tests.support import assert_close, rows

X = rows(5, 4, scale=2)
ACTOR = """
    class Net(nn.Module):
        def __init__(self, max_action=1.0, lr=0.1, hidden_size=8):
            super().__init__()
            self.fc, self.out, self.limit = nn.Linear(4, hidden_size), nn.Linear(hidden_size, 2), max_action

        def forward(self, x):
            return self.limit * self.out(self.fc(x).relu()).tanh()

    def build():
        return Net()
"""


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def define(home, code):
    (home / "model.py").write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(code))
    return runpy.run_path(home / "model.py")["Net"]


def save(net, name, **beside):
    torch.save({"model": net.state_dict(), **beside}, name)
    return name


def answer(net):
    return net.eval()(torch.tensor(X))


def write_spec(checkpoint, model="model.py:Net()", **options):
    exporter.inspect(checkpoint, model=model, write_spec="s.yaml", **options)
    return "s.yaml"


@pytest.mark.parametrize("expression", ["Net()", "Net(3.0)", "build()"])
def test_arguments_are_held_against_the_saved_ones(home, export, refused, expression):
    net = define(home, ACTOR)(2.0)
    path = save(net, "a.pt", hparams={"max_action": 2.0, "lr": 0.5, "hidden_size": 64})
    refused(path, "max_action is 2.0 where", model=f"model.py:{expression}")
    assert_close(export(path, model="model.py:Net(2)")(X), answer(net))


def taking(parameters, constructor, forward):
    return f"""
        class Net(nn.Module):
            def __init__(self, {parameters}):
                super().__init__()
                self.fc = nn.Linear(4, 3)
                {constructor}

            def forward(self, x):
                return {forward}
        """


@pytest.mark.parametrize(
    ("code", "name", "other"),
    [
        (taking("momentum=0.9", "self.m = momentum", "self.fc(x) * self.m"), "momentum", 0.5),
        (taking("clip=None", "self.c = clip", "self.fc(x).clamp(max=self.c or 9)"), "clip", 0.5),
        (taking("activation=nn.ReLU", "self.f = activation()", "self.f(self.fc(x))"), "activation", nn.Tanh),
        (taking("**given", "self.m = given.get('limit', 1)", "self.fc(x) * self.m"), "limit", 2.0),
        (taking("limit=1.0", "self.m = limit", "self.fc(x) * self.m"), "limit", [2.0, 2.0, 2.0]),
        (
            taking("mode='max'", "self.mode = mode", "-self.fc(x) if self.mode == 'min' else self.fc(x)"),
            "mode",
            "min",
        ),
        (
            taking(
                "kernel_size=3",
                "self.pool = nn.MaxPool1d(kernel_size, 1, kernel_size // 2)",
                "self.pool(self.fc(x))",
            ),
            "kernel_size",
            1,
        ),
    ],
)
def test_a_setting_counts_if_the_forward_depends_on_it(home, refused, code, name, other):
    net = define(home, code)
    later = save(net(), "b.pt", settings={name: other})
    refused(later, f"{name} is", model="model.py:Net()")
    refused(later, f"'{name}' is", spec=write_spec(save(net(), "a.pt")))


def test_what_the_forward_does_not_depend_on_may_differ(home, export):
    net = define(
        home, taking("gamma=0.9, log='a/b'", "self.gamma, self.step, self.log = gamma, 0, log", "self.fc(x)")
    )
    spec = write_spec(save(net(), "a.pt", step=100, args={"gamma": 0.5, "log": "c/d"}))
    later = net()
    assert_close(
        export(save(later, "b.pt", step=200, args={"gamma": 0.1, "log": ""}), spec=spec)(X), answer(later)
    )


def test_no_config_says_that_a_saved_value_is_anothers(home, export, refused):
    net = define(home, taking("eps=1e-2", "self.norm = nn.LayerNorm(3, eps)", "self.norm(self.fc(x))"))()
    path = save(net, "a.pt", args={"eps": 1e-8})
    refused(path, "--no-config", model="model.py:Net()")
    assert_close(export(path, model="model.py:Net()", no_config=True, require="model")(X), answer(net))


def test_a_spec_holds_no_path_and_no_token(home, refused):
    net = define(home, taking("token", "self.gain = len(token)", "self.fc(x) * self.gain"))
    spec = write_spec(save(net("s3cret"), "a.pt", hparams={"token": "s3cret"}), "model.py:Net")
    assert "s3cret" not in (home / spec).read_text()
    refused(save(net("other"), "b.pt", hparams={"token": "other"}), "'token'", spec=spec)


def test_a_trace_does_not_overrule_the_forward_that_a_file_records(home, export, refused):
    net = define(home, ACTOR)
    for name, limit in (("a.pt2", 1.0), ("b.pt2", 4.0)):
        torch.export.save(torch.export.export(net(limit).eval(), (torch.ones(2, 4),)), name)
    spec = write_spec("a.pt2")
    export("a.pt2", spec=spec, strict=True)
    refused("b.pt2", "another forward", spec=spec)
    refused("b.pt2", "another forward", model="model.py:Net()")


def test_a_pickled_modules_attributes_are_saved_settings(home, export, refused, monkeypatch):
    net = define(home, taking("gain=1.0", "self.gain = gain", "self.fc(x) * self.gain"))
    spec = write_spec(save(net(), "a.pt"))
    monkeypatch.setitem(sys.modules, net.__module__, types.SimpleNamespace(Net=net))
    torch.save(trained := net(4.0), "whole.pt")
    refused("whole.pt", "gain is 4.0", model="model.py:Net()")
    refused("whole.pt", "'gain' is 4.0", spec=spec)
    assert_close(export("whole.pt", model="model.py:Net(4.0)")(X), answer(trained))


def test_a_model_that_cannot_be_copied_is_tried_and_left_as_it_was(home, refused):
    code = taking(
        "", "self.clip, self.last = 2.0, self.fc.bias * 2", "self.fc(x).clamp(max=self.clip) * self.gain"
    )
    net = define(home, code + "    gain = 3.0\n")()
    names, before = set(vars(net)), answer(net)
    path = save(net, "a.pt", args={"clip": 0.1, "gain": 1.0})
    refused(path, "clip is 0.1", "gain is 1.0", model=net)
    assert (set(vars(net)), net.clip) == (names, 2.0)
    assert torch.equal(answer(net), before)


def test_a_norms_weights_are_no_settings(home, export):
    (home / "model.py").write_text(
        textwrap.dedent("""
        import flax.linen as nn
        class Net(nn.Module):
            scale: float = 2.0
            @nn.compact
            def __call__(self, x):
                return self.scale * nn.LayerNorm()(nn.Dense(3)(x))
        """)
    )
    net = runpy.run_path(home / "model.py")["Net"]()
    variables = net.init(jax.random.key(0), X)
    for name in ("a.msgpack", "b.msgpack"):
        variables = jax.tree.map(lambda x: x + rows(*x.shape), variables)
        (home / name).write_bytes(flax.serialization.to_bytes(variables))
    assert_close(export("b.msgpack", model="model.py:Net()")(X), net.apply(variables, X))
    assert_close(export("b.msgpack", spec=write_spec("a.msgpack"))(X), net.apply(variables, X))


def test_an_annotation_is_no_setting(home, export):
    net = define(home, taking("gain: 'float' = 2.0", "self.k = 1.5 * gain", "self.fc(x) * self.k"))
    spec = write_spec(save(net(), "a.pt"), "model.py:Net")
    assert_close(export(save(later := net(), "b.pt", args={"gain": 2.0}), spec=spec)(X), answer(later))


def test_a_scripts_flags_can_be_written_without_an_import(home, export, refused):
    net = define(home, taking("args", "self.k = args.gain", "self.fc(x) * self.k"))
    path = save(trained := net(types.SimpleNamespace(gain=3.0)), "a.pt")
    refused(path, "Namespace(NAME=VALUE", model="model.py:Net(args)")
    assert_close(export(path, model="model.py:Net(Namespace(gain=3.0))")(X), answer(trained))


def test_a_missing_package_is_no_error_in_the_code(home, refused):
    (home / "model.py").write_text("import no_such_simulator\n")
    refused(
        save(nn.Linear(4, 3), "a.pt"),
        "install the package that has 'no_such_simulator'",
        model="model.py:no_such_simulator.Net()",
    )


def test_a_scripts_own_flags_are_held_against_the_saved_ones(home, refused):
    flags = "\n    import argparse\n    args = argparse.Namespace(max_action=1.0, gamma=0.9)\n"
    net = define(
        home,
        flags
        + ACTOR.replace("self.limit *", "args.max_action *")
        .replace(", max_action\n", ", 0\n")
        .replace("max_action=1.0, ", ""),
    )()
    refused(
        save(net, "a.pt", args={"max_action": 2.5, "gamma": 0.5}), "max_action is 2.5", model="model.py:Net()"
    )
    exporter.export(save(net, "b.pt", args={"max_action": 1, "gamma": 0.5}), "b.onnx", model="model.py:Net()")


def test_a_spec_lists_the_arguments_even_if_its_checkpoint_saved_none(home, export, refused):
    net = define(home, ACTOR)
    spec = write_spec(save(net(3.0), "a.pt"), "model.py:Net(3.0)")
    refused(save(net(2.0), "b.pt", hparams={"max_action": 2.0}), "'max_action' is 2.0", spec=spec)
    later = net(3.0)
    assert_close(export(save(later, "c.pt", hparams={"max_action": 3, "lr": 1}), spec=spec)(X), answer(later))


def test_a_spec_refuses_a_changed_config_json(home, export, refused):
    net = define(home, ACTOR)()
    config = {"model_type": "net", "rope": {"theta": 1e4}, "scaling": None, "transformers_version": "5"}
    changes = {
        "a": {},
        "b": {"rope": {"theta": 5e5}},
        "c": {"scaling": {"by": 2}},
        "d": {"transformers_version": "6"},
    }
    for name, change in changes.items():
        (home / name).mkdir()
        save_file(net.state_dict(), home / name / "model.safetensors")
        (home / name / "config.json").write_text(json.dumps(config | change))
    spec = write_spec("a")
    refused("b", "config.json/rope/theta", spec=spec)
    refused("c/model.safetensors", "config.json/scaling", spec=spec)
    assert_close(export("d", spec=spec)(X), answer(net))


def test_a_spec_is_refused_beside_its_changed_code(home, export, refused):
    path = save(define(home, f"\n    GAIN = 1\n{ACTOR.replace('self.limit *', 'GAIN *')}")(), "a.pt")
    spec, code = write_spec(path), (home / "model.py").read_text()
    (home / "model.py").write_text(
        code.replace("x):\n", 'x):  # acts\n        """Act."""\n') + "\nEPOCHS = 3\n"
    )
    export(path, spec=spec)
    for old, new, name in (("GAIN = 1", "GAIN = 2", "GAIN"), (".relu()", ".sin()", "Net")):
        (home / "model.py").write_text(code.replace(old, new))
        refused(path, f"'{name}' has changed", spec=spec)
    (home / "model.py").write_text("class Unrelated: pass\n")
    export(path, spec=spec)


def test_ties_must_hold(home, export, refused):
    net = define(
        home,
        """
        class Net(nn.Module):
            def __init__(self, tie=True):
                super().__init__()
                self.a, self.b, self.target = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
                self.b.weight = self.a.weight if tie else self.b.weight

            def forward(self, x):
                return self.b(self.a(x).relu())
        """,
    )
    first = net()
    first.target.load_state_dict(first.a.state_dict())  # equal, and not tied
    spec = write_spec(save(first, "a.pt"))
    refused(save(net(False), "b.pt"), "was tied", spec=spec)
    later = net()
    assert_close(export(save(later, "c.pt"), spec=spec)(X), answer(later))


@pytest.mark.parametrize(
    ("on_load", "forward", "changed"),
    [
        ("self.inverse = self.variance.rsqrt()", "self.fc(x) * self.inverse", "variance"),
        ("self.inverse = self.variance.rsqrt()", "self.fc(x) * self.inverse + self.variance", "variance"),
        ("self.squash = bool(self.level > 5)", "self.fc(x).tanh() if self.squash else self.fc(x)", "level"),
    ],
)
def test_what_the_model_reads_while_it_loads_must_not_change(
    home, export, refused, on_load, forward, changed
):
    net = define(
        home,
        f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.critic, self.squash = nn.Linear(4, 3), nn.Linear(4, 1), False
                self.register_buffer("variance", torch.tensor([1.0, 2, 3]))
                self.register_buffer("level", torch.tensor(1.0))
                self.register_buffer("updates", torch.tensor(0))
                self.register_buffer("inverse", torch.ones(3), persistent=False)

            def _load_from_state_dict(self, *arguments):
                super()._load_from_state_dict(*arguments)
                {on_load}

            def forward(self, x):
                return {forward}
        """,
    )
    spec, later = write_spec(save(net(), "a.pt")), net()
    later.updates += 100
    later.load_state_dict(later.state_dict())
    assert_close(export(save(later, "b.pt"), spec=spec)(X), answer(later))
    getattr(later, changed).add_(9)
    refused(save(later, "c.pt"), f"'{changed}' has other numbers", spec=spec)


def test_the_python_numbers_of_an_equinox_model_must_not_change(home, export, refused):
    net = define(
        home,
        """
        import equinox as eqx
        import jax

        class Net(eqx.Module):
            fc: eqx.nn.Linear
            repeats: int
            squash: bool

            def __init__(self, key, repeats=2, squash=False):
                self.fc, self.repeats, self.squash = eqx.nn.Linear(4, 4, key=key), repeats, squash

            def __call__(self, x):
                for _ in range(self.repeats):
                    x = self.fc(x)
                return jax.numpy.tanh(x) if self.squash else x
        """,
    )
    for seed, (name, settings) in enumerate(
        {"a": {}, "b": {}, "c": {"repeats": 3}, "d": {"squash": True}}.items()
    ):
        eqx.tree_serialise_leaves(f"{name}.eqx", net(jax.random.key(seed), **settings))
    spec = write_spec("a.eqx", "model.py:Net")
    assert_close(export("b.eqx", spec=spec)(X), jax.vmap(net(jax.random.key(1)))(X))
    refused("c.eqx", "other numbers", spec=spec)
    refused("d.eqx", "other numbers", spec=spec)


@pytest.mark.parametrize(
    ("beside", "file"),
    [
        ({"obs_rms": {"mean": torch.ones(4), "var": torch.ones(4)}}, None),
        ({"action_normalization_stats": {"actions": {"scale": [[2.0, 3.0]], "offset": [[0.0, 1.0]]}}}, None),
        ({}, "policy_preprocessor_step_0_normalizer_processor.safetensors"),
    ],
)
def test_statistics_beside_the_model_are_not_passed_over(home, export, refused, beside, file):
    net = define(home, ACTOR)()
    path = save(net, "a.pt", **beside)
    if file:
        save_file({"mean": torch.ones(4)}, file)
    for route in ({"model": "model.py:Net()"}, {"spec": write_spec(path)}):
        refused(path, file or next(iter(beside)), "--normalizer none", **route)
        model = export(path, normalizer="none", **route)
        assert_close(model(X), answer(net))
        assert model.manifest["evidence"] != "guessed"
