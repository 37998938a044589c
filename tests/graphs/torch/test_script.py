import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import exporter
from tests.support import assert_close, rows
from tests.torch_models import answer, assert_same, lively, mlp, recorded


def stored(module, folder, *example):
    (torch.jit.trace(module, example, check_trace=False) if example else torch.jit.script(module)).save(
        folder / "policy.pt"
    )
    return folder / "policy.pt"


class Arithmetic(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.inner, self.first = nn.Linear(13, 6), nn.Linear(8, 8), nn.Linear(5, 8)
        self.norm, self.raw = nn.LayerNorm(8), nn.Parameter(torch.zeros(8, 8))
        self.register_buffer("mean", torch.zeros(1, 5))
        self.register_buffer("var", torch.ones(1, 5))

    def forward(self, x):
        x = ((x - self.mean) / (self.var.sqrt() + 0.01)).clamp(-3, 3)
        h = functional.leaky_relu(self.first(x), 0.2)
        h += functional.gelu(self.inner(self.norm(h))) @ self.raw
        mean, _ = self.out(torch.cat([functional.dropout(h, 0.5, self.training), x], -1)).chunk(2, 1)
        return 1 - 2 * torch.tanh(mean)


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2, 4, 3, 2, 1),
            nn.BatchNorm2d(4),
            nn.ReLU(True),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 2, groups=2),
            nn.AvgPool2d(2, 1),
        )
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        x = self.body(x / 255)
        return self.head(x.view(x.size(0), -1))


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(5, 6, 2, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        steps, (h, _) = self.rnn(x)
        return self.head(steps[:, -1] + h[-1])


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(("kind", "shape"), [(Arithmetic, (5,)), (Vision, (2, 16, 16)), (Sequence, (7, 5))])
def test_code_is_followed(kind, shape, is_traced, home, export):
    module = lively(kind())
    path = stored(module, home, *[torch.ones(2, *shape)] * is_traced)
    model = export(path, strict=True)
    assert_same(model, module, *shape)
    exporter.inspect(path, write_spec=home / "spec.yaml")
    assert export(path, spec=home / "spec.yaml").sha256 == model.sha256


def test_frozen_module(home, export):
    module = mlp(5, 8, 3, activation=nn.SiLU)
    torch.jit.freeze(torch.jit.script(module)).save(home / "frozen.pt")
    assert_same(export(home / "frozen.pt"), module)


class LstmInBuffers(nn.Module):
    """The form in which Isaac Lab ships a recurrent policy."""

    def __init__(self):
        super().__init__()
        self.rnn, self.actor = nn.LSTM(5, 6, 2), mlp(6, 8, 3, activation=nn.ELU)
        self.register_buffer("hidden_state", torch.zeros(2, 1, 6))
        self.register_buffer("cell_state", torch.zeros(2, 1, 6))

    def forward(self, x):
        x, (h, c) = self.rnn(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(x.squeeze(0))


class CellInBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(5, 6), nn.Linear(6, 3)
        self.register_buffer("state", torch.zeros(1, 6))

    def forward(self, x):
        self.state = self.cell(x, self.state).detach()
        return self.head(self.state)


class LastAction(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(8, 6, 3)
        self.register_buffer("state", torch.zeros(1, 3))

    def forward(self, x):
        action = self.net(torch.cat([x, self.state], 1)).tanh()
        self.state.copy_(action)
        return action


@pytest.mark.parametrize("kind", [LstmInBuffers, CellInBuffer, LastAction])
def test_state_in_buffers_becomes_ports(kind, home, export):
    module, x = lively(kind()), rows(10, 1, 5)
    model = export(stored(module, home))
    assert_close(model.step(x)["logits"], np.stack([answer(module, now) for now in x]))
    exporter.inspect(home / "policy.pt", write_spec=home / "spec.yaml")
    assert export(home / "policy.pt", spec=home / "spec.yaml").sha256 == model.sha256


class StateInArguments(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(5, 6), nn.Linear(6, 3)

    def forward(self, x, h, c):
        x, (h, c) = self.rnn(x.unsqueeze(0), (h, c))
        return self.head(x[0]), h, c


@pytest.mark.parametrize("is_traced", [False, True])
def test_state_in_arguments_becomes_ports(is_traced, home, export):
    module, x = lively(StateInArguments()), rows(10, 4, 5)
    example = [torch.ones(1, 5), torch.zeros(1, 1, 6), torch.zeros(1, 1, 6)] * is_traced
    assert_close(
        export(stored(module, home, *example)).step(x)["logits"], module.head(module.rnn(torch.tensor(x))[0])
    )


class Sliced(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(x[:, :3])


def test_an_input_that_is_only_sliced_has_an_assumed_size(home, export):
    module = lively(Sliced())
    assert export(stored(module, home), guess=True).assumed == {"input_size"}
    assert_same(export(home / "policy.pt", expect=recorded(module, home, rows(4, 9)), strict=True), module, 9)


class Critic(Sliced):
    def forward(self, obs, action):
        return self.fc(torch.cat([obs, action], 1))


def test_inputs_that_are_joined_have_assumed_widths(home, export):
    path = stored(lively(Critic()), home)
    assert export(path, guess=True).assumed == {"input_size"}
    model = export(path, input=["action=1", "obs=2"], strict=True)
    assert model.inputs == {"obs": ["batch", 2], "action": ["batch", 1]}


class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(5, 4, 2), nn.GroupNorm(2, 4)

    def forward(self, x):
        return self.norm(self.conv(x.transpose(1, 2))).amax(2)


class BothWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(5, 3, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.rnn(x)[0][:, -1]


@pytest.mark.parametrize("kind", [ChannelsLast, BothWays])
def test_a_scripted_module_is_found_to_take_a_sequence(kind, home, export):
    module = lively(kind())
    assert_same(export(stored(module, home)), module, 7, 5)


class Unpacking(Sliced):
    def forward(self, x):
        batch, time, _ = x.shape
        return self.fc(x).view(batch, time * 2)


def test_code_that_needs_a_size_asks_for_it(home, export):
    module = lively(Unpacking())
    with pytest.raises(exporter.RefusedError, match=r"unpacks 2 values into 3 names.*--input"):
        export(stored(module, home))
    assert_same(export(home / "policy.pt", input="obs=4,3"), module, 4, 3)


class Lists(Sliced):
    def forward(self, x):
        with torch.no_grad():
            y = self.fc(x)
        parts = [y, y.sin()]
        parts += [y.cos()]
        parts[0] = y * sum([1, 2])
        parts.extend([y.abs(), y.exp()])
        parts.insert(1, parts.pop())
        parts.reverse()
        named = {"first": y}
        named["first"] = torch.zeros_like(y)
        torch.mul(y, y, out=named["first"])
        return torch.cat(parts, 1) * named["first"][:, :1]


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.fc = nn.Embedding(9, 3), nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(self.table(x).mean(1))


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(15, 3)
        self.register_buffer("state", torch.zeros(1, 3, 5))

    def forward(self, x):
        self.state[:, :-1] = self.state[:, 1:].clone()
        self.state[:, -1] = x
        return self.fc(self.state.flatten(1))


class HistoryInList(Sliced):
    def __init__(self):
        super().__init__()
        self.seen = [torch.zeros(1, 3)]

    def forward(self, x):
        self.seen.append(x)
        return self.fc(self.seen.pop(0) + x)


def test_changes_in_place_to_lists_and_dicts_are_followed(home, export):
    module = lively(Lists())
    assert_same(export(stored(module, home), strict=True), module, 3)


def test_a_scripted_module_is_found_to_take_tokens(home, export):
    module, x = lively(Bag()), np.arange(8).reshape(2, 4)
    assert_close(export(stored(module, home))({"obs": x}), module(torch.tensor(x)))


def test_the_width_of_an_input_is_found_in_its_history(home, export):
    module, x = lively(History()), rows(10, 1, 5)
    model = export(stored(module, home))
    assert_close(model.step(x)["logits"], np.stack([answer(module, now) for now in x]))


def test_state_in_a_list_is_refused(home, export):
    with pytest.raises(exporter.RefusedError, match="a list or a dict that changes from call to call"):
        export(stored(HistoryInList(), home))


class Branching(Sliced):
    def forward(self, x):
        if x.sum() > 0:
            x = -x
        return self.fc(x)


class Gamma(Sliced):
    def forward(self, x):
        return torch.lgamma(self.fc(x))


class WritesThroughAView(Sliced):
    def forward(self, x):
        y = self.fc(x)
        y.reshape(-1, 2, 1).mul_(2)
        return y


def test_a_write_through_a_reshape_is_followed(home, export):
    module = lively(WritesThroughAView())
    assert_same(export(stored(module, home)), module, 3)


@pytest.mark.parametrize(("kind", "word"), [(Branching, "branch"), (Gamma, "torch.lgamma")])
def test_what_cannot_be_followed_is_refused_by_name(kind, word, home, refused):
    refused(stored(kind(), home), word)


class SqueezesTheBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 4)

    def forward(self, x):
        h = self.fc(x).squeeze(0)
        return h.mean(1) + h[:, 0]


def test_a_squeezed_batch_does_not_shift_later_axes(home, export):
    module, x = lively(SqueezesTheBatch()), rows(3, 4, 5)
    wanted = np.stack([answer(module, row[None]) for row in x])
    assert_close(export(stored(module, home, torch.ones(1, 4, 5)))(x), wanted)


class FoldsEntities(SqueezesTheBatch):
    def forward(self, x):
        return self.fc(x.reshape(-1, 5)).reshape(-1, 16)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_recorded_shape_is_never_replaced(batch, home, export):
    module = lively(FoldsEntities())
    assert_same(export(stored(module, home, torch.ones(batch, 4, 5))), module, 4, 5)


class LearnedStart(CellInBuffer):
    def forward(self, x):
        return self.head(self.cell(x, self.state.expand(x.size(0), -1) + 0.5))


def test_a_buffer_that_is_only_read_is_no_state(home, export):
    module = lively(LearnedStart())
    assert_same(export(stored(module, home)), module, 5)


class Switched(Sliced):
    def __init__(self):
        super().__init__()
        self.register_buffer("is_on", torch.tensor(True))

    def forward(self, x):
        return self.fc(x).relu() if self.is_on else self.fc(x)


def test_a_branch_on_a_stored_number_is_followed_but_never_written_into_a_spec(home, export):
    module = lively(Switched())
    assert_same(export(stored(module, home)), module)
    with pytest.raises(exporter.RefusedError, match="'is_on'"):
        exporter.inspect(home / "policy.pt", write_spec=home / "spec.yaml")


class Normalised(nn.Module):
    """Its first tensor suggests an input of one column, which the normaliser would broadcast."""

    def __init__(self, *shape):
        super().__init__()
        self.register_buffer("noise", torch.zeros(8, 1))
        self.register_buffer("mean", torch.zeros(shape))
        self.net = mlp(shape[-1], 7, 3)

    def forward(self, x):
        return self.net(x - self.mean)


@pytest.mark.parametrize("shape", [(1, 6), (6,), (1, 300)])
def test_an_input_is_as_wide_as_what_it_would_broadcast_to(shape, home, export):
    module = lively(Normalised(*shape))
    model = export(stored(module, home), strict=True)
    assert model.inputs == {"obs": ["batch", shape[-1]]}
    assert_same(model, module, shape[-1])


class Averaged(Sliced):
    def forward(self, x):
        return self.fc(torch.stack([x.mean(1), x.amax(1), x.amin(1)], 1))


class Entities(Sliced):
    def forward(self, x):
        return self.fc(x.view(x.size(0), -1, 3)).sum(1)


class Masked(Sliced):
    def forward(self, x, mask):
        return self.fc(x * mask)


@pytest.mark.parametrize("kind", [Averaged, Entities, Masked])
def test_a_width_that_the_code_does_not_fix_is_refused(kind, home, refused):
    refused(stored(kind(), home), "assumed an input of", "--input")


class Nested(Sliced):
    def forward(self, x):
        return {"heads": [self.fc(x), self.fc(x).relu()]}


def test_results_inside_a_dict_are_named_by_their_paths(home, export):
    module, x = lively(Nested()), rows(4, 3)
    results = export(stored(module, home)).run({"obs": x})
    assert list(results) == ["heads_0", "heads_1"]
    assert_close(results["heads_1"], answer(module, x)["heads"][1])


def doubled(module, inputs: tuple[torch.Tensor], output):
    return 2 * output


def test_a_hook_is_followed_or_refused(home, export, refused):
    module = lively(Sliced())
    module.register_forward_hook(doubled)
    refused(stored(module, home), "forward hook", "nn.Sequential(model)", input="obs=3")
    assert_same(export(stored(nn.Sequential(module), home), input="obs=3"), module, 3)
