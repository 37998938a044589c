import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from tests.support import assert_close, rows
from tests.torch_models import Custom, assert_same, lively, mlp, pickled, recorded, saved


@pytest.mark.parametrize(
    "change",
    [
        nn.utils.weight_norm,
        lambda layer: nn.utils.weight_norm(layer, dim=None),
        lambda layer: parametrizations.weight_norm(layer, dim=1),
        nn.utils.spectral_norm,
        parametrizations.spectral_norm,
        lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "weight", 0.5), "bias", 0.5),
    ],
)
def test_reparametrised_weights(change, home, export):
    module = mlp(5, 8, 8, 3)
    change(module[2])
    module.train()(torch.ones(1, 5))  # spectral norm's vectors only move in training
    model = export(saved(module.eval(), home))
    assert_same(model, module)
    assert not model.left_out
    assert_same(export(module), module)


def test_layers_without_bias(home, export):
    module = mlp(5, 8, 3, bias=False)
    assert_same(export(saved(module, home)), module)


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [nn.BatchNorm1d(8), nn.ReLU()],
        lambda: [nn.ReLU(), nn.BatchNorm1d(8, affine=False)],
        lambda: [nn.LayerNorm(8), nn.ReLU(), nn.Dropout()],
        lambda: [nn.ReLU(), nn.LayerNorm(8)],
        lambda: [nn.PReLU()],
        lambda: [nn.BatchNorm1d(8), nn.PReLU(8)],
        list,
    ],
)
def test_sequential_indices_place_norms_and_activations(middle, home, export):
    module = lively(
        nn.Sequential(
            nn.BatchNorm1d(5), nn.Linear(5, 8), *middle(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)
        )
    )
    model = export(saved(module, home), activation="relu", guess=True)
    assert_same(model, module)
    assert "norm_placement" not in model.assumed


@pytest.mark.parametrize("norm", [lambda: nn.RMSNorm(8), lambda: nn.LayerNorm(8, bias=False)])
def test_a_lone_norm_weight_needs_samples(norm, home, export, refused):
    module = lively(nn.Sequential(nn.Linear(5, 8), norm(), nn.Tanh(), nn.Linear(8, 3)))
    refused(saved(module, home), "equally likely", "--expect")
    assert_same(export(home / "model.pt", expect=recorded(module, home, rows(8, 5))), module)


def test_a_trailing_module_is_not_passed_over(home, export):
    module = nn.Sequential(*mlp(5, 8, 3), nn.Tanh())
    assert export(saved(module, home), activation="relu", guess=True).assumed == {"final_activation"}
    model = export(home / "model.pt", activation="relu,tanh")
    assert_same(model, module)
    assert "final_activation" not in model.assumed


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("settings", [{}, {"num_layers": 2, "bias": False}])
def test_recurrent_state_dict_is_stepped(kind, settings, home, export):
    module = Custom(
        lambda m, x: m.head(m.rnn(m.fc(x).relu())[0]),
        head=nn.Linear(6, 3),
        rnn=kind(7, 6, **settings),
        fc=nn.Linear(5, 7),
    )
    model, x = export(saved(module, home), guess=True), rows(12, 4, 5)
    assert_close(model.step(x)["logits"], module(torch.tensor(x)))
    assert [piece["kind"] for piece in model.manifest["state"]] == ["h", "c"][
        : 1 + (kind is nn.LSTM)
    ] * module.rnn.num_layers


def test_embedding_is_told_from_a_linear_layer(home, export):
    module = lively(nn.Sequential(nn.Embedding(11, 6), nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)))
    tokens = torch.arange(11)
    assert_close(export(saved(module, home), guess=True)(tokens), module(tokens))


@pytest.mark.parametrize(
    ("layer", "word"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), "attention"),
        (lambda: nn.LSTM(8, 4, bidirectional=True), "bidirectional"),
        (lambda: nn.RNN(8, 8), "plain RNN"),
        (lambda: nn.Conv1d(8, 8, 1), "stride"),
    ],
)
def test_unsupported_layers_are_refused_by_name(layer, word, home, refused):
    refused(saved(nn.Sequential(nn.Linear(5, 8), layer(), nn.Linear(8, 3)), home), word)


def test_no_weight_is_dropped_without_a_word(home, export, refused):
    state = mlp(5, 8, 3).state_dict()
    assert export(saved(state | {"log_std": torch.zeros(3)}, home), guess=True).left_out == {"log_std"}
    refused(saved(state | {"obs_std": torch.ones(5)}, home), "obs_std", "--spec")
    model = export(
        saved({"model": state, "obs_rms": {"mean": torch.zeros(5), "var": torch.ones(5)}}, home), guess=True
    )
    assert "normalizer" in model.assumed
    assert model.left_out == {"obs_rms/mean", "obs_rms/var"}


def test_cleanrl_continuous_assumes_that_nothing_was_normalised(home, export, refused):
    module = Custom(
        None, critic=mlp(5, 8, 1), actor_mean=mlp(5, 8, 2), actor_logstd=nn.Parameter(torch.zeros(1, 2))
    )
    model = export(saved(module, home), guess=True)
    assert_same(model, module.actor_mean)
    assert "normalizer" in model.assumed
    refused(saved(module, home), "CleanRL", "--normalizer none", activation="relu")


def test_old_weight_norm_in_a_pickled_module(home, export):
    module = mlp(5, 8, 3, activation=nn.ELU)
    nn.utils.weight_norm(module[0])
    assert_same(export(pickled(module, home), strict=True), module)


@pytest.mark.parametrize("norm", [nn.utils.spectral_norm, nn.utils.parametrizations.spectral_norm])
@pytest.mark.parametrize("width", [5, 8])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_state_dict_shows_the_dim_of_its_spectral_norm(dim, width, norm, home, export):
    torch.manual_seed(0)
    module = mlp(5, width, 3)
    norm(module[0], dim=dim)
    optimiser = torch.optim.Adam(module.train().parameters())
    for _ in range(20):
        optimiser.zero_grad()
        module(torch.randn(4, 5)).square().sum().backward()
        optimiser.step()
    assert_same(export(saved(module, home)), module.eval())
