"""Rarer operations, each with its settings off the defaults."""

import math
from functools import partial

import torch
from torch import fft, linalg, nn
from torch.nn import functional as f

from tests.graphs.torch.cases import code, tokens

aten = torch.ops.aten


def parts(*results):
    return [torch.view_as_real(x) if x.is_complex() else x for x in results]


def short_functions(m, x, y):
    unit, holes = x.tanh() * 0.9, torch.where(x > 1, math.inf, torch.where(x < -1, -math.inf, x))
    return [
        torch.heaviside(x.round(), y),
        torch.ldexp(x, y.round()),
        torch.float_power(x.abs(), y.tanh()),
        torch.logaddexp2(x, y),
        torch.copysign(x, y.round()),
        x.round().signbit(),
        x.sgn().absolute() + torch.positive(x).fix(),
        holes.isposinf(),
        holes.isneginf(),
        unit.arcsin() + unit.arccos() + x.arctan() + x.arcsinh() + (x.abs() + 2).arccosh(),
        x.less(y) & x.less_equal(0) | x.greater(y) & x.greater_equal(1) & x.not_equal(y),
        torch.special.expit(x),
        aten._safe_softmax(x.masked_fill(y[:, :1] > 0, -math.inf), -1, torch.float64),
    ]


def running_totals(m, x):
    places = m.places.abs().add(1).cumsum(0)
    return [
        x.cumprod(1, dtype=torch.float64),
        x.logcumsumexp(-1),
        *x.round().cummax(2),
        *x.round().cummin(1),
        torch.trapezoid(x, dx=0.5, dim=1),
        torch.trapz(x, places),
        torch.cumulative_trapezoid(x, x.abs().cumsum(1), dim=1),
        torch.cumulative_trapezoid(x, dx=2),
        *torch.gradient(x, dim=[1, 2], spacing=0.5),
        *torch.gradient(x, dim=2, spacing=[places], edge_order=2),
    ]


def ranks(m, x):
    holes, shares = x.masked_fill(x > 1, math.nan), torch.tensor([0.1, 0.5, 0.8])
    edges = m.edges.sort()[0]
    return [
        *x.kthvalue(2, 1, keepdim=True),
        *x.median(2, keepdim=True),
        holes.nanmedian(2, keepdim=True)[0].nan_to_num(),
        x.round().mode(1, keepdim=True)[0],
        x.transpose(0, 2).msort().transpose(0, 2),
        x.quantile(shares, 2, keepdim=True).movedim(0, 1),
        *(x.quantile(0.4, 1, interpolation=way) for way in ("lower", "higher", "midpoint", "nearest")),
        holes.nanquantile(0.3, 2).nan_to_num(7),
        holes.nanmean(2, keepdim=True, dtype=torch.float64).nan_to_num(),
        torch.searchsorted(edges.round(), x.round(), side="right", out_int32=True),
        torch.searchsorted(x, x * 0.9, sorter=x.argsort(-1), right=True),
    ]


def matrices(m, x):
    rows, square = x.flatten(1), x[:, :, :3]
    return [
        torch.addmv(rows[:, 0], rows, m.vector, beta=2, alpha=0.5),
        torch.addr(rows, rows[:, 1], m.vector, beta=0.5, alpha=3),
        rows @ torch.addbmm(m.vector[:, None], m.stack, m.stack.mT, beta=2, alpha=0.5),
        torch.kron(x, m.small),
        rows * m.small.trace() * torch.dist(m.small, m.small.T, p=3)
        + aten._pdist_forward(m.stack[0], 3)[:12]
        + f.pdist(m.stack[1], p=1)[:12],
        linalg.multi_dot([rows, m.stack[0], m.stack[1].T]),
        linalg.matrix_power(square, 5) / 100 + torch.matrix_power(square, 0),
        linalg.matrix_norm(x, keepdim=True, dtype=torch.float64),
        *(linalg.matrix_norm(x, order, (2, 1)) for order in (1, -1, math.inf)),
        linalg.norm(x, -math.inf, (1, 2), keepdim=True, dtype=torch.float64),
        rows[:, :4] @ torch.block_diag(m.small, m.small.T) @ torch.diagflat(m.small.flatten()[:3], -1),
        rows[:, :4] @ torch.cartesian_prod(m.small[0], m.small[1]),
        rows * torch.row_stack([m.vector, m.vector]).sum_to_size(1, 12),
    ]


