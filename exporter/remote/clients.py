"""obstore's clients: their credentials, how long they wait, and how long they try again."""

import importlib
import os
import re
from datetime import timedelta
from typing import Any

from obstore import exceptions, store

from ..adapters import errors

_RETRY_VARIABLE = "CKPT2ONNX_RETRY_SECONDS"
_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
_CLIENT_OPTION = (
    r"allow_http|allow_invalid_certificates|http[12]_only|user_agent"
    r"|proxy_(url|excludes|ca_certificate)|(connect_|read_)?timeout"
)
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"


def retry_seconds() -> float:
    text = os.environ.get(_RETRY_VARIABLE) or "60"
    if not re.fullmatch(r"\d{1,6}(\.\d*)?", text):
        raise errors.RefusedError(f"{_RETRY_VARIABLE} is not a number of seconds. Correct it.")
    return float(text)


def connect(scheme: str, bucket: str, seconds: float, *, is_for_writing: bool) -> store.ObjectStore:
    """A client that repeats a failed request for up to `seconds`."""
    pause = timedelta(seconds=seconds / 10)
    backoff = {"init_backoff": min(timedelta(seconds=0.2), pause / 2), "max_backoff": pause, "base": 3}
    settings: dict[str, Any] = {
        "client_options": _client_options(scheme, is_for_writing),
        "retry_config": {
            "max_retries": 1000 if seconds else 0,
            "retry_timeout": timedelta(seconds=seconds),
            "backoff": backoff,
        },
    }
    if scheme == "s3":  # the bulk call reports a denial inside a success, and not every server has it
        settings["disable_bulk_delete"] = True
    try:
        client: store.ObjectStore = store.from_url(f"{scheme}://{bucket}", **settings)
    except (exceptions.BaseError, ValueError, OSError) as error:
        if scheme != "gs" or "unknown variant" not in str(error):
            raise _malformed(scheme) from None
        return store.GCSStore(bucket, credential_provider=_google_credentials(), **settings)
    return client


def _client_options(scheme: str, is_for_writing: bool) -> dict[str, Any]:
    """obstore drops the environment's options when it is given any, so we hand those on."""
    # A Google machine gets its token over plain HTTP, with this same client.
    options: dict[str, Any] = {"timeout": "10m", "allow_http": scheme == "gs"}
    if not is_for_writing:  # the wait for a reply would include the upload
        options["read_timeout"] = "20s"
    for name, value in os.environ.items():
        if match := re.fullmatch(f"{_PREFIXES[scheme]}_({_CLIENT_OPTION})", name, re.IGNORECASE):
            options[match[1].lower()] = value
    return options


def _google_credentials() -> Any:
    """Of the kinds that obstore does not know, such as those of workload identity federation."""
    try:
        modules = ("google.auth", "google.auth.credentials", "obstore.auth.google")
        auth, credentials, provider = map(importlib.import_module, modules)
        # With scopes, `default` would also ask Google for the project's name.
        found = credentials.with_scopes_if_required(auth.default()[0], [_GOOGLE_SCOPE])
        return provider.GoogleCredentialProvider(found)
    except ImportError:
        raise errors.RefusedError(
            "keyless credentials for gs:// need Google's library. Install it with "
            "`pip install 'google-auth[requests]'`, or put an access token in GOOGLE_BEARER_TOKEN."
        ) from None
    except (auth.exceptions.GoogleAuthError, ValueError):
        raise _malformed("gs") from None


def _malformed(scheme: str) -> errors.RefusedError:
    return errors.RefusedError(
        f"the environment's settings for {scheme}:// are incomplete or malformed. "
        "docs/storage.md names the variables."
    )
