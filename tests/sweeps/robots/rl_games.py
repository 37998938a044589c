"""rl_games' own players against their exports."""

import copy
from importlib.metadata import version

import numpy as np
import pytest
import torch
from gymnasium import spaces
from rl_games.algos_torch import players

from tests.support import assert_close
from tests.sweeps.robots.support import BATCH, check, observations, play, scramble, sweep, write_yaml

IS_NEW = version("rl-games") != "1.6.1"
if not IS_NEW:
    from gym import spaces

ACTIVATIONS = ["elu", "relu", "tanh", "sigmoid", "selu", "swish", "gelu", "softplus", "None"]
COMMON = {
    "model": ["continuous_a2c_logstd", "discrete_a2c", "multi_discrete_a2c"],
    "separate": [False, True],
    "normalize_input": [True, False],
    "normalize_value": [True, False],
    "units": [[7, 5], [4]],
    "d2rl": [False, True],
    "normalization": [None, "batch_norm", "layer_norm"],
}
if IS_NEW:
    COMMON["model"].append("continuous_a2c_tanh")
DEFAULT = {"name": "default"}


def params(**settings):
    get = settings.get
    model = get("model", "continuous_a2c_logstd")
    continuous = {
        "mu_activation": get("mu_activation", "None"),
        "sigma_activation": "None",
        "mu_init": DEFAULT,
        "sigma_init": DEFAULT,
        "fixed_sigma": get("fixed_sigma", True),
    }
    space = {model.removesuffix("_a2c"): None} if "discrete" in model else {"continuous": continuous}
    mlp = {"units": get("units", [7, 5]), "activation": get("activation", "elu"), "d2rl": get("d2rl", False)}
    network = {
        "name": "soft_actor_critic" if model == "soft_actor_critic" else "actor_critic",
        "separate": get("separate", False),
        "normalization": get("normalization"),
        "value_activation": get("value_activation", "None"),
        "log_std_bounds": [-5, 2],
        "space": space,
        "mlp": mlp | {"initializer": DEFAULT},
    }
    network |= {part: settings[part] for part in ("rnn", "cnn") if get(part)}
    switches = {key: get(key, True) for key in ("normalize_input", "normalize_value", "clip_actions")}
    return {
        "model": {"name": model},
        "network": network,
        "config": {"env_name": "toy", "device_name": "cpu", **switches},
        "env": {"clip_observations": get("clip_observations", np.inf), "clip_actions": get("bound", 1.0)},
    }


def run(home, params, shape=(6,), change=lambda model: None, obs=None):
    """Saves a run in Isaac Lab's layout. Gives its checkpoint, observations and the player's answers."""
    kind, bound = params["model"]["name"], params["env"]["clip_actions"]
    player_class, actions = {
        "discrete_a2c": (players.PpoPlayerDiscrete, spaces.Discrete(4)),
        "multi_discrete_a2c": (players.PpoPlayerDiscrete, spaces.Tuple(map(spaces.Discrete, (2, 3)))),
        "soft_actor_critic": (players.SACPlayer, spaces.Box(-bound, bound, (3,))),
    }.get(kind, (players.PpoPlayerContinuous, spaces.Box(-bound, bound, (3,))))
    own = copy.deepcopy(params)
    own["config"]["env_info"] = {"observation_space": spaces.Box(-9, 9, shape), "action_space": actions}
    own["config"]["vec_env"] = None
    player = player_class(own)
    scramble(player.model)
    change(player.model)
    player.has_batch_dimension, player.batch_size = True, BATCH
    player.reset()
    seen = {}
    player.model.register_forward_hook(lambda model, inputs, results: seen.update(value=results["values"]))

    def step(feeds):
        # Isaac Lab's wrapper clips what goes to the player and what comes from it.
        x, limit = feeds["obs"], params["env"]["clip_observations"]
        switch = IS_NEW or kind != "soft_actor_critic"  # 1.6.1's SAC player samples if told not to
        action = player.get_action(x.clamp(-limit, limit) if x.is_floating_point() else x, switch)
        return {"action": action.clamp(-bound, bound) if action.is_floating_point() else action, **seen}

    state = {"model": player.model.state_dict(), "epoch": 1, "frame": 8}
    if kind == "soft_actor_critic":
        del state["model"]
        state |= {name: part.state_dict() for name, part in player.model.sac_network.named_children()}
        if params["config"]["normalize_input"]:
            state["running_mean_std"] = player.model.running_mean_std.state_dict()
    (home / "nn").mkdir()
    torch.save(state, home / "nn/toy.pth")
    write_yaml(home / "params/agent.yaml", {"params": params})
    feeds = {"obs": observations(*shape) if obs is None else obs}
    return home / "nn/toy.pth", feeds, play(step, feeds)


@sweep(
    COMMON
    | {
        "units": [[7, 5], [4, 9, 4]],
        "activation": ACTIVATIONS,
        "mu_activation": ["None", "tanh"],
        "value_activation": ["None", "tanh"],
        "fixed_sigma": [True, False],
        "clip_actions": [True, False],
        "clip_observations": [np.inf, 2.5],
        "bound": [1.0, 0.4, 3.0],
    },
    mixes=10,
)
def test_mlp(settings, home, export):
    check(export, *run(home, params(**settings)), strict=True)