def scatters(m, x, places):
    start, fixed = x[:, :3] + 1, torch.tensor([2, 0, 2, 2, 0])
    kinds = [(kind, keeps) for kind in ("sum", "prod", "mean", "amax", "amin") for keeps in (True, False)]
    return [
        *(start.scatter_reduce(1, places, x, kind, include_self=keeps) for kind, keeps in kinds),
        *(start.index_reduce(1, fixed, x, kind, include_self=keeps) for kind, keeps in kinds[2:]),
        start.scatter(1, places, 1.5, reduce="multiply"),
        torch.diagonal_scatter(x[:, None] * x[:, :, None], x[:, :3], -2, 2, 1),
        x * m.table.put(fixed, m.table.take(fixed + 1), accumulate=True).flatten()[:5],
    ]


def counted_repeats(m, x):
    counts = torch.tensor([2, 0, 1, 3])
    lower = torch.tril_indices(3, 4, -1, dtype=torch.int32)
    return [
        x.repeat_interleave(counts, 2, output_size=6),
        x[:, *lower],
        x[:, *torch.triu_indices(3, 4)],
        aten.reflection_pad1d(x, [1, 2]) + aten.replication_pad1d(x, [2, 1]),
        aten.reflection_pad2d(x[:, None], [1, 0, 2, 1]) + aten.replication_pad2d(x[:, None], [0, 1, 1, 2]),
        aten.reflection_pad3d(x[:, None, None], [1, 0, 1, 0, 0, 0]),
        aten.replication_pad3d(x[:, None, None], [1, 0, 1, 0, 0, 2]),
        x * torch.logspace(-1, 2, 4, base=2, dtype=torch.float64),
        *f.adaptive_max_pool2d(x[:, None], (2, 3), return_indices=True),
    ]


def samples_grids(m, x, grid):
    theta = grid[:, 0].transpose(1, 2)
    return [
        *(
            f.grid_sample(x, grid, mode, padding, is_aligned)
            for mode in ("bilinear", "nearest", "bicubic")
            for padding in ("zeros", "border", "reflection")
            for is_aligned in (False, True)
        ),
        torch.grid_sampler_2d(x, f.affine_grid(theta, x.shape, align_corners=True), 0, 1, True),
    ]


def samples_volumes(m, x, theta):
    grid = f.affine_grid(theta, [x.shape[0], 2, 2, 3, 2], align_corners=False)
    return [
        f.grid_sample(x, grid, "nearest", "reflection", False),
        torch.grid_sampler_3d(x, grid, 0, 0, True),
    ]


def antialiases(m, x):
    return [
        f.interpolate(x, mode=mode, antialias=True, **settings)
        for mode in ("bilinear", "bicubic")
        for settings in (
            {"size": (4, 13)},
            {"scale_factor": (0.45, 0.7)},
            {"size": (5, 3), "align_corners": True},
        )
    ]


def transforms(m, x):
    z = fft.rfft(x, 9, 1, "ortho")
    return parts(
        z,
        fft.irfft(z, 7, 1, "forward"),
        fft.ifft(fft.fft(x, norm="forward"), 4, 1),
        fft.irfft2(fft.rfft2(x, (4, 6), norm="ortho"), dim=(2, 1)),
        fft.ifft2(fft.fft2(x, dim=(2, 1)), (3, 3)),
        fft.irfftn(fft.rfftn(x, dim=(1, 2)), (5, 6), norm="ortho"),
        fft.ifftshift(fft.ifftn(fft.fftshift(fft.fftn(x, dim=[1, 2]), [2]), dim=[1]), [1, 2]),
        x[..., :4] * fft.rfftfreq(7, 0.5, dtype=torch.float64) + fft.fftfreq(4, 2, dtype=torch.float64),
    )


def spectrograms(m, x):
    windows = torch.hann_window(12, False, dtype=torch.float64) + torch.blackman_window(
        12, False, dtype=torch.float64
    )
    tapered = torch.hamming_window(16, False, 0.6, 0.4, dtype=torch.float64).float()
    z = torch.stft(x, 16, 3, 12, windows.float(), normalized=True, return_complex=True)
    whole = torch.stft(x, 16, window=tapered, center=False, onesided=False, return_complex=True)
    aligned = torch.stft(x, 16, 5, 10, center=False, return_complex=True, align_to_window=True)
    return [z.abs(), whole.real, whole.imag, aligned.angle().cos() * aligned.abs()]


def resynthesises(m, x):
    z = torch.stft(x, 16, 4, 12, m.window.abs() + 1, return_complex=True) * m.gain
    return [
        torch.istft(z, 16, 4, 12, m.window.abs() + 1, normalized=True, length=42),
        torch.istft(z, 16, center=False),
    ]


def mixes_frequencies(m, x):
    """As a Fourier neural operator does, and a rotary embedding."""
    z, weight = fft.rfft(x), torch.view_as_complex(m.weight)
    mixed = torch.zeros(x.shape[0], 2, 4, dtype=torch.cfloat)
    mixed[:, :, :3] = torch.einsum("bix,iox->box", z[:, :, :3], weight)
    turned = torch.polar(torch.ones(3), torch.arange(3.0)) * torch.view_as_complex(x.unflatten(2, (3, 2)))
    ratio = (z.conj() * 2j + x[..., :4]).cumsum(1) / torch.complex(x[..., :4], x[..., 2:].abs() + 1)
    return parts(
        fft.irfft(mixed), turned, ratio.resolve_conj().resolve_neg(), f.pad(z / 9, (1, 0), value=2).exp()
    )


