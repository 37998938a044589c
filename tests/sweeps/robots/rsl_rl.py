"""rsl_rl's own runners against their exports. A run's settings are spelled differently in each release."""

import copy
import pickle
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from rsl_rl import runners

from tests.sweeps.robots.support import BATCH, check, observations, play, scramble, sweep, write_yaml

RELEASE = int(version("rsl-rl-lib").partition(".")[0])
ACTIVATIONS = ["elu", "selu", "relu", "crelu", "lrelu", "tanh", "sigmoid", "identity"]
HEADS = ["scalar", "log"]
if RELEASE >= 3:
    from tensordict import TensorDict

    ACTIVATIONS += ["softplus", "gelu", "swish", "mish"]
    HEADS += ["state_dependent"]
if RELEASE >= 5:
    HEADS += ["beta", "squashed"]
SHAPES = {"policy": (6,), "extra": (2,), "critic": (6,), "camera": (2, 9, 8), "depth": (1, 7, 7)}


def since(release):
    return pytest.mark.skipif(release > RELEASE, reason=f"new in release {release}")


def distribution(head):
    return {
        "scalar": {"class_name": "GaussianDistribution"},
        "log": {"class_name": "GaussianDistribution", "std_type": "log"},
        "state_dependent": {"class_name": "HeteroscedasticGaussianDistribution"},
        "beta": {"class_name": "BetaDistribution", "action_range": [-2.0, 0.5]},
        "squashed": {"class_name": "SquashedGaussianDistribution", "action_range": [[-1, 0, 2], [1, 3, 4]]},
    }[head]


def one_policy(get, actor, critic):
    """The `policy` section of releases 2 and 3."""
    kind = "StudentTeacher" if actor == "student" else "ActorCritic"
    policy = {"class_name": kind, f"{actor}_hidden_dims": get("hidden", [7, 5]), f"{critic}_hidden_dims": [4]}
    if get("activation"):
        policy["activation"] = get("activation")
    if get("rnn"):
        policy |= {"class_name": f"{kind}Recurrent", **rnn_settings(get)}
    if get("cnn"):
        policy |= {"class_name": "ActorCriticCNN", "actor_cnn_cfg": get("cnn"), "critic_cnn_cfg": get("cnn")}
    if RELEASE == 3:
        policy |= {f"{name}_obs_normalization": get("normalise", True) for name in (actor, critic)}
    if get("head") == "log":
        policy["noise_std_type"] = "log"
    if get("head") == "state_dependent":
        policy["state_dependent_std"] = True
    return {"policy": policy}


def two_models(get, actor, critic):
    """The section of each model from release 4 on."""
    model = {"class_name": "MLPModel", "obs_normalization": get("normalise", True)}
    if get("rnn"):
        model |= {"class_name": "RNNModel", **rnn_settings(get)}
    if get("cnn"):
        model |= {"class_name": "CNNModel", "cnn_cfg": get("cnn")}
    own, head = {"hidden_dims": get("hidden", [7, 5])}, get("head", "scalar")
    if get("activation"):
        own["activation"] = get("activation")
    if get("network_cfg"):
        own["network_cfg"] = get("network_cfg")
    if RELEASE == 4:
        own |= {"stochastic": True, "state_dependent_std": head == "state_dependent"}
        own["noise_std_type"] = "log" if head == "log" else "scalar"
    else:
        own["distribution_cfg"] = distribution(head)
    return {actor: model | own, critic: model | {"hidden_dims": [4], "activation": "tanh"}}


def rnn_settings(get):
    return {"rnn_type": get("rnn"), "rnn_hidden_dim": 4, "rnn_num_layers": get("rnn_layers", 1)}


def config(algorithm="PPO", groups=("policy",), **settings):
    get = settings.get
    actor, critic = ("student", "teacher") if algorithm == "Distillation" else ("actor", "critic")
    made = {"algorithm": {"class_name": algorithm}, "num_steps_per_env": 2, "save_interval": 1}
    made |= (one_policy if RELEASE < 4 else two_models)(get, actor, critic)
    made["clip_actions"] = get("clip_actions")
    if RELEASE == 2:
        made["empirical_normalization"] = get("normalise", True)
    else:
        made["obs_groups"] = {"policy" if RELEASE == 3 else actor: [*groups], critic: [*groups]}
    return made


