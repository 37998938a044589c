"""The end of the job that every peer does: check the file in onnxruntime, and hash it."""

import hashlib
import sys
from pathlib import Path

import numpy as np

CHECKPOINT, OUTPUT = Path(sys.argv[1]), Path(sys.argv[2])
WIDTHS = [int(width) for width in sys.argv[3].split(",")]
INPUTS = np.random.default_rng(0).standard_normal((8, WIDTHS[0]), np.float32)


def finish(expected):
    import onnxruntime

    session = onnxruntime.InferenceSession(OUTPUT)
    (got,) = session.run(None, {session.get_inputs()[0].name: INPUTS})
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
    for path in OUTPUT.parent.glob(f"{OUTPUT.name}*"):
        with path.open("rb") as file:
            print(hashlib.file_digest(file, "sha256").hexdigest())
