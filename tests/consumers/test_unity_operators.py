"""Unity cannot be run here, so its exports are held to what its importer is known to take."""

import pytest

from tests.builder.networks import NETWORKS, written
from tests.support import case
from tests.targets.sentis import assert_imports

pytestmark = pytest.mark.consumer

POLICIES = [
    "brax-sac-layernorm", "mlagents-goal-hypernetwork", "mlagents-poca-branches", "mlagents-ppo-lstm",
    "rllib-old-dict-spaces", "rslrl-v6-gru", "skrl-v2-separate",
]  # fmt: skip


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("options", [{}, {"precision": "int8", "opset": 17}])
def test_a_unity_export(name, options, export):
    assert_imports(export(case(name)[0], target="unity", **options))


@pytest.mark.parametrize("name", sorted(NETWORKS.keys() - {"gru_long_sequence"}))
def test_a_portable_export(name, home, export):
    path, options = written(name, home)
    assert_imports(export(path, portable=True, opset=15, **options))
