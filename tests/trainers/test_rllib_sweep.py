"""Both RLlib stacks with their settings off the defaults. No test here starts Ray."""

import copy
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.algorithms.dqn import DQNConfig, DQNTorchPolicy
from ray.rllib.algorithms.iql import IQLConfig
from ray.rllib.algorithms.ppo import PPOConfig, PPOTorchPolicy
from ray.rllib.algorithms.sac import SACConfig, SACTorchPolicy
from ray.rllib.algorithms.tqc import TQCConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.util import create_connectors_for_policy
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.spaces.space_utils import clip_action, unbatch, unsquash_action
from torch import nn

from ray import cloudpickle  # isort: skip

from tests.envs import Noise, box
from tests.support import assert_close, rows
from tests.torch_models import lively
from tests.trainers.sweeping import assert_spec_replays, combinations

IMAGE = box(9, 7, 2, low=-1.0, high=1.0)
BYTES = spaces.Box(0, 3, (10, 10, 1), np.uint8)
MIXED = spaces.Dict(a=box(2), b=spaces.Discrete(3, start=-1), c=spaces.MultiDiscrete([2, 3]))
HALF_BOUNDED = spaces.Box(np.float32([-0.2, -np.inf]), np.float32([0.1, 0.3]))
ACTIONS = [
    box(2, low=-0.5, high=0.2),
    HALF_BOUNDED,
    spaces.Discrete(3),
    spaces.MultiDiscrete([2, 3]),
    spaces.Dict(move=box(2), fire=spaces.Discrete(2)),
]
ACTIVATIONS = [None, "linear", "swish", "LeakyReLU", "PReLU", nn.Softsign, partial(nn.ELU, alpha=0.3)]
MAPPINGS = [
    {"normalize_actions": True},
    {"normalize_actions": False, "clip_actions": True},
    {"normalize_actions": False, "clip_actions": False},
]
# The last has a stride longer than its kernel, for which RLlib's padding is negative.
FILTERS = [
    [[3, [3, 2], 2], [4, [5, 4], 1]],
    [[3, [2, 2], 1], [2, [3, 3], 3], [4, [3, 3], 1]],
    [[3, [1, 1], 5], [4, [2, 2], 1]],
]


