"""A spec gives a policy's layers, between the trainer's own normaliser and action."""

import pytest

from tests.support import assert_close, case

CHECKPOINT, _, ANSWERS = case("rllib-old-ppo-filter-algo")
LAYERS = """
layers:
  - {op: flatten}
  - {op: dense, weights: _hidden_layers/0/_model/0, activation: tanh}
  - {op: dense, weights: _hidden_layers/1/_model/0, activation: tanh}
  - {op: dense, weights: _logits/_model/0}
unused: [_value_branch, _value_branch_separate]
"""
WIDTH = ANSWERS["obs"].shape[-1]


@pytest.mark.parametrize(
    ("version", "shape"),
    [(1, f"[{WIDTH}]"), (2, f"[{WIDTH}]"), (3, f"[batch, {WIDTH}]"), (3, "[batch, width]"), (3, None)],
)
def test_each_version_gives_the_trainers_action(version, shape, home, export):
    inputs = f"inputs: {{obs: {shape}}}" if shape else ""
    (home / "spec.yaml").write_text(f"version: {version}\n{inputs}{LAYERS}")
    assert_close(export(CHECKPOINT, spec=home / "spec.yaml")(ANSWERS["obs"]), ANSWERS["action"])


def test_a_shape_of_version_3_needs_its_batch(home, refused):
    (home / "spec.yaml").write_text(f"version: 3\ninputs: {{obs: [{WIDTH}]}}{LAYERS}")
    refused(CHECKPOINT, f"[batch, {WIDTH}]", spec=home / "spec.yaml")
