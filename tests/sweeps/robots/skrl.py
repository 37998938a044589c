"""Agents that skrl's own runner builds from a config, against their exports."""

import copy
from importlib.metadata import version

import numpy as np
import pytest
import torch
from gymnasium import spaces
from skrl.envs.wrappers.torch import MultiAgentEnvWrapper
from skrl.utils.runner.torch import Runner

from tests.sweeps.robots.support import BATCH, check, observations, play, scramble, sweep, write_yaml

IS_2 = version("skrl").startswith("2")
INPUT = "observation" if IS_2 else "state"
SCALER = "RunningStandardScaler"
BOX = spaces.Box(-np.inf, np.inf, (6,))
only_2 = pytest.mark.skipif(not IS_2, reason="release 1 has no separate state")


class Env:
    """The spaces of an environment, which is all that building an agent needs."""

    device, num_envs, num_agents = torch.device("cpu"), BATCH, 1
    observation_space = state_space = BOX
    amp_observation_space = spaces.Box(-1, 1, (4,))

    def __init__(self, action_space):
        self.action_space = action_space

    def collect_reference_motions(self, count):
        return torch.zeros(count, 4)

    def close(self):
        pass


class Team(Env, MultiAgentEnvWrapper):
    num_agents = 2
    possible_agents = agents = ("left", "right")
    observation_spaces = state_spaces = dict.fromkeys(agents, BOX)
    action_spaces = dict.fromkeys(agents, spaces.Box(-9, 9, (3,)))
    reset = step = state = render = None


def block(name="net", source="OBSERVATIONS", layers=(7, 5), activations="elu"):
    return {"name": name, "input": source, "layers": list(layers), "activations": activations}


def config(agent="PPO", **settings):
    get = settings.get
    network = get("network") or [block(activations=get("activations", "elu"))]
    policy = {"class": get("kind", "GaussianMixin"), "network": network, "output": get("output", "ACTIONS")}
    value = {
        "class": "DeterministicMixin",
        "network": [block(source=get("value_input", "OBSERVATIONS"), layers=[4], activations="tanh")],
        "output": get("value_output", "ONE"),
    }
    scalers = {
        f"{INPUT}_preprocessor": get("scaler", SCALER),
        f"{INPUT}_preprocessor_kwargs": get("scaler_kwargs"),
        "value_preprocessor": get("value_scaler", SCALER),
        "value_preprocessor_kwargs": get("value_kwargs"),
    }
    experiment = {"write_interval": 0, "checkpoint_interval": 0}
    return {
        "seed": 0,
        "models": {"separate": get("separate", True), "policy": policy, "value": value},
        "memory": {"class": "RandomMemory", "memory_size": 2},
        "agent": {"class": agent, "rollouts": 2, "experiment": experiment, **scalers},
        "trainer": {"class": "SequentialTrainer", "timesteps": 1, "close_environment_at_exit": False},
    }


def run(home, settings, change=lambda agent: None, member=None, shape=(6,)):
    """Saves a run in Isaac Lab's layout. Gives its checkpoint, observations and the agent's answers."""
    role = "q_network" if "q_network" in settings["models"] else "policy"
    kind = settings["models"][role]["class"].lower()
    actions = (
        spaces.Discrete(4) if kind == "categoricalmixin" or role != "policy" else spaces.Box(-9, 9, (3,))
    )
    if kind == "multicategoricalmixin":
        actions = spaces.MultiDiscrete([2, 3])
    env = (Team if member else Env)(actions)
    env.observation_space = spaces.Box(-np.inf, np.inf, shape)
    agent = Runner(env, copy.deepcopy(settings)).agent
    modules = agent.checkpoint_modules[member] if member else agent.checkpoint_modules
    scramble(*(module for module in modules.values() if isinstance(module, torch.nn.Module)))
    change(agent)
    (home / "checkpoints").mkdir()
    agent.save(str(home / "checkpoints/agent_1.pt"))
    write_yaml(home / "params/agent.yaml", settings)

    def scaled(name, x, **options):
        scaler = modules.get(f"{name}_preprocessor")
        return scaler(x, **options) if scaler else x

    def step(feeds):
        x = feeds["obs"].flatten(1)
        inputs = {"states": scaled("state", x), "observations": scaled(INPUT, x)}
        if IS_2 and len(shape) > 1:
            del inputs["states"]
        # A shared model must run its roles in the config's order, as the first one caches the hidden layers.
        acted = {
            name: modules[name].act(inputs, role=name)
            for name in settings["models"]
            if name in (role, "value")
        }
        sampled, *_, extras = acted[role]
        action = extras.get("mean_actions", extras.get("net_output", sampled))
        results = {"action": action.argmax(1) if isinstance(actions, spaces.Discrete) else action}
        if "value" in acted:
            results["value"] = scaled("value", acted["value"][0], inverse=True)
        return results

    feeds = {"obs": observations(*shape)}
    return home / "checkpoints/agent_1.pt", feeds, play(step, feeds)


