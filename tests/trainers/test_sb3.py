from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import exporter
from tests.envs import Noise, box, draw
from tests.support import assert_close, rows
from tests.torch_models import lively

IMAGE = spaces.Box(0, 255, (2, 36, 40), np.uint8)
MIXED = spaces.Dict(
    OrderedDict(
        z=box(2, 2),
        m=spaces.MultiDiscrete([2, 3]),
        image=IMAGE,
        b=spaces.MultiBinary(2),
        a=spaces.Discrete(3),
    )
)


def agent(kind, observations, actions, wrap=lambda env: env, policy="MlpPolicy", **options):
    settings = {"buffer_size": 10} if kind in (DQN, QRDQN, SAC, TD3, DDPG, TQC) else {}
    settings |= {"use_sde": True} if options.pop("sde", False) else {}
    env = wrap(DummyVecEnv([lambda: Noise(observations, actions)]))
    model = kind(policy, env, policy_kwargs={"net_arch": [8, 8]} | options, seed=0, **settings)
    lively(model.policy)
    return model


def saved(model, folder, name="model.zip"):
    model.save(folder / name)
    return folder / name


def assert_acts_alike(exported, model):
    theirs, ours = draw(model.observation_space)
    normaliser = model.get_vec_normalize_env()
    assert_close(
        exported(ours),
        model.predict(normaliser.normalize_obs(theirs) if normaliser else theirs, deterministic=True)[0],
    )


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "options"),
    [
        (PPO, box(5), box(3, low=-0.5, high=0.2), {}),
        (PPO, box(2, 3), box(2, 2), {"net_arch": {"pi": [], "vf": [4]}, "activation_fn": nn.ELU}),
        (PPO, spaces.Discrete(7), spaces.MultiBinary(4), {}),
        (PPO, box(5), box(3), {"sde": True, "squash_output": True}),
        (A2C, spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([3, 2, 4]), {}),
        (DQN, box(5), spaces.Discrete(4), {}),
        (QRDQN, box(5), spaces.Discrete(4), {"n_quantiles": 5}),
        (SAC, box(5), box(3), {"sde": True, "clip_mean": 0.5}),
        (TQC, box(5), box(3), {}),
        (TD3, box(5), box(3), {}),
        (DDPG, box(5), box(1), {"activation_fn": nn.LeakyReLU}),
        (PPO, IMAGE, spaces.Discrete(4), {"policy": "CnnPolicy", "share_features_extractor": False}),
        (DQN, IMAGE, spaces.Discrete(4), {"policy": "CnnPolicy"}),
        (PPO, MIXED, box(3), {"policy": "MultiInputPolicy"}),
        (SAC, MIXED, box(3), {"policy": "MultiInputPolicy"}),
    ],
)
def test_action_is_predicts(kind, observations, actions, options, home, export):
    model = agent(kind, observations, actions, **options)
    exported = export(saved(model, home), strict=True)
    assert_acts_alike(exported, model)
    live = export(model)
    assert (live.sha256, live.manifest["verified_against"]) == (exported.sha256, "model")
    exporter.inspect(home / "model.zip", write_spec=home / "spec.yaml")
    assert export(home / "model.zip", spec=home / "spec.yaml").sha256 == exported.sha256


@pytest.mark.parametrize(
    "options",
    [{"n_lstm_layers": 2}, {"shared_lstm": True, "enable_critic_lstm": False}, {"enable_critic_lstm": False}],
)
def test_recurrent_ppo(options, home, export):
    model = agent(RecurrentPPO, box(5), box(2), policy="MlpLstmPolicy", lstm_hidden_size=6, **options)
    x, state, actions = rows(8, 3, 5), None, []
    for now in x:
        action, state = model.predict(now, state, deterministic=True)
        actions.append(action)
    results = export(saved(model, home), outputs="action,value").step(x)
    assert_close(results["action"], np.stack(actions))
    zeros = torch.zeros(model.policy.lstm_actor.num_layers, 3, 6)
    assert_close(
        results["value"][0], model.policy.predict_values(torch.tensor(x[0]), (zeros, zeros), torch.ones(3))
    )
    assert export(model).manifest["verified_against"] == "model"


@pytest.mark.parametrize("actions", [spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)])
def test_maskable_ppo_takes_the_best_legal_action(actions, home, export):
    model = agent(MaskablePPO, box(5), actions)
    exported = export(saved(model, home))
    x, mask = rows(40, 5), rows(40, exported.inputs["action_mask"][1], seed=1) > -0.3
    wanted = model.predict(x, deterministic=True, action_masks=mask)[0]
    assert (exported({"obs": x, "action_mask": mask.astype("f4")}) == wanted).all()


