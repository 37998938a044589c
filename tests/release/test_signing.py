"""Signatures, held both ways against the model-signing package. It is only ever given local keys."""

import base64
import json
import shutil
import sys

import model_signing
import pytest
from cryptography.hazmat.backends.openssl.backend import backend
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

import exporter
from exporter.cli.main import main
from tests.release.support import BUILDER, checkpoint, contents, edit, flip, key_pair
from tests.support import case, command

EVERYTHING = {"activation": "tanh", "external_data": True, "test_vectors": True, "provenance": BUILDER}
CURVES = pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])


@pytest.fixture
def source(home):
    return checkpoint(home / "m.safetensors")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def they_verify(folder, signature, public):
    model_signing.verifying.Config().use_elliptic_key_verifier(public_key=public).verify(folder, signature)


def they_sign(folder, signature, private):
    model_signing.signing.Config().use_elliptic_key_signer(private_key=private).sign(folder, signature)


@CURVES
def test_model_signing_accepts_our_signature_and_notices_any_change(curve, source, out, tmp_path):
    private, public = key_pair(tmp_path, key=ec.generate_private_key(curve()))
    exporter.export(source, out / "p.onnx", sign=private, checksums=True, **EVERYTHING)
    they_verify(out, out / "p.sig", public)
    signed = [path for path in out.iterdir() if path.name not in ("p.sig", "SHA256SUMS")]
    assert len(signed) == 5
    for path in signed:
        flip(path)
        with pytest.raises(ValueError, match="Hash mismatch"):
            they_verify(out, out / "p.sig", public)
        with pytest.raises(exporter.ExportError):
            exporter.verify(out / "p.json", key=public)
        flip(path)
    assert exporter.verify(out / "p.json", key=public)["signature_checked"]


@CURVES
def test_we_accept_model_signings_signature_and_notice_a_change(curve, source, out, tmp_path):
    private, public = key_pair(tmp_path, key=ec.generate_private_key(curve()))
    exporter.export(source, out / "p.onnx", **EVERYTHING)
    (out / "README").write_text("a model card")
    they_sign(out, out / "p.sig", private)
    assert exporter.verify(out / "p.json", key=public)["signature_checked"]
    flip(out / "README")
    with pytest.raises(exporter.CheckError, match="README has changed since it was signed"):
        exporter.verify(out / "p.json", key=public)


def resigned(path, private, change):
    """Change a signature's statement, and sign the result properly."""
    bundle = json.loads(path.read_text())
    envelope = bundle["dsseEnvelope"]
    statement = json.loads(base64.b64decode(envelope["payload"]))
    change(statement)
    payload, kind = json.dumps(statement).encode(), envelope["payloadType"].encode()
    message = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
    signature = load_pem_private_key(private.read_bytes(), None).sign(message, ec.ECDSA(SHA256()))
    envelope["payload"] = base64.b64encode(payload).decode()
    envelope["signatures"][0]["sig"] = base64.b64encode(signature).decode()
    path.write_text(json.dumps(bundle))


@pytest.mark.parametrize("has_key", [True, False])
def test_a_signatures_subject_is_held_to_its_list_of_files(has_key, source, out, tmp_path):
    private, public = key_pair(tmp_path)
    exporter.export(source, out / "p.onnx", sign=private)
    resigned(out / "p.sig", private, lambda statement: None)
    assert exporter.verify(out / "p.json", key=public)["signature_checked"]
    resigned(out / "p.sig", private, lambda x: x["subject"][0]["digest"].update(sha256="0" * 64))
    with pytest.raises(exporter.CheckError, match="does not match its own list of files"):
        exporter.verify(out / "p.json", key=public if has_key else None)


def test_an_edited_manifest_is_caught_with_the_key_and_without(source, out, tmp_path):
    private, public = key_pair(tmp_path)
    exporter.export(source, out / "p.onnx", sign=private)
    edit(out / "p.json", lambda data: data.update(warnings=["all is well"]))
    with pytest.raises(exporter.CheckError, match=r"p\.json has another sha256 than p\.sig lists"):
        exporter.verify(out / "p.json")
    with pytest.raises(exporter.CheckError, match=r"p\.json has changed since it was signed"):
        exporter.verify(out / "p.json", key=public)