def action_only(checkpoint, feeds, answers):
    return checkpoint, feeds, {"action": answers["action"]}


KNOWN = ["elu", "leaky_relu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "Tanh"]
OUTPUTS = [
    "ACTIONS", "tanh(ACTIONS)", "2 * tanh(ACTIONS)", "1 - sigmoid(ACTIONS / 2) * 3", "-relu(ACTIONS) + 0.5",
    "torch.clamp(ACTIONS, -0.5, max=0.7)", "torch.pi * torch.tanh(ACTIONS)", "softmax(ACTIONS)",
]  # fmt: skip


@sweep(
    {
        "separate": [True, False],
        "kind": ["GaussianMixin", "CategoricalMixin", "MultivariateGaussianMixin"],
        "activations": [
            *KNOWN,
            "gelu",
            "LeakyReLU",
            "",
            [],
            ["relu"],
            ["elu", ""],
            ["", "tanh"],
            ["silu", "elu"],
        ],
        "output": OUTPUTS,
        "value_output": ["ONE", "3 * tanh(ONE)"],
        "scaler": [SCALER, None],
        "scaler_kwargs": [None, {"clip_threshold": 1.5, "epsilon": 0.25}],
        "value_scaler": [SCALER, None],
        "value_kwargs": [None, {"clip_threshold": 0.5, "epsilon": 0.25}],
    },
    mixes=12,
)
def test_ppo(settings, home, export):
    if settings["kind"] == "CategoricalMixin":
        # Small inputs, as a saturated tanh makes several choices tie.
        settings = settings | {"scaler": SCALER, "scaler_kwargs": {"clip_threshold": 1.0}}
    check(export, *run(home, config(**settings)), strict=True)


def test_a_skipped_activation_draws_a_warning(home, export):
    checkpoint, feeds, answers = action_only(*run(home, config(activations="gelu")))
    assert "'gelu', but skrl built none" in export(checkpoint).manifest["warnings"][0]
    check(export, checkpoint, feeds, answers, no_config=True, guess=True)


BRANCHES = [block("a", layers=[4]), block("b", "OBSERVATIONS[:, 1:4]", [4], "tanh")]
NETWORKS = [
    [block("first", layers=[4]), block("second", "first", [3, 5], "relu")],
    [*BRANCHES, block("net", "concatenate([b, OBSERVATIONS, a])")],
    [*BRANCHES, block("net", "a * b + a")],
    [block(layers=["flatten", {"linear": [5, False]}, {"linear": {"out_features": 4}}])],
    [block(layers=[])],
]


@pytest.mark.parametrize("separate", [True, False])
@pytest.mark.parametrize("network", NETWORKS)
def test_blocks(network, separate, home, export):
    check(export, *run(home, config(network=network, separate=separate, scaler=None)), strict=True)


@pytest.mark.parametrize("scaler", [SCALER, None])
@pytest.mark.parametrize("activations", ["relu", "gelu"])
def test_a_camera(activations, scaler, home, export, refused):
    convs = [
        {"conv2d": {"out_channels": 4, "kernel_size": 3, "stride": 2, "padding": 1}},
        {"conv2d": {"out_channels": 2, "kernel_size": 2, "padding": "same", "groups": 2, "dilation": 3}},
        {"conv2d": [3, 2, [1, 2]]},
    ]
    front = block("front", "permute(OBSERVATIONS, (0, 3, 1, 2))", [*convs, "flatten", 5], activations)
    settings = config(network=[front, block(source="front")], separate=False, scaler=scaler)
    saved = run(home, settings, shape=(9, 8, 2))
    refused(saved[0], "--input obs=HEIGHT,WIDTH,CHANNELS")
    check(export, *saved, input="obs=9,8,2", strict=True)


@pytest.mark.parametrize("source", ["OBSERVATIONS[:, 1:3]", "concatenate([OBSERVATIONS, OBSERVATIONS])"])
def test_an_image_is_cut_and_joined_on_its_channels(source, home, export):
    network = [block(source=source, layers=[{"conv2d": [3, 2]}, "flatten", 5])]
    saved = run(home, config(network=network, scaler=None), shape=(4, 5, 6))
    check(export, *saved, input="obs=4,5,6", strict=True)


def test_an_output_without_a_head(home, export):
    settings = config(network=[block(layers=[5, 3])], output="2 * net", kind="gaussianmixin")
    check(export, *run(home, settings), strict=True)


def test_a_shared_model_is_built_from_its_first_role(home, export):
    settings = config(separate=False)
    settings["models"]["policy"] = settings["models"].pop("policy")
    check(export, *run(home, settings), strict=True)


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"output": "ACTIONS * sigmoid(ACTIONS)"}, "ACTIONS * sigmoid(ACTIONS)"),
        ({"network": [block(source="OBSERVATIONS[:, ::2]")]}, "OBSERVATIONS[:, ::2]"),
        ({"kind": "MultiCategoricalMixin"}, "MultiCategoricalMixin"),
    ],
)
def test_refused_by_name(settings, word, home, refused):
    refused(run(home, config(**settings))[0], word)


