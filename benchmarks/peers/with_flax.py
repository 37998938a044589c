"""jax2onnx, or the kind of onnx.helper script that people write by hand."""

import sys

import flax.linen as nn
import onnx
import orbax.checkpoint as ocp
from job import CHECKPOINT, OUTPUT, finish, rows
from onnx import TensorProto, helper, numpy_helper

MODE, WIDTHS = sys.argv[3], [int(width) for width in sys.argv[4:]]
INPUTS = rows(WIDTHS[0])


class Mlp(nn.Module):
    @nn.compact
    def __call__(self, x):
        for width in WIDTHS[1:-1]:
            x = nn.relu(nn.Dense(width)(x))
        return nn.Dense(WIDTHS[-1])(x)


def by_hand(params):
    nodes, initializers, x = [], [], "obs"
    for index in range(len(params)):
        layer = params[f"Dense_{index}"]
        initializers += [
            numpy_helper.from_array(layer[name], f"{name}{index}") for name in ("kernel", "bias")
        ]
        nodes.append(helper.make_node("Gemm", [x, f"kernel{index}", f"bias{index}"], [f"dense{index}"]))
        nodes.append(helper.make_node("Relu", [f"dense{index}"], [x := f"relu{index}"]))
    start, end = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name, width in (("obs", WIDTHS[0]), (nodes[-2].output[0], WIDTHS[-1]))
    )
    graph = helper.make_graph(nodes[:-1], "mlp", start, end, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


variables = ocp.StandardCheckpointer().restore(CHECKPOINT)
if MODE == "jax2onnx":
    from jax2onnx import to_onnx

    model = to_onnx(lambda x: Mlp().apply(variables, x), [("batch", WIDTHS[0])])
else:
    model = by_hand(variables["params"])
onnx.save(model, OUTPUT)
finish([INPUTS], Mlp().apply(variables, INPUTS))
