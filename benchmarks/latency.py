"""`latency.py ROUNDS SIZES INPUTS FILE...` prints the quartiles of each file's microseconds in onnxruntime.

SIZES is a list such as `1,4` of batches, or `1x16,4x128` of batches with lengths. INPUTS is an .npz that is
cut to each size, or is empty for inputs of ones.
"""

import json
import os
import statistics
import sys
import timeit
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
_SECONDS_A_ROUND = 0.02


def call(session, size, inputs):
    ports, sizes = session.get_inputs(), [int(n) for n in size.split("x")]
    if inputs:
        arrays = [np.ascontiguousarray(x[*map(slice, sizes)]) for x in np.load(inputs).values()]
    else:
        arrays = [np.ones((sizes[0], *port.shape[1:]), _DTYPES[port.type]) for port in ports]
    return partial(session.run, None, {port.name: x for port, x in zip(ports, arrays, strict=True)})


def quartiles(calls, rounds):
    """The calls take turns, so that a slow spell hits them all alike."""
    number = 1 + int(_SECONDS_A_ROUND / min(timeit.timeit(each, number=1) for each in calls))
    times = [[1e6 * timeit.timeit(each, number=number) / number for each in calls] for _ in range(rounds)]
    return [statistics.quantiles(column, n=4) for column in zip(*times, strict=True)]


def main(rounds, sizes, inputs, *paths):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(path, settings) for path in paths]
    by_size = [
        quartiles([call(session, size, inputs) for session in sessions], max(int(rounds), 2))
        for size in sizes.split(",")
    ]
    print(json.dumps(list(zip(*by_size, strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
