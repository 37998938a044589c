"""`--model FILE` runs what the model depends on, and nothing else. Python itself gives the answers."""

import json

import keras
import pytest
import torch

import exporter
from tests.support import assert_close, rows
from tests.torch_models import answer, lively, mlp, saved

NET = """
class Net(nn.Module):
    limit = 1.0

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 2)

    def forward(self, x):
        return {gain} * self.limit * self.fc(x).tanh()
"""
TRAINING = """
import absent_plots as plt
data = torch.load("gone.pt")
net = Net()
for x in data:
    net(x).sum().backward()
    plt.plot(x)
torch.save(net.state_dict(), "model.pt")
"""
X = rows(6, 4)


def net(gain="1"):
    return NET.format(gain=gain)


@pytest.mark.parametrize(
    ("before", "gain", "after"),
    [
        ("C = {'g': 1.0}", "C['g']", "C.update(g=2.5)"),
        ("C = {'g': 1.0}", "C['g']", "for key in ['g']:\n    C[key] = float('2.5')"),
        ("C = {'a': {'g': 1.0}}", "C['a']['g']", "inner = C.get('a')\ninner.update(g=2.5)"),
        ("C = {'a': {'g': 1.0}}\nA = C['a']", "A['g']", "C['a'].update(g=2.5)"),
        ("G = 1.0", "G", "def setup():\n    global G\n    G = 2.5\nsetup()"),
        ("C = [1.0]", "C[-1]", "def grow(items):\n    items.append(2.5)\ngrow(C)"),
        ("C = [1.0]", "C[-1]", "alias = C\nalias += [float('2.5')]"),
        ("C = {'g': 1.0}\ndef config(): return C", "C['g']", "c = config()\nc['g'] = float('2.5')"),
        ("class C:\n    g = 1.0\n    def set(self, g): self.g = g\nc = C()", "c.g", "c.set(2.5)"),
        ("", "1", "Net.limit = float('2.5')"),
        ("", "1", "setattr(Net, 'limit', 2.5)"),
        ("G = 1.0", "G", "if len('a'):\n    G = 2.5"),
        ("G = 1.0", "G", "globals().update(G=2.5)"),
        ("G = 1.25\nH = float(G) * 2", "H", "G = 7.0"),
        ("max = lambda *a: float('2.5')", "max(1, 1)", ""),
        ("import os\nos.environ['NET_GAIN'] = '2.5'\nG = float(os.getenv('NET_GAIN', 1))", "G", ""),
        ("from math import *", "sqrt(6.25)", ""),
        ("try:\n    from absent import G\nexcept ImportError:\n    G = 2.5", "G", ""),
        ("R = {}\ndef known(f):\n    R['f'] = f\n@known\ndef g(): return 2.5", "R['f']()", ""),
        ("import enum\nclass M(enum.Enum):\n    A = 1\nMODE = M(1)", "(2.5 if MODE is M.A else 1)", ""),
    ],
)
def test_what_changes_a_setting_is_run(before, gain, after, defined, write, home, export, monkeypatch):
    monkeypatch.setenv("NET_GAIN", "1")  # so that it is removed afterwards, whatever the script sets
    module = lively(defined(before, net(gain), after)["Net"]())
    monkeypatch.delenv("NET_GAIN")
    write(before, net(gain), after, TRAINING)
    path = saved(module, home)
    content = path.read_bytes()
    assert_close(export(path, model="model.py:Net()")(X), 2.5 * module.fc(torch.tensor(X)).tanh())
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("start", "after"),
    [
        ("from settings import C\nfrom nets import Net", "C.update(g=2.5)"),
        ("import settings\nfrom nets import *", "settings.C['g'] = float('2.5')"),
        ("import settings\nsettings.C = dict(g=2.5)\nfrom nets import Net", ""),
        ("from nets import Net\nimport settings as s", "s.double(1.25)"),
        ("from nets import Net\nimport overrides", ""),
        ("from nets import Net", "def setup():\n    from settings import C\n    C['g'] = 2.5\nsetup()"),
        ("from nets import Net", "def setup():\n    import settings\n    settings.C.update(g=2.5)\nsetup()"),
        ("from nets import Net as Base, Big as Net", "Base.limit = float('2.5')"),
    ],
)
def test_neighbours_are_lifted_alike(start, after, defined, write, home, export):
    write("C = dict(g=1.0)\ndef double(g): C['g'] = 2 * g", name="settings.py")
    write("from settings import C\nC.update(g=2.5)", name="overrides.py")
    write("from settings import C", net("C['g']"), "class Big(Net): pass", name="nets.py")
    module = lively(defined(start, after)["Net"]())
    write("from settings import C", net("C['g']"), "class Big(Net): pass", TRAINING, name="nets.py")
    model = export(saved(module, home), model="model.py:Net()")
    assert_close(model(X), 2.5 * module.fc(torch.tensor(X)).tanh())
    assert {"nets.py", "settings.py"} <= {file["name"] for file in model.manifest["source"]["files"]}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("G = torch.load('gone.pt').std()", ["model.py, line 3", "gone.pt", "Only the script"]),
        ("from absent_package import G", ["install the package that has 'absent_package'"]),
        ("from absent_package import *", ["absent_package"]),
        ("G = 1.0\nfor i in [1]:\n    G *= 0.9\n    torch.save(G, 'model.pt')", ["line 4", "torch.save()"]),
        ("G = 1.0\nif __name__ == '__main__':\n    G = 2.5", ["'G'", "line 5", "__main__"]),
        ("def main():\n    global G\n    G = 2\n    loss.backward()\nmain()", ["line 7", "backward()"]),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('g')\nG = p.parse_args().g",
            ["'g'"],
        ),
        ("print 'hello'", ["line 3", "not valid"]),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_cause(code, words, write, home, refused):
    write(code, net("G"))
    path = saved({"fc.weight": torch.ones(2, 4), "fc.bias": torch.ones(2)}, home)
    content = path.read_bytes()
    refused(path, *words, model="model.py:Net()")
    assert path.read_bytes() == content


