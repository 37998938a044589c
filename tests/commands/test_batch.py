import json
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import exporter
from exporter.commands import batch, batch_skipping
from tests.release.support import contents, edit, flip
from tests.support import CARTPOLE, ROOT, Model, assert_close, case, command, rows
from tests.torch_models import answer, assert_same, mlp, saved


@pytest.fixture
def sources(home):
    for index, folder in enumerate(["a", "b"]):
        (home / folder).mkdir()
        saved(mlp(5, 8, 3, seed=index), home / folder)
    (home / "bad.pt").write_bytes(b"")
    return [home / "a/model.pt", home / "b/model.pt", home / "bad.pt"]


def statuses(folder):
    return {row["name"]: row["status"] for row in json.loads((folder / "index.json").read_text())["exports"]}


def test_one_bad_checkpoint_stops_no_other(sources, tmp_path):
    done = command("batch", *sources, "--output-dir", tmp_path / "out", "--jobs", 2, "--activation", "relu")
    assert (done.returncode, done.stderr.count("error:")) == (2, 1)
    assert statuses(tmp_path / "out") == {"a-model": "exported", "b-model": "exported", "bad": "failed"}
    model = Model(tmp_path / "out/b-model/model.onnx")
    assert_same(model, mlp(5, 8, 3, seed=1))
    assert model.sha256 in (tmp_path / "out/index.json").read_text()


def test_names_never_collide(home, tmp_path):
    paths = [saved(mlp(5, 3), home, name) for name in ("m.pt", "m.pth", "m-pt.pt", "n.pt")]
    assert len(exporter.export_many(paths, tmp_path / "out")) == len(list(tmp_path.rglob("model.onnx"))) == 4


def test_every_step_and_every_policy(tmp_path):
    results = exporter.export_many(
        {"walk": case("brax-ppo-run-folder")[0], "hunt": case("rllib-new-multi-agent-algo")[0]}, tmp_path
    )
    assert list(results) == ["hunt/hunter", "hunt/prey", "walk/163840", "walk/81920"]
    assert all(result.model_path == tmp_path / name / "model.onnx" for name, result in results.items())


@pytest.mark.parametrize(
    "change",
    [
        lambda source, out, patch: saved(mlp(5, 8, 3, seed=9), source.parent) and {},
        lambda source, out, patch: (source.parent / "config.yaml").write_text("activation: tanh") and {},
        lambda source, out, patch: (out / "model/model.onnx").unlink() or {},
        lambda source, out, patch: patch.setattr(batch_skipping, "__version__", "99") or {},
        lambda source, out, patch: {"opset": 13},
    ],
)
def test_a_rerun_skips_only_what_would_be_the_same(change, sources, tmp_path, monkeypatch):
    out, options = tmp_path / "out", {"metadata": {"a": "b"}, "outputs": "logits"}
    first = exporter.export_many(sources[:1], out, **options)
    assert exporter.export_many(sources[:1], out, **options) == first
    assert statuses(out) == {"model": "skipped"}
    exporter.export_many(sources[:1], out, **options, **change(sources[0], out, monkeypatch))
    assert statuses(out) == {"model": "exported"}


def test_a_worker_that_dies_stops_no_other(home, tmp_path):
    (home / "killer.py").write_text(
        "import os\ndef load(path):\n    if 'm2' in os.path.basename(path): os._exit(9)\n    return lambda "
        "x: x\n"
    )
    for index in range(6):
        np.savez(home / f"m{index}.npz", **{"fc/kernel": np.eye(3)})
    done = command(
        "batch",
        *sorted(home.glob("*.npz")),
        "--output-dir",
        tmp_path / "out",
        "--jobs",
        2,
        "--reference",
        "killer:load",
        cwd=home,
    )
    assert (done.returncode, "worker died" in done.stderr) == (2, True)
    assert statuses(tmp_path / "out") == {
        f"m{index}": "failed" if index == 2 else "exported" for index in range(6)
    }


def test_on_a_dask_cluster(sources, tmp_path):
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**settings, local_directory=os.fspath(tmp_path)) as cluster, Client(cluster) as client:
        results = exporter.export_many(sources, tmp_path / "out", executor=client.get_executor(pure=False))
    assert isinstance(results["bad"], exporter.RefusedError)
    assert_same(Model(results["a-model"]), mlp(5, 8, 3, seed=0))


def test_somebody_elses_index_is_kept(sources, home):
    (home / "index.json").write_text("{}")
    with pytest.raises(exporter.RefusedError, match="--force"):
        exporter.export_many(sources, home)
    with pytest.raises(exporter.RefusedError, match="overwrite an input"):
        exporter.export_many(sources, home, config=home / "index.json", force=True)