def samples(space, count=8, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def feeds(observations, exported):
    stacked = tree.map_structure(lambda *each: np.stack(each), *observations)
    named = stacked if isinstance(stacked, dict) else {"obs": stacked}
    return {name: named[name] for name in exported.inputs if name in named}


def assert_acts(results, wanted):
    wanted = tree.map_structure(lambda *each: np.stack(each), *wanted)
    for name, action in (wanted if isinstance(wanted, dict) else {"action": wanted}).items():
        assert_close(results[name], action)


def old_policy(observations, actions, kind=PPOTorchPolicy, config=PPOConfig, preprocess=True, **settings):
    """A policy as a rollout worker makes it: on the preprocessed space, with connectors."""
    config = config().api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config = config.update_from_dict({"_disable_preprocessor_api": not preprocess} | settings.pop("top", {}))
    config.model.update({"fcnet_hiddens": [6, 5], "_disable_preprocessor_api": not preprocess} | settings)
    if preprocess:
        observations = get_preprocessor(observations)(observations).observation_space
    policy = kind(observations, actions, config.to_dict())
    create_connectors_for_policy(policy, config)
    lively(policy.model)
    return policy


def through_connectors(policy, observation, is_training=False):
    for connector in policy.agent_connectors.connectors:
        if hasattr(connector, "_preprocessor"):
            observation = connector._preprocessor.transform(observation)
        elif hasattr(connector, "filter"):
            observation = connector.filter(observation, update=is_training)
    return observation


def check_old(policy, space, home, export):
    for observation in samples(space, seed=1):
        through_connectors(policy, observation, is_training=True)
    policy.export_checkpoint(str(home / "policy"))
    observations, state = samples(space), policy.get_initial_state()
    seen = tree.map_structure(
        lambda *each: np.stack(each), *(through_connectors(policy, x) for x in observations)
    )
    state = [np.stack([piece] * len(observations)) for piece in state]
    actions, _, extra = policy.compute_actions_from_input_dict(
        {"obs": seen} | {f"state_in_{i}": piece for i, piece in enumerate(state)}, explore=False
    )
    wanted = [tree.map_structure(lambda x, row=row: x[row], actions) for row in range(len(observations))]
    for setting, mapping in (("normalize_actions", unsquash_action), ("clip_actions", clip_action)):
        if policy.config[setting]:
            wanted = [mapping(action, policy.action_space_struct) for action in wanted]
    outputs = "action,logits,value" if "vf_preds" in extra else "action,logits"
    exported = export(home / "policy", outputs=outputs, strict=True)
    results = exported.step({name: x[None] for name, x in feeds(observations, exported).items()})
    results = {name: x[0] for name, x in results.items()}
    assert_acts(results, wanted)
    assert_close(results["logits"], extra["action_dist_inputs"])
    if "vf_preds" in extra:
        assert_close(results["value"][:, 0], extra["vf_preds"])
    assert_spec_replays(home / "policy", exported, home, export, outputs=outputs)


FILTERED = [{}, {"observation_filter": "MeanStdFilter"}]


@pytest.mark.parametrize(
    "settings",
    combinations(
        10,
        observations=[box(4), MIXED, spaces.Discrete(4, start=2), box(128)],
        actions=ACTIONS,
        fcnet_hiddens=[[6, 5], [4], []],
        fcnet_activation=ACTIVATIONS,
        post_fcnet_hiddens=[[], [5]],
        post_fcnet_activation=["elu", None],
        vf_share_layers=[True, False],
        use_lstm=[False, False, True],
        lstm_cell_size=[5],
        top=[mapping | filtered for mapping in MAPPINGS for filtered in FILTERED],
    )
    + combinations(
        2, observations=[box(4)], actions=[box(2)], vf_share_layers=[True, False], free_log_std=[True]
    )
    + combinations(
        2,
        observations=[box(4)],
        actions=[spaces.Discrete(5)],
        vf_share_layers=[True, False],
        no_final_linear=[True],
    ),
)
def test_old_fully_connected(settings, home, export):
    check_old(old_policy(**settings), settings["observations"], home, export)


@pytest.mark.parametrize(
    "settings",
    [
        *combinations(
            6,
            observations=[IMAGE],
            conv_filters=FILTERS,
            conv_activation=["tanh", None, "elu"],
            vf_share_layers=[True, False],
            use_lstm=[False, False, True],
            lstm_cell_size=[5],
            top=FILTERED,
        ),
        {"observations": BYTES},
        {"observations": IMAGE, "conv_filters": FILTERS[0], "no_final_linear": True},
        {"observations": IMAGE, "conv_filters": FILTERS[0], "post_fcnet_hiddens": [6, 5]},
    ],
)
def test_old_vision(settings, home, export):
    policy = old_policy(actions=box(2), **copy.deepcopy(settings))
    check_old(policy, settings["observations"], home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        6,
        given=[
            {"observations": box(3, 2)},
            {"observations": box(3, 2), "use_lstm": True, "lstm_cell_size": 5, "post_fcnet_hiddens": []},
            {"observations": spaces.Dict(eye=IMAGE, map=box(2, 2)), "top": FILTERED[1]},
            {"observations": spaces.Dict(eye=IMAGE, gear=spaces.Discrete(3)), "preprocess": False},
            {"observations": spaces.Discrete(3), "preprocess": False},
        ],
        conv_filters=[[[3, [3, 3], 2], [2, [2, 2], 1]]],
        fcnet_hiddens=[[6, 5], []],
        fcnet_activation=["elu", "PReLU"],
        post_fcnet_hiddens=[[], [4, 3]],
        post_fcnet_activation=["tanh", None],
    ),
)
def test_old_complex_input(settings, home, export):
    settings = {name: value for name, value in settings.items() if name != "given"} | settings["given"]
    check_old(old_policy(actions=box(2), **settings), settings["observations"], home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        8,
        observations=[box(4), box(3, 2), IMAGE],
        top=[
            {"hiddens": [], "dueling": False},
            {"hiddens": [5, 4], "dueling": False},
            {"hiddens": [5], "num_atoms": 5, "v_min": -1.0, "v_max": 4.0},
            {"hiddens": [5], "num_atoms": 4, "dueling": False},
            {"hiddens": [5], "exploration_config": {"type": "ParameterNoise"}},
        ],
        fcnet_activation=["elu", None],
    ),
)
def test_old_dqn(settings, home, export):
    policy = old_policy(
        actions=spaces.Discrete(3),
        kind=DQNTorchPolicy,
        config=DQNConfig,
        conv_filters=FILTERS[0],
        **copy.deepcopy(settings),
    )
    check_old(policy, settings["observations"], home, export)