def test_a_refusal_that_the_model_catches_still_counts(write, home, refused):
    catching = "def limit():\n    try:\n        return G\n    except Exception:\n        return 1.0"
    write(
        "G = torch.load('gone.pt')", catching, net().replace("self.fc =", "self.limit = limit(); self.fc =")
    )
    refused(
        saved({"fc.weight": torch.ones(2, 4), "fc.bias": torch.ones(2)}, home), "gone.pt", model="model.py"
    )


def test_flags_and_the_main_block_give_their_values(defined, write, home, export):
    module = lively(defined(net("2.5"))["Net"]())
    write(
        net("args.gain"),
        """
        if __name__ == "__main__":
            import argparse
            parser = argparse.ArgumentParser()
            parser.add_argument("--task", required=True)
            parser.add_argument("--gain", default=2.5)
            args = parser.parse_args()
            train(args)
        """,
    )
    assert_close(export(saved(module, home), model="model.py")(X), answer(module, X))


def test_a_model_that_the_script_goes_on_to_train(write, home, export):
    write(
        "net = nn.Sequential(nn.Linear(4, 3), nn.Tanh())\nnet.append(nn.Linear(3, 2))\nnet.to('cuda')",
        "net.load_state_dict(torch.load('gone.pt'))\nfor x in data:\n    net.train()\n    net(x).backward()",
    )
    module = mlp(4, 3, 2, activation=torch.nn.Tanh)
    assert_close(export(saved(module, home), model="model.py:net")(X), answer(module, X))


