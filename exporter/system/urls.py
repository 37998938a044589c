"""Addresses in object storage. Telling one from a path needs none of `exporter.remote`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import PurePath
from typing import TypeAlias

from msgspec import Struct

from ..adapters import errors, files

SCHEMES = ("s3", "gs", "az")
# pathlib turns s3://bucket into s3:/bucket, so one slash is enough after a scheme that is well known.
_URL = re.compile(rf"([a-z][a-z0-9+.-]+)://|({'|'.join(SCHEMES)}|https?):/", re.IGNORECASE)

Display: TypeAlias = Callable[[], AbstractContextManager[Callable[[str], None]]]
# How a long transfer is shown. The command line sets it; the Python API shows nothing.
DISPLAY: ContextVar[Display] = ContextVar("display", default=lambda: nullcontext(lambda text: None))


class Url(Struct, frozen=True):
    """An object, or a folder of them. The key has no slash at either end."""

    scheme: str
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"


def parse(value: object, what: str = "an argument") -> Url | None:
    """The URL that a value is, or None. No refusal repeats it, since it could hold a credential."""
    if not isinstance(value, str | os.PathLike):
        return None
    text = value.as_posix() if isinstance(value, PurePath) else os.fsdecode(value)
    if not (match := _URL.match(text)):
        return None
    scheme = (match[1] or match[2]).lower()
    if scheme not in SCHEMES:
        raise errors.RefusedError(
            f"{what} is a {scheme}:// URL, which is not supported. "
            "Give a local path, or an s3://, gs:// or az:// URL."
        )
    rest = text[match.end() :]
    bucket, _, key = rest.removesuffix("/").partition("/")
    if "?" in rest or not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
        raise errors.RefusedError(
            f"{what} is a URL, but not of the form {scheme}://BUCKET/KEY. "
            "Put any credentials in the environment."
        )
    if key and not (key.isprintable() and files.is_safe_name(key) and {"", "."}.isdisjoint(key.split("/"))):
        raise errors.RefusedError(f"{what} is a URL with '..', '.' or an empty part in its key. Correct it.")
    return Url(scheme, bucket, key)


def are_among(*values: object) -> bool:
    return any(parse(value) for value in values)


def ends_in_slash(value: object) -> bool:
    return isinstance(value, str) and value.endswith("/")


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = DISPLAY.set(display)
    try:
        yield
    finally:
        DISPLAY.reset(token)
