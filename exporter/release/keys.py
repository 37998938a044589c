"""Elliptic-curve keys in PEM files. This is the only module that needs the `sign` extra."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from ..adapters import errors
from . import sizes

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
except ModuleNotFoundError as error:
    raise errors.RefusedError(
        "signatures need the cryptography package. Install it with `pip install 'ckpt2onnx[sign]'`."
    ) from error

PASSWORD_VARIABLE = "CKPT2ONNX_KEY_PASSWORD"
# The curves of the model-signing format, and the hash that goes with each.
_HASHES = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_MAKE_PRIVATE = "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem`."
_MAKE_PUBLIC = "Get it from the private key with `openssl pkey -in key.pem -pubout -out public.pem`."


class PublicKey(Struct, frozen=True):
    """`name` is that of the file that it came from."""

    name: str
    key: ec.EllipticCurvePublicKey

    @property
    def hint(self) -> str:
        """What a signature calls this key."""
        pem = self.key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        return hashlib.sha256(pem).hexdigest()

    def accepts(self, signature: bytes, message: bytes) -> bool:
        try:
            self.key.verify(signature, message, ec.ECDSA(_HASHES[self.key.curve.name]))
        except InvalidSignature:
            return False
        return True


class PrivateKey(Struct, frozen=True):
    key: ec.EllipticCurvePrivateKey
    public: PublicKey

    def sign(self, message: bytes) -> bytes:
        """The nonce is derived as in RFC 6979, so one message always gets the same signature."""
        algorithm = _HASHES[self.key.curve.name]
        try:
            return self.key.sign(message, ec.ECDSA(algorithm, deterministic_signing=True))
        except UnsupportedAlgorithm:  # OpenSSL before 3.2, or in FIPS mode, has only random nonces
            return self.key.sign(message, ec.ECDSA(algorithm))


def read_private(path: Path) -> PrivateKey:
    pem = _read(path)
    key: object
    try:
        key = serialization.load_pem_private_key(pem, None)
    except TypeError:  # it is encrypted
        key = _decrypted(pem, path)
    except (ValueError, UnsupportedAlgorithm) as error:
        if b"PUBLIC KEY-----" in pem:
            raise errors.RefusedError(f"{path.name} is a public key. Give --sign the private one.") from error
        raise errors.RefusedError(f"{path.name} is not a private key in PEM form. {_MAKE_PRIVATE}") from error
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name not in _HASHES:
        raise _wrong_kind(path)
    return PrivateKey(key, PublicKey(path.name, key.public_key()))


def read_public(path: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(_read(path))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise errors.RefusedError(f"{path.name} is not a public key in PEM form. {_MAKE_PUBLIC}") from error
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASHES:
        raise _wrong_kind(path)
    return PublicKey(path.name, key)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:  # it may be a pipe, which has no size
            pem = file.read(sizes.KEY.most + 1)
    except OSError as error:
        raise errors.RefusedError(
            f"the key {path} cannot be read ({error.strerror}). Check the path."
        ) from error
    sizes.KEY.check(len(pem), path.name)
    return pem


def _decrypted(pem: bytes, path: Path) -> object:
    password = os.environ.get(PASSWORD_VARIABLE)
    if not password:
        raise errors.RefusedError(
            f"{path.name} is encrypted. Put its password in the environment variable {PASSWORD_VARIABLE}."
        )
    try:
        return serialization.load_pem_private_key(pem, os.fsencode(password))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise errors.RefusedError(
            f"the password in {PASSWORD_VARIABLE} does not open {path.name}. Correct it."
        ) from error


def _wrong_kind(path: Path) -> errors.RefusedError:
    return errors.RefusedError(
        f"{path.name} is not a P-256, P-384 or P-521 key, which are the kinds that model signatures use. "
        f"{_MAKE_PRIVATE}"
    )
