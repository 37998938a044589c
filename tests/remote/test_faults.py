"""Stores that are busy, deny deletion or hold odd keys, and commands that are stopped half way."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import exporter
from exporter import remote
from exporter.release import sizes
from exporter.remote import bucket, clients, mirror as mirrors
from exporter.system import urls
from tests.release.support import BUILDER, checkpoint, key_pair
from tests.support import CARTPOLE

CHANGES = ("PUT", "DELETE")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def first(home):
    return checkpoint(home / "first.safetensors")


@pytest.fixture
def second(home):
    return checkpoint(home / "second.safetensors", seed=1)


@pytest.fixture
def everything(tmp_path):
    options = {"external_data": True, "test_vectors": True, "provenance": BUILDER, "checksums": True}
    return options | {"sign": key_pair(tmp_path)[0]}


def filled(s3, prefix=""):
    return [name for name in s3.names(prefix) if s3.get(name)]


def test_a_store_that_is_busy_for_a_while_is_waited_for(s3, first, export, monkeypatch):
    monkeypatch.setenv("CKPT2ONNX_RETRY_SECONDS", "2")
    url, busy = s3.put("m.st", first), iter(["busy"] * 6)
    s3.fault = lambda *request: next(busy, None) if request == ("GET", "m.st") else None
    assert export(url).sha256 == export(first).sha256
    assert s3.asked("GET").count("m.st") == 7


def test_a_store_that_stays_busy_is_given_up(s3, first, refused, monkeypatch):
    s3.fault = lambda *request: "busy"
    refused(s3.put("m.st", first), "HTTP status 503")
    monkeypatch.setenv("CKPT2ONNX_RETRY_SECONDS", "soon")
    refused(s3.url("m.st"), "CKPT2ONNX_RETRY_SECONDS is not a number")


def test_the_default_patience(monkeypatch):
    monkeypatch.delenv("CKPT2ONNX_RETRY_SECONDS")
    writer = clients.connect("s3", "b", clients.retry_seconds(), is_for_writing=True)
    assert writer.retry_config["retry_timeout"].total_seconds() == 60
    assert (writer.client_options["timeout"], "read_timeout" in writer.client_options) == ("10m", False)


def test_a_request_that_stalls_is_repeated(s3, first, export, monkeypatch):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1s")
    monkeypatch.setenv("CKPT2ONNX_RETRY_SECONDS", "20")
    url, stalls = s3.put("m.st", first), iter([1.5])
    s3.fault = lambda *request: time.sleep(next(stalls, 0)) if request == ("GET", "m.st") else None
    assert export(url).sha256 == export(first).sha256
    assert s3.asked("GET").count("m.st") >= 2


@pytest.mark.parametrize("has_keys", [True, False])
def test_wrong_settings_are_not_waited_for(has_keys, s3, refused, monkeypatch):
    monkeypatch.setenv("CKPT2ONNX_RETRY_SECONDS", "999")
    waits, connect = [], clients.connect

    def noted(scheme, name, seconds, **more):
        waits.append(seconds)
        return connect(scheme, name, 0, **more)

    monkeypatch.setattr(clients, "connect", noted)
    with socket.socket() as deaf:  # bound, and not listening
        deaf.bind(("127.0.0.1", 0))
        for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for name in () if has_keys else ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        refused(s3.url("m.st"), "the connection failed" if has_keys else "no credentials were found")
    assert waits == [1]


def test_a_role_that_may_not_delete_replaces_an_export(s3, first, second, everything):
    s3.fault = lambda method, key: "deny" if method in ("DELETE", "POST") else None
    plain = {"checksums": True}
    for source, options in ((first, plain), (second, everything), (first, plain), (second, everything)):
        done = exporter.export(source, s3.url("p.onnx"), **options)
        assert exporter.verify(done.manifest_path, checkpoint=source)
        assert len(filled(s3)) == (3 if options is plain else 7)
        assert not any("another tool" in text for text in done.stale)


def test_a_role_that_may_not_delete_repeats_a_batch(s3, first, second):
    s3.fault = lambda method, key: "deny" if method in ("DELETE", "POST") else None
    exporter.export_many({"other": first}, s3.url("out"))
    for source in (first, second, first):
        done = exporter.export_many(s3.put("m.st", source), s3.url("out"))["m"]
        rows = json.loads(s3.get("out/index.json"))["exports"]
        assert [row["name"] for row in rows] == ["m", "other"]
        assert rows[0]["model_sha256"] == done.manifest["model_sha256"]
    assert "out/index.json.earlier" not in filled(s3)


def stop_at(s3, number, may_delete):
    """From that change on, the store takes none, as if the command had been killed."""
    count = itertools.count()
    s3.fault = lambda method, key: (
        "deny"
        if method in CHANGES and (next(count) >= number or (method == "DELETE" and not may_delete))
        else None
    )


@pytest.mark.parametrize(("is_shrinking", "may_delete"), [(False, True), (True, False)])
def test_the_same_command_mends_an_export_that_stopped_anywhere(
    is_shrinking, may_delete, s3, first, second, everything, tmp_path
):
    options = {"checksums": True} if is_shrinking else everything
    earlier = exporter.export(first, tmp_path / "old/p.onnx", **everything).model_path.parent
    wanted = exporter.export(second, tmp_path / "new/p.onnx", **options).model_path.parent
    for number in itertools.count():
        model = s3.put(f"{number}", earlier) + "/p.onnx"
        stop_at(s3, number, may_delete)
        try:
            exporter.export(second, model, **options)
            break
        except exporter.RefusedError as error:
            assert ("may be incomplete" in str(error)) == (number > 0)
        stop_at(s3, 1000, may_delete)
        exporter.export(second, model, **options)
        found = {name.partition("/")[2]: s3.get(name) for name in filled(s3, f"{number}/")}
        assert found == {path.name: path.read_bytes() for path in wanted.iterdir()}
    assert number >= 8


def test_the_same_command_mends_a_batch_that_stopped_anywhere(s3, first, second):
    for number in itertools.count():
        source, out = s3.put(f"{number}/m.st", first), s3.url(f"{number}/out")
        exporter.export_many({"m": source}, out, test_vectors=True)
        s3.put(f"{number}/m.st", second)
        stop_at(s3, number, may_delete=True)
        try:
            exporter.export_many({"m": source}, out, test_vectors=True)
            break
        except exporter.RefusedError:
            s3.fault = lambda *request: None
        done = exporter.export_many({"m": source}, out, test_vectors=True)["m"]
        assert exporter.verify(done.manifest_path, checkpoint=second)
        assert done.manifest["model_sha256"].encode() in s3.get(f"{number}/out/index.json")
        assert len(s3.names(f"{number}/out")) == 4
    assert number >= 8


def start(s3, source, scratch):
    arguments = ["--checkpoint", source, "--output", s3.url("out/p.onnx")]
    patient = {"TMPDIR": str(scratch), "CKPT2ONNX_RETRY_SECONDS": "600"}
    return subprocess.Popen(
        [sys.executable, "-m", "exporter", *arguments],
        env=os.environ | patient,
        stderr=subprocess.PIPE,
        text=True,
    )


@needs_signals
def test_a_signal_cuts_retries_short_and_says_what_it_left(s3, first, tmp_path):
    def interrupt(*request):
        if request == ("PUT", "out/p.json"):
            process.send_signal(signal.SIGTERM)
            return "busy"
        return None

    s3.fault = interrupt
    process = start(s3, first, tmp_path)
    said = process.communicate(timeout=120)[1]
    assert f"interrupted; the upload to {s3.url('out')} may be incomplete" in said
    assert (process.returncode, s3.names()) == (130, ["out/p.onnx"])


@needs_signals
def test_the_downloads_of_a_killed_command_go_with_the_next(s3, first, export):
    scratch, url = Path(tempfile.gettempdir()), s3.put("m.st", first)
    s3.fault = lambda method, key: process.kill() if method == "PUT" else None
    process = start(s3, url, scratch)
    process.communicate(timeout=120)
    [killed] = scratch.glob("ckpt2onnx-*")
    s3.fault = lambda *request: None
    (mine := scratch / "ckpt2onnx-storage-notes/s3").mkdir(parents=True)
    with remote.mirrored() as running:
        kept = running.file(url, "a file")
        export(url)
        assert (killed.exists(), kept.exists(), mine.exists()) == (False, True, True)
    os.removedirs(mine)


@pytest.mark.parametrize(
    "odd",
    ["runs//log.txt", "runs/a//log", "runs/a/./log", f"runs/a/{'n' * 300}", f"runs/{'n' * 300}/log", "/x"],
)
def test_an_odd_key_nearby_changes_nothing(odd, s3, first, export, monkeypatch):
    monkeypatch.setattr(bucket, "_PAGE", 2)
    for key in (odd, "runs/a/b/1", "runs/a/b/2", "runs/a/b/3", "runs/a/c"):
        s3.put(key, b"odd")
    s3.put("runs/a/model_5.yaml", b"activation: tanh")
    url, wanted = s3.put("runs/a/model_5.st", first), export(first, activation="tanh").sha256
    for source in (url, s3.url("runs/a")):
        done = exporter.export(source, s3.url("runs/p.onnx"))
        assert (done.manifest["model_sha256"], done.stale) == (wanted, ())


def test_a_key_that_hides_its_folder_is_named(s3, first, refused):
    s3.put("run/Icon\t", b"odd")
    done = exporter.export(s3.put("run/model_1.st", first), s3.url("p.onnx"))
    assert "'run/Icon\\t'" in done.stale[0]
    refused(s3.url("run"), "'run/Icon\\t'", "Remove or rename")


def test_a_step_that_the_disk_cannot_hold_is_not_passed_over(s3, first, refused):
    s3.put("run/model_1.st", first)
    s3.put(f"run/{'n' * 300}_2.st", first)
    refused(s3.url("run"), "_2.st may be a step")


def test_an_empty_object_may_mark_a_folder(s3, export):
    for marker in ("run", "run/checkpoint", "run/checkpoint/d", "out"):
        s3.put(marker, b"")
    s3.put("run/config.json", CARTPOLE.parent / "config.json")
    done = exporter.export(s3.put("run/checkpoint", CARTPOLE), s3.url("out/p.onnx"))
    assert done.manifest["source"] == export(CARTPOLE).manifest["source"]


def test_names_that_windows_forbids_are_kept_off_its_disk(s3, first, export, refused, monkeypatch):
    monkeypatch.setitem(mirrors._TO_DISK, ord(":"), 0xF03A)
    monkeypatch.setitem(mirrors._TO_KEY, 0xF03A, ord(":"))
    url = s3.put("runs/12:30/m.st", first)
    with remote.mirrored() as mirror:
        assert ":" not in str(mirror.file(url, "a file").relative_to(mirror.root))
    done = exporter.export(url, s3.url("runs/12:30/p.onnx"))
    assert (done.model_path, "runs/12:30/p.onnx" in s3.names()) == (s3.url("runs/12:30/p.onnx"), True)
    refused(s3.url("runs/12:30/none.st"), "12:30/none.st does not exist")


def test_keys_that_are_one_file_on_this_disk_are_not_mixed_up(s3):
    upper, lower = s3.put("Model.st", b"one"), s3.put("model.st", b"two")
    with (
        pytest.raises(exporter.RefusedError, match="differ only in letter case"),
        remote.mirrored() as mirror,
    ):
        path = mirror.file(upper, "a file")
        if not (twin := mirror.path(urls.parse(lower))).exists():
            twin.hardlink_to(path)  # as a disk that ignores case has it
        mirror.file(lower, "a file")


def test_a_side_file_past_its_limit_is_not_downloaded(s3, first, second, monkeypatch):
    monkeypatch.setattr(sizes, "VOUCHING", type(sizes.VOUCHING)("bytes", 1000, ""))
    manifest = exporter.export(first, s3.url("p.onnx")).manifest_path
    s3.put("p.sig", bytes(1001))
    with pytest.raises(exporter.RefusedError, match=r"p\.sig is past the limit"):
        exporter.verify(manifest)
    assert "p.sig was made by another tool" in exporter.export(second, s3.url("p.onnx")).stale[0]
    assert "p.sig" not in s3.asked("GET")


def test_a_batch_that_ran_meanwhile_keeps_its_rows_and_leaves_none_untrue(s3, first, second, monkeypatch):
    real = remote.publish

    def overtaken(mirror, models):
        real(mirror, models)
        monkeypatch.setattr(remote, "publish", real)
        exporter.export_many({"both": second, "theirs": second}, s3.url("out"), force=True)

    monkeypatch.setattr(remote, "publish", overtaken)
    exporter.export_many({"both": first, "ours": first}, s3.url("out"))
    rows = json.loads(s3.get("out/index.json"))["exports"]
    assert [row["name"] for row in rows] == ["both", "ours", "theirs"]
    for row in rows:
        assert json.loads(s3.get(f"out/{row['manifest']}"))["model_sha256"] == row["model_sha256"]


def test_a_batch_lists_its_run_once(s3, first):
    for step in range(4):
        s3.put(f"run/model_{step}.st", first)
    assert len(exporter.export_many(s3.url("run"), s3.url("out"))) == 4
    assert s3.requests.count(("GET", "?run/")) == 1
