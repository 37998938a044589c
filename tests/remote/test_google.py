"""gs:// with keyless credentials. One loopback server plays Google's token service and its XML API."""

import json
import sys
import threading
from urllib.parse import unquote

import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

import exporter
from tests.release.support import checkpoint


@pytest.fixture
def google(s3, tmp_path, monkeypatch):
    """Gives the file of the job's own token, which the service exchanges if it is "job"."""
    objects = create_backend_app("s3")

    @Request.application
    def serve(request):
        request.environ["RAW_URI"] = unquote(
            request.environ["RAW_URI"]
        )  # obstore escapes more than moto reads
        if request.path == "/token" and request.form["subject_token"] == "job":
            return Response(json.dumps({"access_token": "exchanged", "expires_in": 3600}))
        if request.path == "/token":
            return Response(json.dumps({"error": "invalid_grant", "error_description": "hunter2"}), 400)
        return (
            objects
            if request.environ.pop("HTTP_AUTHORIZATION", "") == "Bearer exchanged"
            else Response("", 401)
        )

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    host = f"127.0.0.1:{server.port}"
    (tmp_path / "token").write_text("job")
    credentials = {
        "type": "external_account",
        "audience": "//iam.example.com/projects/1/locations/global/workloadIdentityPools/p/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"http://{host}/token",
        "credential_source": {"file": str(tmp_path / "token")},
    }
    (tmp_path / "credentials.json").write_text(json.dumps(credentials))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    for name in ("GOOGLE_BASE_URL", "HTTPS_PROXY"):  # so nothing can reach Google itself
        monkeypatch.setenv(name, f"http://{host}")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, host)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield tmp_path / "token"
    server.shutdown()


@pytest.fixture
def url(s3, home):
    s3.client.put_bucket_acl(Bucket=s3.bucket, ACL="public-read-write")  # to moto we are nobody
    s3.client.put_object(
        Bucket=s3.bucket, Key="m.st", Body=checkpoint(home / "m.st").read_bytes(), ACL="public-read"
    )
    return f"gs://{s3.bucket}/m.st"


def test_a_federated_identity_reads_and_writes(google, url, s3, home):
    exporter.export(url, f"gs://{s3.bucket}/p.onnx")
    assert s3.get("p.onnx") == exporter.export(home / "m.st", home / "p.onnx").model_path.read_bytes()


def test_a_token_that_is_turned_down(google, url, refused):
    google.write_text("another job")
    assert "hunter2" not in str(refused(url, "could not be exchanged"))


def test_without_googles_library_a_bearer_token_does(google, url, refused, export, home, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    refused(url, "google-auth[requests]", "GOOGLE_BEARER_TOKEN")
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "exchanged")
    assert export(url).sha256 == export(home / "m.st").sha256
