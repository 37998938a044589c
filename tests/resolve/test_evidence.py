import json
import shutil
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import exporter
from tests.support import CARTPOLE, ROOT, case, rows
from tests.torch_models import Custom, answer, mlp, pickled, recorded, saved

X = rows(16, 5)
RELEASED = ROOT / "tests/data/releases/0.1.0"


def warned(source, output, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", exporter.ExportWarning)
        exporter.export(source, output, **options)
    return [str(x.message) for x in caught if x.category is exporter.ExportWarning]


def test_each_level(home, export):
    module = mlp(5, 8, 3, activation=nn.Tanh)
    path = saved(module, home)
    assert export(path, activation="tanh").manifest["evidence"] == "guessed"
    assert export(pickled(module, home), require="recorded").manifest["evidence"] == "recorded"
    assert export(case("rslrl-v3-lstm")[0]).manifest["evidence"] == "recorded"
    assert export(path, expect=recorded(module, home, X), require="samples").manifest["evidence"] == "samples"
    reference = lambda x: answer(module, x)  # noqa: E731
    assert export(path, reference=reference, require="model").manifest["evidence"] == "model"
    assert exporter.inspect(path)["evidence"] == "guessed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "assumed relu"),
        ({"activation": "elu"}, "ends linear"),
        ({"activation": "elu,tanh"}, "ends in tanh"),
    ],
)
def test_a_guess_draws_one_warning(options, words, home):
    (text,) = warned(saved(mlp(5, 8, 3), home), home / "m.onnx", **options)
    assert all(word in text for word in (words, "no skip, scale or clip", "--model", "--expect"))


def test_a_config_does_not_lift_a_guess(export, refused):
    assert export(CARTPOLE).manifest["evidence"] == "guessed"
    refused(CARTPOLE, "'guessed'", "plain chain", require="recorded")
    assert export(CARTPOLE, expect=CARTPOLE.with_name("samples.npz"), require="samples").assumed == set()


def test_an_assumption_keeps_a_library_guessed(refused):
    refused(case("rslrl-v3-lstm")[0], "'guessed'", "ssumed", no_config=True, guess=True, require="recorded")


def test_a_flag_does_not_overrule_what_a_run_recorded(guess, refused):
    path = case("rslrl-v3-lstm")[0]
    refused(path, "--activation says so, although the config", activation="softplus")
    assert guess(path, activation="softplus").manifest["evidence"] == "guessed"


def test_require_says_what_would_meet_it(home, refused):
    module = mlp(5, 8, 3)
    refused(pickled(module, home), "'recorded'", "--expect", require="samples")
    refused(home / "whole.pt", "'samples'", "--model", expect=recorded(module, home, X), require="model")
    refused(home / "whole.pt", "Choose from 'recorded'", require="guessed")


def test_batch_and_verify_take_require(home):
    module = mlp(5, 8, 3)
    sources = [saved(module, home), pickled(module, home)]
    exporter.export_many(sources, home / "out")
    assert exporter.verify(home / "out/whole/model.json", require="recorded")["evidence"] == "recorded"
    with pytest.raises(exporter.CheckError, match="'guessed'"):
        exporter.verify(home / "out/model/model.json", require="recorded")
    results = exporter.export_many(sources, home / "out", require="recorded")
    assert isinstance(results["model"], exporter.RefusedError)
    assert results["whole"].manifest["evidence"] == "recorded"


def saturated():
    module = nn.Sequential(*mlp(5, 8, 3), nn.Tanh())
    module[2].bias.data = torch.tensor([40.0, -40, 40])
    return module


def linear_range():
    module = mlp(5, 8, 3)
    module[0].bias.data.fill_(3)
    return module


@pytest.mark.parametrize(
    ("module", "x", "activation", "reason"),
    [
        (mlp(5, 8, 1), X[:1], "relu", "only one input"),
        (mlp(5, 8, 30), 0 * X, "relu", "only one input"),
        (mlp(5, 8, 1), X[:4], "relu", "fewer than 8"),
        (saturated(), X, "relu,tanh", "fewer than 8"),
        (linear_range(), X / 10, "relu", "identity as the activation after 0"),
    ],
)
def test_weak_samples_are_no_evidence(module, x, activation, reason, home, export, refused):
    path, samples = saved(module, home), recorded(module, home, x)
    manifest = export(path, expect=samples, activation=activation).manifest
    assert (manifest["evidence"], manifest["checks"]["proof"]["rows"]) == ("guessed", len(x))
    assert reason in manifest["warnings"][0]
    refused(path, "prove nothing", expect=samples, activation=activation, require="recorded")


