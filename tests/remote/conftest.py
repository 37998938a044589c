"""S3 as moto plays it, on loopback, with a record of the requests and a way to make some of them fail."""

import itertools
import logging
import os
import socket
import tempfile
import threading
from pathlib import Path

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

KEY_ID, SECRET = "DUMMYKEYID", "dummy-secret-key"
BUCKETS = (f"bucket-{i}" for i in itertools.count())  # moto keeps them for as long as the process lives


class Storage:
    """`fault(method, key)` may give "deny", "busy", "drop" or "cut". A listing's key is `?` + prefix."""

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        # The tests' own client goes straight to moto, so that it is neither recorded nor made to fail.
        self.servers = [
            make_server("127.0.0.1", 0, app, threaded=True) for app in (self._watched, self._moto)
        ]
        self.endpoint, direct = (f"http://127.0.0.1:{server.port}" for server in self.servers)
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=direct, aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET
        )

    def renew(self):
        self.bucket, self.requests, self.fault = next(BUCKETS), [], lambda method, key: None
        self.client.create_bucket(Bucket=self.bucket)

    def _watched(self, environ, start_response):
        request = Request(environ, populate_request=False, shallow=True)
        method, key = request.method, request.path.lstrip("/").partition("/")[2]
        key = key or f"?{request.args.get('prefix', '')}"
        self.requests.append((method, key))
        fault = self.fault(method, key)
        if fault is None:
            return self._moto(environ, start_response)
        if fault == "cut":
            return self._cut_short(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        if fault == "drop":
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        if fault == "busy":
            start_response("503 Service Unavailable", [("Content-Type", "application/xml")])
            return [b"<Error><Code>SlowDown</Code></Error>"]
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        return [f"<Error><Code>AccessDenied</Code><AWSAccessKeyId>{KEY_ID}</AWSAccessKeyId></Error>".encode()]

    def _cut_short(self, environ, start_response):
        yield b"".join(self._moto(environ, start_response))[:10]
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)

    def url(self, key):
        return f"s3://{self.bucket}/{key}"

    def put(self, key, content):
        """Store bytes, a file or a whole folder, and give the URL."""
        if isinstance(content, Path) and content.is_dir():
            for path in content.iterdir():
                self.put(f"{key}/{path.name}", path)
        else:
            body = content.read_bytes() if isinstance(content, Path) else content
            self.client.put_object(Bucket=self.bucket, Key=key, Body=body)
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def names(self, prefix=""):
        return [
            x["Key"]
            for x in self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix).get("Contents", [])
        ]

    def asked(self, method):
        return [key for each, key in self.requests if each == method and not key.startswith("?")]


@pytest.fixture(scope="package")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "GOOGLE_", "GCE_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        storage = Storage()
        patch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("CKPT2ONNX_RETRY_SECONDS", "0.2")
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ALLOW_HTTP", "true")
        patch.setenv("AWS_ENDPOINT_URL", storage.endpoint)
        patch.setenv("AWS_METADATA_ENDPOINT", storage.endpoint)  # obstore has no switch of its own
        for each in storage.servers:
            threading.Thread(target=each.serve_forever, daemon=True).start()
        yield storage
        for each in storage.servers:
            each.shutdown()


@pytest.fixture(autouse=True)
def s3(server, tmp_path_factory, monkeypatch):
    """An empty bucket. No test may leave a download behind."""
    server.renew()
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield server
    assert not list(scratch.glob("ckpt2onnx-*"))
