"""Keys, tiny checkpoints and folder snapshots. Nothing here imports a framework."""

import json

import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.numpy import save_file

from tests.support import assert_close, rows

BUILDER = "https://ci.example.com/release"


def checkpoint(path, seed=0, **more):
    """A network of 4, 8 and 3 units, which is meant to have tanh between its layers."""
    shapes = {"0.weight": (8, 4), "0.bias": (8,), "2.weight": (3, 8), "2.bias": (3,)}
    weights = {name: rows(*shape, seed=10 * seed + i) for i, (name, shape) in enumerate(shapes.items())}
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights | more, str(path))
    return path


def key_pair(folder, name="key", key=None, password=None):
    key = key or ec.generate_private_key(ec.SECP256R1())
    lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    private, public = folder / f"{name}.pem", folder / f"{name}.pub.pem"
    private.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
    )
    public.write_bytes(
        key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
    )
    return private, public


def contents(folder):
    """Every file's bytes by its relative name, and False for each folder."""
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def assert_gives(model, vectors):
    """Hold a model to the test vectors that an earlier release wrote."""
    arrays = dict(np.load(vectors))
    if model.manifest["checks"]["steps"] == 1:
        arrays = {name: values[None] for name, values in arrays.items()}
    results = model.step({name: values for name, values in arrays.items() if name in model.inputs})
    answers = [name for name in arrays if name not in model.inputs]
    assert answers
    for name in answers:
        assert_close(results[name], arrays[name])
