"""Policies whose default output is their logits, on their way to a target."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from torch import nn

from tests.envs import box
from tests.support import CARTPOLE, assert_close, rows
from tests.targets.agents import predicted, saved_agent
from tests.torch_models import answer, mlp, pickled, saved
from tests.trainers.test_cleanrl import Actor

X = rows(16, 5)


def test_a_state_dict_goes_to_unity(home, export, refused):
    module = mlp(5, 8, 5)
    path, logits = saved(module, home), answer(module, X).numpy()
    refused(path, "--actions", target="unity")
    model = export(path, target="unity", actions="continuous")
    assert_close(model.run({"obs_0": X})["continuous_actions"], logits)
    model = export(path, target="unity", actions="3,2")
    results = model.run({"obs_0": X, "action_masks": np.ones((16, 5), np.float32)})
    assert results["discrete_action_output_shape"].tolist() == [[3, 2]]
    wanted = np.stack([logits[:, :3].argmax(1), logits[:, 3:].argmax(1)], 1)
    assert (results["discrete_actions"] == wanted).all()


def test_a_stated_choice_can_be_masked(home, export, refused):
    module = mlp(5, 8, 3)
    path, mask = saved(module, home), np.tile(np.float32([0, 1, 1]), (16, 1))
    refused(path, "--actions discrete", action_mask=True)
    model = export(path, actions="discrete", action_mask=True)
    assert (model({"obs": X, "action_mask": mask}) == 1 + answer(module, X).numpy()[:, 1:].argmax(1)).all()


def test_a_space_that_does_not_fit_is_refused(home, refused):
    path = saved(mlp(5, 8, 3), home)
    refused(path, "4 choices", "3 logits", actions="2,2")
    refused(path, "continuous, discrete", actions="3,0")
    refused(saved_agent(home, PPO, box(5), box(2))[1], "Box", actions="discrete")


@pytest.mark.parametrize("actions", [None, "continuous"])
def test_isaac_gets_cleanrls_action(actions, home, export):
    actor = Actor()
    model = export(saved(actor, home), target="isaac", actions=actions, activation="relu")
    assert_close(model(X[:1]), answer(actor, X[:1]))
    assert not any("raw head" in text for text in model.manifest["warnings"])


def test_isaac_gets_the_action_of_a_policy_saved_alone(home, export, refused):
    agent, _ = saved_agent(home, SAC, box(5), box(2))
    agent.policy.save(home / "policy.pth")
    assert_close(export(home / "policy.pth", target="isaac")(X[:1]), predicted(agent, X[:1]))
    saved_agent(home, PPO, box(5), spaces.Discrete(3))[0].policy.save(home / "policy.pth")
    refused(home / "policy.pth", "continuous", target="isaac")


class Remembering(torch.nn.Module):
    def __init__(self, start):
        super().__init__()
        self.cell = torch.nn.GRUCell(5, 3)
        self.register_buffer("h", torch.full((1, 3), start))

    def forward(self, x):
        self.h[:] = self.cell(x, self.h)
        return self.h * 2


def test_isaac_has_no_port_for_a_start_that_is_not_zero(home, export, refused):
    torch.jit.script(Remembering(0.5).requires_grad_(False)).save(home / "m.pt")
    refused(home / "m.pt", "does not start at zeros", "no --target", target="isaac")
    assert export(home / "m.pt", batch_size=1).manifest["state"]


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_a_policy_saved_alone_is_whole_for_a_target(kind, home, export):
    agent, _ = saved_agent(home, kind, spaces.Discrete(4), box(2))
    agent.policy.save(home / "policy.pth")
    obs = np.arange(4)
    assert_close(export(home / "policy.pth", target="schola-2.1")(obs), predicted(agent, obs))


def test_schola_asks_for_an_open_size(home, refused):
    module = nn.Sequential(nn.Conv2d(2, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    refused(pickled(module, home), "--input obs=2,N,N", target="schola", actions="discrete")


def test_named_actions_of_a_network_that_records_no_space(export):
    obs = rows(8, 4)
    logits = export(CARTPOLE)(obs)
    results = export(CARTPOLE, actions="push=continuous:1,brake=discrete:2").run(obs)
    assert_close(results["push"], logits[:, :1])
    assert_close(results["brake"], logits[:, 1:] > 0)
    assert_close(export(CARTPOLE, actions="side=discrete:2").run(obs)["side"], logits.argmax(1))
