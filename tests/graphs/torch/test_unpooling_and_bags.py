"""EmbeddingBag, and the layers that need a pool's indices."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import assert_close, rows
from tests.torch_models import Custom, answer


def there_and_back(m, x):
    pooled, indices = m.pool(m.conv(x).relu())
    return m.unpool(m.mix(pooled), indices, x.shape)


def indices_only(m, x):
    return m.pool(m.conv(x))[1].float()


@pytest.mark.parametrize(
    ("rank", "window"), [(1, (3, 2, 1)), (2, (2, 2, 0)), (3, (2, 2, 1)), (2, ((3, 2), (2, 1), (1, 0)))]
)
def test_max_unpool(rank, window, export):
    conv, pool, unpool = (getattr(nn, f"{name}{rank}d") for name in ("Conv", "MaxPool", "MaxUnpool"))
    layers = {"conv": conv(2, 2, 1), "mix": conv(2, 2, 1), "unpool": unpool(*window)}
    module = Custom(there_and_back, pool=pool(*window, return_indices=True), **layers)
    x = rows(5, 2, *(5, 4, 3)[:rank])
    assert_close(export(module, example_inputs=x)(x), answer(module, x))


def test_the_indices_of_a_dilated_pool_that_rounds_up(export):
    pool = nn.MaxPool2d((3, 2), 2, 1, dilation=2, return_indices=True, ceil_mode=True)
    module, x = Custom(indices_only, conv=nn.Conv2d(2, 2, 1), pool=pool), rows(5, 2, 6, 5)
    assert_close(export(module, example_inputs=x)(x), answer(module, x))


@pytest.mark.parametrize(("mode", "padding"), [("sum", None), ("mean", 1), ("max", -5)])
def test_embedding_bag(mode, padding, export):
    def forward(m, x):
        return m.bag(x, per_sample_weights=x.float().sin() if mode == "sum" else None)

    module = Custom(forward, bag=nn.EmbeddingBag(6, 4, mode=mode, padding_idx=padding))
    x = np.array([[1, 1, 1], [0, 1, 5], [2, 2, 3], [4, 5, 1]])
    assert_close(export(module, example_inputs=x)(x), module(torch.tensor(x)).detach())
