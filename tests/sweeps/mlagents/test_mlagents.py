import numpy as np
import onnxruntime
import pytest
import torch

import exporter
from tests.support import Model, assert_close
from tests.sweeps.mlagents.agents import Agent

MEMORY = {"memory_size": 10, "sequence_length": 4}
CURIOUS = {"curiosity": {"network_settings": {"hidden_units": 4}}, "extrinsic": {"gamma": 0.9}}
SETTINGS = {
    "one layer": {"sensors": [(5,)], "num_layers": 1},
    "normalised sensors": {"sensors": [(5,), (2,), (3,)], "normalize": True, "num_layers": 6},
    "one branch": {"sensors": [(5,)], "means": 0, "branches": (4,)},
    "hybrid with memory": {"sensors": [(5,)], "branches": (3, 2), "memory": MEMORY, "normalize": True},
    "shared critic": {"sensors": [(5,)], "memory": MEMORY, "hyperparameters": {"shared_critic": True}},
    "curiosity": {"sensors": [(5,)], "reward_signals": CURIOUS},
    "sac": {"sensors": [(5,)], "trainer": "sac", "normalize": True},
    "sac hybrid with memory": {"sensors": [(5,)], "trainer": "sac", "branches": (2, 3), "memory": MEMORY},
    "poca": {
        "sensors": [(5,), (3,)],
        "trainer": "poca",
        "branches": (3,),
        "normalize": True,
        "memory": MEMORY,
    },
    "simple": {"sensors": [(3, 20, 28)]},
    "vector, then camera": {"sensors": [(4,), (1, 21, 21)]},
    "nature_cnn": {"sensors": [(2, 36, 44), (3,)], "vis_encode_type": "nature_cnn"},
    "match3": {"sensors": [(4, 5, 6)], "vis_encode_type": "match3", "means": 0, "branches": (5,)},
    "resnet": {"sensors": [(3, 15, 23), (2,)], "vis_encode_type": "resnet", "normalize": True},
    "fully_connected": {"sensors": [(2, 3, 4), (2,)], "vis_encode_type": "fully_connected"},
    "two cameras": {"sensors": [(3, 20, 20), (2,), (1, 28, 36), (3,)]},
    "goal without conditioning": {
        "sensors": [(5,), (2,)],
        "goals": [1],
        "goal_conditioning_type": "none",
        "normalize": True,
    },
    "goal": {"sensors": [(5,), (2,)], "goals": [1], "num_layers": 3},
    "two goals, one layer": {
        "sensors": [(2,), (9,), (3,)],
        "goals": [0, 2],
        "num_layers": 1,
        "normalize": True,
    },
    "camera as goal": {"sensors": [(3,), (1, 20, 20)], "goals": [1], "memory": MEMORY},
    "buffer alone": {"sensors": [(4, 3)]},
    "buffers and a vector": {"sensors": [(3, 2), (5,), (2, 4)], "normalize": True},
}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "results"


def sizes(agent):
    return {f"obs_{index}": shape for index, shape in enumerate(agent.sensors)}


def wanted_actions(agent, played):
    """Deterministic SAC hands on the bare mean, where its training had the tanh."""
    continuous = (
        played["continuous"] if agent.actor.action_model.clip_action else np.tanh(played["continuous"])
    )
    return [continuous] * bool(agent.means) + [played["discrete"]] * bool(agent.branches)


def check(model, agent, observations=None):
    observations = observations or agent.observations(3, 6)
    names = [name for name in model.inputs if name.startswith("obs")]
    got, played = model.step(dict(zip(names, observations, strict=True))), agent.play(observations)
    actions = [values for name, values in got.items() if name.startswith("action")]
    for ours, theirs in zip(actions, wanted_actions(agent, played), strict=True):
        assert_close(ours, theirs)
    return got, played


@pytest.mark.parametrize("name", SETTINGS)
def test_action_and_value_are_the_librarys(name, run, export):
    agent = Agent(run, **SETTINGS[name])
    outputs = "action" if name == "poca" else "action,value"
    got, played = check(export(agent.save(), input=sizes(agent), outputs=outputs, strict=True), agent)
    if name != "poca":
        assert_close(got["value"], played["value"])


@pytest.mark.parametrize("name", ["vector, then camera", "resnet", "buffers and a vector"])
def test_sizes_that_nothing_records_stay_open(name, run, export):
    agent = Agent(run, **SETTINGS[name])
    model = export(agent.save(), strict=True)
    assert any(isinstance(size, str) for shape in model.inputs.values() for size in shape[1:])
    check(model, agent)


