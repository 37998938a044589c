"""A spec that `inspect` wrote stays what it was: a guess, whole, and true to its checkpoint."""

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import mlp, saved


class Tempered(nn.Module):
    def __init__(self, temperature):
        super().__init__()
        self.fc, self.temperature = nn.Linear(4, 3), temperature

    def forward(self, x):
        return self.fc(x).tanh() * self.temperature


def program(module, path):
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(module.eval(), (torch.ones(2, 4),)), path)
    else:
        torch.jit.script(module.eval()).save(path)
    return path


@pytest.mark.parametrize("name", ["s.yaml", "s.json"])
def test_an_unedited_guess_stays_a_guess(home, export, refused, name):
    path, spec = saved(mlp(4, 8, 2), home), home / name
    exporter.inspect(path, write_spec=spec)
    assert export(path, spec=spec).manifest["evidence"] == "guessed"
    refused(path, "guessed: true", spec=spec, strict=True)
    spec.write_text("".join(x for x in spec.read_text().splitlines(True) if "guessed" not in x))
    assert export(path, spec=spec).manifest["evidence"] == "recorded"


def test_a_guess_that_a_comment_marks_opens_as_a_guess(home, export, refused):
    path = saved(mlp(4, 1), home)
    (home / "s.yaml").write_text("# This is a guess.\ninputs: {obs: [4]}\nlayers: [{op: dense, weights: 0}]")
    assert export(path, spec=home / "s.yaml").manifest["evidence"] == "guessed"
    refused(path, "is a guess", spec=home / "s.yaml", strict=True)


def test_a_spec_does_not_launder_a_refused_guess(home, export, refused):
    path = saved(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2), nn.Tanh()), home)
    exporter.inspect(path, write_spec=home / "s.yaml")
    refused(path, "final_activation", "delete that line", spec=home / "s.yaml")
    assert export(path, spec=home / "s.yaml", guess=True).manifest["evidence"] == "guessed"


def test_a_spec_that_lost_any_of_its_last_lines_is_refused(home, refused):
    path = program(Tempered(2.0), home / "m.pt2")
    exporter.inspect(path, write_spec=home / "s.yaml")
    lines = (home / "s.yaml").read_text().splitlines(True)
    for count in range(1, len(lines)):
        (home / "cut.yaml").write_text("".join(lines[:count]))
        refused(path, "cut.yaml", spec=home / "cut.yaml")


def test_a_blank_is_refused_and_null_is_the_default(home, export, refused):
    path = saved(mlp(4, 2), home)
    text = (
        "inputs: {obs: [4]}\nlayers:\n  - {op: dense, weights: 0}\n  - op: scale\n    shift: 1\n    factor:"
    )
    (home / "s.yaml").write_text(text)
    refused(path, "line 6", "`factor` is left blank", spec=home / "s.yaml")
    (home / "s.yaml").write_text(f"{text} null")
    assert export(path, spec=home / "s.yaml").operators == ["Gemm", "Add"]


@pytest.mark.parametrize("suffix", [".pt2", ".pt"])
def test_a_spec_does_not_overrule_the_graph_of_a_later_file(home, export, refused, suffix):
    exporter.inspect(program(Tempered(1.5), home / f"a{suffix}"), write_spec=home / "s.yaml")
    refused(program(Tempered(4.0), home / f"b{suffix}"), "another forward", spec=home / "s.yaml")
    later = Tempered(1.5)
    model = export(program(later, home / f"c{suffix}"), spec=home / "s.yaml")
    assert_close(model(rows(3, 4)), later(torch.tensor(rows(3, 4))))


@pytest.mark.parametrize("name", ["s.yaml", "s.json"])
def test_only_an_unedited_spec_is_replaced(home, name):
    path, spec = saved(mlp(4, 8, 2), home), home / name
    exporter.inspect(path, write_spec=spec)
    exporter.inspect(path, write_spec=spec, activation="tanh")
    for content in (spec.read_text().replace("tanh", "elu"), "layers = [64]\ndropout = 0.1\n"):
        spec.write_text(content)
        with pytest.raises(exporter.RefusedError, match="--force"):
            exporter.inspect(path, write_spec=spec)
        assert spec.read_text() == content
    exporter.inspect(path, write_spec=spec, force=True)
    assert "relu" in spec.read_text()
    with pytest.raises(exporter.RefusedError, match="an input"):
        exporter.inspect(path, write_spec=path, force=True)


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
@pytest.mark.parametrize("name", ["FILL_IN", "a\x85b", "a\u2028b", "é\ufeff"])
def test_a_layer_may_have_any_name(name, suffix, home, export):
    np.savez(path := home / "m.npz", **{f"{name}/kernel": np.eye(3), "out/kernel": np.ones((3, 2))})
    exporter.inspect(path, activation="tanh", write_spec=home / f"spec{suffix}")
    assert (
        export(path, spec=home / f"spec{suffix}", guess=True).sha256 == export(path, activation="tanh").sha256
    )
