"""The usual habits of an `act` method, and models that are wrapped or are no Module."""

import numpy as np
import pytest
import torch

import exporter
from tests.support import assert_close, rows
from tests.torch_models import lively, saved

POLICY = """
import numpy as np
from torch import distributions as D

SQUASHING = [D.TanhTransform(), D.AffineTransform(0, 2)]

class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 3)

    def act(self, {parameters}):
        {body}
"""
X = rows(6, 4, scale=3)
LOOP = """y = self.net(obs)
        for t in torch.arange(2, -1, -1):
            y = y * torch.tensor([1.0, 2.0, 3.0])[t] if t > 0 else y + t.item() + 1
        return y"""


@pytest.fixture
def policy(defined, home):
    def run(body, parameters="obs"):
        module = lively(defined(POLICY.format(parameters=parameters, body=body))["Policy"]())
        return saved(module, home), module.net(torch.tensor(X)).detach().numpy()

    return run


@pytest.mark.parametrize(
    ("parameters", "body", "wanted"),
    [
        (
            "obs, deterministic=False",
            "y = self.net(obs); return y if deterministic else y + torch.randn_like(y)",
            lambda y: y,
        ),
        ("add_noise, obs", "return self.net(obs) + add_noise", lambda y: y),
        ("obs", "return self.net(obs.cuda().to('cuda:0')) + torch.ones(3, device='cuda')", lambda y: y + 1),
        ("obs", "return self.net(obs).tanh().cpu().detach().numpy()", np.tanh),
        (
            "obs",
            "return np.clip(self.net(torch.from_numpy(obs).float()).data.numpy(), -1, 1)",
            lambda y: y.clip(-1, 1),
        ),
        ("obs", "return self.net(torch.FloatTensor(obs.reshape(1, -1))).data.numpy().flatten()", lambda y: y),
        ("obs", "return self.net(torch.tensor(obs).unsqueeze(0)).argmax(1).item()", lambda y: y.argmax(1)),
        ("obs", "y = self.net(obs); assert not torch.isnan(y).any(), y; return y", lambda y: y),
        (
            "obs",
            "if obs.isinf().any():\n            raise ValueError\n        return self.net(obs)",
            lambda y: y,
        ),
        ("obs", LOOP, lambda y: 6 * y + 1),
        (
            "obs",
            "return D.TransformedDistribution(D.Normal(self.net(obs), 1), SQUASHING)",
            lambda y: 2 * np.tanh(y),
        ),
    ],
)
def test_a_habit(parameters, body, wanted, policy, export):
    path, y = policy(body, parameters)
    assert_close(export(path, model="model.py", method="act")(X).reshape(wanted(y).shape), wanted(y))


@pytest.mark.parametrize(
    "body",
    [
        "y = self.net(obs); return y.clamp(max=1) if y.max() > 99 else y",
        "return self.net(obs) * (2 if torch.tensor(len(obs)) > 5 else 1) * (1 if obs.sum() < 1e9 else 0)",
        "return self.net(obs) * (2 if torch.tensor(obs.sum().item()) > 1e9 else 1)",
        "if obs.max() > 99:\n            assert obs.min() > 99\n            obs = -obs\n        return "
        "self.net(obs)",
    ],
)
def test_a_branch_that_an_input_could_take_is_still_refused(body, policy, refused):
    refused(policy(body)[0], "model.py, line", model="model.py", method="act", input="obs=4")


def test_numpy_that_means_something_else_to_a_tensor_is_not_exported(policy, refused):
    path, _ = policy("return self.net(obs).detach().numpy().std(1)")
    refused(path, model="model.py", method="act", error=exporter.CheckError)


def test_keys_with_dots(policy, export):
    path, y = policy("return self.net(torch.cat([obs['a.b'], obs['a.c']], 1))")
    model = export(path, model="model.py", method="act", input=["a.b=1", "a.c=3"])
    assert_close(model({"a.b": X[:, :1], "a.c": X[:, 1:]}), y)


def test_a_lone_key(policy, export):
    path, y = policy("return self.net(obs['policy'])")
    assert_close(export(path, model="model.py", method="act", input="policy=4")(X), y)


AGENT = """
class Agent:
    def __init__(self, n):
        self.encoder, self.actor, self.critic = nn.Linear(n, 5), nn.Linear(5, 2), nn.Linear(n, 1)

    def features(self, obs):
        return self.encoder(obs).relu()

    def act(self, obs):
        return self.actor(self.features(obs)).tanh()

    def train(self):
        self.critic.weight.sum().backward()


class Deployed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, obs):
        return 2 * self.inner(obs)


def halved(model, obs):
    return model.encoder(obs) / 2
"""


@pytest.mark.parametrize("ending", ["", "_state_dict"])
def test_an_agent_that_is_no_module(ending, defined, home, export, refused):
    agent = defined(AGENT)["Agent"](4)
    path = saved({name + ending: lively(part).state_dict() for name, part in vars(agent).items()}, home)
    model = export(path, model="model.py:Agent", method="act")
    assert_close(model(X), agent.act(torch.tensor(X)))
    assert export(path, model="model.py:Agent(4).act").sha256 == model.sha256
    exporter.inspect(path, model="model.py:Agent", method="act", write_spec="agent.yaml")
    assert export(path, spec="agent.yaml").sha256 == model.sha256
    refused(path, "--method", "'act'", model="model.py:Agent(4)")


def test_a_function_that_takes_the_model(defined, home, export):
    encoder = lively(defined(AGENT)["Agent"](4).encoder)
    model = export(saved(encoder, home), model="model.py:Agent(4)", method="halved")
    assert_close(model(X), encoder(torch.tensor(X)) / 2)


def test_a_wrapper_round_the_saved_module(write, home, export):
    write(AGENT)
    inner = lively(torch.nn.Linear(4, 2))
    model = export(saved({"net": inner.state_dict()}, home), model="model.py:Deployed(nn.Linear(4, 2))")
    assert_close(model(X), 2 * inner(torch.tensor(X)))


def test_a_buffer_that_the_class_no_longer_saves(write, home, export, refused):
    write("net = nn.Linear(4, 2)\nnet.register_buffer('ids', torch.arange(3), persistent=False)")
    inner = lively(torch.nn.Linear(4, 2))
    path = saved(inner.state_dict() | {"ids": torch.arange(3)}, home)
    assert_close(export(path, model="model.py:net")(X), inner(torch.tensor(X)))
    refused(saved(inner.state_dict() | {"ids": torch.ones(3)}, home), "extra: 'ids'", model="model.py:net")


def test_a_spec_has_the_results_that_can_be_exported(policy, export):
    path, y = policy("y = self.net(obs); return y + torch.randn_like(y), y")
    found = exporter.inspect(path, model="model.py", method="act", write_spec="mean.yaml")
    assert "only 'output_1'" in found["warnings"][-1]
    assert_close(export(path, spec="mean.yaml")(X), y)
