"""The end of the job that every peer does: check the file in onnxruntime, and hash it."""

import hashlib
import sys
from pathlib import Path

import numpy as np

CHECKPOINT, OUTPUT = Path(sys.argv[1]), Path(sys.argv[2])


def rows(width):
    return np.random.default_rng(0).standard_normal((8, width), np.float32)


def finish(inputs, expected):
    import onnxruntime

    session = onnxruntime.InferenceSession(OUTPUT)
    feeds = {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs, strict=True)}
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-3, atol=1e-3)
    for path in OUTPUT.parent.glob(f"{OUTPUT.name}*"):
        with path.open("rb") as file:
            print(hashlib.file_digest(file, "sha256").hexdigest())
