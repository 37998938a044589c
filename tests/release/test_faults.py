"""Whatever goes wrong, the model is the old one or the new one, whole."""

import os
import shutil
import subprocess
import sys

import pytest

import exporter
from tests.plain_weights import mlp, saved
from tests.release.support import contents
from tests.support import CARTPOLE, Model, command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and limits are Linux's")

# Runs the command, but sends itself a signal just before the nth call of a function.
STOPPED = """
import importlib, os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may ignore it
name, place, nth = sys.argv.pop(1), sys.argv.pop(1), int(sys.argv.pop(1))
module, function = place.split(":")
module, calls = importlib.import_module(module), []
real = getattr(module, function)
def stop(*arguments, **keywords):
    calls.append(1)
    if len(calls) == nth:
        signal.raise_signal(getattr(signal, name))
    return real(*arguments, **keywords)
setattr(module, function, stop)
from exporter.__main__ import run
run()
"""
STAGES = [
    ("exporter.builder.writing:_bytes_of", 2),
    ("exporter.making:check", 1),
    ("os:fsync", 2),
    *(("os:replace", nth) for nth in (1, 2, 3)),
]


@pytest.fixture
def replacing(home, tmp_path):
    """An export in place, and the arguments that would replace it with another."""
    exporter.export(
        saved(mlp(5, 8, 3, seed=1), home, "old.safetensors"), tmp_path / "out/m.onnx", external_data=True
    )
    return [
        "--checkpoint",
        saved(mlp(5, 8, 3, seed=2), home, "new.safetensors"),
        "--output",
        tmp_path / "out/m.onnx",
        "--external-data",
    ]


@pytest.mark.parametrize(("place", "nth"), STAGES)
def test_sigkill_at_each_stage(place, nth, replacing, tmp_path):
    out = tmp_path / "out"
    old = (out / "m.onnx").read_bytes()
    assert command("SIGKILL", place, nth, *replacing, python=[sys.executable, "-c", STOPPED]).returncode == -9
    survivor, is_between = Model(out / "m.onnx").path.read_bytes(), (place, nth) == ("os:replace", 3)
    assert command("verify", out / "m.json").returncode == is_between
    exporter.export(replacing[1], out / "m.onnx", external_data=True)
    assert survivor == ((out / "m.onnx").read_bytes() if is_between else old)
    assert len(contents(out)) == 3


@pytest.mark.parametrize(
    ("name", "place", "nth"), [("SIGINT", *STAGES[1]), ("SIGINT", *STAGES[-1]), ("SIGTERM", *STAGES[-2])]
)
def test_ctrl_c_leaves_the_earlier_export_and_no_litter(name, place, nth, replacing, tmp_path):
    before = contents(tmp_path / "out")
    assert command(name, place, nth, *replacing, python=[sys.executable, "-c", STOPPED]).returncode == 130
    assert contents(tmp_path / "out") == before


def test_data_is_synced_before_it_is_renamed_in_order(replacing, monkeypatch):
    events, fsync, rename = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (events.append(("sync", os.fstat(fd).st_ino)), fsync(fd)))
    monkeypatch.setattr(
        os, "replace", lambda a, b: (events.append((b.suffix, a.stat().st_ino)), rename(a, b))
    )
    exporter.export(replacing[1], replacing[3], external_data=True)
    renames = [event for event in events if event[0] != "sync"]
    assert [suffix for suffix, _ in renames] == [".data", ".onnx", ".json"]
    assert all(("sync", inode) in events[: events.index(renames[0])] for _, inode in renames)


def test_a_full_disk(replacing, tmp_path, monkeypatch):
    before, real = contents(tmp_path / "out"), exporter.pipeline._put
    monkeypatch.setattr(
        exporter.pipeline, "_put", lambda path, content: real(type(path)("/dev/full"), content)
    )
    with pytest.raises(exporter.RefusedError, match=r"No space left.*Free some space"):
        exporter.export(replacing[1], replacing[3])
    assert contents(tmp_path / "out") == before
    done = command(
        *replacing, python=["bash", "-c", 'ulimit -f 16; exec "$@"', "-", sys.executable, "-m", "exporter"]
    )
    assert (done.returncode, contents(tmp_path / "out")) == (2, before)


def test_a_read_only_folder(replacing, tmp_path):
    before = contents(tmp_path / "out")
    (tmp_path / "out").chmod(0o555)
    as_user = (
        ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    )  # root ignores modes
    done = command(*replacing, python=[*as_user, sys.executable, "-m", "exporter"])
    (tmp_path / "out").chmod(0o755)
    assert (done.returncode, "Permission denied" in done.stderr) == (2, True)
    assert contents(tmp_path / "out") == before


def test_exports_racing_to_one_output(home, tmp_path):
    code = (
        "import exporter, sys\nfor _ in range(25): "
        "exporter.export(sys.argv[1], sys.argv[2], activation='relu', external_data=True, checksums=True)"
    )
    racers = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                code,
                saved(mlp(5, 8, 3, seed=i), home, f"{i}.safetensors"),
                tmp_path / "out/m.onnx",
            ]
        )
        for i in range(3)
    ]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert exporter.verify(tmp_path / "out/m.json")
    assert len(contents(tmp_path / "out")) == 4


def test_inputs_and_other_peoples_json_are_never_overwritten(home):
    (home / "config.json").write_text("{}")
    copy = shutil.copytree(CARTPOLE, home / "ckpt")
    for source, output, word in (
        (saved(mlp(5, 3), home), "config.onnx", "nothing shows that ckpt2onnx wrote it"),
        (saved(mlp(5, 3), home, "m.onnx"), "m.onnx", "overwrite an input"),
        (copy, "ckpt/m.onnx", "inside the checkpoint"),
    ):
        before = contents(home)
        with pytest.raises(exporter.RefusedError, match=word):
            exporter.export(source, home / output)
        assert contents(home) == before
