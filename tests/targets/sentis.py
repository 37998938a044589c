"""What Sentis 2.1 to 2.4 import and compute as ONNX says, by their sources. Unity itself is not run."""

import onnx

# Of the operators that the builder can write, those of the importer, with the attributes that it heeds.
FLOATS = {
    **dict.fromkeys([
        "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor",
        "Log", "MatMul", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sin", "Sinh",
        "Softplus", "Sqrt", "Tan", "Tanh",
    ], ""),
    "AveragePool": "kernel_shape strides pads",
    "Conv": "kernel_shape strides pads dilations group",
    "ConvTranspose": "kernel_shape strides pads output_padding",
    "Elu": "alpha",
    "Gemm": "transB",
    "HardSigmoid": "alpha beta",
    "LeakyRelu": "alpha",
    "LogSoftmax": "axis",
    "LSTM": "hidden_size",
    "MaxPool": "kernel_shape strides pads",
    "ReduceMean": "axes keepdims",
    "Resize": "mode coordinate_transformation_mode nearest_mode",
    "Softmax": "axis",
    "TopK": "axis largest",
}  # fmt: skip
ANY_TYPE = {
    **dict.fromkeys([
        "Abs", "Add", "And", "Clip", "CumSum", "Div", "Equal", "Expand", "Flatten", "Greater", "Identity",
        "Less", "Max", "Min", "Mul", "Not", "Or", "Range", "Reshape", "Shape", "Sign", "Slice", "Sub",
        "Where", "Xor",
    ], ""),
    **dict.fromkeys(["ArgMax", "ArgMin"], "axis keepdims"),
    **dict.fromkeys(["Concat", "Gather", "GatherElements", "ScatterElements"], "axis"),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"], "axes keepdims"),
    "Cast": "to",
    "Mod": "fmod",
    "Pad": "mode",
    "Transpose": "perm",
}  # fmt: skip
HEEDED = FLOATS | ANY_TYPE


def assert_imports(model):
    graph = onnx.shape_inference.infer_shapes(onnx.load(model.path)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)}
    for node in graph.node:
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "ConvTranspose":
            assert {settings.pop("group"), *settings.pop("dilations")} == {1}
        assert settings.keys() <= set(HEEDED[node.op_type].split()), node.op_type
        assert settings.get("mode") != b"cubic"
        assert settings.get("to") != onnx.TensorProto.BOOL
        assert not node.op_type.endswith("Pool") or len(settings["kernel_shape"]) <= 2
        if node.op_type in FLOATS:
            assert types.get(node.input[0]) in (onnx.TensorProto.FLOAT, None), node.op_type
    assert all(port["dtype"] == "float32" for port in model.manifest["inputs"])
    assert all(shape[0] == "batch" and str not in map(type, shape[1:]) for shape in model.inputs.values())
