import flax.linen as linen
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests import flax_models
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, assert_same, mlp, recorded, saved

X = rows(7, 5)


def sorted_file(module, folder):
    safetensors.torch.save_file(module.state_dict(), folder / "model.safetensors")
    return folder / "model.safetensors"


def chain(*names):
    def forward(module, x):
        for name in names[:-1]:
            x = getattr(module, name)(x).relu()
        return getattr(module, names[-1])(x)

    return forward


def assert_heads(model, logits, value):
    results = model.run(X)
    assert_close(results["logits"], logits)
    assert_close(results["value"], value)


def test_dense_relu_network_is_exactly_gemm_relu_gemm(home, export):
    model = export(saved(mlp(5, 5, 5, 5), home))
    assert model.operators == ["Gemm", "Relu", "Gemm", "Relu", "Gemm"]
    assert (model.inputs, model.outputs) == ({"obs": ["batch", 5]}, {"logits": ["batch", 5]})
    assert model.assumed == {"activation"}


def test_stored_order_of_square_layers_is_an_assumption(home, guess):
    module = Custom(
        chain("zeta", "mu", "alpha"), zeta=nn.Linear(5, 5), mu=nn.Linear(5, 5), alpha=nn.Linear(5, 5)
    )
    model = guess(saved(module, home))
    assert_same(model, module)
    assert "wiring" in model.assumed


@pytest.mark.parametrize("write", [saved, sorted_file])
def test_shapes_give_the_order_where_names_do_not(write, home, export):
    module = Custom(
        chain("stem", "middle", "bottleneck"),
        bottleneck=nn.Linear(6, 3),
        stem=nn.Linear(5, 8),
        middle=nn.Linear(8, 6),
    )
    assert_same(export(write(module, home), activation="relu"), module)


def test_sorted_keys_are_no_evidence_of_order(home, export, refused):
    module = Custom(
        chain("a", "c", "b", "d"), a=nn.Linear(5, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 8), d=nn.Linear(8, 3)
    )
    refused(sorted_file(module, home), "a -> b -> c -> d", "a -> c -> b -> d", "--expect")
    assert_same(export(home / "model.safetensors", expect=recorded(module, home, X), strict=True), module)


def test_shapes_that_do_not_chain_are_refused(home, refused):
    refused(saved(nn.Sequential(nn.Linear(5, 8), nn.Linear(7, 3)), home), "'0' gives 8", "'1' takes 7")


@pytest.mark.parametrize("write", [saved, sorted_file])
@pytest.mark.parametrize("names", [("policy", "value"), ("b", "a"), ("out", "vf")])
@pytest.mark.parametrize("actions", [3, 4])
def test_trunk_with_two_heads(names, actions, write, home, export):
    heads = {names[1]: nn.Linear(6, 1), names[0]: nn.Linear(6, actions)}
    module = Custom(None, trunk=nn.Sequential(*mlp(5, 8, 6), nn.ReLU()), **heads)
    features = answer(module.trunk, X)
    assert_heads(
        export(write(module, home), outputs="logits,value"),
        *(getattr(module, name)(features) for name in names),
    )
    assert export(write(module, home)).left_out == {f"{names[1]}/weight", f"{names[1]}/bias"}


def test_trunk_whose_sequential_ends_without_activation(home, guess):
    module = Custom(
        lambda m, x: m.actor(m.trunk(x)), trunk=mlp(5, 8, 6), actor=nn.Linear(6, 3), critic=nn.Linear(6, 1)
    )
    model = guess(saved(module, home), activation="relu")
    assert_same(model, module)
    assert model.assumed == {"no_activation"}


@pytest.mark.parametrize("actions", [1, 3, 5])
def test_named_towers(actions, home, guess):
    module = Custom(None, critic=mlp(5, 8, 8, 1), actor=mlp(5, 8, 8, actions))
    wanted = answer(module.actor, X), answer(module.critic, X)
    assert_heads(guess(saved(module, home), outputs="logits,value"), *wanted)
    separate = {
        "actor_state_dict": module.actor.state_dict(),
        "critic_state_dict": module.critic.state_dict(),
    }
    assert_heads(guess(saved(separate, home), outputs="logits,value"), *wanted)


