"""Open sizes, batches and dtypes of live torch modules."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, saved


def place(function):
    return f"test_torch_sizes.py, line {function.__code__.co_firstlineno}"


def assert_same_at(model, module, *shapes):
    for shape in shapes:
        assert_close(model(rows(*shape)), answer(module, rows(*shape)))


def dense(function, **more):
    return Custom(function, fc=nn.Linear(4, 3), **more)


def test_an_encoder_layer_with_a_padding_mask_takes_any_length(export):
    """At a length of 1 a drawn mask may hide a whole row, for which torch's fused kernel gives NaN."""

    class Encoder(nn.TransformerEncoderLayer):
        def forward(self, x, padding):
            return super().forward(x, src_key_padding_mask=padding)

    module = Encoder(8, 2, 12, batch_first=True).eval()
    model = export(module, input=["x=seq,8", "padding=seq:bool"])
    for length in (1, 7):
        x, padding = rows(3, length, 8), np.arange(length) > np.arange(3)[:, None]
        wanted = module(torch.tensor(x), torch.tensor(padding)).detach()
        assert_close(model({"x": x, "padding": padding}), wanted)


def test_an_image_of_any_size(export):
    layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.MaxPool2d(2))
    module = Custom(lambda m, x: m.layers(x).mean((2, 3)), layers=layers)
    model = export(module, input="obs=3,height,width")
    assert model.inputs == {"obs": ["batch", 3, "height", "width"]}
    assert_same_at(model, module, (1, 3, 5, 5), (2, 3, 31, 6))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_layer_leaves_its_length_open(kind, batch_first, export):
    module = Custom(lambda m, x: m.rnn(x)[0], rnn=kind(4, 6, 2, batch_first=batch_first, bidirectional=True))
    model = export(module, input="obs=seq,4")
    assert model.outputs == {"logits": ["batch", "seq", 12]}
    for x in (rows(2, 1, 4), rows(3, 37, 4)):
        wanted = answer(module, x) if batch_first else answer(module, x.swapaxes(0, 1)).swapaxes(0, 1)
        assert_close(model(x), wanted)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(9, 4), nn.Embedding(6, 4)

    def forward(self, ids, mask):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        return (x * mask[..., None]).sum(1) / ids.shape[1]


def test_equal_words_are_one_size_and_a_spec_keeps_it(home, export):
    module, given = Masked(), {"input": ["ids=seq:int64", "mask=seq:bool"]}
    model = export(checkpoint := saved(module, home), model=module, **given)
    assert model.inputs == {"ids": ["batch", "seq"], "mask": ["batch", "seq"]}
    for length in (1, 6):
        ids = torch.arange(2 * length).reshape(2, -1) % 9
        assert_close(model({"ids": ids, "mask": ids > 0}), module(ids, ids > 0))
    exporter.inspect(checkpoint, model=module, write_spec=home / "spec.yaml", **given)
    assert export(checkpoint, spec=home / "spec.yaml").sha256 == model.sha256


def limited(m, x):
    assert x.shape[1] <= 40
    return m.fc(x)


def far_limited(m, x):
    assert x.shape[1] <= 3_000_000
    return m.fc(x)


