"""Prints how long each ONNX file takes in onnxruntime, in microseconds, as JSON by file and batch size."""

import json
import os
import statistics
import sys
import timeit

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


def main(paths):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = {path: onnxruntime.InferenceSession(path, settings) for path in paths}
    times = {path: {1: [], 256: []} for path in paths}
    for batch, calls in ((1, 200), (256, 10)):
        for _ in range(31):
            for path, session in sessions.items():
                port = session.get_inputs()[0]
                feeds = {port.name: np.ones((batch, port.shape[1]), np.float32)}
                seconds = timeit.timeit(lambda: session.run(None, feeds), number=calls)  # noqa: B023
                times[path][batch].append(1e6 * seconds / calls)
    print(
        json.dumps({path: [statistics.quantiles(x, n=4) for x in by.values()] for path, by in times.items()})
    )


if __name__ == "__main__":
    main(sys.argv[1:])
