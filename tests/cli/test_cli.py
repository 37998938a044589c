import json
import re

import onnx
import pytest

import exporter
from exporter.cli.main import main
from exporter.options import DECLARED, flag
from tests.support import Model, case, command, rows
from tests.torch_models import mlp, saved


@pytest.fixture
def cli(home, capsys, monkeypatch):
    monkeypatch.chdir(home)
    saved(mlp(5, 8, 8, 3), home)

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


EXPORT = "--checkpoint model.pt --output out/deep/m.onnx"


def test_summary_says_what_was_exported_checked_and_assumed(cli):
    status, out, err = cli(EXPORT)
    assert status == 0
    assert re.match(
        r"exported out.deep.m.onnx \([\d,]+ bytes\): obs\[5\] -> 2 x 8 relu -> logits\[3\]\n", out
    )
    assert "checked against the weights only: max error" in out
    assert err == (
        "warning: assumed relu, as model.pt records no activation "
        "(--activation sets it), and guessed a plain "
        "chain that ends linear, with no skip, scale or clip. "
        "Prove it with --model FILE.py:EXPRESSION, or with --expect.\n"
    )


def test_json_and_quiet(cli, home):
    assert json.loads(cli(f"{EXPORT} --json")[1]) == json.loads((home / "out/deep/m.json").read_text())
    status, out, err = cli(f"{EXPORT} --quiet --activation relu")
    assert (status, out, err.count("\n")) == (0, "", 1)
    assert err.startswith("warning: guessed a plain chain")


def test_rename_batch_size_and_metadata(cli, home):
    assert (
        cli(f"{EXPORT} --rename obs=logits --rename logits=gemm_0 --batch-size 3 --metadata joints=a,b=c")[0]
        == 0
    )
    model = Model(home / "out/deep/m.onnx")
    assert (model.inputs, model.outputs) == ({"logits": [3, 5]}, {"gemm_0": [3, 3]})
    assert model({"logits": rows(3, 5)}).shape == (3, 3)
    assert (
        {x.key: x.value for x in onnx.load(model.path).metadata_props}
        == model.manifest["metadata"]
        == {"joints": "a,b=c"}
    )


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--activation rleu", "Did you mean 'relu'"),
        ("--activation relu,relu,relu,relu", "2 hidden layers"),
        ("--opset 10", "11 to 23"),
        ("--opset x", "--opset"),
        ("--outputs action", "no action space"),
        ("--outputs value", "no critic"),
        ("--rename obs", "OLD=NEW"),
        ("--rename ob=x", "Did you mean 'obs'"),
        ("--rename obs=logits", "both be named"),
        ("--batch-size 0", "at least 1"),
        ("--precision fp8", "'fp16'"),
        ("--target unreal", "'isaac'"),
        ("--step 3", "not a run"),
        ("--policy a", "no policies"),
        ("--normalizer model.pt", "Stable-Baselines3"),
        ("--config none.yaml", "does not exist"),
        ("--config c --no-config", "together"),
        ("--strict", "--require recorded is not met"),
        ("--frobnicate", "--help"),
        ("--output m.json", ".onnx"),
        ("--output model.pt/m.onnx", "cannot write"),
    ],
)
def test_a_bad_call_gets_one_message_and_writes_nothing(flags, word, cli, home):
    status, out, err = cli(f"{EXPORT} {flags}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert word in err
    assert [path.name for path in home.iterdir()] == ["model.pt"]


def test_an_unknown_keyword_is_refused(home, refused):
    refused(saved(mlp(5, 3), home), "Did you mean 'opset'", opsets=12)


def test_an_unknown_command_is_named_as_one(cli):
    status, _, err = cli("inspcet model.pt")
    assert status == 2
    assert "there is no command 'inspcet'. Did you mean 'inspect'?" in err


def test_help_and_version():
    assert command("--version").stdout == f"ckpt2onnx {exporter.__version__}\n"
    assert "--model model.py" in command("--help").stdout.partition("examples:")[2]


@pytest.mark.parametrize("name", ["export", "batch"])
def test_help_lists_every_flag_with_the_main_ones_first(name, cli):
    status, out, _ = cli(f"{name} --help")
    listed = re.findall(r"^  (--[\w-]+)", out, re.MULTILINE)
    assert status == 0
    assert set(listed) >= {flag(key) for key, option in DECLARED.items() if option.group != "python"}
    assert "--model" in listed[:3]


def test_inspect_shows_layers_decisions_and_what_is_left_out(cli):
    status, out, _ = cli(f"inspect {case('rslrl-v3-lstm')[0]}")
    assert status == 0
    assert re.search(r"lstm +model_state_dict/memory_a/rnn +\[6\] +\[12\] +960", out)
    assert re.search(r"activation after .*actor/0 +found_config +elu", out)
    assert "model_state_dict/std" in out
    found = json.loads(cli("inspect model.pt --json")[1])
    assert (found["format"], found["parameters"], found["problem"]) == ("torch", 147, None)


def test_inspect_lists_the_tensors_of_what_cannot_be_exported(cli, home):
    saved({"a": mlp(5, 3).state_dict(), "b": mlp(5, 3).state_dict()}, home, "two.pt")
    status, out, _ = cli("inspect two.pt")
    assert status == 0
    assert all(text in out for text in ("models: a, b", "b/0/weight", "--weights"))
    assert "policies: hunter, prey" in cli(f"inspect {case('rllib-new-multi-agent-algo')[0]}")[1]
    assert cli("inspect model.pt --write-spec model.pt")[0] == 2
