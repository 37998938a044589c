"""`latency.py ROUNDS BATCHES INPUTS FILE...` prints the quartiles of each file's microseconds in onnxruntime.

INPUTS is an .npz whose first rows are fed, or is empty for inputs of ones.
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


def call(session, batch, inputs):
    ports = session.get_inputs()
    if inputs:
        arrays = [x[:batch] for x in np.load(inputs).values()]
    else:
        arrays = [np.ones((batch, *port.shape[1:]), _DTYPES[port.type]) for port in ports]
    return partial(session.run, None, {port.name: x for port, x in zip(ports, arrays, strict=True)})


def quartiles(calls, rounds):
    """The calls take turns, so that a slow spell hits them all alike."""
    number = 1 + int(_SECONDS_A_ROUND / min(timeit.timeit(each, number=1) for each in calls))
    times = [[1e6 * timeit.timeit(each, number=number) / number for each in calls] for _ in range(rounds)]
    return [statistics.quantiles(column, n=4) for column in zip(*times, strict=True)]


def main(rounds, batches, inputs, *paths):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(path, settings) for path in paths]
    by_batch = [
        quartiles([call(session, int(batch), inputs) for session in sessions], max(int(rounds), 2))
        for batch in batches.split(",")
    ]
    print(json.dumps(list(zip(*by_batch, strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
