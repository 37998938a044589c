"""onnxruntime's quantiser, set up so that a plain session runs its result fast and alike on every CPU."""

import copy
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper

from ..adapters.ir import tensor
from ..builder import precision
from ..checks import engines
from . import balancing, biases
from .observing import Observer

SWITCHES = "/switches"

_DENSE = ("Gemm", "MatMul")
_LAYERS = (*_DENSE, "Conv")
# The other weights that are stored as int8: their places among a node's inputs, and their channels' axis.
_STORED = {"Gather": ([0], 0), "LSTM": ([1, 2], 1), "GRU": ([1, 2], 1), "ConvTranspose": ([1], 1)}
_MANY_NUMBERS = 1 << 10


class Quantizer:
    """Calibrated once, it quantises any choice of its `layers`, which are nodes by their names.

    `calls` are the inputs of each run. The values in `shown` become outputs. `folder` takes its work files.
    """

    def __init__(
        self, path: Path, shown: Sequence[str], calls: Sequence[Mapping[str, tensor.Array]], folder: Path
    ) -> None:
        original, source = onnx.load(path), folder / "source.onnx"
        original.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in shown)
        onnx.save(original, source)
        self.in_float = engines.runtime(source)
        engines.simplify(source, folder / "simplified.onnx")  # which folds each norm into its convolution
        self.model = onnx.load(folder / "simplified.onnx")
        del self.model.opset_import[:]
        self.model.opset_import.extend(original.opset_import)
        dense = [node for node in _layers(self.model) if node.op_type in _DENSE]
        observer = Observer(calls, folder)
        balancing.give_own_inputs(self.model, dense, observer)
        balancing.even_out_images(self.model, observer)
        self.model = onnx.shape_inference.infer_shapes(self.model)
        self.layers = {node.name: node for node in _layers(self.model)}
        images = (node.input[0] for node in self.layers.values() if node.op_type == "Conv")
        self._means = observer.means(self.model, images, 1)
        onnx.save(self.model, source)
        with _library() as quantization:
            calibrator = quantization.create_calibrator(
                source, [*_LAYERS, "Relu", "Clip"], str(folder / "ranges.onnx")
            )
            remaining = iter(calls)
            calibrator.collect_data(SimpleNamespace(get_next=lambda: next(remaining, None)))
            self._ranges = calibrator.compute_data()

    def quantized(self, left: Collection[str]) -> ModelProto:
        """With all layers but those that are `left` in float."""
        others = [x.name for x in self.model.graph.node if x.op_type in _LAYERS and x.name not in self.layers]
        with _library() as quantization:
            quantizer = quantization.QDQQuantizer(
                copy.deepcopy(self.model),
                per_channel=True,
                reduce_range=True,  # with all 8 bits, sums overflow on x86 CPUs that lack VNNI
                weight_qType=quantization.QuantType.QInt8,
                activation_qType=quantization.QuantType.QUInt8,
                tensors_range=copy.deepcopy(self._ranges),
                nodes_to_quantize=[],
                nodes_to_exclude=[*others, *left, *self._activations_of_floats(left)],
                op_types_to_quantize=[*_LAYERS, "Relu", "Clip"],
                # A dense layer is as fast with a float result. A convolution must give int8.
                extra_options={"OpTypesToExcludeOutputQuantization": list(_DENSE)},
            )
            quantizer.quantize_model()
            quantizer.model.topological_sort()
        model: ModelProto = quantizer.model.model
        if missed := [node.name for node in _layers(model) if node.name not in left]:
            raise ValueError(f"it left {missed[0]} in float")
        biases.correct(model.graph, self.model.graph, self._means)
        _store_other_weights(model.graph)
        return model

    def _activations_of_floats(self, left: Collection[str]) -> list[str]:
        """Only one that follows a quantised convolution becomes a part of that."""
        convolved = {
            x.output[0] for name, x in self.layers.items() if x.op_type == "Conv" and name not in left
        }
        return [
            x.name
            for x in self.model.graph.node
            if x.op_type in ("Relu", "Clip") and x.input[0] not in convolved
        ]


@contextmanager
def _library() -> Iterator[Any]:
    """It logs advice for those who call it by hand."""
    engines.runtime_version()  # imports onnxruntime as it must be
    from onnxruntime import quantization

    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield quantization
    finally:
        logging.disable(before)


def _layers(model: ModelProto) -> list[NodeProto]:
    """Those with a weight. A product of two activations, as in attention, gains little and loses much."""
    weights = {
        x.name for x in model.graph.initializer if x.data_type == onnx.TensorProto.FLOAT and len(x.dims) > 1
    }
    return [
        x
        for x in model.graph.node
        if x.op_type in _LAYERS and x.input[1] in weights and x.input[0] not in weights
    ]


def _store_other_weights(graph: onnx.GraphProto) -> None:
    """As --precision int8 stores them without calibration."""
    axes = {
        node.input[place]: _STORED[node.op_type][1]
        for node in graph.node
        for place in _STORED.get(node.op_type, [()])[0]
    }
    decoding = []
    for stored in list(graph.initializer):
        name = stored.name
        is_matrix = len(stored.dims) > 1 and np.prod(stored.dims) >= _MANY_NUMBERS
        if name in axes and is_matrix and stored.data_type == onnx.TensorProto.FLOAT:
            weight = numpy_helper.to_array(stored)
            if not np.isfinite(weight).all():  # a mask
                continue
            stored.CopyFrom(numpy_helper.from_array(precision.to_int8(weight, axes[name]), f"{name}/int8"))
            graph.initializer.append(
                numpy_helper.from_array(precision.int8_scales(weight, axes[name]), f"{name}/scale")
            )
            decoding += [
                helper.make_node(
                    "Cast", [f"{name}/int8"], [f"{name}/cast"], f"{name}/cast", to=onnx.TensorProto.FLOAT
                ),
                helper.make_node("Mul", [f"{name}/cast", f"{name}/scale"], [name], name),
            ]
    balancing.set_nodes(graph, [*decoding, *graph.node])


def with_switches(model: ModelProto, layers: Mapping[str, NodeProto]) -> ModelProto:
    """A float model with the input SWITCHES, which rounds the inputs of the layers for which it is true."""
    switched = copy.deepcopy(model)
    graph, nodes = switched.graph, []
    graph.input.append(helper.make_tensor_value_info(SWITCHES, onnx.TensorProto.BOOL, [len(layers)]))
    places = {name: place for place, name in enumerate(layers)}
    for node in graph.node:
        if node.name in places:
            x, parts = node.input[0], [f"{node.name}/{part}" for part in ("codes", "step", "zero")]
            place, switch, rounded, chosen = (
                f"{node.name}/{part}" for part in ("place", "switch", "rounded", "chosen")
            )
            graph.initializer.append(numpy_helper.from_array(np.array(places[node.name]), place))
            nodes += [
                helper.make_node("DynamicQuantizeLinear", [x], parts),
                helper.make_node("DequantizeLinear", parts, [rounded]),
                helper.make_node("Gather", [SWITCHES, place], [switch]),
                helper.make_node("Where", [switch, rounded, x], [chosen]),
            ]
            node.input[0] = chosen
        nodes.append(node)
    balancing.set_nodes(graph, nodes)
    return switched