def test_an_unread_critic_costs_only_the_value(home, export, refused):
    checkpoint, feeds, answers = run(home, config(value_output="ONE ** 2"))
    refused(checkpoint, "ONE ** 2", outputs="value")
    check(export, *action_only(checkpoint, feeds, answers), strict=True)


@pytest.mark.parametrize("agent", ["DQN", "DDPG"])
def test_off_policy(agent, home, export):
    settings = config(agent, kind="DeterministicMixin", output="2 * tanh(ACTIONS)")
    actor, critic = settings["models"]["policy"], settings["models"]["value"]
    roles = {"q_network": actor} if agent == "DQN" else {"policy": actor, "critic": critic}
    targets = {f"target_{role}": copy.deepcopy(model) for role, model in roles.items()}
    settings["models"] = {"separate": True, **roles, **targets}
    for key in ("rollouts", "value_preprocessor", "value_preprocessor_kwargs"):
        del settings["agent"][key]
    check(export, *run(home, settings), strict=True)


def test_amp(home, export):
    settings = config("AMP")
    settings["models"]["discriminator"] = copy.deepcopy(settings["models"]["value"])
    settings["agent"] |= {f"amp_{INPUT}_preprocessor": SCALER, f"amp_{INPUT}_preprocessor_kwargs": None}
    settings["agent"]["amp_batch_size"] = 2
    settings |= {
        key: {"class": "RandomMemory", "memory_size": 4} for key in ("motion_dataset", "reply_buffer")
    }
    check(export, *run(home, settings), strict=True)


@pytest.mark.parametrize("kwargs", [None, {"clip_threshold": 1.5}])
@pytest.mark.parametrize("agent", ["IPPO", "MAPPO"])
def test_teams(agent, kwargs, home, export, refused):
    is_central = agent == "MAPPO"
    settings = config(agent, scaler_kwargs=kwargs, value_kwargs={"clip_threshold": 0.5})
    settings["agent"]["learning_rate_scheduler_kwargs"] = {"unused": 0}  # release 2 rejects an empty one
    if is_central:
        settings["models"]["value"]["network"][0]["input"] = "STATES"
        central = "state" if IS_2 else "shared_state"
        settings["agent"] |= {f"{central}_preprocessor": SCALER, f"{central}_preprocessor_kwargs": None}
    saved = run(home, settings, member="right")
    check(export, *(action_only(*saved) if is_central else saved), policy="right", strict=True)
    if is_central:
        refused(saved[0], "separate state", policy="right", outputs="value")


@only_2
@pytest.mark.parametrize("scaler", [SCALER, None])
@pytest.mark.parametrize("source", ["OBSERVATIONS", "STATES"])
def test_the_states_scaler_is_only_for_what_reads_the_state(source, scaler, home, export, refused):
    settings = config(scaler=scaler, network=[block(source=source)], value_input="STATES")
    settings["agent"] |= {"state_preprocessor": SCALER, "state_preprocessor_kwargs": {"clip_threshold": 2.0}}
    saved = run(home, settings)
    check(export, *(saved if source == "STATES" else action_only(*saved)), strict=True)
    if source != "STATES":
        refused(saved[0], "separate state", outputs="value")


def test_a_config_of_release_1(home, export):
    settings = config()
    del settings["agent"][f"{INPUT}_preprocessor"], settings["agent"][f"{INPUT}_preprocessor_kwargs"]
    settings["agent"] |= {"state_preprocessor": SCALER, "state_preprocessor_kwargs": {"clip_threshold": 1.0}}
    check(export, *run(home, settings), strict=True)


@pytest.mark.skipif(IS_2, reason="release 2 dropped these keys")
@pytest.mark.parametrize("separate", [True, False])
@pytest.mark.parametrize("more", [{}, {"output_activation": "tanh", "output_scale": 2.0}])
def test_a_config_of_release_1_2(more, separate, home, export):
    settings = config(separate=separate)
    for role, output, names in (("policy", "ACTIONS", ["elu", "tanh"]), ("value", "ONE", ["relu", "relu"])):
        settings["models"][role] = {
            "class": settings["models"][role]["class"],
            "input_shape": "Shape.STATES",
            "hiddens": [7, 5],
            "hidden_activation": names,
            "output_shape": f"Shape.{output}",
            **more,
        }
    check(export, *run(home, settings), strict=True)


def test_an_infinite_variance_silences_its_input(home, export):
    def overflow(agent):
        agent.checkpoint_modules[f"{INPUT}_preprocessor"].running_variance[3] = np.inf

    (warning,) = check(export, *run(home, config(), overflow), strict=True).manifest["warnings"]
    assert "infinite variance" in warning


def test_the_environments_config_is_not_the_agents(home, refused):
    checkpoint, _, _ = run(home, config())
    write_yaml(home / "env.yaml", {"decimation": 2})
    refused(checkpoint, "env.yaml has no `models.policy`", config=home / "env.yaml", activation="elu")