@pytest.mark.parametrize(
    "settings",
    combinations(
        6,
        observations=[box(4), spaces.Dict(a=box(2), b=box(3)), IMAGE],
        actions=[ACTIONS[0], ACTIONS[0], spaces.Discrete(3)],
        top=MAPPINGS,
        actor=[{"fcnet_activation": "elu"}, {"fcnet_hiddens": [], "post_fcnet_hiddens": [4]}],
    ),
)
def test_old_sac(settings, home, export):
    small = {"fcnet_hiddens": [5], "conv_filters": FILTERS[0]}
    top = settings["top"] | {"policy_model_config": small | settings["actor"], "q_model_config": small}
    policy = old_policy(settings["observations"], settings["actions"], SACTorchPolicy, SACConfig, top=top)
    check_old(policy, settings["observations"], home, export)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_lstm": True, "lstm_use_prev_reward": True}, "lstm_use_prev_reward"),
        ({"use_attention": True, "attention_dim": 4, "attention_head_dim": 2}, "use_attention"),
        ({"fcnet_activation": "Tanhshrink"}, "Tanhshrink"),
        ({"actions": spaces.Box(0, 2, (2,), np.int32)}, "integer Box"),
        ({"observations": spaces.Box(0, 9, (3,), np.int32), "top": FILTERED[1]}, "integer observations"),
        ({"kind": SACTorchPolicy, "config": SACConfig, "top": {"_use_beta_distribution": True}}, "Beta"),
        (
            {
                "kind": DQNTorchPolicy,
                "config": DQNConfig,
                "actions": spaces.Discrete(2),
                "top": {"noisy": True},
            },
            "noisy",
        ),
    ],
)
def test_old_settings_that_are_refused_by_name(settings, named, home, refused):
    old_policy(**{"observations": box(4), "actions": box(2)} | settings).export_checkpoint(
        str(home / "policy")
    )
    refused(home / "policy", named)


class Tanh(nn.Module):
    def forward(self, x):
        return 2 * x.tanh()


def test_a_custom_activation_is_not_taken_by_its_name(home, refused):
    old_policy(box(4), box(2), fcnet_activation=Tanh).export_checkpoint(str(home / "policy"))
    refused(home / "policy", "custom function or class Tanh", "--activation")


def logits_of(policy, observations):
    seen = np.stack([through_connectors(policy, x) for x in observations])
    return policy.compute_actions_from_input_dict({"obs": seen}, explore=False)[2]["action_dist_inputs"]


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_unsorted_keys_that_fit_either_order_need_samples(kind, home, export, refused):
    space = spaces.Dict(OrderedDict(z=box(2), a=box(2)))
    policy, x = old_policy(space, box(2)), {"z": rows(16, 2), "a": rows(16, 2, seed=1)}
    policy.export_checkpoint(str(home / "policy"))
    wanted = logits_of(policy, [kind(z=z, a=a) for z, a in zip(*x.values(), strict=True)])
    refused(home / "policy", "unsorted", "--expect")
    refused(policy, "unsorted", "--expect")
    np.savez(home / "s.npz", logits=wanted, **x)
    assert_close(export(home / "policy", outputs="logits", expect=home / "s.npz")(x), wanted)