@pytest.mark.parametrize(
    ("forward", "taken", "refused_size"),
    [
        (limited, 40, 41),
        (far_limited, 50, 3_000_001),
        (lambda m, x: m.fc(x + m.table.weight[: x.shape[1]]), 30, 31),
        (lambda m, x: m.fc(x).reshape(len(x), x.shape[1] // 8, 8, 3).amax(2), 8, 12),
    ],
)
def test_a_size_at_which_the_model_fails_is_a_limit(forward, taken, refused_size, home, export, refused):
    module = dense(forward, table=nn.Embedding(30, 4))
    assert_same_at(export(module, input="obs=seq,4"), module, (2, taken, 4))
    checkpoint, spec = saved(module, home), home / "spec.yaml"
    exporter.inspect(checkpoint, model=module, write_spec=spec, input="obs=seq,4")
    export(checkpoint, spec=spec, input=f"obs={taken},4")
    refused(checkpoint, "seq", spec=spec, input=f"obs={refused_size},4")


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x[:, -40:]),
        lambda m, x: m.fc(x) if x.shape[1] < 50 else torch.cat([m.fc(x[:, :7]), m.fc(x[:, 7:])], 1),
        lambda m, x: m.fc(x).squeeze().reshape(len(x), -1, 3),
    ],
)
def test_a_guard_that_changes_no_answer_is_dropped(forward, home, export):
    module = dense(forward)
    checkpoint, spec = saved(module, home), home / "spec.yaml"
    exporter.inspect(checkpoint, model=module, write_spec=spec, input="obs=seq,4")
    for length in (1, 70):
        assert_same_at(export(checkpoint, spec=spec, input=f"obs={length},4"), module, (2, length, 4))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x) * (2 if x.shape[1] > 500 else 1),
        lambda m, x: m.fc(x) * (2 if x.shape[1] > 5_000_000 else 1),
        lambda m, x: m.fc(x) * (2 if x.shape[1] == 1 else 1),
        lambda m, x: m.fc(x) * (2 if x.shape[1] % 7 == 0 else 1),
        lambda m, x: m.fc(x.clamp(-3, 3) if x.shape[1] > 99 else x),
        lambda m, x: m.fc(x.unflatten(1, (-1, 4)).mean(2) if x.shape[1] > 64 else x),
        lambda m, x: sum(m.fc(x[:, t]) for t in range(x.shape[1])),
        lambda m, x: m.fc(x) / float(x.shape[1]),
    ],
)
def test_a_size_that_cannot_stay_open_is_refused_with_its_line(forward, export, refused):
    refused(module := dense(forward), "'seq'", place(forward), "--input", input="obs=seq,4")
    assert_same_at(export(module, input="obs=5,4"), module, (2, 5, 4))


def test_a_size_that_a_layer_fixes_is_refused_with_its_line(refused):
    module = dense(lambda m, x: m.fc(x.flatten(1)))
    refused(module, "'seq'", place(module.function), input="obs=seq,2")
    refused(module, "'seq'", place(module.function), input="obs=seq,3")


def test_a_branch_behind_a_branch_is_found(refused):
    module = dense(lambda m, x: m.fc(x) * (2 if x.shape[1] > 99 and x.shape[2] > 99 else 1))
    refused(module, place(module.function), input="obs=height,width,4")


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x) / len(x),
        lambda m, x: (y := m.fc(x)) @ y.T,
        lambda m, x: m.fc(x - x.mean(0)),
        lambda m, x: m.fc(x).sum(),
    ],
)
def test_rows_may_affect_each_other(forward, export):
    assert_same_at(export(module := dense(forward), input="obs=4"), module, (1, 4), (2, 4), (50, 4))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: torch.stack([m.fc(row) for row in x]),
        lambda m, x: m.fc(x).view(int(x.shape[0]), -1),
        lambda m, x: m.fc(x) if len(x) < 64 else torch.cat([m.fc(part) for part in x.split(16)]),
    ],
)
def test_a_batch_that_the_code_fixes_is_freed(forward, export):
    assert_same_at(export(module := dense(forward)), module, (1, 4), (70, 4))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x) * (2 if len(x) == 1 else 1),
        lambda m, x: m.fc(x) * (2 if x.shape[0] > 5000 else 1),
        lambda m, x: m.fc(x) * (2 if int(x.shape[0]) > 500 else 1),
        lambda m, x: m.fc(x) / float(len(x)),
        lambda m, x: torch.stack([m.fc(x[0] + x[i]) for i in range(len(x))]),
    ],
)
def test_a_branch_on_the_batch_needs_a_batch_size(forward, export, refused):
    refused(module := dense(forward), place(forward), "--batch-size")
    for size in (1, 4):
        assert_same_at(export(module, batch_size=size), module, (size, 4))