@pytest.mark.parametrize("between", ["", "noise = torch.randn(3)"])
def test_a_seed_counts_only_while_every_draw_is_made(between, defined, home, export, refused):
    module = lively(defined("torch.manual_seed(1)", between, "B = torch.randn(2)", net("B"))["Net"]())
    if between:
        refused(saved(module, home), "drawn at random", model="model.py:Net()")
    else:
        assert_close(export(saved(module, home), model="model.py:Net()")(X), answer(module, X))


def notebook(home, *cells):
    listed = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    (home / "train.ipynb").write_text(json.dumps({"cells": [{"cell_type": "markdown"}, *listed]}))


def test_a_notebook_and_its_spec(defined, home, export, refused):
    module = lively(defined(net("2.5"))["Net"]())
    start = (
        "!pip install absent\n%matplotlib inline\nimport torch\nfrom torch import nn",
        "%%bash\nG=1",
        "pip list",
    )
    notebook(home, *start, "files = !ls\nG = (7\n  % 4.5)", net("G"), TRAINING)
    path = saved(module, home)
    notebook(home, *start, "files = !ls", "G = (7\n  % 4.5)", net("G"), TRAINING)
    assert_close(export(path, model="train.ipynb")(X), answer(module, X))
    exporter.inspect(path, model="train.ipynb", write_spec="net.yaml")
    notebook(home, *start, "G = torch.load('gone.pt')", net("G"))
    refused(path, "train.ipynb, cell 5, line 1", model="train.ipynb")
    refused(path, "'G' has changed", spec="net.yaml")


def test_a_class_that_a_notebook_defines_twice_is_not_chosen(defined, home, refused):
    module = defined(net())["Net"]()
    notebook(home, "import torch\nfrom torch import nn", net("2"), net("3"))
    refused(saved(module, home), "takes its name later", model="train.ipynb")


def test_keras_stands_in_for_tensorflow(write, home, export, refused):
    layers = [keras.Input((4,)), keras.layers.Dense(3, "elu"), keras.layers.Dense(2, "tanh")]
    (model := keras.Sequential(layers)).save_weights(path := home / "model.weights.h5")
    code = """
        import tensorflow as tf
        from tensorflow.keras.layers import Dense
        model = tf.keras.Sequential()
        model.add(Dense(3, activation=tf.nn.elu, input_shape=(4,)))
        model.add(Dense(2, activation="tanh"))
        model.compile(optimizer=tf.train.Absent())
        model.fit(x, y)
        model.save_weights("model.weights.h5")
    """
    write(code, header="")
    assert_close(export(path, model="model.py")(X), model(X))
    write(code.replace("tf.nn.elu", "tf.math.erf"), header="")
    refused(path, "tf.math", "keras.ops", model="model.py")


def test_an_agent_of_keras_2_that_compiles_its_model(write, home, export):
    layers = [keras.Input((4,)), keras.layers.Dense(3, "elu"), keras.layers.Dense(2)]
    (model := keras.Sequential(layers)).save_weights(path := home / "model.weights.h5")
    code = """
        from keras.layers.core import Dense
        from keras.models import Sequential
        from keras.optimizers import Adam

        class Agent:
            def __init__(self, state_size, action_size):
                self.model, self.target_model = self.build(state_size, action_size), self.build(1, 1)

            def build(self, n, m):
                model = Sequential([Dense(3, input_dim=n, activation="elu"), Dense(m)])
                model.compile(loss="mse", optimizer=Adam(lr=0.1), metrics=["accuracy"])
                return model
    """
    write(code, header="")
    assert_close(export(path, model="model.py")(X), model(X))


def test_a_subclass_takes_a_sequentials_file_as_keras_does(defined, home, export):
    layers = [keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(2)]
    keras.Sequential(layers).save_weights(path := home / "model.weights.h5")
    code = """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.z, self.a = keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)

            def call(self, x):
                return self.a(self.z(x))
    """
    model = defined(code, header="import keras\n")["Net"]()
    model(X)
    model.load_weights(path)
    assert_close(export(path, model="model.py")(X), model(X))