def test_unsorted_keys_that_fit_only_their_declared_order_are_joined_in_it(home, export):
    space = spaces.Dict(OrderedDict(z=box(3), a=box(2)))
    policy, x = old_policy(space, box(2)), {"z": rows(16, 3), "a": rows(16, 2, seed=1)}
    policy.export_checkpoint(str(home / "policy"))
    with pytest.raises(ValueError, match="broadcast"):
        logits_of(policy, [{key: value[0] for key, value in x.items()}])
    wanted = logits_of(policy, [OrderedDict(z=z, a=a) for z, a in zip(*x.values(), strict=True)])
    assert_close(export(home / "policy", outputs="logits", strict=True)(x), wanted)


@pytest.mark.parametrize("observations", [IMAGE, box(3, 2)])
def test_a_live_policy_of_images_or_matrices_is_checked_against_itself(observations, export):
    policy = old_policy(observations, box(2), conv_filters=FILTERS[0])
    assert export(policy).manifest["verified_against"] == "model"


class NewStack:
    """A module between its two connector pipelines, saved where an algorithm saves them."""

    def __init__(self, config, observations, actions, connectors=(), top=None, **model):
        self.config = config = config().update_from_dict(top or {})
        config.env_runners(env_to_module_connector=lambda *_, **__: [make() for make in connectors])
        self.env = env = Noise(observations, actions)
        both = {"__env_single__": (observations, actions), "__env__": (observations, actions)}
        self.before = config.build_env_to_module_connector(spaces=both)
        self.after = config.build_module_to_env_connector(spaces=both)
        spec = config.get_default_rl_module_spec()
        spec.observation_space, spec.action_space = self.before.observation_space, env.action_space
        spec.model_config = config.model_config | {"fcnet_hiddens": [6, 5], "lstm_cell_size": 5} | model
        self.module = spec.build()
        bounds = {name: x.clone() for name, x in self.module.state_dict().items() if "clip_param" in name}
        lively(self.module).load_state_dict(bounds, strict=False)

    def step(self, observations, is_training=False):
        for connector in self.before.connectors:
            connector._update_stats = is_training
        episodes = [
            SingleAgentEpisode(observations=[copy.deepcopy(x)], observation_space=self.env.observation_space)
            for x in observations
        ]
        context = {"rl_module": self.module, "episodes": episodes, "explore": False, "shared_data": {}}
        batch = self.before(batch={}, **context)
        with torch.no_grad():
            outputs = self.module.forward_inference(batch)
            answers = {"logits": outputs.get("action_dist_inputs")}
            if hasattr(self.module, "uses_dueling"):
                answers["logits"] = self.module.compute_q_values(batch)["qf_preds"]
            if hasattr(self.module, "compute_values"):
                answers["value"] = self.module.compute_values(batch)
        if isinstance(self.env.action_space, spaces.Dict):  # RLlib's own step fails on their log probability
            distribution = self.module.get_inference_action_dist_cls().from_logits(answers["logits"])
            outputs["actions"] = distribution.to_deterministic().sample()
        to_env = self.after(batch=dict(outputs), **context)
        answers = {name: x.reshape(len(episodes), -1) for name, x in answers.items()}
        return unbatch(to_env.get("actions_for_env", to_env["actions"])), answers

    def save(self, folder):
        self.module.save_to_path(folder / "learner_group/learner/rl_module/default_policy")
        self.before.save_to_path(folder / "env_runner/env_to_module_connector", state=self.before.get_state())
        self.after.save_to_path(folder / "env_runner/module_to_env_connector", state=self.after.get_state())
        arguments = {"ctor_args_and_kwargs": ((self.config.get_state(),), {})}
        (folder / "class_and_ctor_args.pkl").write_bytes(cloudpickle.dumps(arguments))
        return folder


