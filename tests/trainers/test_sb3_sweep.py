"""Every setting that touches inference is moved off its default, and the library gives the right answer."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch import nn

from tests.envs import Noise, box, draw
from tests.support import assert_close, rows
from tests.torch_models import lively
from tests.trainers.sb3_agents import normalised, saved, seen
from tests.trainers.sweeping import assert_spec_replays, combinations

IMAGE = spaces.Box(0, 255, (2, 36, 36), np.uint8)
VECTORS = spaces.Dict(a=box(2), b=box(3), c=spaces.Discrete(3))
BOXES = [
    box(3, low=-0.5, high=0.2),
    box(2, 2),
    spaces.Box(np.float32([-1, 0]), np.float32([0.1, 5])),
]
ACTIVATIONS = [
    nn.PReLU,
    partial(nn.PReLU, init=0.4),
    partial(nn.LeakyReLU, negative_slope=0.3, inplace=True),
    partial(nn.ELU, 0.5),
    partial(nn.GELU, approximate="tanh"),
    partial(nn.Hardtanh, max_val=0.3),
    nn.ReLU6,
    nn.Mish,
]
NORMALIZERS = [
    None,
    {"clip_obs": 0.7},
    {"epsilon": 0.5, "clip_obs": 2.0},
    {"norm_obs": False},
]
OBSERVATIONS = [box(5), box(2, 3), VECTORS, spaces.MultiDiscrete([2, 3]), box(4)]
COMMON = {"observations": OBSERVATIONS, "activation_fn": ACTIVATIONS, "normalizer": NORMALIZERS}
SDE = [{}, {"use_sde": True}, {"use_sde": True, "clip_mean": 0.3}, {"use_sde": True, "clip_mean": 0}]


def agent(kind, observations, actions, normalizer=None, frames=1, policy=None, extra=None, **options):
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    if normalizer is not None and isinstance(observations, spaces.Box | spaces.Dict):
        env = normalised(env, normalizer)
    if frames > 1:
        env = VecFrameStack(env, frames)
    options |= extra or {}
    settings = {"buffer_size": 10} if kind in (DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ) else {}
    if options.pop("use_sde", False):
        settings["use_sde"] = True
    policy = policy or ("MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy")
    model = kind(policy, env, policy_kwargs=options, seed=0, **settings)
    lively(model.policy)
    return model


def check(model, home, export):
    has_value = hasattr(model.policy, "value_net")
    options = {"outputs": "action,value" if has_value else "action"}
    exported = export(saved(model, home), strict=True, **options)
    theirs, ours = seen(model)
    results = exported.run(ours)
    assert_close(results["action"], model.predict(theirs, deterministic=True)[0])
    if has_value:
        assert_close(results["value"], model.policy.predict_values(model.policy.obs_to_tensor(theirs)[0]))
    assert_spec_replays(home / "model.zip", exported, home, export, **options)


@pytest.mark.parametrize(
    "settings",
    combinations(
        12,
        kind=[PPO, A2C, TRPO],
        net_arch=[[6], [], {"pi": [6, 5], "vf": [4]}],
        share_features_extractor=[True, False],
        actions=[*BOXES, spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)],
        **COMMON,
    )
    + combinations(
        3,
        kind=[PPO],
        observations=[box(4)],
        actions=BOXES,
        use_sde=[True],
        squash_output=[True, False],
        full_std=[True, False],
    ),
)
def test_on_policy(settings, home, export):
    check(agent(**settings), home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(8, kind=[SAC, TQC], net_arch=[[6, 5], []], actions=BOXES, extra=SDE, **COMMON)
    + combinations(8, kind=[TD3, DDPG], net_arch=[[6, 5], []], actions=BOXES, **COMMON)
    + combinations(8, kind=[DQN, QRDQN], net_arch=[[6, 5], []], actions=[spaces.Discrete(4)], **COMMON),
)
def test_off_policy(settings, home, export):
    check(agent(**settings), home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        8,
        net_arch=[[6, 5], [4], []],
        actions=BOXES,
        batch_norm=[True, True, False],
        batch_norm_eps=[0.001, 0.3],
        extra=SDE,
        **COMMON | {"observations": [box(5), box(2, 3)]},
    ),
)
def test_crossq(settings, home, export):
    check(agent(CrossQ, **settings), home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        8,
        net_arch=[[6, 5], []],
        actions=[*BOXES, spaces.Discrete(3)],
        with_bias=[True, False],
        extra=[{}, {"squash_output": False}],
        **COMMON | {"observations": [box(5), spaces.Discrete(4)]},
    )
    + combinations(
        2,
        policy=["LinearPolicy"],
        observations=[box(4)],
        actions=[box(3)],
        extra=[{}, {"squash_output": True}],
    ),
)
def test_ars(settings, home, export):
    check(agent(ARS, **settings), home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        4,
        kind=[PPO, SAC],
        policy=["CnnPolicy", "MlpPolicy"],
        share_features_extractor=[True, False],
        normalize_images=[True, True, False],
    ),
)
def test_images(settings, home, export):
    model = agent(observations=IMAGE, actions=box(2), net_arch=[4], **settings)
    if not settings["normalize_images"]:  # keeps the features small, so that rounding stays small too
        for name, weight in model.policy.named_parameters():
            if weight.ndim > 1 and (name.endswith("cnn.0.weight") or weight.shape[1] >= np.prod(IMAGE.shape)):
                weight.data /= 255
    check(model, home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        4,
        n_lstm_layers=[1, 2],
        activation_fn=ACTIVATIONS[:3],
        normalizer=NORMALIZERS,
        lstm_kwargs=[{}, {"bias": False}],
        extra=[{}, {"enable_critic_lstm": False}, {"enable_critic_lstm": False, "shared_lstm": True}],
    ),
)
def test_recurrent(settings, home, export):
    model = agent(RecurrentPPO, box(5), box(2), policy="MlpLstmPolicy", lstm_hidden_size=6, **settings)
    normaliser, x = model.get_vec_normalize_env(), rows(4, 3, 5)
    theirs = normaliser.normalize_obs(x) if normaliser else x
    results, state = export(saved(model, home), outputs="action,value").step(x), None
    for now, action in zip(theirs, results["action"], strict=True):
        wanted, state = model.predict(now, state, deterministic=True)
        assert_close(action, wanted)
    zeros = torch.zeros(settings["n_lstm_layers"], 3, 6)
    value = model.policy.predict_values(torch.tensor(theirs[0]), (zeros, zeros), torch.ones(3))
    assert_close(results["value"][0], value)


@pytest.mark.parametrize("observations", [box(3), box(2, 2), spaces.Dict(a=box(2), b=box(3))])
def test_frames_stacked_round_vecnormalize(observations, home, export, refused):
    model = agent(PPO, observations, box(2), {"clip_obs": 1.5}, frames=3, net_arch=[6])
    normaliser, (raw, ours) = model.get_vec_normalize_env(), draw(model.observation_space)
    if isinstance(raw, dict):
        frames = [normaliser.normalize_obs(raw | {"b": frame})["b"] for frame in np.split(raw["b"], 3, -1)]
        theirs = raw | {"b": np.concatenate(frames, -1)}
    else:
        theirs = np.concatenate([normaliser.normalize_obs(frame) for frame in np.split(raw, 3, -1)], -1)
    assert refused(saved(model, home), "frames are stacked").flags == ("--config", "FILE")
    exported = export(home / "model.zip", guess=True)
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])
    assert exported.assumed == {"frame_stack"}
    assert export(model, strict=True).sha256 == exported.sha256
    (home / "run.yaml").write_text("frame_stack: 3")
    assert export(home / "model.zip", config=home / "run.yaml", strict=True).sha256 == exported.sha256
    model._setup_learn(0)  # its last observation now shows the stack
    assert export(saved(model, home), strict=True).sha256 == export(model).sha256


def test_statistics_that_only_divide_the_width_are_no_frame_stack(home, refused):
    agent(PPO, box(2, low=0), box(2), {}).get_vec_normalize_env().save(home / "other.pkl")
    refused(saved(agent(PPO, box(4), box(2)), home), "frame stack", normalizer=home / "other.pkl")


def test_a_run_that_normalised_only_rewards_needs_no_statistics(home, export):
    model = agent(PPO, box(4), box(2), {"norm_obs": False})
    model._setup_learn(0)
    model.save(home / "model.zip")
    (home / "params").mkdir()
    (home / "params/agent.yaml").write_text("normalize_input: false\nnormalize_value: true\n")
    assert_close(export(home / "model.zip")(rows(4, 4)), model.predict(rows(4, 4), deterministic=True)[0])


def test_an_infinite_variance_silences_its_input(home, export):
    model = agent(PPO, box(3), box(2), {})
    model.get_vec_normalize_env().obs_rms.var[1] = np.inf
    exported, (theirs, ours) = export(saved(model, home)), seen(model)
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])
    assert "infinite variance" in exported.manifest["warnings"][0]


def test_isaac_labs_layout(home, export, refused):
    model = agent(PPO, box(4), box(2), {"clip_obs": 1.0}, net_arch=[6])
    (home / "params").mkdir()
    (home / "params/agent.yaml").write_text("policy: MlpPolicy\nnormalize_input: true\n")
    model.save(home / "model_1000_steps.zip")
    refused(home / "model_1000_steps.zip", "VecNormalize", "--normalizer")
    final = export(saved(model, home))
    theirs, ours = seen(model)
    assert_close(final(ours), model.predict(theirs, deterministic=True)[0])
    assert not final.manifest["warnings"]
    refused(home / "model_1000_steps.zip", "model_vecnormalize.pkl", "another step")


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "part", "options"),
    [
        (PPO, box(5), box(3), "", {"use_sde": True, "squash_output": True, "activation_fn": nn.PReLU}),
        (PPO, VECTORS, spaces.MultiBinary(3), "", {"normalizer": {"clip_obs": 1.0}}),
        (PPO, IMAGE, box(2), "", {"policy": "CnnPolicy", "share_features_extractor": False}),
        (SAC, box(5), box(3), "", {"use_sde": True, "clip_mean": 0.3}),
        (SAC, box(5), box(3), "actor", {}),
        (TD3, box(2, 3), box(3), "actor", {}),
        (CrossQ, box(5), box(3), "", {"batch_norm_eps": 0.3}),
        (DQN, spaces.Discrete(5), spaces.Discrete(3), "q_net", {}),
        (QRDQN, box(5), spaces.Discrete(3), "", {"n_quantiles": 4}),
        (ARS, box(5), box(3), "", {}),
    ],
)
def test_a_policy_saved_alone(kind, observations, actions, part, options, home, export):
    model = agent(kind, observations, actions, net_arch=[6, 5], **options)
    getattr(model.policy, part or "policy", model.policy).save(home / "policy.pth")
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(home / "policy_vecnormalize.pkl")
    theirs, ours = seen(model)
    exported = export(home / "policy.pth", outputs="action", guess=kind is ARS)
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])
    assert exported.assumed == ({"action_settings"} if kind is ARS else set())


def test_a_maskable_policy_saved_alone_keeps_its_mask(home, export):
    model = agent(MaskablePPO, box(5), spaces.MultiBinary(3))
    model.policy.save(home / "policy.pth")
    x, mask = rows(20, 5), rows(20, 6, seed=1) > -0.3
    action = export(home / "policy.pth", outputs="action")({"obs": x, "action_mask": mask.astype("f4")})
    assert (action == model.predict(x, deterministic=True, action_masks=mask)[0]).all()


@pytest.mark.parametrize(("observations", "width"), [(box(5), 5), (spaces.Discrete(4), 4), (VECTORS, 8)])
def test_a_policy_saved_alone_gives_its_bare_network_by_default(observations, width, home, export):
    policy = agent(PPO, observations, box(2), net_arch=[6]).policy
    policy.save(home / "policy.pth")
    exported, x = export(home / "policy.pth", strict=True), rows(4, width)
    assert list(exported.outputs) == ["logits"]
    assert_close(exported(x), policy.action_net(policy.mlp_extractor.forward_actor(torch.tensor(x))))


@pytest.mark.parametrize(
    ("activation", "named"),
    [(partial(nn.Softplus, beta=3), "beta"), (nn.Tanhshrink, "Tanhshrink"), (lambda: nn.ELU(2), "<lambda>")],
)
def test_other_activations_are_refused_by_name(activation, named, home, refused):
    refused(saved(agent(PPO, box(5), box(2), activation_fn=activation), home), named, "--activation")
