import flax.linen as linen
import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests import flax_models
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, assert_same, mlp, recorded, saved

X = rows(8, 5)


@pytest.mark.parametrize(
    "kinds",
    [
        [nn.ReLU] * 2,
        [nn.GELU, lambda: nn.GELU("tanh")],
        [nn.Tanh, nn.Mish, nn.Identity, nn.SELU],
        [nn.LeakyReLU, nn.Softplus, nn.Sigmoid],
    ],
)
def test_every_combination_up_to_four_layers(kinds, home, export):
    module = mlp(5, *[8] * len(kinds), 3, activation=kinds)
    model = export(saved(module, home), expect=recorded(module, home, X), strict=True)
    assert_same(model, module)
    assert model.manifest["verified_against"] == "samples"
    assert model.manifest["checks"]["proof"]["search"] == "complete"


def test_deeper_networks_get_two_exceptions_and_a_word(home, export, refused):
    module = mlp(5, *[8] * 6, 3, activation=[nn.ELU, nn.Tanh, nn.ELU, nn.ELU, nn.SiLU, nn.ELU])
    model = export(saved(module, home), expect=recorded(module, home, X))
    assert_same(model, module)
    assert model.manifest["checks"]["proof"] | {"max_abs_error": 0} == {
        "outputs": ["logits"],
        "rows": 8,
        "max_abs_error": 0,
        "found": ["activations elu, tanh, elu, elu, silu, elu"],
        "search": "partial",
    }
    module[1] = nn.Mish()
    refused(home / "model.pt", "partial", error=exporter.CheckError, expect=recorded(module, home, X))


@pytest.mark.parametrize("end", [nn.Tanh(), nn.Softmax(-1), nn.Sigmoid()])
def test_final_activation_is_found(end, home, export):
    module = Custom(lambda m, x: end(m.net(x)), net=mlp(5, 8, 3, activation=nn.SiLU))
    assert_same(export(saved(module, home), expect=recorded(module, home, X)), module)


def test_order_and_activations_together(home, export):
    layers = {"fc1": nn.Linear(5, 8), "fc2": nn.Linear(8, 8), "fc3": nn.Linear(8, 8), "fc4": nn.Linear(8, 3)}
    module = Custom(lambda m, x: m.fc4(m.fc2(m.fc3(m.fc1(x).tanh()).relu()).sigmoid()), **layers)
    model = export(saved(module, home), expect=recorded(module, home, X))
    assert_same(model, module)
    assert "wiring fc1 -> fc3 -> fc2 -> fc4" in model.manifest["checks"]["proof"]["found"]


def test_towers_with_different_activations(home, export):
    module = Custom(
        None, actor=mlp(5, 8, 8, 8, 3, activation=nn.Tanh), critic=mlp(5, 8, 8, 8, 1, activation=nn.ELU)
    )
    np.savez(home / "s.npz", obs=X, logits=answer(module.actor, X), value=answer(module.critic, X)[:, 0])
    model = export(saved(module, home), expect=home / "s.npz", outputs="value", strict=True)
    assert_same(model, module.critic)


def test_an_unsampled_critic_stays_an_assumption(home, guess):
    module = Custom(None, actor=mlp(5, 8, 3, activation=nn.Tanh), critic=mlp(5, 8, 1, activation=nn.Tanh))
    model = guess(saved(module, home), expect=recorded(module.actor, home, X), outputs="logits,value")
    assert_close(model.run(X)["value"], answer(module.critic, X))
    assert model.assumed == {"activation"}


def test_samples_find_a_square_actor_head(home, export):
    module = flax_models.ActorCritic(actions=8, activation=linen.tanh)
    variables = flax_models.initialised(module, X)
    np.savez(home / "s.npz", obs=X, logits=module.apply(variables, X)[0])
    assert_close(
        export(flax_models.saved(variables, home), expect=home / "s.npz")(-X), module.apply(variables, -X)[0]
    )


def test_nothing_fits(home, refused):
    module = mlp(5, 8, 3)
    samples = recorded(lambda x: module(x) + 0.01, home, X)
    refused(
        saved(module, home),
        "closest (activations relu",
        "error of 0.01",
        error=exporter.CheckError,
        expect=samples,
    )


def test_samples_do_not_overrule_a_flag_or_a_given_config(home, export, refused):
    module = mlp(5, 8, 3, activation=nn.Tanh)
    path, samples = saved(module, home), recorded(module, home, X)
    (home / "config.yaml").write_text("activation: elu")
    refused(path, error=exporter.CheckError, expect=samples, activation="relu")
    refused(path, error=exporter.CheckError, expect=samples, config=home / "config.yaml")
    assert "says elu" in export(path, expect=samples).manifest["warnings"][0]


def test_several_fits_keep_the_likely_one_with_its_assumptions(home, export):
    module = mlp(5, 8, 3)
    module[0].bias.data.fill_(10)  # every unit is in the linear range
    model = export(saved(module, home), expect=recorded(module, home, X / 10))
    assert (model.operators[1], model.assumed) == ("Relu", {"activation"})


def test_several_fits_without_the_likely_one_are_refused(home, refused):
    module = mlp(5, 8, 3, activation=nn.Tanh)
    module[0].bias.data.fill_(30)  # tanh and sigmoid both give 1
    module[0].weight.data *= 20
    refused(saved(module, home), "several networks", expect=recorded(module, home, X / 100))


def test_readings_of_one_function_count_once(home, export):
    layers = {"fc": nn.Linear(5, 8), "norm": nn.LayerNorm(8), "out": nn.Linear(8, 3)}
    module = Custom(
        lambda m, x: m.out(m.norm(m.fc(x))), **layers
    )  # with no activation, both placements are one
    assert_same(export(saved(module, home), expect=recorded(module, home, X), strict=True), module)


def test_recurrent_samples_have_a_time_axis(home, export, refused):
    module = Custom(
        lambda m, x: m.out(m.rnn(m.fc(x).tanh())[0].relu()),
        fc=nn.Linear(5, 7),
        rnn=nn.GRU(7, 6),
        out=nn.Linear(6, 3),
    )
    x = rows(9, 3, 5)
    assert_close(
        export(saved(module, home), expect=recorded(module, home, x), strict=True).step(-x)["logits"],
        module(torch.tensor(-x)),
    )
    refused(home / "model.pt", "[time, batch, 5]", expect=recorded(module, home, X))


def test_samples_go_by_the_graphs_names(home, export):
    module = mlp(5, 8, 3, activation=nn.Tanh)
    np.savez(home / "s.npz", x=X.astype(float), q=answer(module, X))
    assert (
        export(saved(module, home), expect=home / "s.npz", rename={"obs": "x", "logits": "q"}).operators[1]
        == "Tanh"
    )


@pytest.mark.parametrize(
    ("arrays", "word"),
    [
        ({"x": X, "y": X}, "takes 'obs'"),
        ({"obs": X}, "at least one output"),
        ({"obs": X[:, :4], "logits": X[:, :3]}, "[8, 4]"),
        ({"obs": X, "logits": X[:5, :3]}, "[5, 3]"),
        ({"obs": X[:0], "logits": X[:0, :3]}, "[0, 5]"),
        ({"obs": X, "logits": X[:, :3] * np.nan}, "NaN"),
    ],
)
def test_bad_samples_are_refused(arrays, word, home, refused):
    np.savez(home / "s.npz", **arrays)
    refused(saved(mlp(5, 8, 3), home), word, expect=home / "s.npz")
