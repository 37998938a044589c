"""`cosine.py INPUTS OLD NEW` prints the least cosine between two encoders' mean-pooled embeddings."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


def pooled(path, feeds):
    tokens = onnxruntime.InferenceSession(path).run(None, feeds)[0]
    total = (tokens * feeds["attention_mask"][..., None]).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


if __name__ == "__main__":
    inputs, old, new = sys.argv[1:]
    feeds = dict(np.load(inputs))
    print((pooled(old, feeds) * pooled(new, feeds)).sum(1).min())
