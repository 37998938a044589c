import json
import os
import shutil

import numpy as np
import pytest
from distributed import Client, LocalCluster

import exporter
from exporter.commands import batch, batch_skipping
from tests.support import CARTPOLE, ROOT, Model, case, command
from tests.torch_models import assert_same, mlp, saved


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
        lambda source, out, patch: (out / "model/model.onnx").write_bytes(b"damaged") and {},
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
    with pytest.raises(exporter.RefusedError, match="not ours"):
        exporter.export_many(sources, home)


def test_the_index_of_every_release_still_opens(home):
    (home / "bad.pt").touch()
    indexes = sorted(ROOT.glob("tests/data/releases/*/batch/index.json"))
    assert indexes
    for index in indexes:
        out = shutil.copytree(index.parent, home / index.parent.parent.name)
        exporter.export_many([CARTPOLE, home / "bad.pt"], out)
        old, new = (json.loads(path.read_text())["exports"] for path in (index, out / "index.json"))
        assert [row.keys() for row in new] == [row.keys() for row in old]
        assert new[1] == old[1]


def test_an_unforeseen_error_in_this_process_stops_no_other(sources, tmp_path, monkeypatch):
    real = batch.export_one
    monkeypatch.setattr(batch, "export_one", lambda job: 1 / 0 if job.name == "a-model" else real(job))
    assert "ZeroDivisionError" in str(exporter.export_many(sources[:2], tmp_path / "out")["a-model"])
    assert statuses(tmp_path / "out") == {"a-model": "failed", "b-model": "exported"}