def test_no_hidden_layers(home, export):
    check(export, *run(home, params(units=[])), strict=True)


SWITCHES = dict.fromkeys(("before_mlp", "concat_input", "concat_output", "layer_norm"), (False, True))


@sweep(COMMON | SWITCHES | {"name": ["lstm", "gru"], "layers": [1, 2]}, mixes=16)
def test_recurrent(settings, home, export):
    rnn = {key: settings[key] for key in (*SWITCHES, "name", "layers")} | {"units": 8}
    check(export, *run(home, params(rnn=rnn, **settings)), strict=True)


@pytest.mark.parametrize("before_mlp", [False, True])
@pytest.mark.parametrize("normalize_input", [False, True])
def test_the_widths_place_an_rnn_without_a_config(before_mlp, normalize_input, home, export):
    rnn = {"name": "gru", "units": 8, "layers": 1, "before_mlp": before_mlp, "concat_input": True}
    model = check(
        export, *run(home, params(rnn=rnn, normalize_input=normalize_input)), no_config=True, guess=True
    )
    assert model.assumed == {"activation", "missing_config"}


def test_an_rnn_that_fits_on_either_side_needs_the_config(home, export, refused):
    rnn = {"name": "gru", "units": 6, "layers": 1, "before_mlp": True}
    checkpoint, feeds, answers = run(home, params(rnn=rnn, units=[6]))
    refused(checkpoint, "before the MLP", "after the MLP", "--config", no_config=True)
    check(export, checkpoint, feeds, answers, strict=True)


def cnn(kind="conv2d", activation="relu", strides=2, padding=0, **more):
    convs = [{"filters": n, "kernel_size": 3, "strides": strides, "padding": padding} for n in (4, 3)]
    return {"type": kind, "activation": activation, "initializer": DEFAULT, "convs": convs, **more}


@sweep(
    {
        "separate": [False, True],
        "normalize_input": [True, False],
        "normalization": [None, "batch_norm"],
        "kind": ["conv2d", "conv1d", "conv2d_flatten"] if IS_NEW else ["conv2d"],
        "cnn_activation": ["relu", "tanh"],
        "strides": [2, 1],
        "padding": [0, 1],
        "permute_input": [True, False],
        "rnn": [None, {"name": "lstm", "units": 4, "layers": 1, "concat_input": True}],
    },
    mixes=5,
)
def test_convolutions(settings, home, export):
    front = cnn(*(settings[key] for key in ("kind", "cnn_activation", "strides", "padding")))
    front["permute_input"] = settings["permute_input"]
    shape = (12, 8, 2) if settings["permute_input"] else (2, 12, 8)
    if settings["kind"] == "conv1d":
        shape = (2, 11)
    size = {} if settings["normalize_input"] else {"input": f"obs={','.join(map(str, shape))}"}
    check(export, *run(home, params(cnn=front, **settings), shape), strict=True, **size)


def test_uint8_images_need_their_size_and_are_divided_by_255(home, export, refused):
    pixels = np.random.default_rng(0).integers(0, 256, (3, BATCH, 9, 9, 2), np.uint8)
    checkpoint, feeds, answers = run(home, params(cnn=cnn(), normalize_input=False), (9, 9, 2), obs=pixels)
    refused(checkpoint, "--input obs=HEIGHT,WIDTH,CHANNELS")
    check(export, checkpoint, feeds, answers, input="obs=9,9,2:uint8")
    assert "255" in str(export(checkpoint, input="obs=9,9,2").manifest["processing"]["caller"])


@pytest.mark.parametrize(
    ("settings", "options", "word"),
    [
        ({"cnn": cnn("coord_conv2d")}, {}, "coord_conv2d"),
        ({"cnn": cnn(), "normalization": "layer_norm"}, {}, "layer_norm"),
        ({"cnn": cnn()}, {"no_config": True}, "strides"),
    ],
)
def test_refused_by_name(settings, options, word, home, refused):
    refused(run(home, params(**settings), (9, 9, 2))[0], word, **options)


def run_sac(home, bound=1.0, **settings):
    """Training in 1.6.5 rescales the player's tanh to the bounds, and in 1.6.1 it clamps it to them.

    The stored cases have the answers of a later player, which rescales by itself.
    """
    settings = params(model="soft_actor_critic", separate=True, **settings)
    checkpoint, feeds, answers = run(home, settings)
    settings["env"]["clip_actions"] = bound
    write_yaml(home / "params/agent.yaml", {"params": settings})
    action = np.float32(bound) * answers["action"] if IS_NEW else answers["action"].clip(-bound, bound)
    return checkpoint, feeds, {"action": action}


@pytest.mark.skipif(not IS_NEW, reason="1.6.1 does not save SAC's normaliser")
@sweep({"activation": ["relu", "elu"], "bound": [1.0, 0.3, 2.0]}, mixes=2)
def test_sac(settings, home, export):
    check(export, *run_sac(home, **settings), strict=True)