def test_action_mask_changes_only_a_discrete_action(home, export, refused):
    path = saved(agent(DQN, box(5), spaces.Discrete(4)), home)
    mask = np.eye(4, dtype="f4")
    results = export(path, action_mask=True, outputs="action,logits").run(
        {"obs": rows(4, 5), "action_mask": mask}
    )
    assert results["action"].tolist() == [0, 1, 2, 3]
    assert (results["logits"] == export(path, outputs="logits")(rows(4, 5))).all()
    refused(path, "--outputs", action_mask=True, outputs="logits")
    refused(saved(agent(PPO, box(5), box(2)), home), "discrete", action_mask=True)


def test_a_trained_agent_under_vecnormalize_plays_the_same_episodes(home, export, refused):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 4))
    model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, learning_rate=3e-3, seed=0).learn(8000)
    path = saved(model, home)
    refused(path, "VecNormalize", "--normalizer")
    env.save(home / "stats.pkl")
    exported, game, steps = export(path, normalizer=home / "stats.pkl"), gym.make("CartPole-v1"), 0
    for seed in range(3):
        (obs, _), is_over = game.reset(seed=seed), False
        while not is_over:
            action = exported(obs[None])[0]
            assert action == model.predict(env.normalize_obs(obs), deterministic=True)[0]
            obs, _, fell, timed_out, _ = game.step(action)
            steps, is_over = steps + 1, fell or timed_out
    assert steps > 300  # random play lasts about 20 steps an episode
    assert export(model).sha256 == exported.sha256
    assert "Sub" not in export(path, normalizer="none").operators


def test_a_mean_that_is_large_beside_its_deviation(home, export):
    model = agent(PPO, box(3, low=-np.inf, high=np.inf), box(2), wrap=VecNormalize)
    env = model.get_vec_normalize_env()
    env.obs_rms.mean, env.obs_rms.var = np.array([1000.00003, -777.77777, 0]), np.array([1e-4, 1e-3, 1])
    x = np.float32(env.obs_rms.mean + rows(16, 3, scale=5) * np.sqrt(env.obs_rms.var))
    assert_close(export(model)(x), model.predict(env.normalize_obs(x), deterministic=True)[0])


def test_dict_statistics_cover_only_their_keys(export):
    observations = spaces.Dict(a=box(2), b=box(3), c=spaces.Discrete(2))
    model = agent(
        SAC, observations, box(2), lambda env: VecNormalize(env, norm_obs_keys=["b"]), "MultiInputPolicy"
    )
    model.get_vec_normalize_env().obs_rms["b"].update(rows(9, 3) * 4 + 1)
    assert_acts_alike(export(model), model)


def test_zoo_layout(home, export, refused):
    model = agent(SAC, box(5), box(2), wrap=VecNormalize)
    model.get_vec_normalize_env().obs_rms.update(rows(9, 5) * 4 + 1)
    (home / "Env-v0").mkdir()
    (home / "Env-v0/args.yml").write_text("algo: sac")
    (home / "Env-v0/config.yml").write_text(
        "!!python/object/apply:collections.OrderedDict\n"
        '- - [normalize, "dict(norm_reward=False)"]\n  - [env_wrapper, my.Wrapper]'
    )
    refused(saved(model, home, "Env-v0.zip"), "--normalizer")
    model.get_vec_normalize_env().save(home / "Env-v0/vecnormalize.pkl")
    exported = export(home / "Env-v0.zip")
    assert_acts_alike(exported, model)
    assert "my.Wrapper" in exported.manifest["processing"]["caller"][0]
    assert not exported.manifest["warnings"]
    assert "another step" in export(saved(model, home, "best_model.zip")).manifest["warnings"][0]


def test_statistics_of_the_wrong_width_are_refused(home, refused):
    agent(PPO, box(4), box(2), wrap=VecNormalize).get_vec_normalize_env().save(home / "stats.pkl")
    refused(saved(agent(PPO, box(5), box(2)), home), "[4]", "[5]", normalizer=home / "stats.pkl")


class OwnPolicy(ActorCriticPolicy):
    pass


class Scaled(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


def test_what_is_unknown_is_refused_by_name(home, refused):
    refused(
        saved(agent(PPO, box(5), box(2), features_extractor_class=Scaled), home), "feature extractor Scaled"
    )
    refused(saved(agent(PPO, box(5), box(2), policy=OwnPolicy), home), "policy class OwnPolicy")
    refused(
        saved(agent(PPO, box(5), box(2), activation_fn=lambda: nn.ELU(2)), home), "custom", "--activation"
    )
    refused(saved(agent(SAC, box(5), box(2)), home), "cannot give the output 'value'", outputs="value")


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_a_live_policy_is_sent_back_for_its_model(kind, refused):
    refused(agent(kind, box(5), box(2)).policy, "Pass the model")
