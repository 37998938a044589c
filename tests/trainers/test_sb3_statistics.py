"""Which VecNormalize file is applied to a zip of Stable-Baselines3, and when none can be trusted."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

import exporter
from tests.envs import Noise, box
from tests.support import assert_close, rows
from tests.targets.agents import saved_agent
from tests.torch_models import lively
from tests.trainers.sb3_agents import seen

OPEN = box(5, low=-np.inf, high=np.inf)


class Shifted(Noise):
    """Observations that are far from their normalised form, in episodes of ten steps."""

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observed(), {}

    def step(self, action):
        self.steps += 1
        return self.observed(), 1.0, False, self.steps == 10, {}

    def observed(self):
        drawn = self.observation_space.sample()
        return 3 * drawn + 5 if self.observation_space == OPEN else drawn


def trained(kind, observations=OPEN, envs=1, seed=0, wrap=VecNormalize, callback=None):
    actions = spaces.Discrete(3) if kind is DQN else box(2)
    settings = {"n_steps": 16, "batch_size": 16, "n_epochs": 1} if kind is PPO else {"buffer_size": 99}
    env = wrap(DummyVecEnv([lambda: Shifted(observations, actions)] * envs))
    policy = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    model = kind(policy, env, policy_kwargs={"net_arch": [6]}, seed=seed, **settings)
    lively(model.policy)
    return model.learn(32, callback)


def raw(env):
    return env


def saved(model, path, statistics=None):
    model.save(path)
    if statistics:
        (path.parent / statistics).parent.mkdir(exist_ok=True)
        model.get_vec_normalize_env().save(path.parent / statistics)
    return path


def assert_acts_alike(exported, model):
    theirs, ours = seen(model)
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])


@pytest.mark.parametrize("kind", [PPO, SAC, DQN])
@pytest.mark.parametrize("name", ["vec_normalize.pkl", "env_stats", "stats/norm.pickle", "../vec_norm.pkl"])
def test_statistics_are_known_by_their_content(kind, name, home, export):
    model = trained(kind)
    saved(trained(kind, seed=1), home / "other.zip", "a.pkl")
    assert_acts_alike(export(saved(model, home / "agent.zip", name), strict=True), model)


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_a_dict_of_observations_ties_its_statistics_too(kind, home, export):
    observations = spaces.Dict(a=box(2), b=box(3))
    model = trained(kind, observations, envs=2, wrap=lambda env: VecNormalize(env, norm_obs_keys=["b"]))
    assert_acts_alike(export(saved(model, home / "agent.zip", "stats.pkl")), model)


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_each_step_of_a_checkpoint_callback_has_its_own(kind, home, export, refused):
    model = trained(kind, envs=2, callback=CheckpointCallback(4, home, save_vecnormalize=True))
    step, statistics = home / "rl_model_16_steps.zip", home / "rl_model_vecnormalize_16_steps.pkl"
    then = kind.load(step, VecNormalize.load(statistics, model.env.venv))
    assert_acts_alike(export(step, strict=True), then)
    statistics.rename(home / "renamed.pkl")
    if kind is SAC:
        assert_acts_alike(export(step), then)
    (home / "renamed.pkl").unlink()
    refused(step, "another step")


@pytest.mark.parametrize(("kind", "wrap"), [(PPO, VecNormalize), (SAC, VecNormalize), (SAC, raw)])
def test_another_runs_statistics_are_refused(kind, wrap, home, export, refused):
    model = trained(kind, wrap=wrap)
    trained(kind, seed=1).get_vec_normalize_env().save(home / "vecnormalize.pkl")
    error = refused(saved(model, home / "agent.zip"), "vecnormalize.pkl", "another run's", guess=True)
    assert "--normalizer FILE" in error.command
    x = rows(8, 5)
    assert_close(export(home / "agent.zip", normalizer="none")(x), model.predict(x, deterministic=True)[0])


def test_statistics_that_an_earlier_run_left_under_the_models_name_are_refused(home, refused):
    saved(trained(SAC), home / "model.zip", "model_vecnormalize.pkl")
    refused(
        saved(trained(SAC, wrap=raw, seed=1), home / "model.zip"), "model_vecnormalize.pkl", "another run's"
    )


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_statistics_that_moved_after_training_need_the_models_name_or_the_flag(kind, home, export, refused):
    model = trained(kind)
    evaluate_policy(model, model.env, 2, warn=False)
    path = saved(model, home / "agent.zip", "stats.pkl")
    refused(path, "stats.pkl")
    assert_acts_alike(export(path, normalizer=home / "stats.pkl"), model)
    assert_acts_alike(export(saved(model, path, "agent_vecnormalize.pkl")), model)


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_what_is_plainly_anothers_does_not_stop_a_run_on_raw_observations(kind, home, export):
    saved(trained(kind, seed=1), home / "other.zip", "other_vecnormalize.pkl")
    (home / "second").mkdir()
    saved(trained(kind, seed=2), home / "second/model.zip", "stats.pkl")
    trained(kind, box(3)).get_vec_normalize_env().save(home / "vecnormalize.pkl")
    model = trained(kind, envs=4, wrap=raw)
    assert_acts_alike(export(saved(model, home / "agent.zip"), strict=True), model)


@pytest.mark.parametrize(
    "settings",
    [
        {"envs": 3},
        {"observations": box(5, low=4.0, high=9.0)},
        {"observations": spaces.Box(-9, 9, (5,), float)},
    ],
    ids=["several environments", "bounds", "float64"],
)
def test_an_off_policy_zip_can_show_that_its_statistics_are_missing(settings, home, export, refused):
    refused(saved(trained(SAC, **settings), home / "agent.zip"), "trained under VecNormalize")
    assert export(saved(trained(SAC, wrap=raw, **settings), home / "agent.zip"), strict=True).outputs


def test_an_off_policy_run_that_normalised_only_rewards_needs_no_statistics(home, export):
    model = trained(SAC, envs=3, wrap=lambda env: VecNormalize(env, norm_obs=False))
    assert_acts_alike(export(saved(model, home / "agent.zip")), model)


def test_a_subclass_is_found_and_refused_by_name(home, refused):
    refused(saved(trained(SAC, wrap=Mine), home / "agent.zip", "stats.pkl"), "normaliser class Mine")


class Mine(VecNormalize):
    pass


def test_a_policy_saved_alone_is_not_exported_past_statistics_nearby(home, export, refused):
    model = trained(SAC)
    model.policy.save(home / "policy.pth")
    model.get_vec_normalize_env().save(home / "vecnormalize.pkl")
    refused(home / "policy.pth", "vecnormalize.pkl", "--normalizer")
    assert_acts_alike(
        export(home / "policy.pth", outputs="action", normalizer=home / "vecnormalize.pkl"), model
    )


class Own(nn.Module):
    """A PPO policy as its user writes it out, under the zip's names. `prepare` makes its one vector."""

    def __init__(self, prepare=lambda obs: obs):
        super().__init__()
        self.prepare, self.log_std = prepare, nn.Parameter(torch.zeros(2))
        towers = {name: nn.Sequential(nn.Linear(5, 6), nn.Tanh()) for name in ("policy_net", "value_net")}
        self.mlp_extractor = nn.ModuleDict(towers)
        self.action_net, self.value_net = nn.Linear(6, 2), nn.Linear(6, 1)

    def forward(self, obs):
        return self.action_net(self.mlp_extractor.policy_net(self.prepare(obs))).clamp(-2, 3)