@pytest.mark.parametrize(
    "name", ["hybrid with memory", "two cameras", "fully_connected", "buffers and a vector"]
)
def test_unity_target_stands_in_for_the_trainers_own_export(name, run, export):
    agent = Agent(run, **SETTINGS[name])
    model = export(agent.save(with_onnx=True), target="unity", strict=True)
    assert model.manifest["source_config"] == "Walker-1000.onnx"
    theirs = onnxruntime.InferenceSession(agent.folder / "Walker-1000.onnx")
    assert model.inputs == {port.name: port.shape for port in theirs.get_inputs()}
    assert set(model.outputs) == {port.name for port in theirs.get_outputs()}
    feeds = {name: x[0] for name, x in zip(sizes(agent), agent.observations(1, 16), strict=True)}
    for port in model.inputs.keys() - feeds.keys():
        feeds[port] = agent.random.integers(0, 2, (16, *model.inputs[port][1:])).astype(np.float32)
    for port, got in model.run(feeds).items():
        twin = f"deterministic_{port}" if port in ("continuous_actions", "discrete_actions") else port
        (wanted,) = theirs.run([twin], feeds)
        assert got.dtype == wanted.dtype
        assert_close(got, wanted)


def test_a_mask_rules_branches_out(run, export):
    agent = Agent(run, [(5,)], means=0, branches=(3, 4))
    (observations,), masks = agent.observations(1, 32), agent.random.integers(0, 2, (1, 32, 7)).astype("f")
    got = export(agent.save(), action_mask=True).step({"obs": observations, "action_mask": masks})
    assert_close(got["action"], agent.play([observations], masks)["discrete"])


def test_plain_vectors_are_one_input_until_their_widths_are_given(run, export, refused):
    agent = Agent(run, [(3,), (4,)])
    observations = agent.observations(1, 6)
    joined = export(agent.save())
    assert_close(joined(np.concatenate(observations, -1)[0]), agent.play(observations)["continuous"][0])
    refused(run, "sensors 0 to 1", "--input", target="unity")
    refused(run, "7 wide in all", "add up to 8", input=["obs_0=4", "obs_1=4"])
    check(export(run, input="obs_0=3"), agent)


def test_what_the_file_cannot_tell_is_refused_by_name(tmp_path, refused):
    refused(Agent(tmp_path / "a", **SETTINGS["two cameras"]).save(), "--input obs_1=N --input obs_3=N")
    refused(Agent(tmp_path / "b", **SETTINGS["goal"]).save(), "hypernetwork", "--input")
    refused(Agent(tmp_path / "c", **SETTINGS["poca"]).save(), "no critic", outputs="value")
    refused(Agent(tmp_path / "d", [(3, 20, 20)]).save(), "camera 0", "[3, 40, 40]", input="obs=3,40,40")


def test_samples_settle_which_of_two_equal_sensors_is_the_goal(run, tmp_path, export, refused):
    agent = Agent(run, [(3,), (3,)], goals=[1], normalize=True)
    for weight in agent.actor.action_model.parameters():
        weight.data /= 100  # clipped actions would prove nothing
    refused(agent.save(), "goal sensor", "obs_0; or obs_1", "--expect")
    first, second = observations = agent.observations(1, 32)
    action = agent.play(observations)["continuous"]
    np.savez(tmp_path / "samples.npz", obs_0=first[0], obs_1=second[0], action=action[0])
    check(export(run, expect=tmp_path / "samples.npz"), agent)


def test_a_run_has_behaviors_and_steps(run, tmp_path, export, refused):
    striker, goalie = Agent(run, [(5,)], name="Agent_1"), Agent(run, [(4,)], branches=(2,), name="Agent_2")
    striker.save(900), goalie.save(900)
    check(export(run, policy="Agent_2", step=900), goalie)
    earlier = export(striker.folder).sha256
    striker.learn()
    striker.save(500)  # as after a restart, which leaves the higher number behind
    check(Model(exporter.export(run, tmp_path / "all")["Agent_1"]), striker)
    assert export(striker.folder).manifest["source"]["step"] == 500
    assert export(striker.folder, step=900).sha256 == earlier
    refused(run, "'Agent_1' and 'Agent_2'", "--policy")
    refused(run, "Agent_2 has no saved step 500", step=500)


@pytest.mark.parametrize("name", ["two cameras", "goal", "buffers and a vector", "hybrid with memory"])
def test_the_written_spec_gives_the_same_bytes(name, run, tmp_path, export):
    agent = Agent(run, **SETTINGS[name])
    exporter.inspect(agent.save(), input=sizes(agent), write_spec=tmp_path / "spec.yaml")
    assert export(run, spec=tmp_path / "spec.yaml").sha256 == export(run, input=sizes(agent)).sha256


def test_a_copy_without_its_list_of_modules_says_what_it_assumes(run, export):
    agent = Agent(run, **SETTINGS["vector, then camera"])
    torch.save({"Policy": dict(agent.actor.state_dict())}, run / "copy.pt")
    model = export(run / "copy.pt", guess=True)
    assert model.assumed == {"sensors"}
    check(model, agent)
    stated = [f"obs_{index}={','.join(map(str, shape))}" for index, shape in enumerate(agent.sensors)]
    check(export(run / "copy.pt", input=stated, strict=True), agent)
