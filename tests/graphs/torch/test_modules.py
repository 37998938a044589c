import math
from collections import OrderedDict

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


def test_volumes_of_any_size(home, export):
    layers = nn.Conv3d(2, 4, 2, padding=1), nn.BatchNorm3d(4), nn.MaxPool3d(2), nn.ConvTranspose3d(4, 2, 2, 2)
    module = lively(nn.Sequential(*layers, nn.InstanceNorm3d(2), nn.AvgPool3d(2, 1), nn.Upsample(None, 2)))
    model = export(pickled(module, home))
    assert_same(model, module, 2, 3, 4, 5)
    assert_same(model, module, 2, 6, 3, 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
        lambda: nn.Upsample(scale_factor=1.5, recompute_scale_factor=True),
    ],
)
def test_a_length_stays_open(make, home, export):
    module = lively(nn.Sequential(nn.Embedding(9, 4), make()))
    model = export(pickled(module, home), input="obs=seq:int64")
    for x in (torch.arange(6).view(2, 3), torch.arange(7).view(1, 7)):
        assert_close(model(x.numpy()), module(x))


def test_rows_are_mixed_only_for_a_stated_input(home, export, refused):
    module = lively(nn.Sequential(nn.Linear(5, 3), nn.Softmax(0)))
    refused(pickled(module, home), "may not be the batch", "--input")
    assert_same(export(home / "whole.pt", input="obs=5"), module)


def test_a_chain_for_one_sample_answers_each_row(home, export):
    module, x = lively(nn.Sequential(nn.Flatten(0), nn.Linear(6, 3), nn.Softmax(0))), rows(4, 2, 3)
    wanted = torch.stack([module(torch.tensor(row)) for row in x])
    assert_close(export(pickled(module, home), input="obs=2,3")(x), wanted)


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
    "middle", [Sine, ResidualBlock, lambda: nn.Bilinear(8, 8, 8), lambda: nn.FractionalMaxPool2d(1, 1)]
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


def negated(module, inputs):
    return -inputs[0]


def test_a_forward_pre_hook_is_refused_on_any_module(home, refused):
    module = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
    module.norm2.register_forward_pre_hook(negated)
    refused(pickled(module, home), "'norm2'", "hook negated", input="obs=3,4")


@pytest.mark.parametrize("place", ["", "1"])
def test_a_forward_set_on_the_instance_is_refused(place, home, refused):
    module = mlp(5, 8, 3)
    module.get_submodule(place).forward = torch.tanh
    refused(pickled(module, home), "`forward` of its own")


class Linear(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Dropout(nn.Dropout):
    def forward(self, x):
        return 2 * x


class ScaledLoss(Dropout):
    pass


@pytest.mark.parametrize("middle", [lambda: Linear(8, 8), Dropout, ScaledLoss])
def test_a_class_is_not_known_by_its_name(middle, home, refused):
    module = nn.Sequential(nn.Linear(5, 8), middle(), nn.Linear(8, 3))
    refused(pickled(module, home), type(module[1]).__name__)


class Squashing(nn.Module):
    def __init__(self):
        super().__init__()
        self.module = mlp(5, 8, 3)

    def forward(self, x):
        return self.module(x).tanh()


def test_only_torchs_own_wrappers_are_seen_through(home, export, refused):
    assert_same(export(pickled(nn.DataParallel(mlp(5, 8, 3)), home), strict=True), mlp(5, 8, 3))
    refused(pickled(Squashing(), home), "the forward of 'Squashing' is not stored")
    chain = nn.Sequential(OrderedDict(module=mlp(5, 8, 3), last=nn.Tanh()))
    refused(pickled(chain, home), "others beside it")


def test_a_weight_that_is_a_plain_attribute_is_refused(home, refused):
    module = mlp(5, 8, 3)
    del module[0].bias
    module[0].bias = torch.ones(8)
    refused(pickled(module, home), "`bias`", "neither a parameter nor a buffer")


def changed(module, **attributes):
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def encoder_layer(norm_first=False, activation="relu", **children):
    settings = {"norm_first": norm_first, "activation": activation, "batch_first": True}
    return changed(nn.TransformerEncoderLayer(4, 2, 6, **settings), **children)


OFF_THE_DEFAULTS = {
    "rms norms": lambda: encoder_layer(norm1=nn.RMSNorm(4), norm2=nn.RMSNorm(4, 0.1)),
    "no norm": lambda: encoder_layer(True, norm1=nn.Identity()),
    "two epsilons": lambda: encoder_layer(norm2=nn.LayerNorm(4, 0.3)),
    "gelu": lambda: encoder_layer(activation="gelu"),
    "tanh gelu": lambda: encoder_layer(activation=nn.GELU("tanh")),
    "silu": lambda: encoder_layer(activation=nn.functional.silu),
    "deep feed-forward": lambda: encoder_layer(linear1=mlp(4, 5, 6), dropout1=nn.Tanh()),
    "stack": lambda: nn.TransformerEncoder(encoder_layer(norm1=nn.RMSNorm(4)), 2, nn.RMSNorm(4), False),
    "sum pool": lambda: nn.LPPool1d(1, 2),
    "sum pool 2d": lambda: nn.LPPool2d(1, (2, 3), 1),
    "largest pool": lambda: nn.LPPool1d(math.inf, 3, 2, ceil_mode=True),
    "least pool": lambda: nn.LPPool1d(-math.inf, 2),
    "relu6": lambda: changed(nn.ReLU6(), max_val=0.5),
    "instance norm of one sample": lambda: nn.InstanceNorm2d(7),
    "untracked": lambda: changed(nn.InstanceNorm1d(3, track_running_stats=True), track_running_stats=False),
    "spectral transposed": lambda: nn.utils.spectral_norm(nn.ConvTranspose1d(3, 3, 2)),
    "spectral dim": lambda: nn.utils.spectral_norm(nn.Linear(4, 4), dim=1),
    "spectral kernel dim": lambda: nn.utils.spectral_norm(nn.Conv1d(3, 3, 3), dim=2),
    **{
        f"weight norm {dim}": lambda dim=dim: nn.utils.weight_norm(nn.Conv1d(3, 3, 3), dim=dim)
        for dim in (None, -1, -2, 1, 2)
    },
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OFF_THE_DEFAULTS)
def test_settings_and_children_are_read(name, home, export, monkeypatch):
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)  # it fails on replaced children
    module = lively(nn.Sequential(nn.Linear(4, 4), OFF_THE_DEFAULTS[name]()))
    x = rows(7, 2, 3, 4) if name.endswith("2d") else rows(7, 3, 4)
    model = export(pickled(module, home), input=f"obs={','.join(map(str, x.shape[1:]))}", strict=True)
    assert_close(model(x), module(torch.tensor(x)))


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"add_bias_kv": True}, "adds keys"), ({"add_zero_attn": True}, "adds keys"), ({}, "batch first")],
)
def test_an_encoder_layers_attention_is_looked_at(settings, words, home, refused):
    module = encoder_layer(self_attn=nn.MultiheadAttention(4, 2, batch_first=bool(settings), **settings))
    refused(pickled(module, home), "'self_attn'", words, input="obs=3,4")
