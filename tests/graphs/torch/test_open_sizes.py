"""Each size that a .pt2 file declares dynamic stays open, within its range and its guards."""

import math

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as f

from tests.graphs.torch.cases import Function, encoder_layer
from tests.graphs.torch.test_pt2 import edited
from tests.support import assert_close, rows
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore")

ANY = Dim.DYNAMIC


def saved(folder, function, shapes, dynamic, parts=None, **settings):
    module = lively(Function(function, parts or {}))
    example = tuple(map(torch.ones, shapes))
    program = torch.export.export(module, example, dynamic_shapes=(tuple(dynamic),), **settings)
    torch.export.save(program, folder / "model.pt2")
    return module, folder / "model.pt2"


def assert_right(model, module, *shapes):
    given = [rows(*shape) + place for place, shape in enumerate(shapes)]
    assert_close(model(dict(zip(model.inputs, given, strict=True))), module(*map(torch.tensor, given)))


def writes(m, x):
    y = x.clone()
    y[:, -1] = 0
    y[:, 1:, :2] *= 2
    y[:, ::2, 3] = 5
    return y


SEQUENCES = {
    "sizes as numbers": lambda m, x: [
        x / math.prod(x.shape[1:]),
        x * x.shape[1] ** -0.5,
        x + x.shape[1] // 3 + x.shape[1] / 4,
        x.new_full(x.shape, x.shape[1]),
        x.var(1),
    ],
    "positions": lambda m, x: [
        x + m.places[: x.shape[1]],
        x * torch.arange(x.shape[1])[:, None],
        x * torch.arange(2, 2 * x.shape[1] + 2, 2.0)[:, None],
        torch.eye(x.shape[1]) @ x,
        (x @ x.mT).tril(-1),
    ],
    "arranging": lambda m, x: [
        x[:, -1],
        x[:, 1::2],
        x.flip(1).roll(2, 1),
        x.repeat(1, 2, 1),
        x.repeat_interleave(2, 1),
        x.unfold(1, 2, 1),
        *x.chunk(2, 1),
        x.narrow(1, 1, x.shape[1] - 1),
        f.pad(x, (0, 0, 1, x.shape[1] % 2), value=3),
        x.diff(dim=1),
    ],
    "ranking": lambda m, x: [*x.sort(1), *x.topk(2, 1), *x.max(1), x.cumsum(1), x.softmax(1)],
    "writes": writes,
    "attention": lambda m, x: [
        f.scaled_dot_product_attention(x, x, x, is_causal=True),
        m.block(x.repeat(1, 1, 2)),
    ],
}
PARTS = {
    "places": (20, 4),
    "block": encoder_layer,
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_length_stays_open(name, home, export):
    module, path = saved(home, SEQUENCES[name], [(2, 7, 4)], [{0: ANY, 1: ANY}], PARTS)
    model = export(path)
    assert model.inputs == {"obs": ["batch", "obs_1", 4]}
    assert_right(model, module, (3, 9, 4))
    assert_right(model, module, (1, 12, 4))


IMAGES = {
    "there and back": lambda m, x: f.interpolate(m.conv(x), x.shape[2:], mode="bilinear"),
    "factors": lambda m, x: [f.interpolate(x, scale_factor=1.5), f.pixel_shuffle(m.conv(x), 2)],
    "pools": lambda m, x: [
        f.max_pool2d(x, 3, 2, 1),
        f.avg_pool2d(x, 2, ceil_mode=True),
        f.adaptive_avg_pool2d(x, 1),
        f.group_norm(x, 1),
        f.pad(x, (1, 2, 2, 1), mode="reflect"),
    ],
    "unpooling": lambda m, x: f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), 2),
}


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_stays_open(name, home, export):
    parts = {"conv": lambda: nn.Conv2d(2, 4, 3, 2, 1)}
    module, path = saved(home, IMAGES[name], [(2, 2, 8, 12)], [{0: ANY, 2: ANY, 3: ANY}], parts)
    model = export(path)
    assert model.inputs == {"obs": ["batch", 2, "obs_2", "obs_3"]}
    assert_right(model, module, (3, 2, 14, 10))


def test_a_fixed_batch_is_freed_beside_an_open_length(home, export):
    module, path = saved(home, SEQUENCES["attention"], [(1, 7, 4)], [{1: ANY}], PARTS)
    assert_right(export(path), module, (3, 5, 4))