def test_few_discrete_actions_are_no_evidence_and_many_are(home, export):
    module = nn.ModuleDict({"model": mlp(5, 16, 4), "model_old": mlp(5, 16, 4)})
    x = rows(600, 5, scale=2)
    actions = answer(module.model, x).argmax(1).numpy()
    for count, evidence in ((4, "guessed"), (600, "samples")):
        np.savez(home / "s.npz", obs=x[:count], action=actions[:count])
        model = export(saved(module, home), expect=home / "s.npz", activation="relu", outputs="action")
        assert model.manifest["evidence"] == evidence
    # The best action would be the same if the forward scaled its Q values.
    assert (
        export(home / "model.pt", expect=home / "s.npz", activation="relu").manifest["evidence"] == "guessed"
    )


def test_samples_of_the_policy_do_not_prove_the_critic(home, guess):
    module = Custom(None, actor=mlp(5, 8, 3), critic=mlp(5, 8, 1))
    options = {"expect": recorded(module.actor, home, X), "activation": "relu"}
    assert guess(saved(module, home), **options).manifest["evidence"] == "samples"
    manifest = guess(home / "model.pt", outputs="logits,value", **options).manifest
    assert manifest["evidence"] == "guessed"
    assert "only some outputs" in manifest["warnings"][0]


def test_a_late_mismatch_among_many_rows_is_found_in_little_memory(home, refused):
    module, x = mlp(5, 128, 3), rows(100_000, 5)
    logits = answer(module, x).numpy()
    logits[99_998, 1] += 0.01
    np.savez(home / "s.npz", obs=x, logits=logits)
    tracemalloc.start()
    try:
        refused(saved(module, home), "logits[99998, 1]", error=exporter.CheckError, expect=home / "s.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(x) * 128 * 8 * 1.5  # less than two of its layers for all the rows would take


def test_a_far_miss_blames_the_wiring_and_names_no_activation(home, refused):
    layers = {"fc1": nn.Linear(5, 8), "fc2": nn.Linear(8, 8), "fc3": nn.Linear(8, 3)}
    module = Custom(lambda m, x: m.fc3((h := m.fc1(x).relu()) + m.fc2(h).relu()), **layers)
    samples = recorded(module, home, X)
    error = refused(
        saved(module, home), "skip connection", "--model", error=exporter.CheckError, expect=samples
    )
    assert "activations" not in str(error)


@pytest.mark.parametrize(
    ("name", "evidence"),
    [("cartpole", "guessed"), ("keras-2-norm-layers", "recorded"), ("rslrl-v3-lstm", "recorded")],
)
def test_released_manifests_have_their_evidence_derived(name, evidence):
    assert exporter.verify(RELEASED / f"{name}.json")["evidence"] == evidence


@pytest.mark.parametrize(("count", "evidence"), [(1, "guessed"), (16, "samples")])
def test_derived_evidence_counts_the_samples(count, evidence, home, export):
    module = mlp(5, 8, 3)
    model = export(saved(module, home), expect=recorded(module, home, X[:count]), activation="relu")
    old = {key: value for key, value in model.manifest.items() if key not in ("evidence", "content_sha256")}
    old["decisions"] = [x for x in old["decisions"] if x["code"] != "forward"]
    shutil.copy(model.path, home)
    (home / "model.json").write_text(json.dumps(old))
    assert exporter.verify(home / "model.json")["evidence"] == evidence


@pytest.mark.parametrize("given", [None, "obs=6,4"], ids=["open spec", "fixed spec"])
@pytest.mark.parametrize("is_open", [True, False], ids=["open file", "fixed file"])
def test_a_spec_is_held_against_a_recorded_forward_whichever_leaves_a_size_open(
    given, is_open, home, export, refused
):
    def program(factor, is_open):
        torch.manual_seed(0)
        module = Custom(lambda m, x: m.fc(x) * factor, fc=nn.Linear(4, 3))
        sizes = {0: torch.export.Dim("rows")} | ({1: torch.export.Dim("time", max=9)} if is_open else {})
        shapes = torch.export.ShapesCollection()
        shapes[example := torch.ones(2, 6, 4)] = sizes
        torch.export.save(torch.export.export(module, (example,), dynamic_shapes=shapes), home / "model.pt2")
        return home / "model.pt2"

    exporter.inspect(program(2, True), write_spec=home / "spec.yaml", input=given)
    assert export(program(2, is_open), spec=home / "spec.yaml").manifest["evidence"] == "recorded"
    refused(program(3, is_open), "different answers", spec=home / "spec.yaml")
