import re

import pytest
import torch
from torch import nn

import exporter
from tests.support import case, command, rows
from tests.torch_models import Custom, mlp, saved

BOX = re.compile(r'(\w+)\(?\["([^"]*)"\]\)?')


def traced(forward, folder, **layers):
    torch.jit.trace(Custom(forward, **layers), torch.tensor(rows(2, 5))).save(folder / "traced.pt")
    return folder / "traced.pt"


def residual(folder):
    def forward(m, x):
        h = m.fc1((x / 255).clamp(-1, 1)).relu()
        return 2 * m.out(h + m.fc2(h)).tanh()

    return traced(forward, folder, fc1=nn.Linear(5, 8), fc2=nn.Linear(8, 8), out=nn.Linear(8, 3))


def drawn(source, **options):
    """The labels of a drawing's boxes by id, and its edges."""
    lines = exporter.inspect(source, mermaid=True, **options)["mermaid"].splitlines()
    assert (lines[:2], lines[-1]) == (["```mermaid", "flowchart TD"], "```")
    labels = dict(found for line in lines for found in BOX.findall(line))
    edges = [found for line in lines for found in re.findall(r"(\w+) --> (\w+)", line)]
    assert {end for edge in edges for end in edge} == set(labels)
    return labels, edges


def test_the_outline_hides_no_add_clip_or_scale(home):
    steps = exporter.inspect(residual(home))["network"].split(" -> ")
    assert [steps[0], *steps[2:4], steps[-1]] == ["obs[5]", "8 relu", "8 add", "logits[3]"]
    assert re.fullmatch(r"divide (clip|hard_tanh)", steps[1])
    assert steps[4] == "3 tanh multiply"


def test_each_layer_says_what_it_reads(home):
    layers = exporter.inspect(residual(home))["layers"]
    by_op = {layer["op"]: layer for layer in layers}
    fc2 = next(layer for layer in layers if layer["weights"] == "fc2")
    assert by_op["divide"]["reads"] == ["obs"]
    assert by_op["add"]["reads"] == [by_op["relu"]["id"], fc2["id"]]


def test_the_drawing_has_the_skip_and_the_state(home):
    labels, edges = drawn(residual(home))
    add = next(key for key, label in labels.items() if label.startswith("add"))
    assert sorted(labels[start] for start, end in edges if end == add) == ["dense [8]<br>fc2", "relu [8]"]
    assert {"state_in_1 [12]", "state_out_1 [12]"} <= set(drawn(case("rslrl-v3-lstm")[0])[0].values())


def test_a_name_cannot_break_out_of_its_label(home):
    name = 'a"]-->b<script>```\n'
    path = saved({f"{name}.weight": torch.ones(3, 5), f"{name}.bias": torch.ones(3)}, home)
    assert len(drawn(path)[0]) == 3
    assert "<script>" not in exporter.inspect(path, mermaid=True)["mermaid"]


def test_a_thousand_nodes_fit_githubs_limits_and_one_line(home):
    (home / "spec.yaml").write_text(
        "inputs: {obs: [5]}\nlayers:\n  - {op: activation, name: h0}\n"
        + "".join(
            f"  - {{op: dense, weights: '0', activation: {'tanh' if i % 2 else 'relu'}, name: d{i}}}\n"
            f"  - {{op: add, from: [h{i // 2}, d{i}], name: h{i + 1}}}\n"
            for i in range(400)
        )
    )
    path = saved(mlp(5, 5), home)
    found = exporter.inspect(path, spec=home / "spec.yaml", mermaid=True)
    assert len(found["layers"]) == 1200
    assert found["network"] == "obs[5] -> 400 layers with 200 x relu, 400 x add, 200 x tanh -> logits[5]"
    assert len(found["mermaid"]) < 50_000
    assert len(drawn(path, spec=home / "spec.yaml")[1]) < 500


@pytest.mark.parametrize("models", [1, 2])
def test_the_command_prints_the_drawing_alone(models, home):
    path = saved({f"net{i}": mlp(5, 8, 3).state_dict() for i in range(models)}, home)
    done = command("inspect", path, "--mermaid")
    if models == 1:
        assert (done.returncode, done.stdout) == (0, exporter.inspect(path, mermaid=True)["mermaid"] + "\n")
        assert done.stderr.startswith("warning: assumed relu")
    else:
        assert (done.returncode, done.stdout) == (2, "")
        assert "--weights" in done.stderr
