"""Modules whose own code runs as they are loaded, and whose tensors share memory."""

import pytest
import torch
from torch import nn

import exporter
from tests.support import Model, assert_close, rows
from tests.torch_models import Custom, answer, saved

X = rows(7, 5)
MODELS = """
import torch
from torch import nn


class Merged(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.a, self.b = nn.Parameter(torch.zeros(2, 5)), nn.Parameter(torch.zeros(3, 2))

    def train(self, mode=True):
        if not mode:
            self.weight.data += self.b @ self.a
        return super().train(mode)


class Viewing(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.register_buffer("stats", torch.zeros(2, 5))
        self.mean, self.column = self.stats[1], self.weight.data[:, 2]

    def forward(self, x):
        return super().forward(x - self.mean) * self.column


class Hooked(nn.Linear):
    def __init__(self):
        super().__init__(5, 3)
        self.register_buffer("gain", torch.ones(3), persistent=False)
        self.first = 0.0

    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.gain, self.first = self.bias.detach().exp(), float(self.bias[0])

    def forward(self, x):
        return super().forward(x) * self.gain + self.first
"""


@pytest.mark.parametrize("name", ["Merged", "Viewing", "Hooked"])
def test_each_checkpoint_answers_as_it_does_when_torch_loads_it(name, home, tmp_path, export):
    (home / "model.py").write_text(MODELS)
    exec(MODELS, classes := {})
    paths, wanted = [], []
    for seed in (0, 1):
        module = classes[name]()
        state = {key: torch.tensor(rows(*x.shape, seed=seed)) for key, x in module.state_dict().items()}
        paths.append(saved(state, home, f"{seed}.pt"))
        module.load_state_dict(state)
        live = export(module, input="obs=5")
        wanted.append(answer(module.eval(), X))
        assert_close(live(X), wanted[-1])
        assert_close(export(module, input="obs=5")(X), wanted[-1])
    results = exporter.export_many(
        paths, tmp_path / "all", jobs=1, model=f"{home}/model.py:{name}()", input="obs=5"
    )
    for result, answers in zip(results.values(), wanted, strict=True):
        assert_close(Model(result)(X), answers)


@pytest.mark.parametrize("is_live", [False, True])
def test_a_spec_of_merged_weights_serves_no_other_checkpoint(is_live, home, export, refused):
    exec(MODELS, classes := {})
    module, spec = classes["Merged"](), home / "spec.yaml"
    first = saved(module, home, "first.pt")
    if is_live:
        exporter.inspect(module, write_spec=spec)
    else:
        exporter.inspect(first, model=module, write_spec=spec)
    assert_close(export(first, spec=spec)(X), answer(module, X))
    module.a.data += 1
    module.b.data += 1
    refused(saved(module, home, "later.pt"), "spec.yaml", spec=spec)


def test_parameters_that_are_views_of_one_tensor(export):
    whole = torch.tensor(rows(2, 5, 3))
    module = Custom(lambda m, x: x @ m.last + (x @ m.both).sum(0) * m.wide)
    module.last, module.both = nn.Parameter(whole[1]), nn.Parameter(whole)
    module.register_buffer("wide", whole[1, 4, 2:].expand(3))
    assert_close(export(module, input="obs=5")(X), answer(module, X))


@pytest.mark.parametrize("table", [torch.zeros(3, dtype=torch.complex32), torch.eye(3).to_sparse()])
def test_a_tensor_that_cannot_be_recorded_is_no_damaged_file(table, refused):
    module = Custom(lambda m, x: m.fc(x), fc=nn.Linear(5, 3))
    module.register_buffer("table", table, persistent=False)
    assert "damaged" not in str(refused(module, "sparse or quantised", "--method"))