def test_a_signature_must_cover_the_manifest_that_is_verified(source, out, tmp_path):
    private, public = key_pair(tmp_path)
    exporter.export(source, out / "p.onnx", sign=private)
    exporter.export(source, out / "q.onnx")
    shutil.copy(out / "p.sig", out / "q.sig")
    shutil.copy(out / "p.json", out / "copy.json")
    for name in ("q.json", "copy.json"):
        with pytest.raises(exporter.CheckError, match=f"does not cover {name}"):
            exporter.verify(out / name, key=public)


def with_another_payload(bundle):
    envelope = bundle["dsseEnvelope"]
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]) + b" ").decode()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b"\xff"), "is damaged"),
        (lambda path: path.write_text("[]"), "is damaged"),
        (lambda path: edit(path, lambda bundle: bundle["dsseEnvelope"].update(signatures=[])), "not made by"),
        (lambda path: edit(path, with_another_payload), "not made by"),
        (lambda path: key_pair(path.parent.parent), "not made by"),
    ],
)
def test_anything_but_a_valid_signature_is_a_failed_check(spoil, words, source, out, tmp_path, capsys):
    private, public = key_pair(tmp_path)
    exporter.export(source, out / "p.onnx", sign=private)
    spoil(out / "p.sig")
    assert main(["verify", str(out / "p.json"), "--key", str(public)]) == 1
    assert words in capsys.readouterr().err


def test_the_bytes_depend_on_neither_the_folder_nor_the_keys_name(source, tmp_path):
    private, _ = key_pair(tmp_path)
    for name in ("a", "b"):
        key = shutil.copy(private, tmp_path / f"{name}.pem")
        exporter.export(source, tmp_path / name / "p.onnx", sign=key, checksums=True, **EVERYTHING)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_the_password_comes_from_the_environment(source, out, tmp_path, refused, monkeypatch):
    private, public = key_pair(tmp_path, password=b"sesame")
    monkeypatch.delenv("CKPT2ONNX_KEY_PASSWORD", raising=False)
    refused(source, "is encrypted", "CKPT2ONNX_KEY_PASSWORD", sign=private)
    monkeypatch.setenv("CKPT2ONNX_KEY_PASSWORD", "barley")
    assert "barley" not in str(refused(source, "does not open", sign=private))
    monkeypatch.setenv("CKPT2ONNX_KEY_PASSWORD", "sesame")
    exporter.export(source, out / "p.onnx", sign=private)
    they_verify(out, out / "p.sig", public)
    exporter.export(source, out / "p.onnx", sign=key_pair(tmp_path, "open")[0])  # it needs no password


def test_a_key_that_cannot_be_used_is_refused(source, out, tmp_path, refused):
    private, public = key_pair(tmp_path)
    refused(source, "is a public key", sign=public)
    refused(source, "not a private key", sign=source)
    refused(source, "cannot be read", sign=tmp_path / "none.pem")
    text = private.read_text()
    assert text.split("\n")[1][:20] not in str(refused(source, "not a key", sign=text))
    for secret in (base64.b64encode(text.encode()).decode(), "".join(text.split("\n")[1:-2])):
        assert secret[-20:] not in str(refused(source, "not a key", sign=secret))
    exporter.export(source, out / "p.onnx", sign=private)
    with pytest.raises(exporter.RefusedError, match="not a public key"):
        exporter.verify(out / "p.json", key=private)
    for key in (ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256K1())):
        private, public = key_pair(tmp_path, key=key)
        refused(source, "P-256", sign=private)
        with pytest.raises(exporter.RefusedError, match="P-256"):
            exporter.verify(out / "p.json", key=public)


