"""Batches over long runs, beside other batches, and from shells that do less for us."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import exporter
from exporter.cli.main import main
from exporter.commands import batch
from exporter.options import parse
from tests.release.support import checkpoint


def test_the_work_on_a_runs_folder_does_not_grow_with_its_steps(tmp_path, monkeypatch):
    def counted(real):
        def call(path=".", *rest, **more):
            looks.append((real.__name__, Path(path).name if isinstance(path, str | Path) else ""))
            return real(path, *rest, **more)

        return call

    def cost(steps):
        for step in range(steps):
            checkpoint(tmp_path / f"{steps}/run/model_{step}.pt")
            (tmp_path / f"{steps}/run/model_{step}.yaml").write_text("activation: tanh")
        looks.clear()
        done = exporter.export_many(tmp_path / f"{steps}/run", tmp_path / f"out{steps}/deep")
        assert [each.manifest["source"]["files"][1]["name"] for each in done.values()] == [
            f"model_{step}.yaml" for step in range(steps)
        ]
        of_run = [x for x in looks if x[1] == "run" and x[0] != "stat"]
        return len(of_run), sum(name.startswith("model_0.") for _, name in looks)

    looks = []
    for name in ("listdir", "scandir", "stat"):
        monkeypatch.setattr(os, name, counted(getattr(os, name)))
    assert cost(2) == cost(6)


def test_a_later_batch_sees_the_run_as_it_then_is(home, tmp_path):
    for step in (1, 2):
        checkpoint(home / f"model_{step}.pt")
        assert len(exporter.export_many(home, tmp_path / "out")) == step


def test_a_second_batch_in_a_folder_waits_for_the_first(home, tmp_path):
    source, out, is_waiting = checkpoint(home / "m.st"), tmp_path / "out", threading.Event()
    arguments = (source, out, parse({"opset": 16}), None, None)
    second = threading.Thread(target=batch.run, args=arguments, kwargs={"say": lambda text: is_waiting.set()})

    def overtake(outcome):
        second.start()
        assert is_waiting.wait(60)

    first = batch.run(source, out, parse({"opset": 15}), None, None, overtake)
    second.join()
    [row] = json.loads((out / "index.json").read_text())["exports"]
    assert row["model_sha256"] == json.loads((out / "m/model.json").read_text())["model_sha256"]
    assert row["model_sha256"] != first.index["exports"][0]["model_sha256"]
    assert sorted(path.name for path in out.iterdir()) == ["index.json", "m"]


@pytest.mark.skipif(sys.platform == "win32", reason="closes descriptors before it starts")
@pytest.mark.parametrize("closed", [(1,), (0, 1, 2)])
def test_closed_streams(closed, home, tmp_path):
    flags = ["batch", checkpoint(home / "m.st"), "--output-dir", tmp_path / "out", "--jobs", "1"]
    done = subprocess.run(
        [sys.executable, "-m", "exporter", *flags], preexec_fn=lambda: [os.close(each) for each in closed]
    )
    assert (done.returncode, (tmp_path / "out/m/model.onnx").exists()) == (0, True)


def test_a_pattern_that_the_shell_left_alone(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(home)
    for name in ("a/model.pt", "b/model.pt", "c[1].pt", "c1.pt", "__MACOSX/model.pt"):
        checkpoint(home / name)
    done = exporter.export_many(["*/model.pt", "c[1].pt", "none*.pt"], tmp_path / "out")
    assert list(done) == ["a-model", "b-model", "c[1]", "none*"]
    assert "none*.pt does not exist" in str(done["none*"])
    assert main(["verify", f"{tmp_path}/out/a-*/*.json", "--checkpoint", "a/*.pt"]) == 0
    assert main(["inspect", "*/model.pt"]) == 2
    assert "Name one of them" in capsys.readouterr().err


def test_names_that_differ_only_in_case(home, tmp_path):
    source = checkpoint(home / "m.st")
    with pytest.raises(exporter.RefusedError, match="ignores letter case"):
        exporter.export_many({"best": source, "Best": source}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
