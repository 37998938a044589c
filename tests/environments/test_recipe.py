"""The commands of docs/robots.md, run as they stand."""

import re
import shutil
import sys

import pytest
import torch

import exporter
from tests.environments import runs
from tests.release.support import key_pair
from tests.release.test_recipe import bash
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for bash")
[SCRIPT] = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/robots.md").read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def release(home):
    """Gives a function that runs the commands, and their exit statuses."""
    runs.write(home / "run", runs.env(), runs.descriptors())
    exporter.export(home / "run", home / "released/policy.onnx", target="isaac", precision="fp16")
    for path, name in zip(key_pair(home.parent), ("key.pem", "public.pem"), strict=True):
        shutil.copy(path, home / name)
    return lambda: [bash(line, home) for line in SCRIPT.splitlines()]


def test_a_good_release_passes(release):
    assert release() == [0, 0, 0]


def test_two_swapped_joints_are_caught_though_the_weights_are_the_same(release, home, capfd):
    runs.write(home / "run", runs.env(), runs.descriptors(["l_hip", "r_hip", "r_knee", "l_knee"]))
    assert release() == [0, 0, 1]
    said = capfd.readouterr().out
    assert "'joint_names' changed at [2] from l_knee to r_knee, [3] from r_knee to l_knee" in said


def test_two_swapped_columns_are_caught_by_name_though_the_metadata_is_the_same(release, home, capfd):
    saved = torch.load(home / "run/model_100.pt")
    for name in ("actor.2.weight", "actor.2.bias"):
        saved["model_state_dict"][name] = saved["model_state_dict"][name][[0, 1, 3, 2]]
    torch.save(saved, home / "run/model_100.pt")
    assert release() == [0, 0, 1]
    assert re.search(
        r"mean change of 2% is exceeded in 'actions', column '?l_knee .*r_knee", capfd.readouterr().out
    )
