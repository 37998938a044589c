"""The floors of the frameworks, and what must be the same on every Python."""

import tomllib

import equinox as eqx
import jax
import keras
import pytest
import torch
from flax import nnx, serialization
from packaging.requirements import Requirement

import exporter
from exporter.adapters.live import frameworks
from exporter.adapters.live.frameworks import FRAMEWORKS
from exporter.adapters.spec import code_digests
from tests import flax_models
from tests.support import CARTPOLE, ROOT, assert_close, rows
from tests.torch_models import mlp, saved


def test_pyproject_has_the_same_floors():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for package, floor, extra in FRAMEWORKS.values():
        stated = {
            (name, each.version)
            for name, lines in extras.items()
            for line in map(Requirement, lines)
            for each in line.specifier
            if line.name == package and each.operator == ">="
        }
        if (sweep := ROOT / "tests/sweeps" / package / "requirements.txt").exists():  # it is in no extra
            assert f"{package}=={floor}" in sweep.read_text().split()
            continue
        assert (extra or "dev", floor) in stated
        assert {version for _, version in stated} == {floor}


@pytest.fixture
def outdate(monkeypatch):
    """Raises a floor above the installed release, and gives the words of the refusal."""

    def run(name):
        monkeypatch.setitem(FRAMEWORKS, name, FRAMEWORKS[name]._replace(floor="99.1"))
        package = FRAMEWORKS[name].package
        version = frameworks.installed_version(name)
        return f"{package} {version} is installed", "99.1 or newer", f'pip install "{package}>=99.1"'

    return run


def linen():
    module = flax_models.Mlp((4, 2), jax.nn.relu)
    return module, flax_models.initialised(module, rows(2, 5))


def keras_model():
    return keras.Sequential([keras.Input((5,)), keras.layers.Dense(2)])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("torch", lambda: mlp(5, 2)),
        ("jax", linen),
        ("flax", linen),
        ("flax", lambda: nnx.Linear(5, 2, rngs=nnx.Rngs(0))),
        ("equinox", lambda: eqx.nn.Linear(5, 2, key=jax.random.key(0))),
        ("jax", lambda: (lambda p, x: x @ p["w"], {"w": rows(5, 2)})),
        ("keras", keras_model),
    ],
)
def test_a_live_object_is_exported_unless_its_framework_is_old(name, make, export, outdate, refused):
    assert export(make())(rows(3, 5)).shape == (3, 2)
    refused(make(), *outdate(name))


def test_each_route_refuses_an_old_torch(home, outdate, refused):
    checkpoint, words = saved(module := mlp(5, 2), home), outdate("torch")
    (home / "net.py").write_text(
        "from torch import nn\ndef load(path): return nn.Sequential(nn.Linear(5, 2))\n"
    )
    refused(checkpoint, *words, model=f"{home / 'net.py'}:load(None)")
    refused(checkpoint, *words, reference=f"{home / 'net.py'}:load")
    refused(checkpoint, *words, loader="framework")
    refused(checkpoint, *words, model="transformers")
    with pytest.raises(exporter.RefusedError, match="or newer"):
        exporter.load_into(module, checkpoint)


def test_the_other_routes_refuse_their_frameworks(home, outdate, refused):
    module, variables = linen()
    (home / "m.msgpack").write_bytes(serialization.to_bytes(variables))
    refused(home / "m.msgpack", *outdate("flax"), model=module)
    refused(CARTPOLE, *outdate("orbax"), loader="framework")
    keras_model().save(home / "m.keras")
    refused(home / "m.keras", *outdate("keras"), loader="framework")


def test_an_old_framework_that_is_not_used_stops_nothing(export, outdate):
    outdate("torch")
    module, variables = linen()
    assert_close(export((module, variables))(rows(3, 5)), module.apply(variables, rows(3, 5)))
    layer = mlp(5, 4, 2)
    assert_close(export(layer.state_dict())(rows(3, 5)), layer(torch.tensor(rows(3, 5))))


@pytest.mark.parametrize(
    ("version", "is_old"),
    [("2.6.0+cu124", True), ("1.13.1", True), ("2.7.0a0+git12", False), ("2.10.0", False), ("3.0", False)],
)
def test_versions_are_compared_by_their_numbers(version, is_old):
    assert (frameworks._release(version) < frameworks._release("2.7")) == is_old


def test_the_digests_of_code_are_those_of_python_3_11(home):
    (home / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def forward(self, x, width: int = 3):\n"
        "        import math\n"
        "        return f'{x:>{width}} {x=}' '', x[1:, ...], math.pi\n"
    )
    digests = code_digests.of_definitions({"net.py": home / "net.py"}, "Net()")
    assert digests == {"net.py": {"nn": "sha256:856bbe61545be05f", "Net": "sha256:45fbbd844ce5c487"}}
