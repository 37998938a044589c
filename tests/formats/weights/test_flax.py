import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

from tests.flax_models import Compact, Mlp, initialised, lively, saved
from tests.support import assert_close, case, rows

X = rows(7, 5)


@pytest.mark.parametrize(
    "norm",
    [
        nn.LayerNorm,
        nn.RMSNorm,
        lambda: nn.BatchNorm(use_running_average=True),
        lambda: nn.LayerNorm(use_bias=False),
    ],
)
def test_norms_have_flaxs_epsilons(norm, home, export):
    def network(x):
        for width in (8, 6):
            x = nn.relu(norm()(nn.Dense(width, use_bias=False)(x)))
        return nn.Dense(3)(x)

    module = Compact(network)
    variables = initialised(module, X)
    model = export(saved(variables, home), guess=True)
    assert_close(model(X / 300), module.apply(variables, X / 300))
    assert model.assumed == {"activation", "norm_placement", "epsilon"}


def test_gelu_in_a_config_is_flaxs_but_in_a_flag_is_exact(home, export, refused):
    module = Mlp((8, 3), nn.gelu)
    variables = initialised(module, X)
    path = saved(variables, home)
    refused(path, "gelu_tanh", activation="gelu")
    (home / "config.yaml").write_text("activation: gelu")
    assert_close(export(path)(X), module.apply(variables, X))


def test_attention_is_refused(home, refused):
    module = Compact(lambda x: nn.Dense(3)(nn.MultiHeadDotProductAttention(2)(nn.Dense(8)(x))))
    refused(saved(initialised(module, X), home), "attention")


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.OptimizedLSTMCell, nn.GRUCell])
def test_linen_cells(cell, home, export):
    module = Compact(lambda x: nn.Dense(3)(nn.RNN(cell(6), time_major=True)(x)))
    x = rows(10, 4, 5)
    variables = initialised(module, x)
    assert_close(export(saved(variables, home), guess=True).step(x)["logits"], module.apply(variables, x))


class Nnx(nnx.Module):
    def __init__(self, cell):
        rngs = nnx.Rngs(0)
        self.cell, self.head = cell(5, 6, rngs=rngs), nnx.Linear(6, 3, rngs=rngs)
        nnx.update(self, lively(nnx.state(self, nnx.Param)))


@pytest.mark.parametrize("cell", [nnx.LSTMCell, nnx.OptimizedLSTMCell, nnx.GRUCell])
def test_nnx_cells(cell, home, export):
    module, x = Nnx(cell), rows(10, 4, 5)
    zeros = np.zeros((4, 6), np.float32)
    _, hidden = jax.lax.scan(module.cell, zeros if cell is nnx.GRUCell else (zeros, zeros), x)
    assert_close(
        export(saved(nnx.state(module, nnx.Param), home), guess=True).step(x)["logits"], module.head(hidden)
    )


def test_target_params_are_a_second_model(home, export, refused):
    module = Mlp((8, 3))
    online, target = (initialised(module, X, seed=seed) for seed in (1, 2))
    path = saved({"params": online, "target_params": target}, home)
    refused(path, "two models", "--weights")
    assert_close(export(path, weights="target_params")(X), module.apply(target, X))
    assert_close(export(path, weights="params")(X), module.apply(online, X))
    refused(path, "Did you mean 'target_params'", weights="target_param")


def test_haikus_layer_norm_has_its_own_epsilon(export):
    path, _, answers = case("flax-haiku-layernorm")
    model = export(path, activation="relu", guess=True)
    assert_close(model(answers["obs"]), answers["logits"])
    assert "Haiku's default" in model.manifest["assumptions"][-1]["message"]