def test_the_index_of_every_release_still_opens(home):
    (home / "bad.pt").touch()
    indexes = sorted(ROOT.glob("tests/data/releases/*/batch/index.json"))
    assert indexes
    for index in indexes:
        out = shutil.copytree(index.parent, home / index.parent.parent.name)
        exporter.export_many([CARTPOLE, home / "bad.pt"], out)
        old, new = (json.loads(path.read_text())["exports"] for path in (index, out / "index.json"))
        assert [row.keys() - {"source_id"} for row in new] == [row.keys() - {"source_id"} for row in old]
        assert (new[0], new[1]["source_sha256"]) == (old[0], old[1]["source_sha256"])


def test_an_unforeseen_error_in_this_process_stops_no_other(sources, tmp_path, monkeypatch):
    real = batch.export_one
    monkeypatch.setattr(batch, "export_one", lambda job: 1 / 0 if job.name == "a-model" else real(job))
    assert "ZeroDivisionError" in str(exporter.export_many(sources[:2], tmp_path / "out")["a-model"])
    assert statuses(tmp_path / "out") == {"a-model": "failed", "b-model": "exported"}


def rows_of(folder):
    return {row["name"]: row for row in json.loads((folder / "index.json").read_text())["exports"]}


def test_another_source_of_the_same_name_does_not_take_its_folder(sources, tmp_path):
    out = tmp_path / "out"
    exporter.export_many(sources[:1], out)
    before = contents(out)
    for _ in range(2):  # the first refusal must not hand the folder over
        assert "--force" in str(exporter.export_many(sources[1:2], out)["model"])
        assert contents(out) == before
    assert_same(Model(exporter.export_many(sources[1:2], out, force=True)["model"]), mlp(5, 8, 3, seed=1))


def test_a_source_that_moved_is_skipped_and_owns_its_folder_again(sources, home, tmp_path):
    out = tmp_path / "out"
    exporter.export_many(sources[:1], out)
    moved = (home / "a").rename(home / "c")
    exporter.export_many(moved / "model.pt", out)
    assert statuses(out) == {"model": "skipped"}
    exporter.export_many(saved(mlp(5, 8, 3, seed=4), moved), out)
    assert statuses(out) == {"model": "exported"}


def test_the_index_keeps_the_rows_of_earlier_batches_while_they_are_true(sources, tmp_path, monkeypatch):
    out = tmp_path / "out"
    exporter.export_many({"one": sources[0], "gone": sources[0], "bad": sources[2]}, out)
    earlier = rows_of(out)
    shutil.rmtree(out / "gone")
    (out / "index.json").chmod(0o600)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "export_one", lambda job: signal.default_int_handler(signal.SIGINT, None))
        exporter.export_many({"two": sources[1]}, out)
    assert not (out / "index.json").exists()
    exporter.export_many({"two": sources[1]}, out)
    assert statuses(out) == {"bad": "failed", "one": "exported", "two": "exported"}
    assert rows_of(out)["one"] == earlier["one"]
    assert sorted(path.name for path in out.iterdir()) == ["index.json", "one", "two"]
    assert (out / "index.json").stat().st_mode & 0o777 == 0o600


def test_an_edited_index_or_model_is_kept_until_forced(sources, tmp_path):
    out = tmp_path / "out"
    exporter.export_many(sources[:1], out)
    flip(out / "model/model.onnx")
    assert "--force" in str(exporter.export_many(sources[:1], out)["model"])
    edit(out / "index.json", lambda data: data["exports"][0].update(note="mine"))
    with pytest.raises(exporter.RefusedError, match=r"index\.json.*--force"):
        exporter.export_many(sources[:1], out)
    assert exporter.verify(exporter.export_many(sources[:1], out, force=True)["model"].manifest_path)


@pytest.mark.parametrize("option", ["config", "spec", "normalizer", "expect"])
def test_the_index_holds_no_folder(option, sources, tmp_path):
    missing = tmp_path / "a secret place" / "file.yaml"
    exporter.export_many(case("rslrl-v3-lstm")[0], tmp_path / "out", **{option: missing})
    text = (tmp_path / "out/index.json").read_text()
    assert "error" in text and "secret" not in text and tmp_path.name not in text


CODE = """
import pathlib, torch

class Net(torch.nn.Sequential):
    def forward(self, obs):
        return self.scale * super().forward(obs)

def build(path):
    net = Net(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    net.scale = float(pathlib.Path(path).read_text())
    return net
"""


