"""Brax's agents with their settings off the defaults."""

from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest
from brax.io import model
from brax.training import checkpoint
from brax.training.acme import running_statistics
from brax.training.agents.apg import networks as apg
from brax.training.agents.ars import networks as ars
from brax.training.agents.bc import checkpoint as bc_checkpoint, networks as bc
from brax.training.agents.es import networks as es
from brax.training.agents.ppo import checkpoint as ppo_checkpoint, networks as ppo
from brax.training.agents.sac import checkpoint as sac_checkpoint, networks as sac

from tests.support import assert_close, rows
from tests.sweeps.jax_weights import lively
from tests.trainers.sweeping import assert_spec_replays, combinations

KEY = jax.random.PRNGKey(0)
X = rows(8, 5)
PARTS = {"state": X, "history": rows(8, 5, seed=1), "privileged": rows(8, 7, seed=2)}
NORMALISE = running_statistics.normalize


def statistics(observations=X, **settings):
    state = running_statistics.init_state(jax.tree.map(lambda x: x[0], observations), **settings)
    return running_statistics.update(state, jax.tree.map(lambda x: 0.5 * x + 1, observations))


def saved(agent, factory, observations, folder, is_normalised=True):
    """A step's folder, the networks that Brax's own loader makes of it, and their weights."""
    sizes = jax.tree.map(lambda x: x.shape[1], observations)
    config = agent.network_config(sizes, 3, is_normalised, factory)
    networks = checkpoint.get_network(config, factory.func)
    params = [statistics(observations, std_eps=0.1), lively(networks.policy_network.init(KEY))]
    if hasattr(networks, "value_network"):
        params.append(lively(networks.value_network.init(KEY), seed=1))
    agent.save(folder, 1, tuple(params), config)
    return folder / f"{1:012d}", networks, params


@pytest.mark.parametrize(
    "settings",
    combinations(
        8,
        activation=[
            nn.swish,
            nn.gelu,
            nn.elu,
            nn.leaky_relu,
            nn.hard_sigmoid,
            nn.soft_sign,
            nn.relu6,
            nn.tanh,
        ],
        distribution_type=["tanh_normal", "normal"],
        noise_std_type=["scalar", "log"],
        state_dependent_std=[False, True],
        mean_clip_scale=[None, 2.5, 0.5],
        policy_hidden_layer_sizes=[(6, 6), (6,)],
        policy_obs_key=["state", "history"],
        value_obs_key=["state", "privileged"],
        use_distributional_critic=[False, False, False, True],
        observations=[X, PARTS],
        is_normalised=[True, True, False],
    ),
)
def test_ppo(settings, home, export):
    settings = dict(settings)
    observations, is_normalised = settings.pop("observations"), settings.pop("is_normalised")
    factory = partial(ppo.make_ppo_networks, value_hidden_layer_sizes=(6,), **settings)
    step, networks, params = saved(ppo_checkpoint, factory, observations, home, is_normalised)
    outputs = "action" if settings["use_distributional_critic"] else "action,value"
    exported = export(step, outputs=outputs, strict=True)
    named = observations if isinstance(observations, dict) else {"obs": observations}
    results = exported.run({name: named[name] for name in exported.inputs})
    assert_close(results["action"], ppo.make_inference_fn(networks)(params, True)(observations, KEY)[0])
    if "value" in results:
        assert_close(results["value"][:, 0], networks.value_network.apply(params[0], params[2], observations))
    assert_spec_replays(step, exported, home, export, outputs=outputs)


@pytest.mark.parametrize(
    "settings",
    combinations(
        4,
        activation=[nn.relu, nn.selu],
        policy_network_layer_norm=[True, False],
        distribution_type=["tanh_normal", "normal"],
        is_normalised=[True, True, False],
    ),
)
def test_sac(settings, home, export):
    settings = dict(settings)
    is_normalised = settings.pop("is_normalised")
    factory = partial(sac.make_sac_networks, hidden_layer_sizes=(6, 6), **settings)
    step, networks, params = saved(sac_checkpoint, factory, X, home, is_normalised)
    assert_close(export(step, strict=True)(X), sac.make_inference_fn(networks)(params, True)(X, KEY)[0])


@pytest.mark.parametrize("tanh_squash", [True, False])
def test_behaviour_cloning_does_not_record_its_tanh(tanh_squash, home, export):
    factory = partial(bc.make_bc_networks, policy_hidden_layer_sizes=(6, 6))
    step, networks, params = saved(bc_checkpoint, factory, X, home)
    wanted = np.asarray(bc.make_inference_fn(networks)(params, tanh_squash=tanh_squash)(X, KEY)[0])
    assert export(step, guess=True).assumed == {"action_settings"}
    np.savez(home / "io.npz", obs=X, action=wanted)
    assert_close(export(step, expect=home / "io.npz", strict=True)(X), wanted)


@pytest.mark.parametrize(
    ("agent", "factory", "activation"),
    [
        (sac, sac.make_sac_networks, "relu"),
        (es, es.make_es_networks, "relu"),
        (apg, apg.make_apg_networks, "elu"),
    ],
)
def test_a_pickle_does_not_say_which_agent_saved_it(agent, factory, activation, home, export):
    networks = factory(5, 3, NORMALISE, hidden_layer_sizes=(6, 6))
    params = (statistics(), lively(networks.policy_network.init(KEY)))
    model.save_params(home / "policy", params)
    assert "does not say which agent" in str(export(home / "policy", guess=True).manifest["assumptions"])
    wanted = agent.make_inference_fn(networks)(params, True)(X, KEY)[0]
    assert_close(export(home / "policy", activation=activation, guess=True)(X), wanted)


def test_a_config_settles_a_pickle(home, export):
    factory = partial(sac.make_sac_networks, hidden_layer_sizes=(6, 6), activation=nn.elu)
    step, networks, params = saved(sac_checkpoint, factory, X, home / "steps", is_normalised=False)
    model.save_params(home / "policy", tuple(params))
    exported = export(home / "policy", config=step / "sac_network_config.json", strict=True)
    assert_close(exported(X), sac.make_inference_fn(networks)(params, True)(X, KEY)[0])


def test_ars(home, export):
    params = (statistics(), rows(5, 3))
    model.save_params(home / "policy", params)
    wanted = ars.make_inference_fn(ars.make_policy_network(5, 3, NORMALISE))(params)(X, KEY)[0]
    assert_close(export(home / "policy", guess=True)(X), wanted)


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(6, name="head")(x + nn.relu(nn.Dense(5, name="block")(x)))


def test_custom_layers_from_a_spec_keep_the_normaliser_and_the_tanh(home, export, refused):
    params = (statistics(), lively(Residual().init(KEY, X)))
    model.save_params(home / "policy", params)
    refused(home / "policy", "policy/block", "--spec")
    (home / "spec.yaml").write_text(
        "layers:\n"
        "  - {op: dense, weights: block, activation: relu, name: hidden}\n"
        "  - {op: add, from: [obs, hidden]}\n"
        "  - {op: dense, weights: head}"
    )
    logits = Residual().apply(params[1], NORMALISE(X, params[0]))
    assert_close(export(home / "policy", spec=home / "spec.yaml", guess=True)(X), np.tanh(logits[:, :3]))
