"""az:// against Azurite, Azure's own emulator, on loopback."""

import base64
import hmac
import json
import os
import re
import subprocess
import urllib.parse
import urllib.request

import numpy as np
import pytest
from obstore.store import AzureStore

import exporter
from tests.release.support import BUILDER, checkpoint, key_pair
from tests.support import CARTPOLE, ROOT

pytestmark = pytest.mark.consumer

ACCOUNT, KEY, VERSION = "dummy", base64.b64encode(b"a dummy key").decode(), "2018-11-09"
AZURITE = ROOT / "tests/data/azurite/node_modules/azurite/dist/src/blob/main.js"


def signed(*lines):
    return base64.b64encode(hmac.digest(base64.b64decode(KEY), "\n".join(lines).encode(), "sha256")).decode()


def token(permissions):
    """A shared access signature for the account."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    signature = signed(ACCOUNT, *fields.values(), "", "", VERSION, "")
    return urllib.parse.urlencode({k: v for k, v in fields.items() if v} | {"sv": VERSION, "sig": signature})


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    flags = ["--blobHost", "127.0.0.1", "--blobPort", "0", "--disableTelemetry", "--inMemoryPersistence"]
    with subprocess.Popen(
        ["node", AZURITE, *flags, "--silent", "--skipApiVersionCheck"],
        cwd=tmp_path_factory.mktemp("azurite"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            listening = next(line for line in process.stdout if "successfully listens" in line)
            address = re.search(r"http://127\.0\.0\.1:\d+", listening)[0] + f"/{ACCOUNT}"
            create = urllib.request.Request(
                f"{address}/models?restype=container&{token('rwc')}", method="PUT"
            )
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(create).close()
            yield address
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def store(endpoint, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AZURE_", "IDENTITY_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
    monkeypatch.setenv("AZURE_MSI_ENDPOINT", endpoint)
    monkeypatch.setenv("AZURE_ALLOW_HTTP", "true")
    monkeypatch.setenv(
        "CKPT2ONNX_RETRY_SECONDS", "0.2"
    )  # Azurite fails any deletion under a token with a 500
    return AzureStore("models")


def use_token(monkeypatch, permissions):
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv("AZURE_STORAGE_SAS_KEY", token(permissions))


def filled(store, prefix):
    return [each["path"].removeprefix(prefix) for each in store.list(prefix).collect() if each["size"]]


def test_a_run_with_its_config(store, export):
    for path in filter(lambda path: path.is_file(), CARTPOLE.rglob("*")):
        store.put(f"run/7/{path.relative_to(CARTPOLE).as_posix()}", path)
    store.put("run/config.json", CARTPOLE.parent / "config.json")
    done = exporter.export("az://models/run", "az://models/released/p.onnx")
    assert done.manifest["model_sha256"] == export(CARTPOLE).sha256
    assert exporter.verify(done.manifest_path, checkpoint="az://models/run")["also_checked"]
    for status in ("exported", "skipped"):
        exporter.export_many("az://models/run", "az://models/steps")
        assert json.loads(bytes(store.get("steps/index.json").bytes()))["exports"][0]["status"] == status


@pytest.mark.parametrize("permissions", [None, "rwlc"])
def test_an_export_replaces_another_with_or_without_the_right_to_delete(
    permissions, store, home, tmp_path, monkeypatch
):
    private, public = key_pair(tmp_path)
    model = f"az://models/{permissions}/p.onnx"
    if permissions:
        use_token(monkeypatch, permissions)
    everything = {"external_data": True, "test_vectors": True, "provenance": BUILDER, "sign": private}
    first = exporter.export(checkpoint(home / "a.st"), model, **everything)
    assert exporter.verify(first.manifest_path, key=public, run=True)["signature_checked"]
    second = exporter.export(checkpoint(home / "b.st", seed=1), model)
    assert exporter.verify(second.manifest_path, checkpoint=home / "b.st")
    assert filled(store, f"{permissions}/") == ["p.json", "p.onnx"]
    assert len(store.list(f"{permissions}/").collect()) == (7 if permissions else 2)


def test_files_of_several_pieces(store, home):
    np.savez(source := home / "big.npz", **{"fc/kernel": np.random.default_rng(0).random((1500, 1500), "f4")})
    store.put("big/m.npz", source)
    exporter.export("az://models/big/m.npz", "az://models/big/p.onnx")
    assert (
        bytes(store.get("big/p.onnx").bytes())
        == exporter.export(source, home / "p.onnx").model_path.read_bytes()
    )


def test_what_is_missing_or_denied_is_named(store, home, refused, monkeypatch):
    refused("az://models/none.st", "az://models/none.st does not exist")
    use_token(monkeypatch, "rl")
    with pytest.raises(exporter.RefusedError, match="access is denied") as caught:
        exporter.export(checkpoint(home / "a.st"), "az://models/shut/p.onnx")
    assert "sig=" not in str(caught.value)
