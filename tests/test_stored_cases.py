"""Checkpoints of libraries that are too old or too heavy to install, with those libraries' own answers."""

import contextlib

import pytest

from exporter.cli.main import main
from tests.support import CASES, Model, assert_close, case

NAMES = sorted(path.name for path in CASES.iterdir())
EXPORTED = [name for name in NAMES if "refuse" not in name]


def run(name, *arguments):
    with contextlib.chdir(CASES / name):
        return main(list(map(str, arguments)))


def accepting(described):
    """The flag for a case whose reading rests on an assumption that happens to be right."""
    return ["--guess"] if described.get("assumes") else []


@pytest.mark.parametrize("name", EXPORTED)
def test_export_gives_the_librarys_answers(name, tmp_path, capsys):
    checkpoint, described, answers = case(name)
    export = ["--checkpoint", checkpoint, "--output", tmp_path / "m.onnx", *described["args"]]
    if described.get("assumes"):
        assert run(name, *export) == 2
        assert "--guess" in capsys.readouterr().err
    assert run(name, *export, *accepting(described)) == 0
    model = Model(tmp_path / "m.onnx")
    is_recurrent = described["recurrent"]
    results = model.step(
        {key: answers[key] if is_recurrent else answers[key][None] for key in described["inputs"]}
    )
    for key in described["outputs"]:
        assert results[key].dtype == answers[key].dtype
        assert_close(results[key] if is_recurrent else results[key][0], answers[key])


@pytest.mark.parametrize("name", EXPORTED)
def test_written_spec_gives_the_same_bytes(name, tmp_path):
    checkpoint, described, _ = case(name)
    flags = dict(zip(described["args"][::2], described["args"][1::2], strict=True))
    reading = [
        part
        for flag in ("--policy", "--spec", "--activation")
        if flag in flags
        for part in (flag, flags[flag])
    ]
    assert run(name, "inspect", checkpoint, "--write-spec", tmp_path / "spec.yaml", *reading) == 0
    export = ["--checkpoint", checkpoint, *described["args"], *accepting(described), "--output"]
    assert run(name, *export, tmp_path / "a.onnx") == 0
    assert run(name, *export, tmp_path / "b.onnx", "--spec", tmp_path / "spec.yaml") == 0
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_keras_2_lambda_is_refused(refused):
    refused(case("keras-2-refuse-python-function")[0], "Lambda", "Python code")
