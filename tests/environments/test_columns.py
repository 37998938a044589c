import json

import numpy as np
import onnx
import pytest
import torch

import exporter
from tests.environments import runs
from tests.environments.runs import JOINTS, action, descriptors, env, joints, term


def slices(model, side="inputs"):
    return {part["name"]: part for part in model.manifest[side][0]["slices"]}


def places(model, side="inputs"):
    return {name: (part["start"], part["stop"]) for name, part in slices(model, side).items()}


def texts(model):
    return {entry.key: entry.value for entry in onnx.load(model.path).metadata_props}


USUAL = {
    "base_ang_vel": (0, 3), "velocity_commands": (3, 6), "joint_pos": (6, 10), "joint_vel": (10, 14),
    "actions": (14, 18),
}  # fmt: skip


def test_both_files_name_every_column_and_the_robot(home, export):
    model = export(runs.write(home, env(), descriptors()))
    assert places(model) == USUAL
    assert slices(model)["joint_pos"]["offset"] == [0.1, 0.0, -0.8, -0.8]
    assert slices(model)["base_ang_vel"]["clip_high"] == 5
    assert slices(model, "outputs")["joint_pos"] == {
        "name": "joint_pos", "start": 0, "stop": 4, "meaning": "JointPositionAction", "columns": JOINTS,
        "scale": 0.25, "offset": [0.1, 0.0, -0.8, -0.8], "clip_low": [None, None, -2, -2],
        "clip_high": [None, None, 0, 0],
    }  # fmt: skip
    assert model.manifest["metadata"]["joint_stiffness"] == [20, 21, 40, 40]
    assert (
        texts(model).items()
        >= {
            "joint_names": "l_hip,r_hip,l_knee,r_knee",
            "default_joint_pos": "0.1,0.0,-0.8,-0.8",
            "joint_damping": "0.5,0.5,1.5,1.5",
            "command_names": "base_velocity",
            "observation_names": ",".join(USUAL),
            "observation_terms_scale": "0.2;0.2;0.4,1.0,1.0,0.05,1.0",
            "observation_terms_clip": "-5.0;5.0" + ",-inf;inf" * 4,
            "action_scale": "0.25",
            "control_rate_hz": "50.0",
        }.items()
    )
    assert not model.manifest["warnings"]
    assert not any("joints" in text for text in model.manifest["processing"]["unknown"])
    json.loads(model.path.with_suffix(".json").read_text(), parse_constant=pytest.fail)
    assert not exporter.verify(model.path.with_suffix(".json"), checkpoint=home)["not_checked"]


def test_env_yaml_alone_gives_slices_and_invents_no_order(home, export):
    model = export(runs.write(home, env()))
    assert places(model) == USUAL
    assert not {"joint_names", "default_joint_pos", "joint_stiffness", "action_offset"} & texts(model).keys()
    assert json.loads(texts(model)["default_joint_pos_patterns"]) == {"l_hip": 0.1, ".*_knee": -0.8}
    assert any("the order of the joints" in text for text in model.manifest["processing"]["unknown"])


def test_the_users_order_stands_in_for_the_descriptors(home, export):
    described = export(runs.write(home / "a", env(), descriptors()))
    told = export(runs.write(home / "b", env()), metadata={"joint_names": JOINTS})
    assert texts(told) == texts(described)
    wrong = export(home / "b", metadata={"joint_names": JOINTS[:3]})
    assert "the 3 joint_names in your metadata do not fit" in wrong.manifest["warnings"][0]


def test_lists_follow_an_order_that_overrules_the_files(home, export):
    model = export(runs.write(home, env(), descriptors()), metadata={"joint_names": JOINTS[::-1]})
    assert model.manifest["metadata"]["joint_stiffness"] == [40, 40, 21, 20]
    assert model.manifest["metadata"]["action_names"] == JOINTS
    assert "overrules" in model.manifest["warnings"][0]


def test_descriptors_alone_record_no_gains_of_zero(home, export):
    model = export(runs.write(home, None, descriptors()))
    assert list(places(model).values()) == list(USUAL.values())
    assert texts(model)["default_joint_pos"] == "0.1,0.0,-0.8,-0.8"
    assert "joint_stiffness" not in texts(model)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_list_of_joints_is_an_order_only_with_preserve_order(home, export, is_shared):
    config, order = env(), JOINTS[::-1]
    config["actions"]["joint_pos"] = action(joint_names=order, preserve_order=True, scale={".*_hip": 0.5})
    for name in ("joint_pos", "joint_vel"):
        config["observations"]["policy"][name]["params"] = joints(order, preserve_order=is_shared)
    stated = export(runs.write(home, config)).manifest["metadata"]
    assert (stated["action_names"], stated["action_scale"]) == (order, [1, 1, 0.5, 0.5])
    assert stated.get("joint_names") == (order if is_shared else None)
    assert stated["joint_stiffness" if is_shared else "action_stiffness"] == [40, 40, 21, 20]


