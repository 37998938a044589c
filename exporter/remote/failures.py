"""obstore's errors can quote requests and replies, so we word our own."""

import re

from obstore import exceptions

from ..adapters import errors
from ..system.urls import Url

KINDS = (exceptions.BaseError, OSError, ValueError)
_NO_CREDENTIALS = r"/latest/api/token|/computeMetadata/|/metadata/identity/|token request"


class MissingError(errors.RefusedError):
    """There is no such object."""


class DeniedError(errors.RefusedError):
    """The store will not do this for these credentials."""


class OddKeyError(errors.RefusedError):
    """obstore gives up a whole listing for one key that is no path."""


def changed(url: Url) -> errors.RefusedError:
    return errors.RefusedError(
        f"{url} changed while it was being read. Wait until it is saved, or use a copy."
    )


def may_pass(error: Exception) -> bool:
    """Whether the failure of a first request is no sign of wrong settings, and so is worth waiting out."""
    lasting = rf"{_NO_CREDENTIALS}|ConnectionRefused|dns error|builder error|certificate"
    return isinstance(error, exceptions.GenericError) and not re.search(lasting, str(error))


def refusal(verb: str, url: Url, error: Exception) -> errors.RefusedError:
    """Only the kind of error, the HTTP status and an object's key are taken from obstore."""
    text, failed = str(error), f"cannot {verb} {url}"
    match = re.search(r"(?:status |\()code: (\d{3})", text)
    status = int(match[1]) if match else None
    if isinstance(error, exceptions.InvalidPathError):
        key = re.search(r'Path "(.*?)"(: Encountered| contained)', text, re.DOTALL)
        return OddKeyError(
            f"{failed}: the name '{key[1] if key else url.key}' has '..', '.', an empty part or a control "
            "character in it, which could lead outside the download folder. Remove or rename that object."
        )
    if isinstance(error, exceptions.PreconditionError) or status == 416:
        return changed(url)
    if (isinstance(error, FileNotFoundError) or status == 404) and verb in ("read", "delete"):
        return MissingError(f"{url} does not exist. Check the bucket and the key.")
    if isinstance(error, FileNotFoundError) or status == 404:
        return errors.RefusedError(f"{failed}: the bucket {url.bucket} does not exist. Check its name.")
    if re.search(r"OAuthError|RefreshError|TransportError", text):  # these are google-auth's
        return errors.RefusedError(
            f"{failed}: the credentials could not be exchanged for a token. Check them, and the network."
        )
    is_denied = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
    if is_denied or status in (401, 403):
        return DeniedError(f"{failed}: access is denied. Check the credentials, and what they may {verb}.")
    return errors.RefusedError(f"{failed}: {_other_cause(url, text, status)}")


def _other_cause(url: Url, text: str, status: int | None) -> str:
    if re.search(_NO_CREDENTIALS, text):
        return "no credentials were found. Set them in the environment, as docs/storage.md shows."
    if "redirect" in text.lower() or status in (301, 307):
        return "the bucket is in another region. Set AWS_REGION."
    if status is not None:
        return f"the store answered with HTTP status {status}. Check the settings, or try again."
    if "builder error" in text and " http://" in text:
        variable = "AWS_ALLOW_HTTP" if url.scheme == "s3" else "AZURE_ALLOW_HTTP"
        return f"the endpoint is plain HTTP. Use HTTPS, or set {variable}=true."
    return (
        "the connection failed, timed out or was dropped. Check the network and the endpoint, and try again."
    )