def run(home, settings, change=lambda runner: None):
    """Saves a run in Isaac Lab's layout. Gives its checkpoint, observations and the policy's answers."""
    raw = {name: observations(*shape, seed=seed) for seed, (name, shape) in enumerate(SHAPES.items())}
    first = {name: torch.tensor(x[0]) for name, x in raw.items()}
    seen = (first["policy"], {"observations": {}}) if RELEASE == 2 else TensorDict(first, [BATCH])
    env = SimpleNamespace(num_envs=BATCH, num_actions=3, cfg={}, device="cpu", get_observations=lambda: seen)
    algorithm = settings["algorithm"]["class_name"]
    names = {"Distillation": "DistillationRunner", "SAC": "OffPolicyRunner"}
    runner = getattr(runners, names.get(algorithm, ""), runners.OnPolicyRunner)(env, copy.deepcopy(settings))
    policy = runner.get_inference_policy()
    parts = [runner.alg.policy] if RELEASE < 4 else [policy, getattr(runner.alg, "critic", policy)]
    scramble(*parts, *([runner.obs_normalizer] if RELEASE == 2 else []))
    change(runner)
    runner.logger_type = "tensorboard"
    if RELEASE > 2:
        runner.logger.save_model = lambda *arguments: None  # it only uploads
    runner.save(str(home / "model_1.pt"))
    write_yaml(home / "params/agent.yaml", settings)

    def step(feeds):
        x = feeds["policy"] if RELEASE == 2 else TensorDict(feeds, [BATCH])
        limit = settings["clip_actions"] or np.inf  # Isaac Lab's wrapper applies it
        results = {"action": policy(x).clamp(-limit, limit)}
        if algorithm == "PPO":
            critic = runner.alg.policy.evaluate if RELEASE < 4 else runner.alg.critic
            results["value"] = critic(runner.obs_normalizer(x) if RELEASE == 2 else x)
        return results

    groups = next(iter(settings["obs_groups"].values())) if RELEASE > 2 else ["policy"]
    feeds = {name: raw[name] for name in groups if len(SHAPES[name]) > 1}
    if vectors := [raw[name] for name in groups if len(SHAPES[name]) == 1]:
        feeds["obs"] = np.concatenate(vectors, -1)
    return home / "model_1.pt", feeds, play(step, raw)


@sweep(
    {
        "activation": [None, *ACTIVATIONS],
        "hidden": [[7, 5], [4], [-1, 4]] if RELEASE > 2 else [[7, 5], [4]],
        "normalise": [True, False],
        "rnn": [None, "lstm", "gru"],
        "rnn_layers": [1, 2],
        "head": HEADS,
        "clip_actions": [None, 0.3],
        "groups": [["policy"], ["extra", "policy"]],
    },
    mixes=8,
)
def test_ppo(settings, home, export):
    # Release 2 shows what its critic read only in the state of its normalisers.
    is_unknown = RELEASE == 2 and not settings["normalise"]
    model = check(export, *run(home, config(**settings)), guess=is_unknown)
    assert model.assumed == ({"critic_input"} if is_unknown else set())


@sweep({"activation": [None, "tanh"], "normalise": [True, False], "rnn": [None, "lstm"]}, mixes=1)
def test_distillation(settings, home, export, monkeypatch):
    # Release 2's student overwrites this function of torch's, so have it put back afterwards.
    normal = torch.distributions.Normal
    monkeypatch.setattr(normal, "set_default_validate_args", normal.set_default_validate_args)
    check(export, *run(home, config("Distillation", **settings)), strict=True)


CNN = {
    "kernel_size": [3, [2, 3]],
    "stride": [1, [2, 1]],
    "dilation": [1, [1, 2]],
    "padding": ["zeros", "none", "reflect", "replicate", "circular"],
    "norm": ["none", "batch", ["layer", "none"]],
    "max_pool": [False, [False, True]],
    "global_pool": ["none", "avg", "max"],
    "activation": ["elu", "lrelu"],
}


@since(3)
@sweep(CNN | {"normalise": [True, False]}, mixes=8)
def test_cnn(settings, home, export):
    cnn = {key: settings[key] for key in CNN} | {"output_channels": [3, 2]}
    if cnn["padding"] == "none" or cnn["stride"] != 1:
        cnn["dilation"] = 1  # or nothing is left of so small an image
    made = config(groups=["camera", "policy"], cnn=cnn, normalise=settings["normalise"])
    check(export, *run(home, made), input="camera=2,9,8", strict=True)