def check_new(stack, home, export):
    space = stack.env.observation_space
    stack.step(samples(space, seed=1), is_training=True)
    observations = samples(space)
    actions, answers = stack.step(observations)
    folder, outputs = stack.save(home / "checkpoint"), ",".join(["action", *answers])
    exported = export(folder, outputs=outputs, strict=True)
    results = exported.step({name: x[None] for name, x in feeds(observations, exported).items()})
    results = {name: x[0] for name, x in results.items()}
    assert_acts(results, actions)
    for name, wanted in answers.items():
        assert_close(results[name], wanted)
    assert_spec_replays(folder, exported, home, export, outputs=outputs)


NEW_MODEL = {
    "fcnet_activation": ACTIVATIONS,
    "fcnet_use_layernorm": [False, True],
    "head_fcnet_hiddens": [[4], [4, 3], []],
    "head_fcnet_activation": [None, "tanh", "PReLU"],
    "head_fcnet_use_layernorm": [False, True],
}


@pytest.mark.parametrize(
    "settings",
    combinations(
        10,
        config=[PPOConfig, APPOConfig, BCConfig],
        actions=ACTIONS,
        top=MAPPINGS,
        vf_share_layers=[True, False],
        use_lstm=[False, False, True],
        log_std_clip_param=[0.2, 20.0],
        **NEW_MODEL,
    )
    + combinations(
        2, config=[PPOConfig, BCConfig], actions=[box(2)], free_log_std=[True], log_std_clip_param=[0.2]
    )
    + combinations(
        8,
        config=[SACConfig, CQLConfig, IQLConfig, TQCConfig],
        actions=[ACTIONS[0]],
        top=MAPPINGS,
        log_std_clip_param=[0.2, 20.0],
        **NEW_MODEL,
    )
    + combinations(
        8,
        config=[DQNConfig],
        actions=[spaces.Discrete(3)],
        dueling=[True, False],
        num_atoms=[1, 5, 4],
        v_min=[-1.0, -10.0],
        v_max=[3.0],
        **NEW_MODEL,
    ),
)
def test_new_modules(settings, home, export):
    check_new(NewStack(observations=box(4), **settings), home, export)


@pytest.mark.parametrize(
    "settings",
    [
        *combinations(
            5,
            observations=[IMAGE],
            conv_filters=[*FILTERS, [[3, 3, [2, 1], "valid"], [2, 2, 2, "same"]]],
            conv_activation=["tanh", None, "swish"],
            vf_share_layers=[True, False],
            use_lstm=[False, False, True],
            connectors=[[], [MeanStdFilter]],
        ),
        {"observations": box(10, 10, 1)},
        {"observations": IMAGE, "connectors": [FlattenObservations]},
    ],
)
def test_new_vision(settings, home, export):
    check_new(NewStack(PPOConfig, actions=box(2), **settings), home, export)


@pytest.mark.parametrize(
    ("observations", "connectors"),
    [
        (box(4), [partial(MeanStdFilter, clip_by_value=0.5)]),
        (box(4), [partial(MeanStdFilter, de_mean_to_zero=False, clip_by_value=3.0)]),
        (box(4), [partial(MeanStdFilter, de_std_to_one=False)]),
        (MIXED, [FlattenObservations, MeanStdFilter]),
        (spaces.MultiDiscrete([3, 4], start=[-2, -2]), [FlattenObservations]),
        (box(2, 2), [MeanStdFilter, FlattenObservations]),
    ],
)
def test_new_connectors(observations, connectors, home, export):
    check_new(NewStack(PPOConfig, observations, box(2), connectors), home, export)


def test_sacs_log_deviations_are_not_clipped(home, export):
    stack, far = NewStack(SACConfig, box(4), box(2), fcnet_activation="relu"), rows(8, 4, scale=1e3)
    wanted = stack.module.forward_inference({"obs": torch.tensor(far)})["action_dist_inputs"]
    assert wanted[:, 2:].abs().max() > 20
    assert_close(export(stack.save(home / "checkpoint"), outputs="logits")(far), wanted, atol=1e-3)


