"""What names may decide, and what they may not."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from tests.support import case, rows
from tests.torch_models import Custom, assert_same, lively, mlp, pickled, recorded, saved

X = rows(16, 5)


def two_heads(wide, narrow, combine=lambda a, v: v + a - a.mean(1, keepdim=True), **others):
    def forward(m, x):
        x = m.fc(x).relu()
        return combine(getattr(m, wide)(x), getattr(m, narrow)(x))

    return Custom(forward, fc=nn.Linear(5, 8), **{narrow: mlp(8, 6, 1), wide: mlp(8, 6, 3)}, **others)


@pytest.mark.parametrize(
    "names",
    [
        ("A", "V"),
        ("Q", "V"),
        ("out_a", "out_v"),
        ("fcA", "fcV"),
        ("advantages", "values"),
        ("adv_stream", "val_stream"),
        ("q_values", "state_value"),
        ("action_value", "state_value"),
    ],
)
def test_dueling_heads_go_by_many_names(names, home, guess):
    module = two_heads(*names)
    model = guess(saved(module, home))
    assert_same(model, module)
    assert "dueling" in model.assumed


@pytest.mark.parametrize(
    ("wide", "narrow", "file"),
    [
        ("a", "v", "model.pt"),
        ("a_head", "v_head", "model.pt"),
        ("fc_a", "fc_v", "ppo_lander.pt"),
        ("fc_a", "fc_v", "A2C.pt"),
        ("policy", "value", "duel_selfplay.pt"),
    ],
)
def test_a_name_that_actors_use_too_does_not_make_heads_duel(wide, narrow, file, home, guess):
    module = two_heads(wide, narrow, lambda a, v: a)
    assert_same(guess(saved(module, home, file), activation="relu"), module)


def test_a_and_v_duel_in_a_dqn(home, guess):
    module = two_heads("a", "v")
    assert_same(guess(saved(module, home, "ddqn.pt")), module)


def test_unnamed_heads_draw_a_word_and_samples_settle_them(home, guess):
    module = two_heads("left", "right")
    assert (
        "took 'right/2' for a critic" in guess(saved(module, home), activation="relu").manifest["warnings"][0]
    )
    assert_same(guess(home / "model.pt", expect=recorded(module, home, X), require="samples"), module)
    assert_same(guess(saved(module, home, "dueling_dqn.pt")), module)


@pytest.mark.parametrize("combine", [lambda a, v: a, lambda a, v: v + a])
def test_samples_overrule_dueling_names(combine, home, export):
    module = two_heads("a", "v", combine)
    assert_same(export(saved(module, home), expect=recorded(module, home, X), strict=True), module)


def test_a_deviation_shows_that_a_and_v_are_an_actor_and_a_critic(home, guess):
    module = two_heads("a", "v", lambda a, v: a, log_std=nn.Parameter(torch.zeros(3)))
    assert_same(guess(saved(module, home), activation="relu"), module)


@pytest.mark.parametrize("name", ["query", "attention_pool", "gn"])
def test_a_name_binds_a_guess_but_no_graph_and_no_spec(name, home, export, refused):
    first = nn.LayerNorm(5) if name == "gn" else nn.Linear(5, 5)
    module = lively(nn.Sequential(OrderedDict({name: first, "act": nn.Tanh(), "out": nn.Linear(5, 3)})))
    refused(saved(module, home), f"the name '{name}'", "--model")
    assert_same(export(pickled(module, home), require="recorded"), module)
    (home / "spec.yaml").write_text(
        "inputs: {obs: [5]}\nlayers:\n"
        f"  - {{op: {'layer_norm' if name == 'gn' else 'dense'}, weights: {name}, activation: tanh}}\n"
        "  - {op: dense, weights: out}\n"
    )
    assert_same(export(home / "model.pt", spec=home / "spec.yaml"), module)


def test_a_veto_names_the_attention_and_not_its_norm(home, refused):
    state = {f"layer.attention.output.LayerNorm.{name}": torch.ones(5) for name in ("weight", "bias")}
    refused(saved(state | mlp(5, 3).state_dict(), home), "'layer/attention' in")


@pytest.mark.parametrize("name", ["running_mean_std", "scaler", "ob_rms"])
def test_saved_statistics_of_the_input_are_named(name, home, export, refused):
    statistics = {"running_mean": torch.zeros(5), "running_var": torch.ones(5)}
    path = saved({"net": mlp(5, 8, 3).state_dict(), name: statistics}, home)
    refused(path, f"{name}/running_mean", activation="relu")


@pytest.mark.parametrize(
    "beside",
    [
        {"obs_mean": [0.5] * 5, "obs_std": [2.0] * 5},
        {"filter": {"_M": torch.zeros(5), "_S": torch.ones(5)}},
        {"extra": (torch.zeros(5), torch.ones(5))},
    ],
)
def test_two_vectors_of_the_inputs_width_stop_even_a_pickled_chain(beside, home, export, refused):
    module = mlp(5, 8, 3)
    path = saved({"net": module, **beside}, home)
    refused(path, "statistics of its input", "--normalizer none")
    assert_same(export(path, normalizer="none", require="recorded"), module)
    assert_same(export(path, expect=recorded(module, home, X), require="samples"), module)


def test_other_statistics_are_no_assumption(home, export):
    held = {
        "online": mlp(5, 8, 3).state_dict(),
        "other": nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3)).state_dict(),
        "reward_scaler": {"mean": torch.zeros(5)},
    }
    assert export(saved(held, home), weights="online", activation="relu").assumed == set()


def test_weights_does_not_drop_a_trainers_normaliser_unnamed(refused):
    path = case("skrl-v2-separate")[0]
    refused(path, "preprocessor", "without --weights", weights="policy", activation="elu")


def test_a_spec_does_not_drop_saved_statistics_unnamed(home, refused):
    path = saved({"net": mlp(5, 3).state_dict(), "stats": {"mean": {"state": torch.zeros(5)}}}, home)
    (home / "spec.yaml").write_text("inputs: {obs: [5]}\nlayers: [{op: dense, weights: '0'}]")
    refused(path, "'stats/mean/state'", spec=home / "spec.yaml")


def test_the_summary_names_a_layer_only_if_it_is_left_out_whole(home, guess, capsys):
    module = Custom(
        None,
        net=nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU()),
        actor=nn.Linear(8, 3),
        critic=nn.Linear(8, 1),
    )
    guess(saved(module, home), quiet=False)
    lines = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert lines[-2:] == ["left out net/1/num_batches_tracked", "left out critic"]


def test_models_that_do_not_chain_are_named_by_their_keys(home, export, refused):
    module = nn.ModuleDict({"first": mlp(5, 8, 3), "second": mlp(7, 6, 2)})
    refused(saved(module, home), "'first' and 'second'", "--weights")
    assert_same(export(home / "model.pt", weights="second"), module.second)


def test_a_spec_takes_the_keys_as_the_file_spells_them(home, export):
    module = mlp(5, 3)
    state = {f"module.net.module.{key}": value for key, value in module.state_dict().items()}
    state["module.net.module.extra"] = torch.ones(2)
    (home / "spec.yaml").write_text(
        "inputs: {obs: [5]}\nlayers: "
        "[{op: dense, weights: module.net.module.0}]\nunused: [module.net.module.extra]"
    )
    assert_same(export(saved(state, home), spec=home / "spec.yaml"), module)