def test_sac_builds_no_norm_before_release_2(home, export):
    checkpoint, feeds, answers = run_sac(home, normalize_input=False, normalization="layer_norm")
    assert "layer_norm" in (home / "params/agent.yaml").read_text()
    assert "LayerNormalization" not in check(export, checkpoint, feeds, answers, strict=True).operators


def test_sac_without_a_normaliser(home, export):
    check(export, *run_sac(home, normalize_input=False), strict=True)


@pytest.mark.parametrize("bound", [0.3, 2.0])
def test_samples_show_whether_the_release_of_a_sac_rescaled(bound, home, export, refused):
    checkpoint, feeds, answers = run_sac(home, normalize_input=False, bound=bound)
    refused(checkpoint, "1.6.1", "--expect")
    np.savez(home / "s.npz", obs=np.concatenate(feeds["obs"]), action=np.concatenate(answers["action"]))
    assert_close(export(checkpoint, expect=home / "s.npz").step(feeds)["action"], answers["action"])


@pytest.mark.skipif(not IS_NEW, reason="1.6.1 does not save SAC's normaliser")
def test_sac_leaves_unknown_bounds_to_the_caller(home, export):
    checkpoint, feeds, answers = run_sac(home)
    settings = params(model="soft_actor_critic")
    del settings["env"]
    write_yaml(home / "params/agent.yaml", {"params": settings})
    assert "rescale" in check(export, checkpoint, feeds, answers).manifest["processing"]["caller"][0]


def test_an_infinite_variance_silences_its_input(home, export):
    def overflow(model):
        model.running_mean_std.running_var[[1, 4]] = torch.tensor([np.inf, 1e50], dtype=torch.float64)

    (warning,) = check(export, *run(home, params(), change=overflow), strict=True).manifest["warnings"]
    assert "infinite variance" in warning


@pytest.mark.parametrize(("clip_actions", "limit"), [(True, 0.5), (True, 3.0), (False, 1.5)])
def test_isaacgymenvs_has_bounds_of_1_whatever_it_clips_to(clip_actions, limit, home, export):
    settings = params(activation="relu", clip_observations=2.0, clip_actions=clip_actions)
    settings["env"]["clip_actions"] = 1.0 if clip_actions else limit
    checkpoint, feeds, answers = run(home, settings)
    (home / "params/agent.yaml").unlink()
    del settings["env"]
    task = {"env": {"clipObservations": 2.0, "clipActions": limit}}
    write_yaml(home / "config.yaml", {"task": task, "train": {"params": settings}})
    check(export, checkpoint, feeds, {"action": answers["action"].clip(-limit, limit)}, strict=True)


def test_normalisers_beside_the_model(home, export):
    checkpoint, feeds, answers = run(home, params())
    state = torch.load(checkpoint)
    for inside, beside in (("running_mean_std", "running_mean_std"), ("value_mean_std", "reward_mean_std")):
        state[beside] = {
            name: state["model"].pop(f"{inside}.{name}") for name in ("running_mean", "running_var", "count")
        }
    torch.save(state, checkpoint)
    check(export, checkpoint, feeds, answers, strict=True)


def test_a_spec_for_custom_layers_keeps_the_normaliser_and_the_action_mapping(home, export, refused):
    settings = params(units=[4], bound=2.0)
    checkpoint, feeds, answers = run(home, settings)
    state = torch.load(checkpoint)
    state["model"] = {
        name.replace("actor_mlp.0", "torso").replace(".mu.", ".out."): x for name, x in state["model"].items()
    }
    torch.save(state, checkpoint)
    settings["network"]["name"] = "my_network"
    write_yaml(home / "params/agent.yaml", {"params": settings})
    refused(checkpoint, "my_network", "--spec")
    layers = [{"op": "dense", "weights": "torso", "activation": "elu"}, {"op": "dense", "weights": "out"}]
    write_yaml(
        home / "spec.yaml", {"inputs": {"obs": [6]}, "layers": layers, "unused": ["a2c_network/value"]}
    )
    assert_close(export(checkpoint, spec=home / "spec.yaml").step(feeds)["action"], answers["action"])


@pytest.mark.parametrize("kind", ["continuous_a2c_logstd", "discrete_a2c"])
def test_a_traced_network_keeps_the_normaliser_and_the_action_mapping(kind, home, export):
    checkpoint, feeds, answers = run(home, params(model=kind, units=[4], bound=2.0, clip_observations=2.5))
    head = "logits" if kind == "discrete_a2c" else "mu"

    class Own(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.actor_mlp = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.ELU())
            self.value = torch.nn.Linear(4, 1)
            self.add_module(head, torch.nn.Linear(4, 3 if head == "mu" else 4))
            self.sigma = torch.nn.Parameter(torch.zeros(3)) if head == "mu" else None

        def forward(self, obs):
            return getattr(self, head)(self.actor_mlp(obs))

    model = export(checkpoint, model=Own(), require="model")
    assert_close(model.step(feeds)["action"], answers["action"])
