import numpy as np
import pytest
import torch
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import answer, lively, mlp, saved

X = rows(16, 5)


class Actor(nn.Module):
    """An actor with the names and the formula of CleanRL's SAC, or with `is_stochastic` off, of its TD3."""

    def __init__(self, is_stochastic=True, shape=(3,)):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(5, 8), nn.Linear(8, 8)
        self.head = "fc_mean" if is_stochastic else "fc_mu"
        self.add_module(self.head, nn.Linear(8, 3))
        if is_stochastic:
            self.fc_logstd = nn.Linear(8, 3)
        self.register_buffer("action_scale", torch.ones(shape))
        self.register_buffer("action_bias", torch.zeros(shape))
        lively(self)

    def mean(self, x):
        return getattr(self, self.head)(self.fc2(self.fc1(x).relu()).relu())

    def forward(self, x):
        return self.mean(x).tanh() * self.action_scale + self.action_bias


@pytest.mark.parametrize("shape", [(3,), (1, 3), ()])
@pytest.mark.parametrize("is_stochastic", [False, True])
def test_action_applies_the_saved_scale_and_bias(is_stochastic, shape, home, export):
    actor = Actor(is_stochastic, shape)
    model = export(saved(actor, home), outputs="action", activation="relu")
    assert_close(model(X), answer(actor, X))
    assert "action_scale" not in model.left_out
    (warning,) = model.manifest["warnings"]
    assert "`action` adds tanh of the mean, then rescaling by action_scale" in warning


def test_logits_stay_the_default_with_a_warning(home, export):
    actor = Actor()
    model = export(saved(actor, home), activation="relu")
    assert_close(model.run(X)["logits"], answer(actor.mean, X))
    assert "--outputs action" in model.manifest["warnings"][0]


@pytest.mark.parametrize("weights", [None, "1"])
def test_the_actor_of_a_tuple_is_the_one_with_the_scale(weights, home, export):
    actor = Actor(is_stochastic=False)
    path = saved((mlp(8, 8, 1).state_dict(), actor.state_dict(), mlp(8, 8, 1, seed=1).state_dict()), home)
    assert_close(export(path, outputs="action", weights=weights, activation="relu")(X), answer(actor, X))


def test_a_stated_tanh_is_not_applied_twice(home, export):
    actor = Actor()
    assert_close(
        export(saved(actor, home), outputs="action", activation="relu,relu,tanh")(X), answer(actor, X)
    )


def test_recorded_actions_prove_it(home, export):
    actor = Actor()
    np.savez(home / "s.npz", obs=X, action=answer(actor, X))
    model = export(saved(actor, home), outputs="action", expect=home / "s.npz", require="samples")
    assert_close(model(-X), answer(actor, -X))


def test_continuous_ppo_is_refused_until_its_unsaved_normaliser_is_accounted_for(home, export, refused):
    agent = nn.Module()
    agent.actor_mean = mlp(5, 8, 8, 3, activation=nn.Tanh)
    agent.actor_logstd = nn.Parameter(torch.zeros(1, 3))
    path = saved(agent, home)
    refused(path, "NormalizeObservation", "--normalizer none", activation="tanh")
    assert_close(export(path, activation="tanh", normalizer="none")(X), answer(agent.actor_mean, X))
