"""skrl 1.2, whose models Isaac Lab 1 built from lists of sizes and activations."""

import torch
from gymnasium import spaces
from skrl.agents.torch.ppo import PPO
from skrl.resources.preprocessors.torch import RunningStandardScaler
from skrl.utils.model_instantiators.torch import Shape, deterministic_model, gaussian_model, shared_model

from tests.sweeps.robots.support import check, observations, play, scramble, sweep, write_yaml

SPACES = {
    "observation_space": spaces.Box(-9, 9, (6,)),
    "action_space": spaces.Box(-9, 9, (3,)),
    "device": "cpu",
}
NOISE = {"clip_log_std": True, "min_log_std": -20, "max_log_std": 2, "initial_log_std": 0}


def described(settings, role):
    model = {
        "clip_actions": False,
        "input_shape": "Shape.STATES",
        "hiddens": [7, 5],
        "hidden_activation": settings["activations"] if role == "policy" else ["selu", "selu"],
        "output_shape": "Shape.ACTIONS" if role == "policy" else "Shape.ONE",
        "output_activation": settings[f"{role}_activation"],
        "output_scale": settings[f"{role}_scale"],
    }
    if model["output_activation"] == "absent":
        # Only the separate models have a default.
        model["output_activation"] = "tanh"
        if settings["separate"]:
            del model["output_activation"]
    return model | NOISE if role == "policy" else model


def with_shapes(model):
    return model | {key: Shape[model[key].removeprefix("Shape.")] for key in ("input_shape", "output_shape")}


@sweep(
    {
        "separate": [False, True],
        "activations": [["elu", "elu"], ["tanh", "leaky_relu"], ["", "softsign"]],
        "policy_activation": ["", "tanh", None, "absent"],
        "policy_scale": [1.0, 2.5],
        "value_activation": ["", "sigmoid", "absent"],
        "value_scale": [1.0, 0.5],
    },
    mixes=10,
)
def test_ppo(settings, home, export):
    models = {role: described(settings, role) for role in ("policy", "value")}
    parameters = [with_shapes(model) for model in models.values()]
    if settings["separate"]:
        policy, value = (
            gaussian_model(**SPACES, **parameters[0]),
            deterministic_model(**SPACES, **parameters[1]),
        )
    else:
        policy = value = shared_model(**SPACES, roles=list(models), parameters=parameters)
    scalers = {f"{name}_preprocessor": RunningStandardScaler for name in ("state", "value")}
    sizes = {"state_preprocessor_kwargs": {"size": 6}, "value_preprocessor_kwargs": {"size": 1}}
    agent = PPO({"policy": policy, "value": value}, cfg=scalers | sizes, **SPACES)
    modules = agent.checkpoint_modules
    scramble(*(module for module in modules.values() if isinstance(module, torch.nn.Module)))
    agent.save(str(home / "agent.pt"))
    named = dict.fromkeys(scalers, "RunningStandardScaler")
    config = {"models": {"separate": settings["separate"], **models}, "agent": named}
    write_yaml(home / "params/agent.yaml", config)

    def step(feeds):
        inputs = {"states": modules["state_preprocessor"](feeds["obs"])}
        action = policy.act(inputs, "policy")[2]["mean_actions"]
        return {
            "action": action,
            "value": modules["value_preprocessor"](value.act(inputs, "value")[0], inverse=True),
        }

    feeds = {"obs": observations(6)}
    check(export, home / "agent.pt", feeds, play(step, feeds), strict=True)
