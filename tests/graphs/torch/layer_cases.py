"""torch.nn's layers of one input, with their settings off the defaults."""

import torch
from torch import nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from torch.nn.utils import parametrizations

from tests.graphs.torch.cases import Case, encoder_layer, layer, tokens


class Conversions(nn.Module):
    """Calls that scripting keeps, and that the other routes record as something else."""

    def forward(self, x):
        scaled = x.data.cpu().type(torch.float32) * torch.tensor([1.0, -2.5, 0.5], dtype=torch.int32)
        w, b, rows = torch.eye(3), torch.zeros(3), torch.stack([x, x.sin()], 1)
        _, heads = torch._native_multi_head_attention(
            rows, rows, rows, 3, 3, w.repeat(3, 1), b.repeat(3), w, b, None, True, False
        )
        scaled = scaled + heads[:, :, 0, 1]
        fresh = torch.ops.aten.lift_fresh(torch.as_tensor([0.25, 0.5, 1.0]))  # as older traces have it
        return torch.select_scatter(scaled + torch.as_tensor(x) + fresh, x[:, 0], 1, -1)


ONLY_SCRIPTED = {"conversions": layer(Conversions, 3)}

LAYERS = {
    "subclasses": layer(
        lambda: nn.Sequential(
            nn.SyncBatchNorm(2, eps=0.3),
            nn.UpsamplingNearest2d(scale_factor=2),
            NonDynamicallyQuantizableLinear(8, 3),
        ),
        2,
        3,
        4,
    ),
    "encoder with a chain for its norm": layer(
        lambda: nn.TransformerEncoder(encoder_layer(), 1, nn.Sequential(nn.LayerNorm(8), nn.Tanh())), 3, 8
    ),
    "activations": layer(
        lambda: nn.Sequential(
            nn.Linear(6, 8),
            nn.LeakyReLU(0.3),
            nn.ELU(0.7),
            nn.CELU(1.6),
            nn.SELU(),
            nn.Hardswish(),
            nn.Mish(),
            nn.SiLU(),
            nn.GELU("tanh"),
            nn.GELU(),
            nn.Hardtanh(-0.1, 1.5),
            nn.Softsign(),
            nn.Tanh(),
        ),
        6,
    ),
    "squashing": layer(
        lambda: nn.Sequential(
            nn.Softplus(2, 1.5),
            nn.Tanhshrink(),
            nn.Linear(6, 6),
            nn.LogSigmoid(),
            nn.Hardsigmoid(),
            nn.Sigmoid(),
            nn.Linear(6, 6),
            nn.ReLU6(),
            nn.ReLU(True),
            nn.Dropout(0.4),
        ),
        6,
    ),
    "shrinking": layer(
        lambda: nn.Sequential(
            nn.Hardshrink(0.3), nn.Softshrink(0.2), nn.Threshold(-0.7, 2.0), nn.RReLU(0.1, 0.6)
        ),
        9,
    ),
    "prelu": layer(lambda: nn.PReLU(3), 3, 4),
    "glu": layer(lambda: nn.GLU(1), 4, 3),
    "softmax": layer(lambda: nn.Sequential(nn.Softmax(1), nn.Softmin(2), nn.LogSoftmax(-1)), 3, 4, 5),
    "softmax2d": layer(nn.Softmax2d, 3, 4, 5),
    "linear on a sequence": layer(lambda: nn.Linear(4, 3, bias=False), 5, 4),
    "weight norm": Case(lambda: parametrizations.weight_norm(nn.Linear(4, 3)), ((4,),)),
    "spectral norm": Case(lambda: parametrizations.spectral_norm(nn.Linear(4, 3)), ((4,),)),
    "embedding": Case(
        lambda: nn.Sequential(nn.Embedding(7, 4, 2, max_norm=0.9, norm_type=1.0)), (tokens(7, 3),), True
    ),
    "conv1d": layer(lambda: nn.Conv1d(4, 6, 3, 2, 2, 2, 2, padding_mode="circular"), 4, 9),
    "conv2d": layer(
        lambda: nn.Conv2d(3, 6, (2, 3), (2, 1), (1, 2), (1, 2), 3, padding_mode="reflect"), 3, 7, 8
    ),
    "conv same": layer(lambda: nn.Conv2d(2, 3, (2, 3), padding="same", dilation=(1, 2), bias=False), 2, 5, 6),
    "conv transpose 1d": layer(lambda: nn.ConvTranspose1d(2, 3, 4, 3, 2, 1), 2, 5),
    "conv transpose 2d": layer(
        lambda: nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, dilation=(2, 1)), 4, 3, 4
    ),
    "batch norm": layer(lambda: nn.BatchNorm2d(3, eps=0.3), 3, 2, 4),
    "batch norm 1d": layer(lambda: nn.BatchNorm1d(3, eps=0.3, affine=False), 3),
    "layer norm": layer(lambda: nn.LayerNorm((3, 4), eps=0.4, bias=False), 2, 3, 4),
    "rms norm": layer(lambda: nn.RMSNorm(4, eps=0.4), 3, 4),
    "group norm": layer(lambda: nn.GroupNorm(2, 6, eps=0.3), 6, 3, 2),
    "instance norm": layer(lambda: nn.InstanceNorm2d(3, eps=0.3, affine=True), 3, 4, 2),
    "tracked instance norm": layer(lambda: nn.InstanceNorm1d(3, eps=0.3, track_running_stats=True), 3, 5),
    "local response norm": layer(lambda: nn.LocalResponseNorm(2, 0.8, 0.6, 1.5), 4, 3, 2),
    "max pool 1d": layer(lambda: nn.MaxPool1d(3, 2, 1, 2, ceil_mode=True), 2, 10),
    "max pool 2d": layer(lambda: nn.MaxPool2d((3, 2), (2, 3), (1, 0), ceil_mode=True), 2, 8, 7),
    "average pool 1d": layer(lambda: nn.AvgPool1d(3, 2, 1, True, count_include_pad=False), 2, 8),
    "average pool 2d": layer(lambda: nn.AvgPool2d(3, (2, 3), 1, ceil_mode=True), 2, 8, 9),
    "pool with a divisor": layer(lambda: nn.AvgPool2d(2, divisor_override=3), 2, 4, 5),
    "pool of a flat row": layer(lambda: nn.AvgPool1d(2), 8),
    "adaptive pools 1d": layer(lambda: nn.Sequential(nn.AdaptiveAvgPool1d(5), nn.AdaptiveMaxPool1d(3)), 2, 8),
    "adaptive pools 2d": layer(
        lambda: nn.Sequential(nn.AdaptiveMaxPool2d((4, 6)), nn.AdaptiveAvgPool2d((3, 2))), 2, 7, 6
    ),
    "global pool": layer(lambda: nn.AdaptiveMaxPool2d(1), 2, 3, 4),
    "lp pools": layer(
        lambda: nn.Sequential(nn.LPPool2d(2, 2, 1), nn.Flatten(2), nn.LPPool1d(3, 2, ceil_mode=True)), 2, 4, 4
    ),
    "padding 1d": layer(
        lambda: nn.Sequential(
            nn.ReflectionPad1d((2, 1)),
            nn.ConstantPad1d((1, -2), 0.7),
            nn.ReplicationPad1d((0, 2)),
            nn.CircularPad1d((2, 1)),
        ),
        2,
        5,
    ),
    "padding 2d": layer(
        lambda: nn.Sequential(
            nn.ReflectionPad2d((1, 2, 0, 1)), nn.ZeroPad2d((0, 1, 2, -1)), nn.ReplicationPad2d((1, 0, 1, 2))
        ),
        2,
        3,
        4,
    ),
    "nearest": layer(
        lambda: nn.Sequential(
            nn.Upsample(scale_factor=(2, 3)),
            nn.Upsample(size=(5, 7)),
            nn.Upsample(scale_factor=1.5, mode="nearest-exact"),
        ),
        2,
        3,
        2,
    ),
    "nearest 1d": layer(
        lambda: nn.Sequential(nn.Upsample(scale_factor=1.7), nn.Upsample(11, mode="nearest-exact")), 2, 5
    ),
    "linear resize": layer(lambda: nn.Upsample(scale_factor=1.7, mode="linear"), 2, 5),
    "bilinear resize": layer(
        lambda: nn.Sequential(nn.UpsamplingBilinear2d((5, 7)), nn.Upsample((3, 9), mode="bilinear")), 2, 3, 4
    ),
    "bicubic resize": layer(lambda: nn.Upsample(scale_factor=(2, 1.5), mode="bicubic"), 2, 3, 4),
    "area resize": layer(lambda: nn.Upsample((2, 3), mode="area"), 2, 5, 4),
    "shuffles": layer(
        lambda: nn.Sequential(nn.PixelShuffle(2), nn.ChannelShuffle(2), nn.PixelUnshuffle(3)), 16, 3, 3
    ),
    "unfold and fold": layer(
        lambda: nn.Sequential(
            nn.Unfold((2, 3), (2, 1), (1, 0), (1, 2)), nn.Fold((4, 5), (2, 3), (2, 1), (1, 0), (1, 2))
        ),
        2,
        4,
        5,
    ),
    "flatten": layer(
        lambda: nn.Sequential(nn.Flatten(1, 2), nn.Unflatten(2, (2, 2)), nn.Softmax(2), nn.Flatten(2)),
        2,
        3,
        4,
    ),
    "encoder layer": layer(lambda: encoder_layer(activation="gelu", norm_first=True), 5, 8),
    "encoder": layer(lambda: nn.TransformerEncoder(encoder_layer(), 2, nn.LayerNorm(8), False), 5, 8),
}
