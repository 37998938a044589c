"""Sample Factory's own actor-critic against its exports."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.algo.utils.context import global_model_factory
from sample_factory.cfg.arguments import default_cfg
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.model.encoder import Encoder, default_make_encoder_func
from sample_factory.model.model_utils import get_rnn_size
from sf_examples.vizdoom.doom.doom_model import make_vizdoom_encoder

from tests.support import assert_close
from tests.sweeps.robots.support import BATCH, check, observations, play, scramble, sweep, write_yaml

SMALL = {"encoder_mlp_layers": [7, 5], "encoder_conv_mlp_layers": [4], "rnn_size": 4}
BOX, ODD = spaces.Box(-1, 1, (3,)), spaces.Discrete(5)


def run(home, shapes, actions=BOX, encoder=default_make_encoder_func, change=lambda model: None, **settings):
    """Saves a run as the learner does. Gives its checkpoint, observations and the policy's answers."""
    cfg = default_cfg()
    vars(cfg).update(SMALL | settings)
    global_model_factory().register_encoder_factory(encoder)
    space = spaces.Dict({key: spaces.Box(-9, 9, shape) for key, shape in shapes.items()})
    model = create_actor_critic(cfg, space, actions).eval()
    scramble(model)
    change(model)
    checkpoint = home / "checkpoint_p0/checkpoint_000000001_8.pth"
    checkpoint.parent.mkdir()
    torch.save({"train_step": 1, "env_steps": 8, "model": model.state_dict(), "curr_lr": 0.1}, checkpoint)
    (home / "config.json").write_text(json.dumps(vars(cfg)))
    state = torch.zeros(BATCH, get_rnn_size(cfg))

    def step(feeds):
        nonlocal state
        results = model(model.normalize_obs(feeds), state)
        state, value = results["new_rnn_states"], results["values"]
        if cfg.normalize_returns:
            model.returns_normalizer(value, denormalize=True)
        action = argmax_actions(model.action_distribution())
        if isinstance(actions, spaces.Tuple):  # the library joins the choices of all rows end to end
            action = action.reshape(len(actions), BATCH).T
        return {"action": action, "logits": results["action_logits"], "value": value[:, None]}

    feeds = {key: observations(*shape, seed=seed) for seed, (key, shape) in enumerate(shapes.items())}
    ports = feeds if len(feeds) > 1 else {"obs": next(iter(feeds.values()))}
    return checkpoint, ports, play(step, feeds)


@sweep(
    {
        "shapes": [{"obs": (6,)}, {"observations": (6,)}, {"obs": (6,), "goal": (2,)}],
        "actions": [BOX, ODD],
        "nonlinearity": ["elu", "relu", "tanh"],
        "encoder_mlp_layers": [[7, 5], [3]],
        "decoder_mlp_layers": [[], [6, 3]],
        "use_rnn": [True, False],
        "rnn_type": ["gru", "lstm"],
        "rnn_num_layers": [1, 2],
        "actor_critic_share_weights": [True, False],
        "adaptive_stddev": [True, False],
        "continuous_tanh_scale": [0.0, 0.7],
        "normalize_input": [True, False],
        "normalize_returns": [True, False],
        "obs_subtract_mean": [0.0, 0.5],
        "obs_scale": [1.0, 3.0],
    },
    mixes=12,
)
def test_vectors(settings, home, export):
    if "obs" not in settings["shapes"]:
        settings = settings | {"obs_subtract_mean": 0.0, "obs_scale": 1.0}  # they need that key
    is_recorded = settings["actions"] is BOX and not settings["adaptive_stddev"]
    model = check(export, *run(home, **settings), guess=not is_recorded)
    assert model.assumed == (set() if is_recorded else {"action_space"})


@pytest.mark.parametrize("normalize_input", [True, False])
def test_no_encoder_layers(normalize_input, home, export):
    check(
        export,
        *run(home, {"obs": (6,)}, encoder_mlp_layers=[], normalize_input=normalize_input),
        actions="continuous",
    )


@pytest.mark.parametrize("name", ["convnet_simple", "convnet_impala", "convnet_atari", "resnet_impala"])
def test_images(name, home, export):
    shapes = {"obs": (2, 9, 11) if "resnet" in name else (2, 36, 44), "speed": (2,)}
    settings = {"encoder_conv_architecture": name, "obs_scale": 4.0, "normalize_input_keys": ["obs"]}
    check(export, *run(home, shapes, spaces.Discrete(4), **settings), actions="discrete")


def test_an_image_without_statistics_needs_its_size(home, export, refused):
    saved = run(
        home, {"obs": (1, 20, 20)}, ODD, encoder_conv_architecture="convnet_impala", normalize_input=False
    )
    refused(saved[0], "--input obs=CHANNELS,HEIGHT,WIDTH")
    check(export, *saved, input="obs=1,20,20", actions="discrete")


@pytest.mark.parametrize("more", [{}, {"measurements": (3,)}])
def test_the_doom_encoder(more, home, export):
    shapes = {"obs": (3, 20, 24), **more}
    saved = run(home, shapes, ODD, make_vizdoom_encoder, encoder_conv_architecture="convnet_impala")
    check(export, *saved, actions="discrete")


def test_samples_tell_choices_from_means(home, export, refused):
    checkpoint, feeds, answers = run(home, {"obs": (6,)}, spaces.Discrete(4), use_rnn=False)
    refused(checkpoint, "assumed Box", "--actions")
    samples = {name: np.concatenate(x) for name, x in (feeds | answers).items()}
    np.savez(home / "samples.npz", **samples)
    model = export(checkpoint, expect=home / "samples.npz", strict=True)
    assert (model(samples["obs"]) == samples["action"]).all()


@pytest.mark.parametrize(
    ("actions", "stated"),
    [
        (BOX, "continuous"),
        (spaces.Discrete(4), "discrete"),
        (spaces.Tuple(map(spaces.Discrete, (4, 2))), "4,2"),
    ],
)
def test_a_stated_action_space_is_no_assumption(actions, stated, home, export):
    checkpoint, feeds, answers = run(home, {"obs": (6,)}, actions)
    assert_close(export(checkpoint, actions=stated, strict=True).step(feeds)["action"], answers["action"])


def test_an_infinite_variance_silences_its_input(home, export):
    def overflow(model):
        model.obs_normalizer.running_mean_std.running_mean_std["obs"].running_var[0] = np.inf

    model = check(export, *run(home, {"obs": (6,)}, change=overflow, adaptive_stddev=False), strict=True)
    assert "infinite variance" in model.manifest["warnings"][0]


class Custom(Encoder):
    def __init__(self, cfg, space):
        super().__init__(cfg)
        self.body = torch.nn.Linear(6, 4)

    def get_out_size(self):
        return 4

    def forward(self, observations):
        return self.body(observations["obs"]).sigmoid()


def test_a_custom_encoder_comes_from_a_spec(home, export, refused):
    settings = {"use_rnn": False, "adaptive_stddev": False, "continuous_tanh_scale": 0.5}
    checkpoint, feeds, answers = run(home, {"obs": (6,)}, encoder=Custom, **settings)
    refused(checkpoint, "custom encoder encoder/body", "--spec")
    layers = [
        {"op": "dense", "weights": "encoder/body", "activation": "sigmoid"},
        {"op": "dense", "weights": "distribution_linear"},
    ]
    write_yaml(home / "spec.yaml", {"layers": layers, "unused": ["critic_linear"]})
    check(export, checkpoint, feeds, {"action": answers["action"]}, spec=home / "spec.yaml", strict=True)
