"""Models written in Python, whose forward no file records."""

import pytest
import torch
from skrl.agents.torch.ppo import PPO
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.resources.preprocessors.torch import RunningStandardScaler
from torch import nn

from tests.sweeps.robots.skrl import BOX, spaces
from tests.sweeps.robots.support import check, observations, play, scramble, write_yaml

SPACES = {"observation_space": BOX, "action_space": spaces.Box(-9, 9, (3,)), "device": "cpu"}


class Shared(GaussianMixin, DeterministicMixin, Model):
    def __init__(self, front):
        Model.__init__(self, **SPACES)
        GaussianMixin.__init__(self)
        DeterministicMixin.__init__(self)
        self.front, self.memory = front, None
        self.net = nn.Sequential(nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU())
        self.mean_layer, self.value_layer = nn.Linear(4, 3), nn.Linear(4, 1)
        self.log_std_parameter = nn.Parameter(torch.zeros(3))

    def compute(self, inputs, role):
        x = inputs["observations"]
        if isinstance(self.front, nn.RNNBase):
            (x,), self.memory = self.front(x[None], self.memory)
        else:
            x = self.front(x)
        x = self.net(x)
        return self.mean_layer(x), {"log_std": self.log_std_parameter, "value": self.value_layer(x)}


def run(home, front):
    model = Shared(front)
    settings = {
        "observation_preprocessor": RunningStandardScaler,
        "observation_preprocessor_kwargs": {"size": 6, "device": "cpu"},
    }
    agent = PPO(models={"policy": model, "value": model}, cfg=settings, **SPACES)
    scaler = agent.checkpoint_modules["observation_preprocessor"]
    scramble(model, scaler)
    agent.save(str(home / "agent.pt"))

    def step(feeds):
        _, extras = model.act({"observations": scaler(feeds["obs"])}, role="policy")
        return {"action": extras["mean_actions"], "value": extras["value"]}

    feeds = {"obs": observations(6)}
    return home / "agent.pt", feeds, play(step, feeds)


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("layers", [1, 2])
def test_a_recurrent_chain_is_a_named_guess(cell, layers, home, export):
    model = check(export, *run(home, cell(6, 7, layers)), activation="relu", guess=True)
    assert "plain chain" in str(model.manifest["warnings"])
    assert model.manifest["evidence"] == "guessed"


def test_the_advised_spec_works_and_keeps_the_scaler(home, export, refused):
    checkpoint, feeds, answers = run(home, nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 7)))
    refused(checkpoint, "layer_norm", "--spec")
    layers = [
        {"op": "layer_norm", "weights": "policy/front/0"},
        {"op": "dense", "weights": "policy/front/1"},
        {"op": "dense", "weights": "policy/net/0", "activation": "relu"},
        {"op": "dense", "weights": "policy/net/2", "activation": "relu", "name": "hidden"},
        {"op": "dense", "weights": "policy/value_layer", "name": "value"},
        {"op": "dense", "weights": "policy/mean_layer", "name": "logits", "from": "hidden"},
    ]
    write_yaml(home / "spec.yaml", {"layers": layers})
    (home / "run.yaml").write_text("models: {policy: {class: GaussianMixin}}")
    options = {"spec": home / "spec.yaml", "config": home / "run.yaml"}
    check(export, checkpoint, feeds, answers, strict=True, **options)
