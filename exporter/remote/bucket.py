"""One bucket, through obstore. Its errors can quote requests and replies, so we word our own."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ..adapters import errors, limits
from ..system.urls import Url

try:
    from obstore import exceptions, store
except ImportError:
    raise errors.RefusedError(
        "an s3://, gs:// or az:// URL needs obstore. Install it with `pip install 'ckpt2onnx[remote]'`."
    ) from None

if TYPE_CHECKING:
    from obstore import ObjectMeta

PIECE = 8 << 20  # one request's worth, which ends well within obstore's timeout
_RETRIES = 4


class MissingError(errors.RefusedError):
    """There is no such object."""


class DeniedError(errors.RefusedError):
    """The store will not do this for these credentials."""


class Stored(Struct, frozen=True):
    """One version of an object."""

    key: str
    size: int
    tag: str | None
    modified: datetime


def _stored(found: "ObjectMeta") -> Stored:
    return Stored(found["path"], found["size"], found["e_tag"], found["last_modified"])


def changed(url: Url) -> errors.RefusedError:
    return errors.RefusedError(
        f"{url} changed while it was being read. Wait until it is saved, or use a copy."
    )


class Bucket:
    """Credentials, the region and the endpoint come from the environment, as obstore reads it."""

    def __init__(self, scheme: str, name: str) -> None:
        self._scheme, self._name = scheme, name
        try:
            self._store = store.from_url(
                f"{scheme}://{name}",
                retry_config={"max_retries": _RETRIES, "backoff": {"max_backoff": timedelta(seconds=2)}},
            )
        except (exceptions.BaseError, ValueError, OSError):
            raise errors.RefusedError(
                f"the environment's settings for {scheme}:// are incomplete or malformed. "
                "docs/storage.md names the variables."
            ) from None

    def url(self, key: str) -> Url:
        return Url(self._scheme, self._name, key)

    def head(self, key: str) -> Stored:
        with self._asking("read", key):
            found = self._store.head(key)
        return _stored(found)

    def children(self, key: str) -> tuple[list[Stored], list[str]]:
        """The objects directly in a folder, and the keys of its folders."""
        with self._asking("list", key):
            listed = self._store.list_with_delimiter(key or None)
        objects = [_stored(each) for each in listed["objects"]]
        return [each for each in objects if each.key != key], list(listed["common_prefixes"])

    def below(self, key: str) -> list[Stored]:
        """The objects in a folder, at any depth."""
        objects: list[Stored] = []
        with self._asking("list", key):
            for page in self._store.list(key or None):
                objects += [_stored(each) for each in page]
                limits.ENTRIES.check(len(objects), str(self.url(key)))
        return [each for each in objects if each.key != key]

    def download(self, stored: Stored, path: Path, advance: Callable[[int], None]) -> None:
        """Every piece must be of the version that was listed."""
        with path.open("wb") as file:
            for start in range(0, stored.size, PIECE):
                piece = self._piece(stored, start, min(start + PIECE, stored.size))
                file.write(piece)
                advance(len(piece))

    def _piece(self, stored: Stored, start: int, stop: int) -> memoryview:
        try:
            with self._asking("read", stored.key):
                reply = self._store.get(
                    stored.key, options={"range": (start, stop), "if_match": stored.tag or "*"}
                )
                is_same = (reply.meta["size"], reply.meta["e_tag"]) == (stored.size, stored.tag)
                piece = memoryview(reply.bytes())
        except MissingError:
            raise changed(self.url(stored.key)) from None
        if not is_same:  # not every store honours the condition
            raise changed(self.url(stored.key))
        return piece

    def upload(self, path: Path, key: str, advance: Callable[[int], None]) -> None:
        """The object appears whole, or not at all."""

        def pieces() -> Iterator[bytes]:
            with path.open("rb") as file:
                while piece := file.read(PIECE):
                    yield piece
                    advance(len(piece))

        content = pieces() if path.stat().st_size > PIECE else b"".join(pieces())
        with self._asking("write", key):
            self._store.put(key, content, chunk_size=PIECE, max_concurrency=4)

    def delete(self, key: str) -> None:
        with self._asking("delete", key):
            self._store.delete(key)

    @contextmanager
    def _asking(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise _refusal(verb, self.url(key), error) from None


def _refusal(verb: str, url: Url, error: Exception) -> errors.RefusedError:
    """Only the kind of error and the HTTP status are taken from obstore."""
    text, failed = str(error), f"cannot {verb} {url}"
    match = re.search(r"status code: (\d{3})", text)
    status = int(match[1]) if match else None
    if isinstance(error, exceptions.InvalidPathError):
        return errors.RefusedError(
            f"{failed}: an object there has '..' or an empty part in its name, which could lead outside the "
            "download folder. Remove or rename that object."
        )
    if isinstance(error, exceptions.PreconditionError) or status == 416:
        return changed(url)
    if isinstance(error, FileNotFoundError) and verb == "read":
        return MissingError(f"{url} does not exist. Check the bucket and the key.")
    if isinstance(error, FileNotFoundError) or status == 404:
        return errors.RefusedError(f"{failed}: the bucket {url.bucket} does not exist. Check its name.")
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError) or status in (
        401,
        403,
    ):
        return DeniedError(f"{failed}: access is denied. Check the credentials, and what they may {verb}.")
    return errors.RefusedError(f"{failed}: {_other_cause(text, status)}")


def _other_cause(text: str, status: int | None) -> str:
    if re.search(r"/latest/api/token|/computeMetadata/|/metadata/identity/|token request", text):
        return "no credentials were found. Set them in the environment, as docs/storage.md shows."
    if "redirect" in text.lower() or status in (301, 307):
        return "the bucket is in another region. Set AWS_REGION."
    if status is not None:
        return f"the store answered with HTTP status {status}. Check the settings, or try again."
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    if "builder error" in text and endpoint.startswith("http:"):
        return "the endpoint is plain HTTP. Use HTTPS, or set AWS_ALLOW_HTTP=true."
    return (
        "the connection failed, timed out or was dropped. Check the network and the endpoint, and try again."
    )