def test_only_signing_needs_the_extra(source, out, tmp_path):
    code = "import sys; sys.modules['cryptography'] = None; from exporter.__main__ import run; run()"
    flags, private = ["--checkpoint", source, "--output", out / "p.onnx"], key_pair(tmp_path)[0]
    done = command(*flags, "--sign", private, python=[sys.executable, "-c", code])
    assert (done.returncode, "ckpt2onnx[sign]" in done.stderr) == (2, True)
    exporter.export(source, out / "p.onnx", sign=private)
    assert command(*flags, "--provenance", BUILDER, python=[sys.executable, "-c", code]).returncode == 0


def test_each_policy_gets_a_signature(out, tmp_path):
    private, public = key_pair(tmp_path)
    results = exporter.export(case("rllib-new-multi-agent-algo")[0], out, sign=private)
    assert len(results) == 2
    for name in results:
        they_verify(out / name, out / name / "model.sig", public)


def test_a_batch_skips_only_what_this_key_signed(source, out, tmp_path):
    def status(**options):
        exporter.export_many([source], out, provenance=BUILDER, checksums=True, **options)
        return json.loads((out / "index.json").read_text())["exports"][0]["status"]

    first, (second, public) = key_pair(tmp_path, "first")[0], key_pair(tmp_path, "second")
    assert [status(), status(sign=first), status(sign=first)] == ["exported", "exported", "skipped"]
    assert status(sign=second, jobs=1) == "exported"
    for name in ("model.sig", "model.intoto.json", "SHA256SUMS"):
        (out / "m" / name).unlink()
        assert [status(sign=second), status(sign=second)] == ["exported", "skipped"]
    they_verify(out / "m", out / "m/model.sig", public)
    with pytest.raises(exporter.RefusedError, match="public key"):
        status(sign=public)


def test_a_signature_under_model_signings_name_or_any_other(source, out, tmp_path):
    private, public = key_pair(tmp_path)
    manifest = exporter.export(source, out / "p.onnx", activation="tanh").manifest_path
    they_sign(out, out / "model.sig", private)
    assert exporter.verify(manifest, key=public)["not_signed"] == []
    moved = (out / "model.sig").rename(tmp_path / "release.sig")
    with pytest.raises(exporter.CheckError, match="--signature"):
        exporter.verify(manifest, key=public)
    assert main(["verify", str(manifest), "--key", str(public), "--signature", str(moved)]) == 0
    with pytest.raises(exporter.RefusedError, match="--key"):
        exporter.verify(manifest, signature=moved)


def test_a_signature_of_the_whole_folder_allows_no_other_file(source, out, tmp_path):
    private, public = key_pair(tmp_path)
    manifest = exporter.export(source, out / "p.onnx", activation="tanh").manifest_path
    they_sign(out, out / "p.sig", private)
    (out / ".gitignore").write_text("model-signing leaves this out")
    assert exporter.verify(manifest, key=public)
    (out / "code").mkdir()
    (out / "code/load.py").touch()
    with pytest.raises(ValueError, match="Extra files"):
        they_verify(out, out / "p.sig", public)
    with pytest.raises(exporter.CheckError, match=r"code/load\.py.*--ignore-unsigned-files"):
        exporter.verify(manifest, key=public)
    assert main(["verify", str(manifest), "--key", str(public), "--ignore-unsigned-files"]) == 0


def test_our_signature_names_the_files_beside_it_that_it_does_not_cover(source, out, tmp_path, capsys):
    private, public = key_pair(tmp_path)
    done = exporter.export(source, out / "p.onnx", activation="tanh", sign=private, checksums=True)
    (out / "load.py").touch()
    assert main(["verify", str(done.manifest_path), "--key", str(public)]) == 0
    assert "it does not cover 'load.py', in the same folder" in capsys.readouterr().out


def test_an_openssl_without_deterministic_nonces_signs_all_the_same(source, out, tmp_path, monkeypatch):
    private, public = key_pair(tmp_path)
    monkeypatch.setattr(type(backend), "ecdsa_deterministic_supported", lambda self: False)
    exporter.export(source, out / "p.onnx", activation="tanh", sign=private)
    they_verify(out, out / "p.sig", public)
