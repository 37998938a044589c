"""SBX's algorithms with their settings off the defaults."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces
from sbx import DDPG, DQN, PPO, SAC, TD3, TQC, CrossQ
from sbx.ppo.policies import Actor
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.envs import Noise, box
from tests.support import assert_close
from tests.sweeps.jax_weights import lively
from tests.trainers.sb3_agents import normalised, saved, seen
from tests.trainers.sweeping import assert_spec_replays

IMAGE = spaces.Box(0, 255, (2, 36, 44), np.uint8)
VECTORS = spaces.Dict(a=box(2), b=box(3))
NARROW = box(3, low=-0.5, high=0.2)


def agent(kind, observations, actions, policy="MlpPolicy", normalizer=None, **options):
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    env = env if normalizer is None else normalised(env, normalizer)
    settings = {} if kind is PPO else {"buffer_size": 10}
    model = kind(policy, env, policy_kwargs={"net_arch": [6, 6]} | options, seed=0, **settings)
    for name in ("actor_state", "vf_state", "qf_state"):
        if state := getattr(model.policy, name, None):
            parts = {
                part: lively(getattr(state, part))
                for part in ("params", "batch_stats")
                if hasattr(state, part)
            }
            setattr(model.policy, name, state.replace(**parts))
    return model


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "options"),
    [
        (PPO, box(2, 3), NARROW, {"net_arch": {"pi": [6], "vf": [6, 6]}, "normalizer": {"clip_obs": 0.7}}),
        (PPO, spaces.Discrete(5), spaces.MultiDiscrete([2, 3]), {"activation_fn": nn.gelu}),
        (PPO, box(5), spaces.MultiBinary(3), {"activation_fn": partial(nn.gelu, approximate=False)}),
        (PPO, IMAGE, spaces.Discrete(3), {"policy": "CnnPolicy", "activation_fn": nn.elu}),
        (DQN, box(5), spaces.Discrete(3), {"activation_fn": partial(nn.leaky_relu, negative_slope=0.3)}),
        (DQN, IMAGE, spaces.Discrete(3), {"policy": "CnnPolicy"}),
        (SAC, VECTORS, NARROW, {"policy": "MultiInputPolicy", "normalizer": {"epsilon": 0.5}}),
        (SAC, box(5), NARROW, {"policy": "SimbaPolicy", "activation_fn": nn.swish}),
        (TQC, box(5), NARROW, {"layer_norm": True, "dropout_rate": 0.1, "activation_fn": nn.relu6}),
        (TD3, box(5), NARROW, {"activation_fn": jax.nn.mish}),
        (DDPG, box(5), NARROW, {"net_arch": []}),
        (CrossQ, box(5), NARROW, {}),
        (CrossQ, box(5), NARROW, {"batch_norm_actor": False}),
        (CrossQ, box(5), NARROW, {"policy": "SimbaPolicy"}),
    ],
)
def test_action_and_value(kind, observations, actions, options, home, export):
    model = agent(kind, observations, actions, **options)
    outputs = "action,value" if kind is PPO else "action"
    exported = export(saved(model, home), outputs=outputs, strict=True)
    theirs, ours = seen(model)
    results = exported.run(ours)
    assert_close(results["action"], model.policy.predict(theirs, deterministic=True)[0])
    if kind is PPO:
        assert_close(results["value"], model.policy.vf.apply(model.policy.vf_state.params, theirs))
    assert_spec_replays(home / "model.zip", exported, home, export, outputs=outputs)


def test_a_live_model_is_checked_against_itself(export, refused):
    model = agent(SAC, box(5), NARROW, normalizer={"clip_obs": 0.7})
    assert export(model).manifest["verified_against"] == "model"
    refused(model.policy, "Pass the model")


def test_an_unknown_activation_is_refused_until_it_is_named(home, export, refused):
    model = agent(TD3, box(5), NARROW, activation_fn=lambda x: nn.elu(x, 0.5))
    refused(saved(model, home), "<lambda>", "--activation")
    theirs, ours = seen(model)
    exported = export(home / "model.zip", activation="elu:0.5")
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])


class Doubling(Actor):
    def __call__(self, x):
        return super().__call__(2 * x)


def test_a_custom_actor_takes_its_layers_from_a_spec(home, export, refused):
    model = agent(PPO, box(5), NARROW, normalizer={"clip_obs": 0.7}, net_arch=[], actor_class=Doubling)
    refused(saved(model, home), "Doubling", "--spec")
    (home / "spec.yaml").write_text(
        "layers: [{op: scale, factor: 2}, {op: dense, weights: actor/Dense_0}]\nunused: [vf]"
    )
    theirs, ours = seen(model)
    exported = export(home / "model.zip", spec=home / "spec.yaml")
    assert_close(exported(ours), model.predict(theirs, deterministic=True)[0])
