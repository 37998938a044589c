"""Live torch modules, traced."""

import threading

import numpy as np
import pytest
import torch
from torch import distributions, nn

import exporter
from tests.support import assert_close, rows
from tests.torch_models import Custom, answer, lively, mlp, saved

X = rows(7, 5)
T = torch.tensor(X)


def two_layers(function, **more):
    return Custom(function, fc=nn.Linear(5, 8), out=nn.Linear(8, 3), **more)


def assert_traced(model):
    assert (model.manifest["evidence"], model.manifest["warnings"]) == ("model", [])


def test_a_clip_that_usual_inputs_never_reach_is_kept(export):
    module = two_layers(lambda m, x: m.out(m.fc(x.clamp(-50, 50)).relu()))
    assert_traced(model := export(module))
    assert_close(model(100 * X), answer(module, 100 * X), atol=1e-4)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = mlp(7, 8, 1)

    def forward(self, obs, act, scale=1.0):
        parts = list(obs.values()) if isinstance(obs, dict) else [obs]
        return scale * self.q(torch.cat([*parts, act], -1))


def test_several_and_nested_examples(export, refused):
    module, act = Critic(), T[:, :2]
    for examples in ((T, act), {"act": act.numpy(), "obs": X}):
        model = export(module, example_inputs=examples)
        assert list(model.inputs) == ["obs", "act"]
        assert_close(model({"obs": X, "act": act}), module(T, act))
    parts = {"near": T[:, :1], "far": T[:, 1:]}
    model = export(module, example_inputs=(parts, act, 3.0))
    assert_close(model(parts | {"act": act}), module(parts, act, 3.0))
    refused(module, "nothing gives 'act'", example_inputs=T)


def test_the_ports_of_tuples_and_dicts(export):
    module = two_layers(lambda m, x: (y := m.out(m.fc(x).sin()), y.sum(1), torch.randn_like(y), y.argmax(1)))
    assert list(export(module).outputs) == ["logits"]
    results = export(module, outputs="value,output_3").run(X)
    assert_close(results["value"][:, 0], answer(module, X)[1])
    assert (results["output_3"] == answer(module, X)[3].numpy()).all()
    module.function = lambda m, x: {"h": (h := m.fc(x).sin()), "q": m.out(h)}
    assert export(module).outputs == {"h": ["batch", 8], "q": ["batch", 3]}


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda y: distributions.Independent(distributions.Normal(y, 0.5), 1), "mean"),
        (lambda y: distributions.Categorical(logits=y), "logits"),
        (lambda y: distributions.Beta(y.exp(), 2.0), "mean"),
        (lambda y: distributions.Bernoulli(logits=y), "logits"),
    ],
)
def test_a_distribution_stands_for_its_mean_or_logits(make, part, export, monkeypatch):
    module = two_layers(lambda m, x: make(m.out(m.fc(x).sin())))
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)
    assert_close(export(module)(X), getattr(answer(module, X), part))
    assert distributions.Distribution._validate_args


def test_a_list_of_categoricals_is_one_action_with_branches(export):
    def forward(m, x):
        return [distributions.Categorical(logits=y) for y in m.fc(x).split([3, 2], 1)]

    module = Custom(forward, fc=nn.Linear(5, 5))
    branches = answer(module, X)
    assert_close(export(module)(X), torch.cat([each.logits for each in branches], 1))
    assert (export(module, actions="3,2")(X) == np.stack([each.mode for each in branches], 1)).all()


def mixture(y):
    modes = distributions.Normal(y[:, None] * torch.tensor([[1.0], [-1.0]]), 0.1)
    return distributions.MixtureSameFamily(
        distributions.Categorical(logits=y[:, :2]), distributions.Independent(modes, 1)
    )


def exponentiated(y):
    return distributions.TransformedDistribution(distributions.Normal(y, 1.0), distributions.ExpTransform())


class Homemade:
    def __init__(self, y):
        self.y = y

    def log_prob(self, action):
        return -((action - self.y) ** 2)


@pytest.mark.parametrize(
    ("make", "cause"), [(mixture, "modes"), (exponentiated, "no mean"), (Homemade, "no mean")]
)
def test_a_distribution_without_one_action_is_refused_if_it_is_asked_for(make, cause, export, refused):
    refused(two_layers(lambda m, x: (make(y := m.out(m.fc(x))), y.sum(1))), cause, "--method")
    module = two_layers(lambda m, x: (y := m.out(m.fc(x)), make(y)))
    assert_close(export(module)(X), answer(module, X)[0])


def test_the_action_alone_can_be_asked_for(export):
    module = two_layers(lambda m, x: m.out(m.fc(x).sin()))
    model = export(module, actions="discrete", outputs="action")
    assert (model(X) == answer(module, X).argmax(1).numpy()).all()
    assert model.manifest["checks"]["proof"]["outputs"] == ["logits"]


