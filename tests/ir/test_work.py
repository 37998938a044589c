"""Small specs that ask for hours, or for all the memory, are refused before anything runs."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from exporter.adapters.errors import EndlessError
from exporter.adapters.ir import forward, ops

WIDE = "  - {op: reshape, shape: [4, 1, 1]}\n  - {op: expand, shape: [4, %d, %d]}\n"
NARROW = "  - {op: global_average_pool, channels: first}\n"


def spec(home, layers):
    save_file({"fc.weight": np.eye(4, dtype=np.float32)}, home / "m.safetensors")
    (home / "s.yaml").write_text("inputs: {obs: [4]}\nlayers:\n  - {op: dense, weights: fc}\n" + layers)
    return {"source": home / "m.safetensors", "spec": home / "s.yaml"}


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        (
            WIDE % (1000, 1000) + "  - {op: average_pool, size: 500, stride: 1, channels: first}\n",
            "`average_pool`",
        ),
        (WIDE % (1000, 1000) + "  - {op: max_pool, size: 500, stride: 1, channels: first}\n", "`max_pool`"),
        (WIDE % (2048, 2048) + "  - {op: activation, activation: tanh}\n" * 40, "operations that"),
        (
            WIDE.replace("}\n", ", name: x}\n").replace("name: x", "name: w", 1) % (4096, 4096)
            + "  - {op: matmul, from: [x, x]}\n",
            "`matmul`",
        ),
    ],
)
def test_a_spec_of_huge_work(home, refused, layers, words):
    given = spec(home, layers + NARROW)
    refused(given["source"], words, "smaller input", spec=given["spec"])


def test_sizes_that_a_condition_forces(home, refused):
    given = spec(home, "  - {op: transpose, axes: [0, 2, 1], name: t}\n  - {op: matmul, from: [obs, t]}\n")
    text = given["spec"].read_text().replace("{obs: [4]}", "{obs: [batch, seq, 4]}")
    given["spec"].write_text(f"version: 3\nconditions: [seq >= 19000]\n{text}")
    refused(given["source"], "seq = 19,000", spec=given["spec"])


def test_many_large_outputs(home, refused):
    names = [f"o{n}" for n in range(20)]
    layers = "".join(f"  - {{op: sin, name: {name}}}\n" for name in names)
    given = spec(home, WIDE % (2000, 2000) + layers + f"outputs: [{', '.join(names)}]\n")
    refused(given["source"], "in memory at once", spec=given["spec"])


def test_a_loop_without_end_over_large_values_is_stopped_early():
    body = (ops.Step(ops.Cast("bool"), (1,)),)
    loop = ops.Loop("while", body, (0, 2), carried=2)
    with pytest.raises(EndlessError, match="within 128 turns"):
        forward.run(loop, [np.array(True), np.ones(2**23 + 1, bool)])


def test_a_costly_loop_without_end_is_not_tried_on_other_inputs(home, refused, monkeypatch):
    layers = """\
  - {name: start, op: sin}
  - {name: go, op: numbers, values: true, dtype: bool}
  - {op: while, from: [go, start], carried: 2, steps: [{op: sin, from: [1]}], results: [0, 2]}
  - {op: result, index: 1}
"""
    given, loops, run_loop = spec(home, layers), [], forward.run_loop
    monkeypatch.setattr(forward.operations, "_MOST_NUMBERS", 1000)
    monkeypatch.setattr(forward, "run_loop", lambda *arguments: loops.append(1) or run_loop(*arguments))
    refused(given["source"], "does not end within 100 turns", spec=given["spec"])
    assert len(loops) == 1