def test_new_actions_follow_the_saved_pipeline_and_not_the_config(home, export):
    stack = NewStack(PPOConfig, box(4), ACTIONS[0], top={"normalize_actions": True})
    stack.after.remove("NormalizeAndClipActions")
    check_new(stack, home, export)


def test_another_connector_is_refused_and_its_module_exports(home, export, refused):
    stack = NewStack(
        PPOConfig, box(4, 1), box(2), [partial(FrameStackingEnvToModule, num_frames=2), FlattenObservations]
    )
    module = "learner_group/learner/rl_module/default_policy"
    refused(stack.save(home / "checkpoint"), "FrameStacking", module)
    wanted = stack.module.forward_inference({"obs": torch.tensor(rows(3, 8))})["action_dist_inputs"]
    assert_close(
        export(home / "checkpoint" / module, outputs="logits", normalizer="none")(rows(3, 8)), wanted
    )


def test_new_flattening_that_removes_keys(home, export):
    observations = spaces.Dict(a=box(2), b=box(3), c=box(1))
    flatten = partial(FlattenObservations, observations, keys_to_remove=["b"])
    check_new(NewStack(PPOConfig, observations, box(2), [flatten]), home, export)


def as_schola_saves(stack, folder, observed):
    """The module as the policy `team`, behind the multi-agent flattening of agents with these spaces."""
    acting = spaces.Dict(dict.fromkeys(observed, stack.env.action_space))
    mapping = {"0": "team", "1": "team", "goalie": "keeper"}
    stack.config.multi_agent(policies={"team", "keeper"}, policy_mapping_fn=lambda agent, *_: mapping[agent])
    stack.config.env_runners(env_to_module_connector=lambda *_, **__: FlattenObservations(multi_agent=True))
    both = dict.fromkeys(["__env_single__", "__env__"], (spaces.Dict(observed), acting))
    stack.before = stack.config.build_env_to_module_connector(spaces=both)
    modules = stack.save(folder) / "learner_group/learner/rl_module"
    (modules / "default_policy").rename(modules / "team")
    return folder


def test_scholas_agents_that_share_a_policy(home, export, refused):
    observed = spaces.Dict([("speed", box(2)), ("mode", spaces.Discrete(3))])
    acting = spaces.Dict([("turn", box(1)), ("gear", spaces.Discrete(3)), ("move", box(2))])
    stack, observations = NewStack(PPOConfig, observed, acting, [FlattenObservations]), samples(observed)
    actions, _ = stack.step(observations)
    agents = {"0": observed, "1": observed, "goalie": spaces.Dict(speed=box(4))}
    exported = export(as_schola_saves(stack, home / "alike", agents), target="schola-2.1", strict=True)
    assert_acts(exported.run(feeds(observations, exported)), actions)
    unlike = agents | {"goalie": spaces.Dict(speed=box(5))}
    refused(as_schola_saves(stack, home / "unlike", unlike), "which of them uses 'team'")


def test_a_custom_module_takes_its_layers_from_a_spec(home, export, refused):
    class Residual(PPOConfig().get_default_rl_module_spec().module_class):
        def _forward(self, batch, **_):
            x = batch["obs"]
            return {"action_dist_inputs": self.pi(x + self.encoder.encoder.net(x))}

    stack = NewStack(PPOConfig, box(4), box(2), [MeanStdFilter], fcnet_hiddens=[4], vf_share_layers=True)
    stack.module.__class__ = Residual
    stack.step(list(rows(9, 4)), is_training=True)
    folder = stack.save(home / "checkpoint")
    refused(folder, "Residual", "--spec")
    (home / "spec.yaml").write_text(
        "layers:\n"
        "  - {op: dense, weights: encoder.encoder.net.mlp.0, activation: tanh, name: hidden}\n"
        "  - {op: add, from: [obs, hidden]}\n"
        "  - {op: dense, weights: pi.net.mlp.0}\n"
        "unused: [vf]"
    )
    x = rows(8, 4)
    assert_close(export(folder, spec=home / "spec.yaml")(x), np.stack(stack.step(list(x))[0]))
