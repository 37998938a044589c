"""env.yaml as mjlab 1.6.1 and Isaac Lab 3.0.0 dumped it for their own tasks, with its paths blanked."""

import json
import shutil

import numpy as np
import pytest

from tests.environments import runs
from tests.environments.test_columns import places
from tests.support import ROOT

DUMPS = ROOT / "tests/data/environments"
GO2 = [f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]


def run_of(name, home, width, actions):
    runs.write(home, width=width, actions=actions)
    shutil.copy(DUMPS / name / "env.yaml", home / "params")
    return home


@pytest.mark.parametrize("name", ["mjlab-go1-rough", "mjlab-go1-prefixes"])
def test_mjlabs_own_widths_and_metadata(name, home, export):
    answers = json.loads((DUMPS / name / "answers.json").read_text())
    run = run_of(name, home, sum(answers["terms"].values()), 12)
    model = export(run, metadata={"joint_names": answers["metadata"]["joint_names"]})
    for each in (model, export(run)):
        assert {term: stop - start for term, (start, stop) in places(each).items()} == answers["terms"]
    for key, wanted in (answers["metadata"] | {"action_offset": answers["action_offset"]}).items():
        got = model.manifest["metadata"][key]
        assert got == wanted if key.endswith("names") else np.allclose(np.array(got, float), wanted), key


def test_usual_widths_that_do_not_fill_the_port_give_no_slices(home, export):
    assert not places(export(run_of("mjlab-go1-rough", home, 237, 12)))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([name.removesuffix("_joint") for name in GO2], "none of them matches"),
        ([*GO2[:-1], "RR_claf_joint"], "no actuator matches 'RR_claf_joint'"),
        ([*GO2[:-1], GO2[0]], "'FL_hip_joint' twice"),
    ],
)
def test_misspelt_joints_give_no_pose(home, export, names, words):
    model = export(run_of("isaac-go2-rough", home, 235, 12), metadata={"joint_names": names})
    assert words in model.manifest["warnings"][0]
    assert list(model.manifest["metadata"]) == ["joint_names"]


def test_a_robots_own_joint_ordering(home, export):
    path = run_of("isaac-go2-rough", home, 235, 12) / "params/env.yaml"
    before, robot, after = path.read_text().partition("\n  robot:\n")
    path.write_text(before + robot + after.replace("joint_ordering: null", f"joint_ordering: {GO2}", 1))
    model = export(home)
    assert places(model)["height_scan"] == (48, 235)
    assert model.manifest["metadata"]["default_joint_pos"] == [
        0.1,
        -0.1,
        0.1,
        -0.1,
        0.8,
        0.8,
        1,
        1,
        *[-1.5] * 4,
    ]


def test_a_relative_action_is_said_to_be_one(home, export):
    manifest = export(run_of("isaac-ur10e-reach", home, 19, 6)).manifest
    assert manifest["metadata"]["action_terms_class"] == ["RelativeJointPositionAction"]
    assert any("present positions" in text for text in manifest["processing"]["caller"])
