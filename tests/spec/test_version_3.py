"""A spec is the graph, printed: reading it gives the same model. And it can be written by hand."""

import json
import re

import jsonschema
import numpy as np
import pytest
import yaml

import exporter
from exporter.adapters import ir
from exporter.adapters.decisions import first_claim
from exporter.adapters.files import Files
from exporter.adapters.formats.weights.models import weights_of
from exporter.adapters.ir import BATCH
from exporter.adapters.ir.tensor import Tensor
from exporter.adapters.spec import files
from exporter.adapters.wiring import from_spec
from exporter.adapters.wiring.assemble import Wiring
from tests.builder.networks import NETWORKS, written
from tests.ir import test_formulas, test_integers
from tests.ir.support import HEIGHT, TIME, WIDTH, built, given
from tests.support import ROOT, assert_close, rows

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "manifests/spec.schema.json").read_text()))
GRAPHS = {
    **{name: (case[0], [(BATCH, TIME, 6)], "float32") for name, case in test_formulas.OF_A_SEQUENCE.items()},
    **{
        f"image {name}": (f, [(BATCH, 4, HEIGHT, WIDTH)], "float32")
        for name, f in test_formulas.OF_AN_IMAGE.items()
    },
    **{f"uint8 {name}": (case[0], [(BATCH, 8)] * 2, "uint8") for name, case in test_integers.OF_TWO.items()},
    "float64": (lambda x: (x - ir.literal([0.1, 1e9 + 0.1], "float64")) * 0.1, [(BATCH, 2)], "float64"),
}


def wiring():
    return Wiring(weights_of({"unused": Tensor.of(np.zeros(2, "int64"))}, "model"), first_claim)


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_every_formula_gives_the_same_bytes_from_its_spec(suffix, tmp_path):
    for name, (formula, shapes, dtype) in GRAPHS.items():
        net, again, path = wiring(), wiring(), tmp_path / f"spec{suffix}"
        inputs = [net.input(f"x{i}", given(*shape, dtype=dtype)) for i, shape in enumerate(shapes)]
        net.outputs["logits"] = formula(*inputs)
        path.write_bytes(files.render(net.finish().spec(), suffix == ".json"))
        spec = files.read(path, Files())
        for port, value in from_spec.declared_inputs(spec, path.name).items():
            again.input(port, value)
        from_spec.follow(again, spec, path.name)
        assert built(again.finish().network) == built(net.finish().network), name


@pytest.mark.parametrize("name", NETWORKS)
def test_an_old_spec_is_written_anew_as_version_3(name, home, export):
    path, options = written(name, home)
    exporter.inspect(path, write_spec=home / "new.yaml", **options)
    SCHEMA.validate(yaml.safe_load((home / "new.yaml").read_text()))
    old = export(path, **options).path.read_bytes()
    assert export(path, spec=home / "new.yaml").path.read_bytes() == old


def test_the_manuals_spec_with_open_sizes(home, export, refused):
    tokens, positions = rows(9, 4), rows(512, 4, seed=1)
    np.savez(home / "model.npz", **{"tokens/embedding": tokens, "positions": positions})
    text = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/spec.md").read_text(), re.DOTALL)[1]
    SCHEMA.validate(yaml.safe_load(text))
    (home / "spec.yaml").write_text(text)
    model = export(home / "model.npz", spec=home / "spec.yaml")
    assert model.outputs == {"logits": ["batch", "seq//2", 8]}
    for length in (2, 14):
        ids = np.arange(3 * length).reshape(3, -1) % 9
        assert_close(model({"ids": ids}), (tokens[ids] + positions[:length]).reshape(3, -1, 8))
    refused(home / "model.npz", "512", spec=home / "spec.yaml", input="ids=514")
    refused(home / "model.npz", "seq%2 == 0", spec=home / "spec.yaml", input="ids=7")


def test_the_schema_refuses_what_the_reader_refuses():
    spec = {"version": 3, "inputs": {"obs": ["batch", 3]}, "layers": [{"op": "softmax", "axis": 1}]}
    assert SCHEMA.is_valid(spec)
    for entry in ({"op": "softmax", "axes": 1}, {"op": "fold"}, {"op": "reshape"}):
        assert not SCHEMA.is_valid(spec | {"layers": [entry]})
