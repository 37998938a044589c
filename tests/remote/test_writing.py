"""Exports go to object storage with the manifest last, and are checked there."""

import json
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import exporter
from exporter.cli.main import main
from tests.support import CARTPOLE, ROOT, case
from tests.torch_models import mlp, saved

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def first(home):
    return saved(mlp(5, 32, 32, 3), home, "first.pt")


@pytest.fixture
def second(home):
    return saved(mlp(5, 32, 32, 3, seed=1), home, "second.pt")


@pytest.fixture
def keys(tmp_path):
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "key.pem").write_bytes(private)
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "public.pem").write_bytes(public)
    return tmp_path / "key.pem", tmp_path / "public.pem"


def test_every_file_has_the_local_exports_bytes_and_the_manifest_is_last(s3, first, keys, tmp_path):
    options = {"external_data": True, "test_vectors": True, "checksums": True, "sign": keys[0]}
    options["provenance"] = "urn:example:builder"
    done = exporter.export(first, s3.url("out/p.onnx"), **options)
    exporter.export(first, tmp_path / "out/p.onnx", **options)
    local = {f"out/{path.name}": path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert {key: s3.get(key) for key in s3.names()} == local
    assert (len(local), s3.asked("PUT")[-1]) == (7, "out/p.json")
    found = exporter.verify(done.manifest_path, checkpoint=s3.put("first.pt", first), key=keys[1], run=True)
    assert (found["signature_checked"], found["source_checked"]) == (True, True)
    assert exporter.compare(done.model_path, tmp_path / "out/p.onnx", tolerance=0)["passed"]


def test_verify_finds_what_changed_in_storage(s3):
    run = s3.put("run/7", CARTPOLE).removesuffix("/7")
    s3.put("run/config.json", CARTPOLE.parent / "config.json")
    manifest = exporter.export(run, s3.url("p.onnx")).manifest_path
    s3.put("run/8", CARTPOLE)
    assert exporter.verify(manifest, checkpoint=run)["also_checked"] == [
        {"role": "config", "name": "config.json"}
    ]
    s3.put("run/7/_sharding", b"{}")
    s3.client.delete_object(Bucket=s3.bucket, Key="p.onnx")
    with pytest.raises(exporter.CheckError, match=r"(?s)p\.onnx is missing.*7/_sharding"):
        exporter.verify(manifest, checkpoint=run)


def test_the_manifests_of_several_policies_follow_all_their_files(s3):
    done = exporter.export(case("rllib-new-multi-agent-algo")[0], s3.url("out.v1/"))
    assert done["prey"].model_path == s3.url("out.v1/prey/model.onnx")
    assert [key.rpartition(".")[2] for key in s3.asked("PUT")] == ["onnx", "onnx", "json", "json"]


def test_a_new_export_removes_our_stale_files_and_keeps_other_lines(s3, first, second, keys):
    exporter.export(first, s3.url("a.onnx"), checksums=True)
    exporter.export(first, s3.url("p.onnx"), external_data=True, sign=keys[0], checksums=True)
    done = exporter.export(second, s3.url("p.onnx"), checksums=True)
    assert s3.names() == ["SHA256SUMS", "a.json", "a.onnx", "p.json", "p.onnx"]
    assert f"removed {s3.url('p.sig')}" in done.stale[0]
    assert s3.get("SHA256SUMS").decode().split()[1::2] == s3.names()[1:]


def test_a_file_that_is_not_ours_is_not_overwritten(s3, first):
    s3.put("p.json", b'{"mine": 1}')
    with pytest.raises(exporter.RefusedError, match=f"would overwrite {s3.url('p.json')}"):
        exporter.export(first, s3.url("p.onnx"))
    assert not s3.asked("PUT")


def test_anothers_model_is_replaced_only_by_force(s3, first):
    s3.put("p.onnx", b"theirs")
    with pytest.raises(exporter.RefusedError, match=f"overwrite {s3.url('p.onnx')}.*--force"):
        exporter.export(first, s3.url("p.onnx"))
    assert not s3.asked("PUT")
    assert exporter.verify(exporter.export(first, s3.url("p.onnx"), force=True).manifest_path)


def test_old_weights_stay_while_a_copy_of_the_model_needs_them(s3, first, second):
    exporter.export(first, s3.url("p.onnx"), external_data=True)
    s3.put("backup", s3.get("p.onnx"))
    exporter.export(second, s3.url("p.onnx"), external_data=True)
    assert sum(name.endswith(".data") for name in s3.names()) == 2


def test_a_batch_keeps_the_exports_and_the_rows_of_earlier_ones(s3, first, second):
    exporter.export_many(s3.put("a/m.pt", first), s3.url("out"))
    done = exporter.export_many([s3.put("b/m.pt", second), s3.put("n.pt", second)], s3.url("out"))
    assert "--force" in str(done["m"])
    assert [row["status"] for row in json.loads(s3.get("out/index.json"))["exports"]] == ["exported"] * 2
    assert "out/index.json.earlier" not in s3.names()
    retrained = exporter.export_many(s3.put("a/m.pt", second), s3.url("out"))["m"]
    assert retrained.manifest["model_sha256"] == done["n"].manifest["model_sha256"]


def test_a_failed_upload_leaves_no_manifest_that_is_untrue(s3, first, second):
    exporter.export(first, s3.url("p.onnx"))
    s3.fault = lambda *request: "deny" if request == ("PUT", "p.onnx") else None
    with pytest.raises(exporter.RefusedError, match=f"cannot write {s3.url('p.onnx')}: access is denied"):
        exporter.export(second, s3.url("p.onnx"))
    assert exporter.verify(s3.url("p.json"), checkpoint=first)["source_checked"]
    s3.fault = lambda *request: "deny" if request == ("PUT", "p.json") else None
    with pytest.raises(exporter.RefusedError):
        exporter.export(second, s3.url("p.onnx"))
    assert s3.names() == ["p.onnx"]


def test_an_upload_that_fails_but_arrives_leaves_no_manifest_that_is_untrue(s3, first, second):
    def arrive_and_drop(*request):
        if request == ("PUT", "p.onnx"):
            s3.put("p.onnx", b"the new model")
            return "drop"
        return None

    exporter.export(first, s3.url("p.onnx"))
    s3.fault = arrive_and_drop
    with pytest.raises(exporter.RefusedError, match="dropped"):
        exporter.export(second, s3.url("p.onnx"))
    assert s3.names() == ["p.onnx"]


def test_a_batch_uploads_each_step_then_the_index_and_skips_what_is_current(s3, first, second):
    s3.put("run/model_1.pt", first)
    s3.put("run/model_2.pt", second)
    sources = [s3.url("run"), s3.put("shut.pt", first), s3.url("none.pt"), first]
    s3.fault = lambda *request: "deny" if request == ("GET", "shut.pt") else None
    done = exporter.export_many(iter(sources), s3.url("out"))
    assert done["run/2"].model_path == s3.url("out/run/2/model.onnx")
    assert "access is denied" in str(done["shut"])
    assert f"{s3.url('none.pt')} does not exist" in str(done["none"])
    assert s3.asked("PUT")[-1] == "out/index.json"
    s3.requests.clear()
    exporter.export_many(sources, s3.url("out"))
    assert s3.asked("PUT") == ["out/index.json"]
    statuses = {row["name"]: row["status"] for row in json.loads(s3.get("out/index.json"))["exports"]}
    assert statuses == {
        "first": "skipped",
        "none": "failed",
        "run/1": "skipped",
        "run/2": "skipped",
        "shut": "failed",
    }
    assert b"ckpt2onnx-index" in s3.get("out/index.json")
    assert b"/s3/" not in s3.get("out/index.json")


def test_a_batch_holds_one_step_at_a_time(s3, first):
    def count(method, key):
        if method == "PUT":
            files = Path(tempfile.gettempdir()).glob("ckpt2onnx-*/**/model[._]*")
            held[key] = sorted(path.name for path in files if path.stat().st_size)

    held, s3.fault = {}, count
    for step in (1, 2, 3):
        s3.put(f"run/model_{step}.pt", first)
    s3.put("run/config.yaml", b"activation: tanh")
    exporter.export_many(s3.url("run"), s3.url("out"))
    for step in (1, 2, 3):
        assert held[f"out/run/{step}/model.json"] == ["model.json", "model.onnx", f"model_{step}.pt"]
    assert (held["out/index.json"], s3.asked("GET").count("run/config.yaml")) == ([], 1)


@pytest.mark.parametrize("jobs", [None, 2])
def test_jobs_that_share_files_keep_them_for_each_other(jobs, s3, first, tmp_path):
    s3.put("run/config.yaml", b"activation: tanh")
    sources = dict.fromkeys(["run", "again", "last"], s3.put("run/a.pt", first))
    done = exporter.export_many(sources, s3.url(""), jobs=jobs)
    wanted = exporter.export(first, tmp_path / "m.onnx", activation="tanh").manifest["model_sha256"]
    assert [each.manifest["model_sha256"] for each in done.values()] == [wanted] * 3


def test_a_batch_uploads_the_manifests_of_several_policies_after_all_their_files(s3):
    exporter.export_many(case("rllib-new-multi-agent-algo")[0], s3.url("out"))
    assert [key.rpartition(".")[2] for key in s3.asked("PUT")] == ["onnx", "onnx", "json", "json", "json"]


def test_a_signature_of_the_whole_folder_is_checked_in_storage(s3, first, keys, tmp_path):
    from model_signing import signing

    folder = exporter.export(first, tmp_path / "out/p.onnx").model_path.parent
    (folder / "README.md").write_text("A policy.")
    signing.Config().use_elliptic_key_signer(private_key=keys[0]).sign(folder, folder / "model.sig")
    manifest = s3.put("out", folder) + "/p.json"
    assert exporter.verify(manifest, key=keys[1])["signature_checked"]
    s3.put("out/more/planted.py", b"")
    with pytest.raises(exporter.CheckError, match=r"does not cover 'more/planted\.py'"):
        exporter.verify(manifest, key=keys[1], signature=s3.url("out/model.sig"))
    s3.put("out/README.md", b"Another.")
    with pytest.raises(exporter.CheckError, match=r"README\.md has changed since it was signed"):
        exporter.verify(manifest, key=keys[1])


def test_anothers_signature_is_called_stale_only_if_the_model_changed(s3, first, second):
    exporter.export(first, s3.url("p.onnx"))
    s3.put("p.onnx.asc", b"signed")
    assert not exporter.export(first, s3.url("p.onnx")).stale
    assert "p.onnx.asc was made by another tool" in exporter.export(second, s3.url("p.onnx")).stale[0]


def test_the_manuals_commands(s3, capsys):
    s3.client.create_bucket(Bucket="models")
    s3.bucket = "models"
    s3.put("cartpole/run/100", CARTPOLE)
    s3.put("cartpole/run/config.json", CARTPOLE.parent / "config.json")
    lines = re.findall(
        r"^ckpt2onnx (.*)", (ROOT / "docs/storage.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert [main(shlex.split(line)) for line in lines] == [0] * 5
    said = capsys.readouterr().out
    assert "exported s3://models/released/policy.onnx" in said
    assert "see s3://models/steps/index.json" in said
