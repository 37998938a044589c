"""A trainer's network on its own, by --model, a traced spec or --weights, does not lose the normaliser."""

import shutil
from itertools import pairwise

import pytest
import torch
import yaml
from torch import nn

import exporter
from tests.support import CASES, assert_close, case


def chain(*widths, activation=nn.Tanh):
    return nn.Sequential(*[x for pair in pairwise(widths) for x in (nn.Linear(*pair), activation())][:-1])


@pytest.mark.parametrize(
    ("name", "weights", "named"),
    [
        ("rslrl-v2-normalized", "actor", "obs_norm_state_dict"),
        ("rslrl-v3-normalized", "actor", "actor_obs_normalizer"),
        ("rslrl-v6-normalized", "actor_state_dict/mlp", "actor_state_dict/obs_normalizer"),
        ("skrl-v2-separate", "policy", "observation_preprocessor"),
        ("rlgames-sac", "actor", "running_mean_std"),
        ("rlgames-continuous", "actor_mlp", "running_mean_std"),
        ("samplefactory-gru", "mlp_head", "obs_normalizer"),
        ("mlagents-ppo-lone-file", "Policy/network_body/_body_endoder", "normalizer/running_mean"),
        ("brax-ppo", "1", "0/mean"),
    ],
)
def test_weights_does_not_drop_the_statistics(name, weights, named, export, refused):
    options = {"weights": weights, "activation": "tanh"}
    refused(case(name)[0], named, "--normalizer none", **options)
    assert "normalizer" not in export(case(name)[0], normalizer="none", guess=True, **options).assumed


def test_a_traced_model_and_its_spec_stand_behind_the_normaliser(home, export):
    checkpoint, _, answers = case("rslrl-v2-normalized")
    options = {"model": chain(6, 24, 16, 3), "weights": "actor"}
    exported = export(checkpoint, require="model", **options)
    assert_close(exported({"obs": answers["obs"]}), answers["action"])
    exporter.inspect(checkpoint, write_spec=home / "spec.yaml", **options)
    assert export(checkpoint, spec=home / "spec.yaml", weights="actor", strict=True).sha256 == exported.sha256
    statistics = torch.load(checkpoint)["obs_norm_state_dict"]
    x = (torch.tensor(answers["obs"]) - statistics["_mean"]) / (statistics["_std"] + 0.01)
    assert_close(export(checkpoint, normalizer="none", **options)(x.numpy()), answers["action"])


def test_a_traced_critic_does_not_get_the_policys_normaliser(refused):
    checkpoint = case("rslrl-v2-normalized")[0]
    state = torch.load(checkpoint)["model_state_dict"]
    shapes = [x.shape for name, x in state.items() if name.startswith("critic") and x.ndim == 2]
    critic = chain(shapes[0][1], *(shape[0] for shape in shapes))
    assert refused(checkpoint, model=critic, weights="critic").flags == ("--normalizer", "none")


class Whole(nn.Module):
    """rsl_rl's MLPModel, which holds its own normaliser."""

    def __init__(self, stored):
        super().__init__()
        self.mlp = chain(6, 24, 16, 3, activation=nn.ELU)
        for name, tensor in stored.items():
            holder, _, leaf = name.partition(".")
            if holder != "mlp":
                if not hasattr(self, holder):
                    self.add_module(holder, nn.Module())
                getattr(self, holder).register_buffer(leaf, torch.zeros_like(tensor))

    def forward(self, obs):
        return self.mlp((obs - self.obs_normalizer._mean) / (self.obs_normalizer._std + 0.01))


def test_code_that_applies_the_saved_statistics_needs_no_flag(export, refused):
    checkpoint, _, answers = case("rslrl-v6-normalized")
    options = {"model": Whole(torch.load(checkpoint)["actor_state_dict"]), "input": "obs=6"}
    exported = export(checkpoint, weights="actor_state_dict", require="model", **options)
    assert_close(exported(answers["obs"]), answers["action"])
    layers_alone = export(checkpoint, weights="actor_state_dict", method="mlp", **options)
    assert_close(layers_alone(answers["obs"]), answers["action"])


def test_a_clip_in_the_config_is_not_dropped_from_the_action(home, export, refused):
    shutil.copytree(CASES / "rslrl-v2-normalized", home, dirs_exist_ok=True)
    config = home / "params/agent.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"clip_actions": 0.1}))
    answers, path = case("rslrl-v2-normalized")[2], home / "model_2.pt"
    exported = export(path, model=chain(6, 24, 16, 3), weights="actor")
    assert list(exported.outputs) == ["action"]
    assert_close(exported(answers["obs"]), answers["action"].clip(-0.1, 0.1))
    options = {"model": chain(6, 24, 16, 3).append(nn.Tanh()), "weights": "actor", "actions": "continuous"}
    refused(path, "clip_actions", "--no-config", **options)
    assert list(export(path, no_config=True, **options).outputs) == ["action"]


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("rllib-old-ppo-filter-algo", "_hidden_layers/0/_model/0"),
        ("rllib-new-ppo-box-filter", "encoder/encoder/net/mlp/0"),
    ],
)
def test_rllibs_filter_is_not_dropped(name, weights, export, refused):
    checkpoint = case(name)[0]
    options = {"model": nn.Linear(5, 16), "weights": weights}
    refused(checkpoint, "MeanStdFilter", "--normalizer none", **options)
    assert export(checkpoint, normalizer="none", require="model", **options).outputs