@pytest.mark.parametrize("actions", [3, 5])
@pytest.mark.parametrize("is_critic_first", [False, True])
def test_towers_in_one_numbering(actions, is_critic_first, home, guess):
    def tower(x, width):
        for _ in range(2):
            x = linen.relu(linen.Dense(8)(x))
        return linen.Dense(width)(x)

    order = slice(None, None, -1 if is_critic_first else 1)
    module = flax_models.Compact(lambda x: [tower(x, width) for width in (actions, 1)[order]][order])
    variables = flax_models.initialised(module, X)
    assert_heads(
        guess(flax_models.saved(variables, home), outputs="logits,value"), *module.apply(variables, X)
    )


def test_critic_on_other_inputs_is_left_out(home, guess, refused):
    module = Custom(None, actor=mlp(5, 8, 2), qf1=mlp(7, 8, 1), qf2=mlp(7, 8, 1))
    model = guess(saved(module, home))
    assert_same(model, module.actor)
    assert "qf2/0/weight" in model.left_out
    refused(home / "model.pt", "cannot give the output 'value'", outputs="value")


def test_noise_head_is_left_out(home, guess):
    module = Custom(
        chain("fc", "fc_mean"), fc=nn.Linear(5, 8), fc_mean=nn.Linear(8, 2), fc_logstd=nn.Linear(8, 2)
    )
    assert_same(guess(saved(module, home)), module)


def test_dueling_heads_are_combined(home, guess):
    def forward(m, x):
        advantage = m.advantage(x := m.fc(x).relu())
        return m.value(x) + advantage - advantage.mean(1, keepdim=True)

    module = Custom(forward, fc=nn.Linear(5, 8), value=mlp(8, 6, 1), advantage=mlp(8, 6, 3))
    model = guess(saved(module, home))
    assert_same(model, module)
    assert "dueling" in model.assumed


def test_a_value_only_network_is_a_chain(home, guess):
    module = Custom(
        chain("fc1", "fc2", "value"), fc1=nn.Linear(5, 8), fc2=nn.Linear(8, 8), value=nn.Linear(8, 1)
    )
    assert_same(guess(saved(module, home)), module)


@pytest.mark.parametrize("is_flat", [False, True])
def test_two_models_need_weights(is_flat, home, export, refused):
    online, target = mlp(5, 8, 5, seed=1), mlp(5, 8, 5, seed=2)
    held = nn.ModuleDict({"online": online, "target": target})
    path = saved(held if is_flat else {name: net.state_dict() for name, net in held.items()}, home)
    refused(path, "'online' and 'target'", "--weights")
    model = export(path, weights="target")
    assert_same(model, target)
    assert "online/0/weight" in model.left_out


def test_norms_declared_after_all_the_layers(home, guess):
    def forward(m, x):
        return m.fc3(m.bn2(m.fc2(m.fc1(x).relu())).relu())

    module = Custom(
        forward, fc1=nn.Linear(5, 8), fc2=nn.Linear(8, 8), fc3=nn.Linear(8, 3), bn2=nn.BatchNorm1d(8)
    )
    model = guess(saved(module, home))
    assert_same(model, module)
    assert "norm_position" in model.assumed


def test_a_norm_with_two_equal_places_needs_samples(home, export, refused):
    def network(x):
        x = linen.relu(linen.Dense(8)(x))
        x = linen.relu(linen.Dense(8)(x))
        return linen.Dense(3)(linen.LayerNorm()(x))

    module = flax_models.Compact(network)
    variables = flax_models.initialised(module, X)
    refused(path := flax_models.saved(variables, home), "after Dense_0", "after Dense_1")
    np.savez(home / "samples.npz", obs=X, logits=module.apply(variables, X))
    assert_close(
        export(path, expect=home / "samples.npz", strict=True)(2 * X), module.apply(variables, 2 * X)
    )


def test_a_thousand_layers(home, export):
    module = nn.Sequential(*(part for _ in range(1000) for part in (nn.Linear(2, 2), nn.Tanh())))[:-1]
    with torch.no_grad():
        assert_same(export(sorted_file(module, home), activation="tanh"), module)


def test_the_refusal_of_a_chain_names_the_layers_beside_it(home, refused):
    module = Custom(None, actor=mlp(5, 8, 2), critic=mlp(5, 8, 1))
    refused(saved(module, home), "such as the use of 'critic/0' and 'critic/2'")
