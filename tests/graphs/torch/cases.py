"""How a torch model is entered in the table that `test_table.py` runs through every route."""

from typing import NamedTuple

import torch
from torch import nn


class Case(NamedTuple):
    """`rows` has an input's row shape, or that with a function that makes its values from noise."""

    make: object
    rows: tuple
    is_layer: bool = False


def layer(make, *row):
    """A module of torch's own with one input, which can be pickled and scripted too."""
    return Case(lambda: nn.Sequential(make(), nn.PReLU()), (row,), is_layer=True)


class Function(nn.Module):
    """Returns a list of results flat and side by side, so that one export covers several operations."""

    def __init__(self, function, parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(torch.zeros(part)) if isinstance(part, tuple) else part())

    def forward(self, *inputs):
        results = self.function(self, *inputs)
        if not isinstance(results, list):
            return results
        return torch.cat([x.float().unsqueeze(-1).flatten(1) for x in results], 1)


def code(function, *rows, **parts):
    """A forward of its own. A part is a parameter's shape, or makes a module."""
    return Case(lambda: Function(function, parts), rows)


def tokens(count, *row):
    return (row, lambda noise: (noise * 997).long() % count)


def padding_mask(length):
    return ((length,), lambda noise: (noise > 0.3) & (torch.arange(length) > 0))


def encoder_layer(**settings):
    return nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, layer_norm_eps=0.1, **settings)