def test_equal_sizes_have_one_name_and_start_at_one(home, export):
    sizes = {0: Dim("batch", max=8), 1: Dim("length", min=2, max=30)}
    module, path = saved(home, lambda m, x, y: x.sum(1) + y.amax(1), [(2, 5)] * 2, [sizes] * 2)
    model = export(path)
    assert list(model.inputs.values()) == [["batch", "inputs_0_1"]] * 2
    assert model.manifest["sizes"]["inputs_0_1"] == {"min": 1, "max": 30}
    assert_right(model, module, (9, 1), (9, 1))


def test_derived_sizes(home, export, refused):
    def forward(m, x, y):
        return x.view(x.shape[0], -1, 2).sum(2) + y[:, 1:]

    half, batch = Dim("half", min=3, max=50), Dim("batch")
    module, path = saved(home, forward, [(3, 8), (3, 5)], [{0: batch, 1: 2 * half}, {0: batch, 1: half + 1}])
    assert_right(export(path), module, (2, 12), (2, 7))
    assert export(path, input="inputs_0=20").inputs["inputs_1"] == ["batch", 11]
    refused(path, "size 9", "a condition under which", input="inputs_0=9")


def test_two_batches_of_different_sizes(home, export):
    module, path = saved(home, lambda m, x, y: (x @ y.T).softmax(1), [(2, 4), (3, 4)], [{0: ANY}] * 2)
    model = export(path)
    assert model.outputs == {"logits": ["batch", "inputs_1_0"]}
    assert_right(model, module, (5, 4), (6, 4))


def branches(m, x):
    return x * 2 if x.shape[1] % 3 == 0 and x.shape[1] * x.shape[2] > 20 else x


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_guard_becomes_a_condition(is_deferred, home, export, refused):
    settings = {"prefer_deferred_runtime_asserts_over_guards": is_deferred}
    module, path = saved(home, branches, [(2, 6, 5)], [{0: ANY, 1: ANY, 2: ANY}], **settings)
    model = export(path)
    assert "obs_1%3 == 0" in model.manifest["conditions"]
    assert_right(model, module, (3, 9, 4))
    for row in ("obs=7,5", "obs=3,5"):
        refused(path, "a condition under which", input=row)


def test_a_guard_that_cannot_be_read_fixes_its_sizes_and_is_never_run(home, export, refused):
    module, path = saved(home, lambda m, x: x * 2, [(2, 6, 5)], [{0: ANY, 1: ANY, 2: ANY}])
    guard = f"open({str(home / 'ran')!r}, 'w') and L['inputs'][0].size()[1] > 3"
    model = export(edited(path, lambda program: program.update(guards_code=[guard])))
    assert model.inputs == {"obs": ["batch", 6, "obs_2"]}
    assert "cannot be read" in model.manifest["warnings"][0]
    assert_right(model, module, (3, 6, 4))
    refused(path, "size 7", "may break a condition", input="obs=7,5")
    assert not (home / "ran").exists()


def test_a_size_that_cannot_stay_open_can_be_given(home, export, refused):
    module, path = saved(
        home, lambda m, x: x * torch.arange(0, x.shape[1], 0.5).sum(), [(2, 6)], [{0: ANY, 1: ANY}]
    )
    refused(path, "'obs_1'", "cases.py, line", "--input")
    assert_right(export(path, input="obs=9"), module, (3, 9))


@pytest.mark.parametrize("step", [lambda x: x - x.mean(0), lambda x: x.cumsum(0), lambda x: x.flip(0)])
def test_a_step_along_the_batch_does_not_make_the_length_the_batch(step, tmp_path, export):
    module, path = saved(tmp_path, lambda m, x: step(x), [(3, 12, 4)], [{0: ANY, 1: ANY}])
    assert_right(export(path), module, (5, 7, 4))


def test_a_mask_that_is_only_indexed_shares_the_batch(tmp_path, export):
    def masked(m, x, mask):
        return x * mask[torch.arange(x.shape[0])[:, None], torch.arange(4)]

    module, path = saved(tmp_path, masked, [(3, 4), (3, 4)], [{0: Dim.AUTO}, {0: Dim.AUTO}])
    model = export(path)
    assert list(model.inputs.values()) == [["batch", 4], ["batch", 4]]
    assert_right(model, module, (5, 4), (5, 4))
