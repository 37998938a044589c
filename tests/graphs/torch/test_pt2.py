"""What is particular to a .pt2 file: its ports, its state, and what is refused."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch import nn
from torch.distributions import Normal

import exporter
from exporter.adapters.graphs.torch.aten.creation import SAMPLERS
from tests.graphs.torch.cases import Function
from tests.support import assert_close, rows
from tests.torch_models import answer, assert_same, lively, mlp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DYNAMIC = torch.export.Dim.DYNAMIC


def stored(module, folder, *shapes, dynamic=None, decompose=False):
    example = tuple(torch.ones(shape) if isinstance(shape, tuple) else shape for shape in shapes)
    program = torch.export.export(module, example, dynamic_shapes=dynamic)
    torch.export.save(program.run_decompositions() if decompose else program, folder / "model.pt2")
    return folder / "model.pt2"


def forward(function):
    return lively(Function(function, {"fc": lambda: nn.Linear(4, 3)}))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 2)

    def forward(self, state, action):
        q = self.fc(torch.cat([state, action], 1))
        return q[:, :1], q[:, 1], q[:, :1].tanh()


def test_several_inputs_keep_their_names_and_a_tuple_gives_logits_first(home, export):
    module, feeds = lively(Critic()), {"state": rows(7, 4), "action": rows(7, 1)}
    path = stored(module, home, (2, 4), (2, 1))
    assert export(path).outputs == {"logits": ["batch", 1]}
    results = export(path, outputs="logits,value,output_2").run(feeds)
    wanted = module(*map(torch.tensor, feeds.values()))
    assert_close(results["value"], wanted[1][:, None])
    assert_close(results["output_2"], wanted[2])


class Keyed(Critic):
    def forward(self, obs, gain=2.0):
        q = self.fc(torch.cat([obs["joints"], obs["goal"]], 1)) * gain
        return {"q": q, "best": q.argmax(1), "is_safe": q > 0}


def test_dicts_keep_their_keys_and_results_their_dtypes(home, export):
    module, feeds = lively(Keyed()), {"joints": rows(7, 3), "goal": rows(7, 2)}
    obs = {name: torch.tensor(x) for name, x in feeds.items()}
    results = export(stored(module, home, obs, 3.0), test_vectors=True).run(feeds)
    for name, wanted in module(obs, 3.0).items():
        assert results[name].dtype == wanted.detach().numpy().dtype
        assert_close(results[name].astype(float), wanted.double())


class Stepped(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(4, 5, 2), nn.Linear(5, 3)

    def forward(self, obs, b, a):
        y, (b, a) = self.rnn(obs[None], (b, a))
        return self.head(y[0]), a, b


@pytest.mark.parametrize("dynamic", [None, ({0: DYNAMIC}, {1: DYNAMIC}, {1: DYNAMIC})])
def test_state_that_is_taken_and_returned_becomes_ports(dynamic, home, export):
    module, x = lively(Stepped()), rows(6, 3, 4)
    model = export(stored(module, home, (2, 4), (2, 2, 5), (2, 2, 5), dynamic=dynamic))
    assert list(model.inputs) == ["obs", *(f"state_in_{i}" for i in range(4))]
    assert [piece["kind"] for piece in model.manifest["state"]] == ["h", "c", "h", "c"]
    assert_close(model.step(x)["logits"], module.head(module.rnn(torch.tensor(x))[0]))


class OwnCell(Critic):
    def forward(self, obs, hidden):
        hidden = self.fc(torch.cat([obs, hidden], 1)).tanh()
        return hidden * 2, hidden


def test_the_state_of_a_cell_of_ones_own_is_known_by_its_name(home, export):
    module, x = lively(OwnCell()), rows(6, 3, 3)
    hidden, wanted = torch.zeros(3, 2), []
    for now in torch.tensor(x):
        y, hidden = module(now, hidden)
        wanted.append(y)
    assert_close(export(stored(module, home, (2, 3), (2, 2))).step(x)["logits"], torch.stack(wanted))


class History(nn.Module):
    def __init__(self, is_persistent):
        super().__init__()
        self.fc = nn.Linear(6, 2)
        self.register_buffer("past_state", torch.zeros(1, 3, 2), persistent=is_persistent)
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, x):
        self.calls += 1
        self.past_state[:, :-1] = self.past_state[:, 1:].clone()
        self.past_state[:, -1] = x
        return self.fc(self.past_state.flatten(1))


@pytest.mark.parametrize(("is_persistent", "decompose"), [(True, False), (False, True)])
def test_a_buffer_that_is_written_and_read_is_state(is_persistent, decompose, home, export):
    module, x = lively(History(is_persistent)), rows(5, 1, 2)
    model = export(stored(module, home, (1, 2), decompose=decompose))
    assert list(model.inputs) == ["obs", "state_in_0"]
    assert_close(model.step(x)["logits"], np.stack([answer(module, now) for now in x]))


def test_a_single_observation_without_a_batch(home, export):
    module = mlp(4, 8, 3)
    assert_same(export(stored(module, home, (4,))), module, 4)


def test_a_single_image_without_a_batch(home, export):
    module = lively(nn.Conv2d(2, 3, 2))
    assert_same(export(stored(module, home, (2, 4, 5))), module, 2, 4, 5)


def test_a_batch_on_the_second_axis_is_put_first(home, export):
    module, x = lively(Function(lambda m, x: m.rnn(x)[0][-1], {"rnn": lambda: nn.GRU(4, 3)})), rows(7, 5, 4)
    model = export(stored(module, home, (5, 2, 4), dynamic=(({1: DYNAMIC},),)))
    assert_close(model(x), answer(module, x.swapaxes(0, 1)))
    assert "batch first in 'obs'" in model.manifest["processing"]["caller"][0]


def test_input_gives_a_dynamic_size_another_value(home, export):
    module = forward(lambda m, x: m.fc(x).softmax(1).flatten(1))
    path = stored(module, home, (2, 5, 4), dynamic=(({0: DYNAMIC, 1: DYNAMIC},),))
    assert export(path).inputs == {"obs": ["batch", "obs_1", 4]}
    assert export(path, input="obs=9,4").inputs == {"obs": ["batch", 9, 4]}
    assert_same(export(path, input="obs=9,4"), module, 9, 4)


def test_no_grad_and_autocast_blocks_are_followed(home, export):
    def function(m, x):
        with torch.no_grad():
            y, z = x.relu(), x + 1
        with torch.autocast("cpu", enabled=False):
            return m.fc(y * z)

    assert_same(export(stored(forward(function), home, (2, 4))), forward(function))


def test_a_sample_is_refused_only_where_an_output_reads_it(home, export, refused):
    module = forward(lambda m, x: (m.fc(x), Normal(m.fc(x), 1.0, validate_args=False).rsample()))
    path = stored(module, home, (2, 4))
    assert_close(export(path)(rows(3, 4)), answer(module, rows(3, 4))[0])
    refused(path, "random sample", outputs="output_1")


SAMPLES = {
    "rand": lambda x: torch.rand(x.shape),
    "randn": lambda x: torch.randn(x.shape),
    "randint": lambda x: torch.randint(3, x.shape),
    "rand_like": torch.rand_like,
    "randn_like": torch.randn_like,
    "randint_like": lambda x: torch.randint_like(x, 3),
    "normal": lambda x: torch.normal(x, 1.0),
    "normal_functional": torch.ops.aten.normal_functional,
    "uniform": lambda x: x.clone().uniform_(),
    "bernoulli": torch.bernoulli,
    "multinomial": lambda x: torch.multinomial(x, 4),
    "exponential": lambda x: x.clone().exponential_(),
    "poisson": torch.poisson,
    "randperm": lambda x: torch.randperm(4),
    "_standard_gamma": torch._standard_gamma,
    "_sample_dirichlet": torch._sample_dirichlet,
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_sampler_is_refused(name, home, refused):
    refused(stored(forward(lambda m, x: m.fc(x + SAMPLES[name](x))), home, (2, 4)), "random sample")


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.fc(x - x.mean(0)),
        lambda m, x: m.fc(x).softmax(0),
        lambda m, x: m.fc(x @ x.T @ x),
        lambda m, x: m.fc(x.flip(0)),
        lambda m, x: m.fc(x - x[0]),
        lambda m, x: m.fc(x.T.reshape(-1, 4)),
        lambda m, x: m.fc(x / x.shape[0]),
        lambda m, x: m.fc(x + torch.arange(x.shape[0])[:, None]),
    ],
)
def test_rows_may_affect_each_other_in_a_dynamic_batch(function, home, export):
    module = forward(function)
    assert_same(export(stored(module, home, (3, 4), dynamic=(({0: DYNAMIC},),))), module)


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (lambda m, x: m.fc(x[x[:, 0] > 0]), "depends on the data"),
        (lambda m, x: m.fc(torch.lgamma(x)), "`torch.lgamma`"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_place(function, word, home, refused):
    path = stored(forward(function), home, (3, 4), dynamic=(({0: DYNAMIC},),))
    refused(path, word, "in its forward")


def test_a_refusal_names_the_module_and_the_line(home, refused):
    class Special(nn.Module):
        def forward(self, x):
            return x.lgamma()

    refused(stored(nn.Sequential(nn.Linear(4, 4), Special()), home, (3, 4)), "in '1' (test_pt2.py, line")


def test_a_fixed_batch_whose_rows_affect_each_other_is_kept_only_if_asked(home, export, refused):
    module, x = forward(lambda m, x: m.fc(x - x.mean(0))), rows(3, 4)
    path = stored(module, home, (3, 4))
    refused(path, "across the batch", "--batch-size 3")
    assert_close(export(path, batch_size=3)(x), answer(module, x))


def test_a_constant_with_a_row_for_each_sample_is_refused(home, refused):
    module = lively(Function(lambda m, x: x + m.w, {"w": (3, 4)}))
    refused(stored(module, home, (3, 4)), "across the batch")


def edited(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    program = json.loads(members["model/models/model.json"])
    change(program)
    members["model/models/model.json"] = json.dumps(program)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_an_unknown_schema_is_refused_by_its_number(home, refused):
    path = stored(mlp(4, 3), home, (2, 4))
    refused(edited(path, lambda program: program["schema_version"].update(major=9, minor=1)), "version 9.1")


def test_the_text_of_a_symbolic_size_is_never_evaluated(home, export):
    def plant(program):
        size = program["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0]
        size["as_expr"]["expr_str"] = f"open({str(home / 'ran')!r}, 'w')"

    module = mlp(4, 3)
    assert_same(export(edited(stored(module, home, (2, 4), dynamic=({0: DYNAMIC},)), plant)), module)
    assert not (home / "ran").exists()


def test_the_written_spec_gives_the_same_bytes(home, export):
    path = stored(lively(Stepped()), home, (3, 4), (2, 3, 5), (2, 3, 5))
    exporter.inspect(path, write_spec=home / "spec.yaml")
    assert export(path, spec=home / "spec.yaml").sha256 == export(path).sha256


@pytest.fixture(scope="module")
def attention_file(tmp_path_factory):
    module = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True).eval()
    return stored(module, tmp_path_factory.mktemp("valid"), (2, 3, 4), dynamic=({0: DYNAMIC},))


@settings(max_examples=150)
@given(random=st.randoms(use_true_random=True))
def test_a_damaged_graph_ends_in_an_export_or_a_refusal(attention_file, home, random):
    """The zip's checksums would catch a flipped bit, so this changes one value inside the graph."""

    def damage(program):
        holder, key = program["graph_module"]["graph"], "nodes"
        while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.95:
            holder = holder[key]
            keys = range(len(holder)) if isinstance(holder, list) else holder.keys() - {"metadata"}
            key = random.choice(sorted(keys))
        holder[key] = random.choice([None, -1, 0, 3, 1 << 40, 0.5, "x", [], [1 << 40, -1], {}])

    path = edited(shutil.copy(attention_file, home / "model.pt2"), damage)
    try:
        result = exporter.export(path, home / "m.onnx")
    except exporter.ExportError as error:
        assert "rejects the built model" not in str(error)
    else:
        assert exporter.verify(result.manifest_path, checkpoint=path)["source_checked"]


class Best(nn.Module):
    def forward(self, x):
        return x.topk(3).values


def test_a_size_that_is_no_integer(home, refused):
    source = stored(Best(), home, (2, 4))
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(home / "bad.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"arg": {"as_int": 3}', b'"arg": {"as_int": 0.5}'))
    refused(home / "bad.pt2", "the k of `top_k` cannot be 0.5")