def test_history_by_term_and_by_time(home, export):
    config = env()
    config["observations"]["policy"]["history_length"] = 2
    by_term = export(runs.write(home / "a", config, width=36))
    assert places(by_term) == {name: (2 * start, 2 * stop) for name, (start, stop) in USUAL.items()}
    config["observations"]["policy"]["history_order"] = "time"
    by_time = places(export(runs.write(home / "b", config, width=36)))
    assert (by_time["joint_pos[t-1]"], by_time["joint_pos"]) == ((6, 10), (24, 28))


def test_one_term_of_the_users_has_what_is_left_and_two_have_no_slices(home, export):
    config = env()
    config["observations"]["policy"]["phase"] = term("base_lin_vel", module="my_task.mdp")
    assert places(export(runs.write(home / "a", config, descriptors(), width=20)))["phase"] == (18, 20)
    config["observations"]["policy"]["contacts"] = term("contacts", module="my_task.mdp")
    model = export(runs.write(home / "b", config, descriptors(), width=24))
    assert not slices(model)
    assert model.manifest["metadata"]["observation_names"][-2:] == ["phase", "contacts"]


def test_several_actions_groups_and_a_height_scan(home, export):
    config = env()
    grid = {
        "func": "isaaclab.sensors.ray_caster.patterns.patterns:grid_pattern",
        "resolution": 0.1,
        "size": [1.6, 1.0],
    }
    config["scene"]["scanner"] = {"pattern_cfg": grid}
    config["observations"]["terrain"] = {
        "scan": term("height_scan", params={"sensor_cfg": {"name": "scanner"}})
    }
    config["actions"] = {
        "legs": action(joint_names=[".*_hip"]),
        "wheel": action("JointVelocityAction", joint_names=["l_knee"], scale=5.0),
        "gripper": action("BinaryJointPositionAction"),
    }
    model = export(
        runs.write(home, config, width=187 + 18, agent={"obs_groups": {"policy": ["terrain", "policy"]}})
    )
    assert (places(model)["scan"], places(model)["joint_pos"]) == ((0, 187), (193, 197))
    assert places(model, "outputs") == {"legs": (0, 2), "wheel": (2, 3), "gripper": (3, 4)}
    assert texts(model)["action_names"] == "legs[0],legs[1],l_knee,gripper"
    assert "action_scale" not in texts(model)


def other_scale(config):
    config["actions"]["joint_pos"]["scale"] = 0.5


def endless_pattern(config):
    config["actions"]["joint_pos"]["joint_names"] = ["(.*)*x"]


@pytest.mark.parametrize(
    ("change", "width", "words"),
    [
        (lambda config: None, 19, "'obs' has 19 columns"),
        (other_scale, 18, "disagree on the scale of joint_pos"),
        (endless_pattern, 18, "repeats a group"),
        (lambda config: config.update(decimation="often"), 18, "env.yaml"),
    ],
)
def test_files_that_do_not_fit_are_left_out_with_the_cause(home, export, change, width, words):
    change(config := env())
    model = export(runs.write(home, config, descriptors(), width=width))
    assert words in model.manifest["warnings"][0]
    assert not slices(model) and not texts(model)


def test_renamed_ports_a_target_and_isaac_labs_own_script(home, export):
    runs.write(home, env(), descriptors())
    (home / "exported").mkdir()
    torch.jit.script(torch.nn.Sequential(torch.nn.Linear(18, 4))).save(home / "exported/policy.pt")
    renamed = export(home, target="isaac", rename={"obs": "x", "actions": "y"})
    for model in (renamed, export(home / "exported/policy.pt")):
        assert (places(model), places(model, "outputs")) == (USUAL, {"joint_pos": (0, 4)})
    assert not texts(export(home, no_config=True, guess=True))


def test_a_metadata_file_keeps_lists_and_what_was_typed(home, export):
    path = home / "robot.yaml"
    path.write_text(
        "\ufeffjoints: [hip, no]\r\nfirmware: 1.10\r\nserial: 0012\r\nrate: 50\r\ngains: [[20, 0.50], [40, "
        "1.5]]\r\n"
        "sensors: {imu: 2}\r\nnotes: ['a,b', c]\r\nlimit: .inf\r\nowner: file\r\n"
    )
    given = {"owner": "flag", "pose": np.array([0.1, 2], np.float32)}
    model = export(runs.write(home), metadata_file=path, metadata=given)
    assert texts(model) == {
        "joints": "hip,no", "firmware": "1.10", "serial": "0012", "rate": "50", "gains": "20;0.5,40;1.5",
        "sensors": '{"imu": 2}', "notes": '["a,b", "c"]', "limit": ".inf", "owner": "flag", "pose": "0.1,2.0",
    }  # fmt: skip
    assert (model.manifest["metadata"]["gains"], model.manifest["metadata"]["pose"]) == (
        [[20, 0.5], [40, 1.5]],
        [0.1, 2],
    )
    exporter.verify(model.path.with_suffix(".json"))


@pytest.mark.parametrize(
    ("content", "words"), [("- a", "no keys"), ("a:", "no value for"), ("a: [", "not valid YAML")]
)
def test_a_bad_metadata_file_is_refused(home, refused, content, words):
    (home / "robot.yaml").write_text(content)
    refused(runs.write(home), words, metadata_file=home / "robot.yaml")
