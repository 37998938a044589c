"""Small torch networks whose weights are large enough for every mistake to show."""

import itertools

import numpy as np
import torch
from torch import nn

from tests.support import assert_close, rows


def lively(module, seed=0):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and not name.endswith(("_u", "_v", "mask", "state")):
                noise = torch.randn(tensor.shape, generator=generator)
                spread = 1.3 / np.sqrt(tensor[0].numel()) if tensor.ndim > 1 else 0.5
                tensor.copy_(noise.abs() + 0.1 if "var" in name else noise * spread)
    return module.eval()


def mlp(*widths, activation=nn.ReLU, seed=0, bias=True):
    kinds = activation if isinstance(activation, list) else [activation] * len(widths)
    layers = [
        (nn.Linear(a, b, bias=bias), kind())
        for (a, b), kind in zip(itertools.pairwise(widths), [*kinds, nn.Identity], strict=False)
    ]
    return lively(nn.Sequential(*[layer for pair in layers for layer in pair][:-1]), seed)


class Custom(nn.Module):
    """Holds layers by name, in the order given, and computes `function(self, x)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        lively(self)

    def forward(self, x):
        return self.function(self, x)


def saved(thing, folder, name="model.pt", **settings):
    """A module's state_dict, or any other object as it is."""
    torch.save(thing.state_dict() if isinstance(thing, nn.Module) else thing, folder / name, **settings)
    return folder / name


def pickled(module, folder):
    torch.save(module, folder / "whole.pt")
    return folder / "whole.pt"


def answer(module, x):
    with torch.no_grad():
        return module(torch.as_tensor(x))


def assert_same(model, module, *shape):
    x = rows(9, *(shape or model.inputs["obs"][1:]), seed=5)
    assert_close(model(x), answer(module, x))


def recorded(module, folder, x):
    np.savez(folder / "samples.npz", obs=x, logits=answer(module, x).numpy())
    return folder / "samples.npz"
