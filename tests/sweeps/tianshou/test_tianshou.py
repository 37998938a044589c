"""Tianshou's own algorithms, with each setting of their networks moved off its default."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from tianshou.algorithm import C51, DDPG, DQN, PPO, QRDQN, SAC
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.modelfree.sac import SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch
from tianshou.utils import RunningMeanStd
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, Recurrent
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import lively, saved

X = rows(32, 5)
ADAM = AdamOptimizerFactory()
CHOICES, BOUNDS = Discrete(3), Box(-2, 2, (3,))
DUELING = [
    None,
    ({}, {}),
    ({"hidden_sizes": [6], "activation": nn.Tanh}, {"hidden_sizes": [7, 4], "activation": nn.Tanh}),
]


def trained(algorithm):
    for seed, network in enumerate(algorithm.children()):
        lively(network, seed)
    return algorithm.eval()


def dqn(net, target_update_freq=10):
    policy = DiscreteQLearningPolicy(model=net, action_space=CHOICES)
    return trained(DQN(policy=policy, optim=ADAM, target_update_freq=target_update_freq))


def acted(algorithm, x=X, state=None):
    with torch.no_grad():
        return algorithm.policy(Batch(obs=x, info={}), state)


def trunk(**settings):
    return Net(state_shape=5, hidden_sizes=[8, 8], **settings)


@pytest.mark.parametrize(
    ("hidden", "norm", "dueling", "linear"),
    list(
        itertools.product(
            [[8], [9, 9, 6]], [None, nn.LayerNorm, nn.BatchNorm1d], DUELING, [nn.Linear, discrete.NoisyLinear]
        )
    ),
)
def test_dqn(hidden, norm, dueling, linear, home, export):
    heads = dueling and tuple(head | {"linear_layer": linear} for head in dueling)
    settings = {"norm_layer": norm, "dueling_param": heads, "linear_layer": linear, "activation": nn.Tanh}
    algorithm = dqn(Net(state_shape=5, action_shape=3, hidden_sizes=hidden, **settings))
    options = {"activation": "tanh", "outputs": "logits,action", "guess": bool(norm or dueling)}
    results = export(saved(algorithm, home), **options).run(X)
    assert_close(results["logits"], acted(algorithm).logits)
    assert results["action"].tolist() == acted(algorithm).act.tolist()


@pytest.mark.parametrize("part", ["algorithm", "policy", "wrapped"])
@pytest.mark.parametrize("target_update_freq", [0, 10])
def test_each_way_of_saving(part, target_update_freq, home, export):
    algorithm = dqn(trunk(action_shape=3), target_update_freq)
    held = {"algorithm": algorithm, "policy": algorithm.policy, "wrapped": {"model": algorithm.state_dict()}}
    model = export(saved(held[part], home))
    assert list(model.outputs) == ["logits"]
    assert_close(model(X), acted(algorithm).logits)


def test_weights_chooses_the_target(home, export):
    algorithm = dqn(trunk(action_shape=3))
    assert_close(export(saved(algorithm, home), weights="model_old")(X), algorithm.model_old(X)[0])


def test_samples_find_a_softmax_and_mixed_activations(home, export):
    algorithm = dqn(trunk(action_shape=3, activation=[nn.ELU, nn.SiLU], softmax=True))
    np.savez(home / "s.npz", obs=X, logits=acted(algorithm).logits)
    model = export(saved(algorithm, home), expect=home / "s.npz", require="samples")
    assert_close(model(-X), acted(algorithm, -X).logits)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("target_update_freq", [0, 10])
def test_recurrent(layers, target_update_freq, home, export):
    net = Recurrent(layer_num=layers, state_shape=5, action_shape=3, hidden_layer_size=6)
    algorithm = dqn(net, target_update_freq)
    x, state, wanted = rows(4, 2, 5), None, []
    for step in x:
        result = acted(algorithm, step, state)
        state = result.state
        wanted.append(result.logits)
    for part in (algorithm, algorithm.policy):
        assert_close(export(saved(part, home), strict=True).step(x)["logits"], torch.stack(wanted))


@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: {"policy": state}])
def test_the_action_of_a_policy_saved_alone_must_be_stated(wrap, home, export, refused):
    quantiles = QRDQNPolicy(model=trunk(action_shape=3, num_atoms=4), action_space=CHOICES)
    refused(saved(wrap(quantiles.state_dict()), home), "QR-DQN", "--actions discrete", outputs="action")
    algorithm = dqn(trunk(action_shape=3), target_update_freq=0)
    model = export(saved(wrap(algorithm.policy.state_dict()), home), actions="discrete")
    assert model(X).tolist() == acted(algorithm).act.tolist()
    assert export(saved(algorithm, home), outputs="action")(X).tolist() == model(X).tolist()


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("hidden", [(), (6,)])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_ppo(is_shared, hidden, is_discrete, home, export):
    net = trunk()
    settings = {"preprocess_net": net, "action_shape": 3, "hidden_sizes": hidden}
    if is_discrete:
        actor = discrete.DiscreteActor(softmax_output=False, **settings)
        acting = {"dist_fn": lambda x: torch.distributions.Categorical(logits=x), "action_space": CHOICES}
    else:
        actor = continuous.ContinuousActorProbabilistic(
            unbounded=True, conditioned_sigma=is_shared, **settings
        )
        acting = {"dist_fn": lambda x: torch.distributions.Normal(*x), "action_space": BOUNDS}
    critic = discrete.DiscreteCritic(preprocess_net=net if is_shared else trunk(), hidden_sizes=hidden)
    policy = ProbabilisticActorPolicy(actor=actor, action_scaling=False, **acting)
    algorithm = trained(PPO(policy=policy, critic=critic, optim=ADAM))
    results = export(saved(algorithm, home), outputs="logits,value", guess=True).run(X)
    assert_close(results["logits"], actor(X)[0] if is_discrete else actor(X)[0][0])
    assert_close(results["value"], critic(X))


def q_critic():
    return continuous.ContinuousCritic(preprocess_net=trunk(action_shape=3, concat=True))


def test_ddpg_says_that_its_tanh_is_missing(home, export):
    actor = continuous.ContinuousActorDeterministic(preprocess_net=trunk(), action_shape=3)
    policy = ContinuousDeterministicPolicy(actor=actor, action_space=BOUNDS)
    path = saved(trained(DDPG(policy=policy, policy_optim=ADAM, critic=q_critic(), critic_optim=ADAM)), home)
    raw = export(path)
    assert_close(np.tanh(raw(X)), actor(X)[0])
    assert "max_action * tanh" in raw.manifest["warnings"][0]
    assert_close(export(path, activation="relu,relu,tanh")(X), actor(X)[0])


def test_sac_with_saved_statistics(home, export, refused):
    actor = continuous.ContinuousActorProbabilistic(
        preprocess_net=trunk(), action_shape=3, unbounded=True, conditioned_sigma=True
    )
    policy = SACPolicy(actor=actor, action_space=BOUNDS)
    algorithm = trained(SAC(policy=policy, policy_optim=ADAM, critic=q_critic(), critic_optim=ADAM))
    statistics = RunningMeanStd()
    statistics.update(X)
    path = saved({"model": algorithm.state_dict(), "obs_rms": statistics}, home)
    refused(path, "obs_rms", "--normalizer none", activation="relu")
    assert_close(np.tanh(export(path, activation="relu", normalizer="none")(X)), acted(algorithm).act)


def test_distributional_algorithms_are_refused_by_name(home, refused):
    net = trunk(action_shape=3, num_atoms=5, softmax=True)
    c51 = C51(
        policy=C51Policy(model=net, action_space=CHOICES, num_atoms=5), optim=ADAM, target_update_freq=5
    )
    refused(saved(c51, home), "C51")
    refused(saved(c51.policy, home), "C51")
    refused(saved(QRDQN(policy=QRDQNPolicy(model=net, action_space=CHOICES), optim=ADAM), home), "QR-DQN")
    refused(saved(trunk(action_shape=3, num_atoms=5, dueling_param=({}, {})), home), "distributional")
