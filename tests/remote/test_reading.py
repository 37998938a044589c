"""A checkpoint in object storage gives what it gives on a disk, and no more is fetched than it needs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import exporter
from exporter.system import urls
from tests.environments import runs
from tests.remote.conftest import KEY_ID, SECRET
from tests.support import CARTPOLE, CASES, case, command, rows
from tests.torch_models import answer, mlp, saved


@pytest.fixture
def model(home):
    return saved(mlp(5, 8, 3, activation=nn.Tanh), home)


@pytest.mark.parametrize(
    "name",
    [
        "brax-ppo-run-folder",
        "flax-legacy-checkpoint-folder",
        "orbax-old-aggregated",
        "rlgames-discrete",
        "rllib-new-ppo-box-filter",
        "rslrl-v3-normalized",
        "skrl-v2-separate",
        *(path.name for path in sorted(CASES.glob("mlagents-ppo-*"))[:1]),
    ],
)
def test_a_trainers_files_give_the_same_export(name, s3, home, export):
    path = case(name)[0]
    s3.put(name, CASES / name)
    copy = shutil.copytree(CASES / name, home / name)  # away from the tests' own classes
    remote = export(s3.url(path.relative_to(CASES).as_posix()))
    local = export(copy / path.relative_to(CASES / name))
    assert (remote.sha256, remote.manifest) == (local.sha256, local.manifest)


@pytest.mark.parametrize("name", ["rlgames-discrete", "skrl-v2-separate"])
def test_a_run_whose_checkpoints_lie_one_folder_down(name, s3, export):
    s3.put(name, CASES / name)
    assert export(s3.url(name), strict=True).manifest == export(CASES / name, strict=True).manifest


def test_a_robots_columns_are_named_as_from_a_disk(s3, home, export):
    s3.put("files", runs.write(home, runs.env(), runs.descriptors()))
    remote = export(s3.url("files"))
    assert remote.manifest == export(home).manifest
    assert remote.manifest["metadata"]["joint_names"] == runs.JOINTS


def test_only_the_chosen_step_and_its_settings_are_fetched(s3, model, export, refused):
    for key in ("model_1.pt", "model_2.pt", "model_10.pt", "video.mp4", "metrics.json"):
        s3.put(f"run/ckpt/{key}", model)
    s3.put("run/config.yaml", b"activation: tanh")
    s3.put("other/config.yaml", b"activation: elu")
    assert export(s3.url("run/ckpt")).manifest["source"]["step"] == 10
    assert sorted(s3.asked("GET")) == ["run/ckpt/model_10.pt", "run/config.yaml"]
    assert export(s3.url("run/ckpt/"), step=2).manifest["source"]["files"][0]["name"] == "model_2.pt"
    refused(s3.url("run/ckpt"), "no finished step 3", step=3)


@pytest.mark.parametrize("inner", ["nn", "checkpoints"])
def test_a_run_whose_steps_are_one_folder_down(inner, s3, model, tmp_path, export):
    (tmp_path / "run" / inner).mkdir(parents=True)
    for step in (1, 2):
        shutil.copy(model, tmp_path / f"run/{inner}/model_{step}.pt")
    (tmp_path / "run/config.yaml").write_text("activation: tanh")
    url = s3.put("run", tmp_path / "run")
    assert export(url).manifest == export(tmp_path / "run").manifest
    assert sorted(s3.asked("GET")) == sorted(["run/config.yaml", f"run/{inner}/model_2.pt"])
    done = exporter.export_many(url, s3.url("out"))
    assert exporter.verify(done["run/1"].manifest_path, checkpoint=url)["also_checked"]


def test_an_unfinished_step_and_folder_markers_are_passed_over(s3, export):
    s3.put("run/5", CARTPOLE)
    s3.put("run/6", CARTPOLE)
    s3.put("run/6/_CHECKPOINT_METADATA", b'{"commit_timestamp_nsecs": null}')
    s3.put("run/config.json", CARTPOLE.parent / "config.json")
    for marker in ("run/", "run/5/", "run/5/d/", "run/5/empty/"):
        s3.put(marker, b"")
    remote, local = export(s3.url("run")), export(CARTPOLE)
    assert remote.sha256 == local.sha256
    assert len(remote.manifest["source"]["files"]) == len(local.manifest["source"]["files"])
    assert [key for key in s3.asked("GET") if key.startswith("run/6")] == ["run/6/_CHECKPOINT_METADATA"]


def test_a_zoo_run_finds_its_statistics(s3, home, export):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("CartPole-v1"))
    env.obs_rms.mean += 1
    PPO("MlpPolicy", env, policy_kwargs={"net_arch": [4]}).save(home / "CartPole-v1.zip")
    (home / "CartPole-v1").mkdir()
    (home / "CartPole-v1/config.yml").write_text("normalize: true")
    env.save(home / "CartPole-v1/vecnormalize.pkl")
    remote = export(s3.put("zoo", home) + "/CartPole-v1.zip")
    assert remote.manifest == export(home / "CartPole-v1.zip").manifest
    s3.fault = lambda method, key: "deny" if key.startswith("?") else None
    assert export(s3.url("zoo/CartPole-v1.zip")).manifest == remote.manifest


def test_statistics_under_any_name_come_with_a_zip(s3, home, export, refused):
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    SAC("MlpPolicy", env, buffer_size=50, policy_kwargs={"net_arch": [4]}).learn(20).save(home / "agent.zip")
    env.save(home / "stats_v2.pkl")
    remote = export(s3.put("run", home) + "/agent.zip")
    assert remote.sha256 == export(home / "agent.zip", normalizer=home / "stats_v2.pkl").sha256
    env.reset()
    env.obs_rms.mean += 0.1
    env.save(home / "stats_v2.pkl")
    refused(s3.put("later", home) + "/agent.zip", "stats_v2.pkl", "--normalizer")


def test_shards_are_fetched_with_their_index(s3, home, model, export):
    weights = torch.load(model)
    shard_of = {name: f"model-0000{1 + name.startswith('2')}-of-00002.safetensors" for name in weights}
    for shard in set(shard_of.values()):
        save_file({name: x for name, x in weights.items() if shard_of[name] == shard}, home / shard)
    (home / "model.safetensors.index.json").write_text(str({"weight_map": shard_of}).replace("'", '"'))
    url = s3.put("m", home)
    assert export(url).sha256 == export(f"{url}/model.safetensors.index.json").sha256 == export(model).sha256
    assert "m/model.pt" not in s3.asked("GET")


def test_every_file_that_an_option_names_may_be_a_url(s3, home, model, export):
    x = rows(32, 5)
    np.savez(home / "io.npz", obs=x, logits=np.asarray(answer(mlp(5, 8, 3, activation=nn.Tanh), x)))
    wanted = export(model, activation="tanh").sha256
    assert export(model, config=s3.put("c.yaml", b"activation: tanh")).sha256 == wanted
    assert export(model, expect=Path(s3.put("my runs/é #1.npz", home / "io.npz"))).sha256 == wanted
    exporter.inspect(s3.put("m.pt", model), activation="tanh", write_spec=s3.url("spec.yaml"))
    assert export(model, spec=s3.url("spec.yaml")).sha256 == wanted


def test_the_mlagents_export_that_is_read_is_that_of_the_checkpoints_step(s3, home, export):
    shutil.copytree(case("mlagents-ppo-sensors")[0], run := home / "run")
    model = onnx.load(exporter.export(run, home / "ours.onnx").model_path)
    model.producer_name = "pytorch"
    for step in (999, 1234, 5000):  # the others are left from an earlier start, and have later dates
        shutil.copy(run / "Walker/checkpoint.pt", run / f"Walker/Walker-{step}.pt")
        onnx.save(model, run / f"Walker/Walker-{step}.onnx")
    local, remote = export(run), export(s3.put("run", run))
    assert local.manifest == remote.manifest
    assert "Walker-1234.onnx" in [file["name"] for file in local.manifest["source"]["files"]]
    assert [key for key in s3.asked("GET") if key.endswith(".onnx")] == ["run/Walker/Walker-1234.onnx"]


@pytest.mark.parametrize("option", ["model", "reference"])
def test_code_is_never_taken_from_storage(option, s3, model, refused):
    refused(model, "takes a local file", **{option: s3.url("model.py:make")})
    assert not s3.requests
    refused(model, "no_such_code.py does not exist", **{option: "no_such_code.py:make"})


def test_load_into_takes_a_url(s3, model):
    target = exporter.load_into(mlp(5, 8, 3, seed=1), s3.put("m.pt", model))
    assert torch.equal(target[0].weight, torch.load(model)["0.weight"])


def test_a_long_transfer_shows_progress_and_arrives_whole(s3, home):
    path, shown = saved(mlp(8, 1600, 1600, 2), home), []
    with urls.shown_by(lambda: contextlib.nullcontext(shown.append)):
        exported = exporter.export(s3.put("big.pt", path), s3.url("big.onnx"))
    assert {"downloading: 8 of 10 MB", "uploading big.onnx: 10 of 10 MB"} <= set(shown)
    assert s3.get("big.onnx") == exporter.export(path, home / "big.onnx").model_path.read_bytes()
    assert exported.model_path == s3.url("big.onnx")


def test_what_is_missing_is_named_by_its_url(s3, model, refused):
    refused(s3.url("run/none.pt"), f"{s3.url('run/none.pt')} does not exist")
    refused(model, f"--config {s3.url('c.yaml')} does not exist", config=s3.url("c.yaml"))
    refused("s3://no-such-bucket/m.pt", "the bucket no-such-bucket does not exist")


def test_a_folder_that_is_no_checkpoint_is_not_downloaded(s3, refused):
    s3.put("data/images/a.png", b"picture")
    refused(s3.url("data"), "is no checkpoint", "'images'")
    assert not s3.asked("GET")


@pytest.mark.parametrize(
    ("fault", "cause"), [("deny", "access is denied"), ("drop", "dropped"), ("cut", "dropped")]
)
def test_a_failed_request_is_one_clear_error(fault, cause, s3, model, refused):
    url = s3.put("m.pt", model)
    s3.fault = lambda *request: fault if request == ("GET", "m.pt") else None
    error = refused(url, f"cannot read {url}", cause)
    assert KEY_ID not in str(error)
    assert SECRET not in str(error)
    assert error.__cause__ is None


def test_one_file_needs_no_right_to_list(s3, model, export):
    s3.fault = lambda method, key: "deny" if key.startswith("?") else None
    url = s3.put("run/m.pt", model)
    assert export(url).sha256 == export(model).sha256
    assert f"{s3.url('run')} may not be listed" in exporter.export(url, s3.url("p.onnx")).warnings[-1]
    s3.put("run/config.yaml", b"activation: tanh")
    assert export(url).sha256 == export(model, activation="tanh").sha256


def test_a_neighbour_that_may_not_be_read_is_passed_over_unless_it_is_the_config(s3, model, export, refused):
    s3.fault = lambda method, key: "deny" if key.endswith(".json") else None
    s3.put("billing.json", b"{}")
    url = s3.put("run/m.pt", model)
    assert export(url).sha256 == export(model).sha256
    refused(url, f"cannot read {s3.put('run/config.json', b'{}')}: access is denied")


def test_a_plain_http_endpoint_must_be_allowed(s3, monkeypatch, refused):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    refused(s3.url("m.pt"), "AWS_ALLOW_HTTP")


def test_a_file_that_changes_while_it_is_read_is_refused(s3, model, refused):
    def overwrite(method, key):
        if (method, key) == ("GET", "m.pt"):
            s3.put("m.pt", model.read_bytes()[::-1])

    s3.fault = overwrite
    refused(s3.put("m.pt", model), "changed while it was being read")


def test_a_folder_that_grows_while_it_is_read_is_refused(s3, refused):
    def grow(method, key):
        if (method, key) == ("GET", "ckpt/_METADATA"):
            s3.put("ckpt/d/new", b"chunk")

    s3.fault = grow
    refused(s3.put("ckpt", CARTPOLE), "changed while it was being read")


@pytest.mark.parametrize("name", ["../../escaped", "d/..\\..\\escaped"])
def test_an_objects_name_cannot_lead_out_of_the_download_folder(name, s3, refused):
    s3.put(f"ckpt/{name}", b"x")
    refused(s3.put("ckpt", CARTPOLE), "outside the download folder")


@pytest.mark.parametrize(
    "form",
    [
        "s3://me:hunter2@{}/m.pt",
        "s3://{}/m.pt?X-Amz-Signature=hunter2",
        "nosuch://{}/hunter2",
        "s3://{}/../hunter2",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(form, s3, model, refused):
    url = form.format(s3.bucket)
    assert "hunter2" not in str(refused(url, "URL")) + str(refused(model, "URL", config=url))
    assert not s3.requests


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_signal_during_a_download_leaves_nothing_behind(s3, model, tmp_path):
    def interrupt(method, key):
        if (method, key) == ("GET", "m.pt"):
            process.send_signal(signal.SIGTERM)

    (scratch := tmp_path / "scratch").mkdir()
    s3.fault = interrupt
    arguments = ["--checkpoint", s3.put("m.pt", model), "--output", s3.url("p.onnx")]
    process = subprocess.Popen(
        [sys.executable, "-m", "exporter", *arguments], env=os.environ | {"TMPDIR": str(scratch)}
    )
    assert process.wait(120) == 130
    assert (s3.names(), list(scratch.iterdir())) == (["m.pt"], [])


def test_the_extra_is_named_when_it_is_missing(s3):
    code = "import sys; sys.modules['obstore'] = None; from exporter.__main__ import run; run()"
    done = command("inspect", s3.url("m.pt"), python=[sys.executable, "-c", code])
    assert (done.returncode, "ckpt2onnx[remote]" in done.stderr) == (2, True)


def test_a_local_export_imports_nothing_for_storage(tmp_path):
    code = "import sys, exporter; exporter.export(*sys.argv[1:]); print(*sys.modules)"
    modules = command(CARTPOLE, tmp_path / "m.onnx", python=[sys.executable, "-c", code]).stdout.split()
    assert "exporter.api" in modules
    assert not {"obstore", "exporter.remote"} & set(modules)


def test_a_class_beside_the_checkpoint_stops_a_guess(s3, home, refused):
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(4, 4) for name in ("hidden", "out")})
    s3.put(
        "run/net.py",
        b"from torch import nn\nclass Net(nn.Module):\n  def __init__(self):\n"
        b"    self.hidden = nn.Linear(4, 4)\n    self.out = nn.Linear(4, 4)\n"
        b"  def forward(self, x):\n    return self.out(self.hidden(x).relu()).tanh()\n",
    )
    refused(s3.put("run/weights/m.pt", saved(layers, home)), "net.py", "--guess")


def test_what_macos_left_in_a_bucket_is_passed_over(s3, export):
    s3.put("run/5", CARTPOLE)
    s3.put("run/config.json", CARTPOLE.parent / "config.json")
    clean = export(s3.url("run")).manifest
    for key in ("run/._6", "run/5/.DS_Store", "run/5/__MACOSX/d/x"):
        s3.put(key, b"clutter")
    assert export(s3.url("run")).manifest == clean


def test_a_pretrained_folder_brings_its_pickled_weights(s3, model, export):
    s3.put("m/config.json", b"{}")
    s3.put("m/pytorch_model.bin", model)
    assert export(s3.url("m")).sha256 == export(model).sha256