def test_a_result_that_depends_on_the_batch_matters_only_if_it_is_asked_for(export, refused):
    module = dense(lambda m, x: (m.fc(x), x / float(len(x))))
    assert_close(export(module)(rows(5, 4)), answer(module, rows(5, 4))[0])
    refused(module, "--batch-size", outputs="output_1")


def test_attention_is_not_guessed_to_run_along_the_batch(export):
    module, x = Custom(lambda m, x: m.layer(x), layer=nn.TransformerEncoderLayer(4, 2, 8)), rows(3, 5, 4)
    assert_close(export(module)(x), answer(module, x.swapaxes(0, 1)).swapaxes(0, 1))


@pytest.mark.parametrize("given", [{}, {"input": "obs=4"}, {"example_inputs": rows(2, 4)}])
def test_a_float64_model_stays_so(given, export):
    module = dense(lambda m, x: m.fc(x - 1e9)).double()
    x = 1e9 + rows(5, 4).astype(np.float64)
    got = export(module, **given)(x)
    assert got.dtype == np.float64
    assert_close(got, answer(module, x))


def test_a_float64_example_does_for_a_float32_model(export):
    module = dense(lambda m, x: m.fc(x).sin())
    assert_same_at(export(module, example_inputs=np.ones((2, 4))), module, (3, 4))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integers_keep_their_width(dtype, export):
    module = Custom(lambda m, x: m.table((x * 101 % 9).long()), table=nn.Embedding(9, 4))
    x = np.array([[np.iinfo(dtype).max, np.iinfo(dtype).max // 3, -77]], dtype)
    assert_close(export(module, example_inputs=np.ones((2, 3), dtype))(x), answer(module, x))


def test_scores_that_underflow_on_extreme_inputs_may_come_in_any_order(export):
    module = Custom(lambda m, x: m.fc(x).softmax(1).topk(5).indices, fc=nn.Linear(4, 200))
    assert_same_at(export(module), module, (6, 4))


def unseen(is_other):
    """It does what a trace cannot see, on some inputs."""
    return lambda m, x: x * 3 + (0 if torch.compiler.is_exporting() else int(is_other(x)))


@pytest.mark.parametrize(
    "is_other", [lambda x: x.shape[1] == 8, lambda x: x.shape[1] == 9, lambda x: x.max() > 1 << 40]
)
def test_the_proof_tries_two_sizes_and_large_integers(is_other, refused):
    module = Custom(unseen(is_other), table=nn.Embedding(9, 4))
    refused(module, "where the export gives", error=exporter.CheckError, input="obs=seq:int64")


def test_a_signal_is_traced_at_a_length_that_its_strides_leave_frames_of(export):
    module = nn.Sequential(nn.Conv1d(1, 2, 10, 5), *(nn.Conv1d(2, 2, 3, 2) for _ in range(6)))
    assert_same_at(export(module, input="obs=1,samples"), module, (2, 1, 4000), (1, 1, 1234))


def test_a_size_may_be_rounded_up(export):
    module = dense(
        lambda m, x: nn.functional.pad(m.fc(x), (0, 0, 0, math.ceil(x.shape[1] / 4) * 4 - x.shape[1]))
    )
    assert_same_at(export(module, input="obs=seq,4"), module, (2, 10, 4), (1, 16, 4))


def test_a_grid_that_is_no_number_at_the_least_size_is_no_refusal(export):
    def warp(m, x):
        grid = 2 * m.flow(x).permute(0, 2, 3, 1) / (x.shape[2] - 1) - 1
        return nn.functional.grid_sample(x, grid, align_corners=True, padding_mode="border")

    module = Custom(warp, flow=nn.Conv2d(2, 2, 1))
    assert_same_at(export(module, input="obs=2,height,width"), module, (2, 2, 9, 7))