def quantises(m, x):
    scales, zeros = m.scales.detach().abs() / 50 + 0.01, torch.tensor([0, 3, -2], dtype=torch.int32)
    x = torch.fake_quantize_per_tensor_affine(x, 0.02, 120, 0, 255)
    y = f.linear(
        x, torch.fake_quantize_per_channel_affine(m.fc.weight, scales, zeros, 0, -128, 127), m.fc.bias
    )
    return [
        torch.fake_quantize_per_tensor_affine(y.relu(), 0.03, 0, 0, 255),
        torch.fake_quantize_per_channel_affine(y, scales * 9, zeros, 1, -8, 7),
        torch.fake_quantize_per_tensor_affine(y, 0.01, 5, -2048, 2047),
    ]


def further_settings(m, x):
    wide, kept, holes = {"dtype": torch.float64}, {"keepdim": True}, x.masked_fill(x > 1, math.nan)
    reductions = (torch.mean, torch.sum, torch.prod, torch.nansum, partial(torch.norm, p=3))
    counts = torch.arange(1, 7, step=2, dtype=torch.int32) * torch.linspace(-2, 5, 3, dtype=torch.int64)
    return [
        *(x / reduce(x, dim=2, **kept, **wide).clamp(min=0.5) for reduce in reductions),
        *(
            x - y
            for y in (x.amax(1, **kept), x.amin(2, **kept), x.logsumexp(1, **kept), *x.aminmax(dim=1, **kept))
        ),
        x * aten.frobenius_norm(x, [2], True) * f.pairwise_distance(x, x.flip(1), **kept),
        *(torch.cumsum(x, 1, **wide), x.softmax(1, **wide), x.log_softmax(2, **wide)),
        *(x.argsort(1, descending=True), x.sort(1)[0], torch.bucketize(x, m.edges.sort()[0], out_int32=True)),
        *(
            torch.diag_embed(x, 1, 1, 3),
            linalg.diagonal(x[:, None] * x[:, :, None], offset=1, dim1=3, dim2=1),
        ),
        torch.diagonal_scatter(x, x[:, 0, :2], 1, 1, 2),
        x.diff(dim=1, append=x[:, :1]),
        x @ torch.eye(3, **wide).float() * counts + torch.full_like(x, 2.7, dtype=torch.int64),
        x * x.new_full((3,), -1.5, dtype=torch.int32) * torch.scalar_tensor(2.5, dtype=torch.int64),
        x * m.edges.index_put([torch.tensor([0, 2, 0])], m.edges * 2, accumulate=True),
        holes.isclose(holes.flip(1), equal_nan=True),
        *(linalg.cross(x, x.flip(2), dim=1), linalg.vecdot(x, x.flip(2), dim=1)),
        *(*aten.var_mean.dim(x, [1], False), *torch.var_mean(x, 2, correction=2)),
        x @ torch._weight_norm(m.matrix, m.edges[None], 1),
    ]


OPERATORS = {
    "further settings": code(further_settings, (3, 3), edges=(3,), matrix=(3, 3)),
    "rarer functions": code(short_functions, (6,), (6,)),
    "running totals": code(running_totals, (4, 5), places=(5,)),
    "ranks": code(ranks, (4, 5), edges=(6,)),
    "matrices": code(matrices, (3, 4), vector=(12,), stack=(2, 12, 3), small=(2, 2)),
    "scatters": code(scatters, (5,), tokens(2, 5), table=(2, 3)),
    "counted repeats": code(counted_repeats, (3, 4)),
    "grids": code(samples_grids, (2, 4, 5), (2, 3, 2)),
    "volume grids": code(samples_volumes, (2, 3, 4, 3), (3, 4)),
    "antialiasing": code(antialiases, (2, 9, 8)),
    "overhanging output padding": code(
        lambda m, x: m.up(x), (2, 3, 4), up=lambda: nn.ConvTranspose2d(2, 3, 2, 1, (1, 0), (2, 1), dilation=3)
    ),
    "transforms": code(transforms, (5, 6)),
    "spectrograms": code(spectrograms, (40,)),
    "inverse spectrograms": code(resynthesises, (40,), window=(12,), gain=(9, 1)),
    "complex arithmetic": code(mixes_frequencies, (3, 6), weight=(3, 2, 3, 2)),
    "fake quantisation": code(quantises, (4,), fc=lambda: nn.Linear(4, 3), scales=(3,)),
}