@pytest.mark.parametrize("name", ["agent_vecnormalize.pkl", "../../far.pkl"])
def test_a_traced_model_and_its_spec_stand_behind_the_normaliser(name, home, export, refused):
    model = trained(PPO, wrap=lambda env: VecNormalize(env, clip_obs=1.5, epsilon=0.1))
    path, given = saved(model, home / "agent.zip", name), {}
    if "far" in name:
        refused(path, "trained under VecNormalize", "--normalizer FILE", model=Own())
        given = {"normalizer": home / name}
    exported = export(path, model=Own(), require="model", **given)
    assert_acts_alike(exported, model)
    exporter.inspect(path, model=Own(), write_spec=home / "spec.yaml")
    assert export(path, spec=home / "spec.yaml", strict=True, **given).sha256 == exported.sha256
    x = rows(8, 5)
    assert_close(export(path, model=Own(), normalizer="none")(x), model.predict(x, deterministic=True)[0])


def test_a_traced_model_of_a_dict_has_each_key_normalised(home, export, refused):
    model = trained(
        PPO, spaces.Dict(a=box(2), b=box(3)), wrap=lambda env: VecNormalize(env, norm_obs_keys=["b"])
    )
    path = saved(model, home / "agent.zip", "stats.pkl")
    own = Own(lambda obs: torch.cat([obs["a"], obs["b"]], 1))
    exported = export(path, model=own, input=["obs.a=2", "obs.b=3"])
    theirs, ours = seen(model)
    wanted = model.predict(theirs, deterministic=True)[0]
    assert_close(exported(dict(zip(exported.inputs, ours.values(), strict=True))), wanted)
    refused(path, "normalises 'b'", "--normalizer none", model=Own())
    refused(path, "normalises 'b'", "--input", model=Own(), normalizer=home / "stats.pkl")


def test_code_that_has_the_statistics_itself_is_not_normalised_twice(home, export, refused):
    model = trained(PPO)
    path, running = saved(model, home / "agent.zip", "stats.pkl"), model.get_vec_normalize_env().obs_rms
    mean, deviation = (torch.tensor(x, dtype=torch.float32) for x in (running.mean, running.var**0.5))
    own = Own(lambda obs: (obs - mean) / deviation)
    refused(path, "may apply them", "--normalizer none", model=own, input="obs=5")
    assert_acts_alike(export(path, model=own, input="obs=5", normalizer="none"), model)


def test_a_normalizer_that_is_no_pickle_is_named_as_such(home, refused):
    (home / "bad.yaml").write_text("a: [")
    path = saved_agent(home, PPO, box(5), box(2))[1]
    refused(path, "bad.yaml is not a pickled VecNormalize", normalizer=home / "bad.yaml")
