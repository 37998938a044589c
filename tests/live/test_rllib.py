"""Real Ray objects. Only an Algorithm needs Ray itself to run."""

import numpy as np
import pytest
import ray
import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig, PPOTorchPolicy
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.utils.numpy import flatten_inputs_to_1d_tensor

import exporter
from tests.envs import Noise, box
from tests.support import Model, assert_close, case, rows
from tests.torch_models import lively

H5, _, ANSWERS = case("keras-2-policy-weights-value")
SMALL = {"fcnet_hiddens": [16], "fcnet_activation": "relu", "vf_share_layers": True}
X = ANSWERS["obs"]


def old_stack(**model):
    config = PPOConfig().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    return config.training(model=SMALL | model)


def policy(**model):
    made = PPOTorchPolicy(box(4), spaces.Discrete(2), old_stack(**model).to_dict())
    lively(made.model)
    return made


def module_spec(config, actions, **model):
    spec = config.get_default_rl_module_spec()
    spec.observation_space, spec.action_space, spec.model_config = (
        box(4),
        actions,
        config.model_config | SMALL | model,
    )
    return spec


def logits_of(module):
    return module.forward_inference({"obs": torch.tensor(X)})["action_dist_inputs"].detach().numpy()


@pytest.mark.parametrize("model", [{}, {"use_lstm": True, "lstm_cell_size": 6}])
def test_policy(model, export):
    live = policy(**model)
    exported = export(live)
    assert (exported.manifest["verified_against"], live.global_timestep) == ("model", 0)
    state = [np.zeros((len(X), 6), "f4")] * 2 if model else None
    assert (exported.step(X[None])["action"][0] == live.compute_actions(X, state, explore=False)[0]).all()


@pytest.mark.parametrize(
    ("config", "actions", "model"),
    [
        (PPOConfig, box(2), {}),
        (PPOConfig, spaces.MultiDiscrete([2, 3]), {"use_lstm": True, "lstm_cell_size": 6}),
        (DQNConfig, spaces.Discrete(3), {}),
    ],
)
def test_module(config, actions, model, export):
    module = lively(module_spec(config(), actions, **model).build())
    assert export(module, outputs="logits").manifest["evidence"] == "model"
    is_box = isinstance(actions, spaces.Box)  # only the algorithm knows whether that is rescaled
    assert export(module, guess=is_box).assumed == ({"action_settings"} if is_box else set())


def test_inference_only_module_has_no_value(export, refused):
    spec = module_spec(PPOConfig(), spaces.Discrete(2), vf_share_layers=False)
    spec.inference_only = True
    module = lively(spec.build())
    assert_close(export(module, outputs="logits")(X), logits_of(module))
    refused(module, "inference-only", outputs="value")


def test_multi_module_and_dict_of_policies(tmp_path):
    multi = MultiRLModuleSpec(
        rl_module_specs={name: module_spec(PPOConfig(), box(2)) for name in "ab"}
    ).build()
    lively(multi["b"])
    assert_close(
        Model(exporter.export(multi, tmp_path / "new", outputs="logits")["b"])(X), logits_of(multi["b"])
    )
    assert list(exporter.export({"x": policy(), "y": policy()}, tmp_path / "old")) == ["x", "y"]


def test_load_into_policy_and_module():
    live = exporter.load_into(policy(), H5)
    assert_close(live.compute_actions(X, explore=False)[2]["action_dist_inputs"], ANSWERS["logits"])
    assert_close(
        logits_of(exporter.load_into(module_spec(PPOConfig(), spaces.Discrete(2)).build(), H5)),
        ANSWERS["logits"],
    )


@pytest.fixture(scope="module")
def build():
    """Builds algorithms that have only a local env runner and a local learner."""
    ray.init(
        "local",
        num_cpus=1,
        include_dashboard=False,
        object_store_memory=1 << 27,
        _node_ip_address="127.0.0.1",
    )
    built = []

    def run(config, observations, actions):
        class Env(Noise):
            def __init__(self, config=None):
                super().__init__(observations, actions)

        built.append(config.environment(Env).env_runners(num_env_runners=0).build_algo())
        return built[-1]

    yield run
    for algorithm in built:
        algorithm.stop()
    ray.shutdown()


@pytest.mark.parametrize("config", [old_stack, lambda: PPOConfig().rl_module(model_config=SMALL)])
def test_algorithm(config, build, export):
    algorithm = exporter.load_into(build(config(), box(4), spaces.Discrete(2)), H5)
    exported = export(algorithm, outputs="logits,value")
    assert exported.manifest["verified_against"] == "model"
    assert_close(exported.run(X)["logits"], ANSWERS["logits"])
    assert_close(exported.run(X)["value"], ANSWERS["value"])


def test_flattened_dict_and_tuple_spaces(build, export):
    observations = spaces.Dict(b=spaces.Discrete(2), a=box(2))
    config = (
        PPOConfig()
        .rl_module(model_config=SMALL)
        .env_runners(env_to_module_connector=lambda *_, **__: FlattenObservations())
    )
    algorithm = exporter.load_into(build(config, observations, spaces.Tuple([spaces.Discrete(2)])), H5)
    feeds = {"a": rows(9, 2), "b": np.arange(9) % 2}
    flat = flatten_inputs_to_1d_tensor(feeds, dict(observations.spaces))
    wanted = algorithm.get_module().forward_inference({"obs": torch.tensor(flat).float()})[
        "action_dist_inputs"
    ]
    assert (export(algorithm).run(feeds)["action_0"] == wanted.argmax(1).numpy()).all()