def test_with_model_only_an_equal_trace_is_skipped(sources, home, tmp_path):
    (home / "net.py").write_text(CODE)
    out, setting, x = tmp_path / "out", home / "secret.txt", rows(4, 5)
    code = f"{home / 'net.py'}:build({str(setting)!r})"
    exporter.export_many(sources[:1], out, model=code)
    assert "secret" not in rows_of(out)["model"]["error"]
    for scale, status in ((2, "exported"), (2, "skipped"), (3, "exported")):
        setting.write_text(str(scale))
        model = Model(exporter.export_many(sources[:1], out, model=code)["model"])
        assert statuses(out) == {"model": status}
        assert_close(model(x), scale * answer(mlp(5, 8, 3, seed=0), x))
    assert "secret" not in json.dumps(model.manifest)


def test_a_guess_is_not_skipped_once_it_would_be_refused(home, tmp_path):
    layers = {name: torch.nn.Linear(4, 4) for name in ("hidden", "out")}
    source, out = saved(torch.nn.ModuleDict(layers), home), tmp_path / "out"
    assert exporter.export_many(source, out)["model"].manifest["evidence"] == "guessed"
    (home / "net.py").write_text(
        "from torch import nn\nclass Net(nn.Module):\n  def __init__(self):\n    super().__init__()\n"
        "    self.hidden = nn.Linear(4, 4)\n    self.out = nn.Linear(4, 4)\n"
        "  def forward(self, x):\n    return self.out(self.hidden(x).relu()).tanh()\n"
    )
    done = command("batch", source, "--output-dir", out, "--jobs", 1)
    assert (done.returncode, done.stderr.splitlines()[-1].split()[0]) == (2, "ckpt2onnx")
    error = rows_of(out)["model"]["error"]
    assert "net.py" in error and "ckpt2onnx " not in error and tmp_path.name not in error


def test_the_index_holds_nothing_of_what_the_users_code_raised(sources, home, tmp_path):
    (home / "net.py").write_text("def build(url):\n    raise ValueError('denied ' + url.split('=')[1])")
    done = exporter.export_many(sources[:1], tmp_path / "out", model=f"{home}/net.py:build('x?t=SECRET')")
    assert "denied SECRET" in str(done["model"])
    error = rows_of(tmp_path / "out")["model"]["error"]
    assert "ValueError at net.py, line 2" in error and "SECRET" not in error


def retrain(source, seed=7):
    return saved(mlp(5, 8, 3, seed=seed), source.parent)


def test_a_failed_retry_keeps_the_row_of_the_model_that_stays(sources, tmp_path):
    out = tmp_path / "out"
    exporter.export_many(sources[:1], out)
    good = rows_of(out)["model"]
    sources[0].write_bytes(b"")
    exporter.export_many(sources[:1], out)
    row = rows_of(out)["model"]
    assert "empty" in row.pop("error") and row == good
    exporter.export_many(retrain(sources[0]), out)
    assert rows_of(out)["model"].keys() == good.keys()


def test_an_interrupted_first_batch_owns_what_it_finished(sources, tmp_path, monkeypatch):
    out, real = tmp_path / "out", batch.export_one
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(batch, "export_one", lambda job: real(job) and signal.default_int_handler(2, None))
        exporter.export_many(sources[:1], out)
    other = shutil.copytree(out, tmp_path / "other")
    assert "--force" in str(exporter.export_many(sources[1:2], other)["model"])
    assert_same(Model(exporter.export_many(retrain(sources[0]), out)["model"]), mlp(5, 8, 3, seed=7))


def test_a_folder_that_moved_down_is_still_its_sources(sources, home):
    exporter.export_many(sources[:1], home / "out")
    (home / "deep").mkdir()
    out = (home / "out").rename(home / "deep/out")
    assert "--force" in str(exporter.export_many(sources[1], out)["model"])
    nearer = shutil.copytree(home / "a", home / "deep/a")  # where the index says that the source is
    assert "--force" in str(exporter.export_many(retrain(sources[0]), out)["model"])
    shutil.rmtree(nearer)
    assert_same(Model(exporter.export_many(retrain(sources[0]), out)["model"]), mlp(5, 8, 3, seed=7))


@pytest.mark.parametrize("names", [("a", "link"), ("link", "a")])
def test_a_link_to_a_source_is_that_source(names, sources, home, tmp_path):
    (home / "link").symlink_to("a")
    exporter.export_many(home / names[0] / "model.pt", tmp_path / "out")
    done = exporter.export_many(retrain(home / names[1] / "model.pt"), tmp_path / "out")
    assert_same(Model(done["model"]), mlp(5, 8, 3, seed=7))