@since(3)
@pytest.mark.parametrize("groups", [["depth", "policy", "camera"], ["depth", "camera"]])
def test_pooled_images_need_no_size(groups, home, export):
    if RELEASE < 5 and "policy" not in groups:
        pytest.skip("this release needs a 1-D group")
    cnn = {
        "camera": {"output_channels": [3], "kernel_size": 3, "global_pool": "avg", "padding": "zeros"},
        "depth": {"output_channels": [2], "kernel_size": 2, "global_pool": "max", "stride": 2},
    }
    check(export, *run(home, config(groups=groups, cnn=cnn, normalise="policy" not in groups)), strict=True)


@since(3)
def test_a_pooled_image_keeps_the_sizes_that_are_named(home, export):
    cnn = {"output_channels": [3], "kernel_size": 3, "global_pool": "avg", "padding": "reflect"}
    saved = run(home, config(groups=["policy", "camera"], cnn=cnn))
    model = check(export, *saved, input="camera=2,height,width", strict=True)
    assert model.inputs["camera"] == ["batch", 2, "height", "width"]


@since(3)
@pytest.mark.parametrize("more", [{}, {"global_pool": "avg", "padding": "zeros", "stride": 2}])
def test_an_image_whose_size_matters_must_be_given(more, home, refused):
    cnn = {"output_channels": [3], "kernel_size": 3, **more}
    checkpoint, _, _ = run(home, config(groups=["policy", "camera"], cnn=cnn))
    refused(checkpoint, "--input camera=CHANNELS,HEIGHT,WIDTH")
    refused(checkpoint, "strides", "--config", no_config=True)


@since(4)
def test_shared_encoders_take_the_actors_settings(home, export):
    cnn = {"output_channels": [3], "kernel_size": 3, "global_pool": "avg", "stride": 2}
    settings = config(groups=["policy", "camera"], cnn=cnn)
    settings["algorithm"]["share_cnn_encoders"] = True
    settings["critic"]["cnn_cfg"] = cnn | {"stride": 1}
    check(export, *run(home, settings), strict=True)


NETWORKS = [
    None,
    {"class_name": "rsl_rl.modules:MLP", "hidden_dims": [3]},
    {"class_name": "rsl_rl.modules:MLP", "hidden_dims": [3], "activation": "relu", "last_activation": "tanh"},
    {"class_name": "rsl_rl.modules:ResidualMLP", "hidden_dim": 4, "num_blocks": 2, "expansion": 2},
]


@since(6)
@pytest.mark.parametrize("network_cfg", NETWORKS)
@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_networks(algorithm, network_cfg, home, export, refused):
    settings = config(algorithm, activation="selu", head="squashed", network_cfg=network_cfg)
    if algorithm == "SAC":
        settings["critic"]["class_name"] = "QMLPModel"
        settings["algorithm"] |= {"replay_buffer_capacity": 100, "num_warmup_transitions": 5, "num_bins": 5}
    checkpoint, feeds, answers = run(home, settings)
    check(export, checkpoint, feeds, answers, strict=True)
    if algorithm == "SAC":
        refused(checkpoint, "SAC's critics", outputs="value")


@since(3)
def test_a_critic_of_another_group_gives_no_value(home, export, refused):
    settings = config()
    settings["obs_groups"]["critic"] = ["critic"]
    checkpoint, feeds, answers = run(home, settings)
    refused(checkpoint, "obs_groups", outputs="action,value")
    check(export, checkpoint, feeds, {"action": answers["action"]}, strict=True)


def test_an_infinite_deviation_silences_its_input(home, export):
    def overflow(runner):
        if RELEASE == 3:
            runner.alg.policy.actor_obs_normalizer._std[0, 2] = np.inf
        else:
            (runner if RELEASE == 2 else runner.alg.actor).obs_normalizer._std[0, 2] = np.inf

    model = check(export, *run(home, config(), overflow), strict=True)
    assert "infinite variance" in model.manifest["warnings"][0]


def test_genesis_keeps_its_settings_in_a_pickle(home, export):
    settings = config(activation="tanh")
    checkpoint, feeds, answers = run(home, settings)
    (home / "params/agent.yaml").unlink()
    environment = {"clip_actions": 100.0, "action_scale": 0.25}
    (home / "cfgs.pkl").write_bytes(pickle.dumps([environment, {"num_obs": 6}, {}, {}, settings]))
    model = check(export, checkpoint, feeds, answers, strict=True)
    assert "0.25" in str(model.manifest["processing"]["caller"])
    moved = (home / "cfgs.pkl").rename(home / "other.pkl")
    check(export, checkpoint, feeds, answers, config=moved, strict=True)