def test_a_sample_that_is_needed_is_refused(refused):
    refused(two_layers(lambda m, x: distributions.Normal(m.out(m.fc(x)), 1.0).rsample()), "random")


def test_the_mean_can_be_chosen_beside_a_sample(export, refused):
    def forward(m, x):
        mean = m.out(m.fc(x))
        sample = distributions.Normal(mean, 1.0).rsample()
        return sample.tanh(), sample.sum(1), mean.tanh()

    module = two_layers(forward)
    refused(module, "--method", "--outputs any of 'output_2'")
    assert_close(export(module, outputs="output_2").run({"obs": X})["output_2"], module(T)[2].detach())


def test_a_stated_activation_is_said_to_have_no_effect(export):
    model = export(two_layers(lambda m, x: m.out(m.fc(x).sin())), activation="relu")
    assert "activation= has no effect" in model.manifest["warnings"][0]


def test_layers_may_be_named_like_an_optimisers_state(export):
    module = Custom(lambda m, x: m.opt(x) * m.trace, opt=nn.Linear(5, 3), trace=nn.Parameter(torch.ones(3)))
    assert_close(export(module)(X), answer(module, X))


class Untidy(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop = nn.Linear(5, 3), nn.Dropout()
        self.body = lambda x: self.drop(self.fc(x))
        self.template, self.lock, self.seen = torch.empty(3, device="meta"), threading.Lock(), []

    def forward(self, x):
        self.distribution = distributions.Normal(self.body(x).sin(), 1.0)
        self.seen.append(len(x))
        return self.distribution.mean


def test_an_untidy_object_is_left_as_it_was(export):
    module = lively(Untidy()).train()
    module(T)
    kept = module.distribution
    assert_traced(model := export(module))
    assert (module.distribution is kept, module.seen, module.training) == (True, [7], True)
    assert_close(model(X), answer(module.eval(), X))


def test_an_averaged_model_and_an_exported_program(export):
    module = two_layers(lambda m, x: m.out(m.fc(x).sin()))
    program = torch.export.export(module, (T[:2],))
    for source in (torch.optim.swa_utils.AveragedModel(module), program, program.module()):
        assert_traced(model := export(source))
        assert_close(model(X), answer(module, X))


def test_a_module_without_a_forward_is_told_its_methods(export, refused):
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor = mlp(5, 8, 3)

        def get_action(self, x):
            return self.actor(x).softmax(-1)

    refused(agent := Agent(), "no forward", "method=", "'get_action' and 'actor'")
    assert_close(export(agent, method="get_action")(X), agent.get_action(T))


def branching(m, x):
    if x.abs().max() > 1e9:
        x = x / 2
    return m.out(m.fc(x).tanh())


def test_a_branch_on_the_data_is_refused_with_its_line_and_no_path(refused):
    refused(two_layers(branching), f" at test_torch_objects.py, line {branching.__code__.co_firstlineno + 1}")


def test_the_example_gives_the_width(export):
    module = Custom(lambda m, x: m.fc(x[:, -2:]), fc=nn.Linear(2, 2))
    assert_close(export(module, example_inputs=X)(X), answer(module, X))


def test_a_submodule_is_traced_without_what_its_holder_adds(export):
    module = Custom(lambda m, x: m.actor(x).tanh(), actor=mlp(5, 8, 3), critic=mlp(5, 8, 1))
    assert_close(export(module, method="actor")(X), answer(module.actor, X))


def test_what_a_trace_cannot_see_fails_the_proof(refused):
    noisy = two_layers(lambda m, x: m.out(m.fc(x).sin()) + np.random.default_rng().random())
    refused(noisy, "random numbers", error=exporter.CheckError)


def test_rows_that_affect_each_other(export):
    module = two_layers(lambda m, x: (y := m.out(m.fc(x))) - y.mean())
    assert_close(export(module)(X), answer(module, X))


def test_a_model_for_one_row_at_a_time(export):
    module = two_layers(lambda m, x: m.out(m.fc(x.view(1, 5)).sin()))
    assert_close(export(module)(X), torch.cat([answer(module, row) for row in X]))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(5, 6, num_layers=2), nn.Linear(6, 3)

    def forward(self, x, hidden=None):
        y, hidden = self.lstm(x.clamp(-40, 40)[None], hidden)
        return self.out(y[0]).sin(), hidden


def test_state_that_is_taken_and_returned(export):
    module, steps, hidden = lively(Recurrent()), rows(4, 3, 5), None
    state = (torch.zeros(2, 7, 6),) * 2
    model = export(module)
    assert model.sha256 == export(module, example_inputs=(T, state)).sha256
    assert list(model.inputs) == ["obs", *(f"state_in_{i}" for i in range(4))]
    for got, x in zip(model.step(steps)["logits"], steps, strict=True):
        wanted, hidden = module(torch.tensor(x), hidden)
        assert_close(got, wanted)


def test_state_without_an_axis_for_the_layers(export):
    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(5, 4)

        def forward(self, x, h):
            y, h = self.gru(x[None], h[None])
            return y[0].sin(), h[0]

    module, steps = lively(Flat()), rows(4, 3, 5)
    assert_close(export(module).step(steps)["logits"], answer(module.gru, steps)[0].sin())


def test_the_input_of_an_embedding_is_whole_numbers(export):
    module = Custom(lambda m, x: m.table(x).sum(1).sin(), table=nn.Embedding(9, 4))
    tokens = np.arange(6).reshape(2, 3)
    assert_close(export(module, input="obs=3")(tokens), answer(module, tokens))


def test_an_exported_program_with_nested_state(export):
    module, steps = lively(Recurrent()), rows(4, 3, 5)
    program = torch.export.export(module, (T, (torch.zeros(2, 7, 6), torch.zeros(2, 7, 6))))
    assert_close(export(program).step(steps)["logits"], export(module).step(steps)["logits"])


def test_state_in_a_buffer(export):
    def forward(m, x):
        m.state[:] = m.cell(x, m.state)
        return m.state.sin()

    module, steps = Custom(forward, cell=nn.GRUCell(5, 4)), rows(4, 1, 5)
    module.register_buffer("state", torch.zeros(1, 4))
    got = export(module).step(steps)["logits"]
    assert_close(got, torch.stack([answer(module, x) for x in steps]))


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_model_of_whole_sequences_keeps_its_state_ports(batch_first, export):
    rnn, steps = nn.LSTM(5, 6, batch_first=batch_first), rows(4, 3, 5, scale=60)
    module = Custom(lambda m, x: m.out(m.rnn(x.clamp(-50, 50))[0]), rnn=rnn, out=nn.Linear(6, 3))
    assert_traced(model := export(module))
    assert model.inputs == {"obs": ["batch", 5], "state_in_0": ["batch", 6], "state_in_1": ["batch", 6]}
    wanted = answer(module, steps.swapaxes(0, 1)).swapaxes(0, 1) if batch_first else answer(module, steps)
    assert_close(model.step(steps)["logits"], wanted)


@pytest.mark.parametrize("given", [{}, {"example_inputs": rows(3, 4, 5)}])
def test_a_live_model_and_its_checkpoint_give_the_same_graph(given, home, export):
    rnn = nn.LSTM(5, 6, batch_first=True)
    module = Custom(lambda m, x: m.out(m.rnn(x)[0]), rnn=rnn, out=nn.Linear(6, 3))
    model = export(module, **given)
    assert model.inputs["obs"] == (["batch", 4, 5] if given else ["batch", 5])
    assert model.sha256 == export(saved(module, home), model=module, **given).sha256


def test_a_model_that_mixes_its_steps_takes_whole_sequences(export):
    rnn, x = nn.GRU(5, 6, batch_first=True), rows(3, 4, 5)
    module = Custom(lambda m, x: m.rnn(x)[0].cumsum(1), rnn=rnn)
    assert_close(export(module)(x), answer(module, x))


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_window_that_is_read_at_its_end(batch_first, export):
    rnn, axis, x = nn.GRU(5, 6, batch_first=batch_first), int(batch_first), rows(3, 4, 5)
    module = Custom(lambda m, x: m.out(m.rnn(x)[0].select(axis, -1)), rnn=rnn, out=nn.Linear(6, 3))
    example = x if batch_first else x.swapaxes(0, 1)
    assert_close(export(module, example_inputs=example)(x), answer(module, example))


def test_a_plain_chain_keeps_the_names_and_shapes_of_its_results(export):
    critic = Custom(lambda m, x: m.out(m.fc(x).tanh()).squeeze(-1), fc=nn.Linear(5, 8), out=nn.Linear(8, 1))
    assert export(critic).outputs == {"logits": ["batch"]}
    assert export(two_layers(lambda m, x: {"q": m.out(m.fc(x).tanh())})).outputs == {"q": ["batch", 3]}


def test_a_list_of_layers_is_a_params_tree(export):
    layers = [{"w": rows(5, 8), "b": rows(8)}, {"w": rows(8, 3), "b": rows(3)}]
    hidden = np.tanh(X @ layers[0]["w"] + layers[0]["b"])
    assert_close(export(layers, activation="tanh")(X), hidden @ layers[1]["w"] + layers[1]["b"])
