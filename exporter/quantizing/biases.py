"""Takes out of a convolution's bias the mean error that its rounded weights make.

After a ReLU all inputs are positive, so those errors add up where they would else cancel.
"""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, numpy_helper

from ..adapters.ir import tensor
from .balancing import uses


def correct(quantized: GraphProto, original: GraphProto, means: Mapping[str, tensor.Array]) -> None:
    """`means` has the mean of each channel, for each value that a convolution of the `original` reads."""
    floats, stored = ({x.name: x for x in graph.initializer} for graph in (original, quantized))
    before = {node.name: node for node in original.node}
    decoders = {x.output[0]: x for x in quantized.node if x.op_type == "DequantizeLinear"}
    readers = uses(original)
    for node in quantized.node:
        if node.op_type != "Conv" or len(node.input) < 3 or not decoders.keys() >= set(node.input[1:]):
            continue
        image, weight_name, bias_name = before[node.name].input
        if readers[bias_name] > 1:
            continue
        (codes, steps), (bias, bias_steps) = (
            [numpy_helper.to_array(stored[name]) for name in decoders[x].input[:2]] for x in node.input[1:]
        )
        shape = (*codes.shape[:2], -1)
        weight = numpy_helper.to_array(floats[weight_name]).reshape(shape)
        errors = (weight - codes.reshape(shape) * steps.reshape(-1, 1, 1)).sum(2)
        by_group = means[image].reshape(-1, codes.shape[1])
        shifts = (errors * np.repeat(by_group, len(codes) // len(by_group), 0)).sum(1)
        corrected = np.rint(bias + shifts.astype(np.float64) / bias_steps).clip(-(2**31), 2**31 - 1)
        target = stored[decoders[node.input[2]].input[0]]
        target.CopyFrom(numpy_helper.from_array(corrected.astype(np.int32), target.name))
