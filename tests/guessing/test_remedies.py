"""Where a guess is refused or left unproved, the message advises --model. Following that must work."""

import runpy

import pytest

from tests.support import assert_close, rows
from tests.torch_models import answer, lively, saved

MODELS = """
import torch
from torch import nn


class Squashed(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, x):
        return 2 * self.fc2(self.fc1(x).relu()).tanh()


class Query(Squashed):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(5, 5)

    def forward(self, x):
        return super().forward(self.query(x))


class Grouped(Squashed):
    def __init__(self):
        super().__init__()
        self.gn = nn.GroupNorm(2, 8)

    def forward(self, x):
        return self.fc2(self.gn(self.fc1(x)).relu())


class Distributional(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.V, self.A = nn.Linear(5, 8), nn.Linear(8, 4), nn.Linear(8, 12)

    def forward(self, x):
        x = self.fc(x).relu()
        advantage = self.A(x).view(-1, 3, 4)
        return (self.V(x).view(-1, 1, 4) + advantage - advantage.mean(1, keepdim=True)).softmax(-1)
"""


@pytest.mark.parametrize("name", ["Squashed", "Query", "Grouped", "Distributional"])
def test_the_advised_model_proves_the_export(name, home, export, refused):
    (home / "model.py").write_text(MODELS)
    module = lively(runpy.run_path(home / "model.py")[name]())
    path = saved(module, home)
    refused(path, "--model FILE.py:EXPRESSION", require="recorded")
    model = export(path, model=f"{home / 'model.py'}:{name}()", require="model")
    x = rows(9, 5)
    assert_close(model(x), answer(module, x))
