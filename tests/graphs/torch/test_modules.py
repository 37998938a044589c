import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import assert_same, lively, mlp, pickled, recorded


def test_sequential_records_everything(home, export):
    inner = nn.Sequential(
        nn.Linear(8, 8),
        nn.GELU("tanh"),
        nn.Linear(8, 8),
        nn.ELU(0.3),
        nn.LayerNorm(8, elementwise_affine=False),
    )
    module = lively(
        nn.Sequential(
            nn.Linear(5, 8),
            nn.LayerNorm(8, eps=0.1),
            nn.LeakyReLU(0.2),
            nn.Dropout(),
            inner,
            nn.Linear(8, 3),
            nn.Softmax(-1),
        )
    )
    assert_same(export(pickled(module.train(), home), strict=True), module.eval())


def test_image_size_stays_symbolic(home, export):
    module = lively(
        nn.Sequential(
            nn.Conv2d(2, 4, 3, 2),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(24, 3),
        )
    )
    model = export(pickled(module, home))
    assert model.inputs["obs"] == ["batch", 2, "obs_2", "obs_3"]
    assert_same(model, module, 2, 9, 13)
    assert export(home / "whole.pt", example_inputs=rows(1, 2, 9, 13)).inputs["obs"] == ["batch", 2, 9, 13]
    exporter.inspect(home / "whole.pt", write_spec=home / "spec.json")
    assert export(home / "whole.pt", spec=home / "spec.json").sha256 == model.sha256


class Holder(nn.Module):
    def __init__(self, first, second=None):
        super().__init__()
        self.fc1, self.fc2, self.out = nn.Linear(5, 8), nn.Linear(8, 6), nn.Linear(6, 3)
        self.first, self.second, self.criterion = first, second, nn.MSELoss()

    def forward(self, x):
        return self.out((self.second or self.first)(self.fc2(self.first(self.fc1(x)))))


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.functional.silu, nn.PReLU()])
def test_a_holder_of_known_layers_is_wired_with_its_activation(activation, home, export):
    module = lively(Holder(activation))
    model = export(pickled(module, home), guess=True)
    assert_same(model, module)
    assert "custom_forward" in model.assumed


def test_two_activation_children_need_a_word(home, export, refused):
    module = lively(Holder(nn.Tanh(), nn.ELU()))
    refused(pickled(module, home), "'tanh' and 'elu'", "--activation")
    assert_same(export(home / "whole.pt", expect=recorded(module, home, rows(8, 5)), strict=True), module)


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor = mlp(5, 8, 1, activation=nn.ELU), mlp(5, 8, 3, activation=nn.Tanh, seed=1)


def test_towers_keep_their_own_activations(home, export):
    module, x = Agent(), rows(7, 5)
    results = export(pickled(module, home), outputs="logits,value", guess=True).run(x)
    assert_close(results["logits"], module.actor(torch.tensor(x)))
    assert_close(results["value"], module.critic(torch.tensor(x)))


class Sine(nn.Module):
    pass


class ResidualBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(8, 8)


@pytest.mark.parametrize(
    "middle", [Sine, ResidualBlock, lambda: nn.Bilinear(8, 8, 8), lambda: nn.MaxPool3d(1)]
)
def test_unknown_modules_on_the_path_are_refused(middle, home, refused):
    module = nn.Sequential(nn.Linear(5, 8), middle(), nn.Linear(8, 3))
    refused(pickled(module, home), type(module[1]).__name__)


def double(module, inputs, output):
    return 2 * output


def test_a_forward_hook_is_refused(home, refused):
    module = mlp(5, 8, 3)
    module[0].register_forward_hook(double)
    refused(pickled(module, home), "hook double")
