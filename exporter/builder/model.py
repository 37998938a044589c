"""Builds the ONNX model of a graph. Its initializers are not read until it is written."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..adapters import errors, ir
from . import naming
from .graph import Graph, Initializer, element_type
from .nodes import Emitter

EXTERNAL_ABOVE = 256 << 20
PROTOBUF_LIMIT = (1 << 31) - (16 << 20)  # room is left for the nodes


class Built(Struct, frozen=True):
    """A model without its initializers, and the name that each IR value has in it."""

    proto: ModelProto
    initializers: Sequence[Initializer]
    names: Mapping[ir.Value, str]

    @property
    def opset(self) -> int:
        return int(self.proto.opset_import[0].version)

    @property
    def size_bytes(self) -> int:
        return sum(initializer.size_bytes for initializer in self.initializers)

    def is_external(self, wanted: bool | None) -> bool:
        if wanted is False and self.size_bytes > PROTOBUF_LIMIT:
            raise errors.RefusedError(
                f"the weights take {self.size_bytes / 2**30:.2f} GiB, and one ONNX file holds at most 2 GiB. "
                "Leave --no-external-data out, or use --precision fp16 or int8."
            )
        is_wanted = self.size_bytes > EXTERNAL_ABOVE if wanted is None else wanted
        return is_wanted and any(initializer.is_matrix for initializer in self.initializers)


def build(
    network: ir.Graph,
    opset: int,
    storage: str,
    batch_size: int | None,
    metadata: Mapping[str, str],
    *,
    portable: bool = False,
    keep_names: bool = True,
) -> Built:
    ports = [port.name for port in (*network.all_inputs, *network.all_outputs)]
    g = Graph(opset, storage, [*ports, *(fixed.name for fixed in network.fixed)], portable, batch_size)
    scopes = naming.scopes(network) if keep_names else {}
    emitter = Emitter(g)
    for port in network.all_inputs:
        emitter.names[port.value] = _swapped(g, port.name, port)
        for axis, size in enumerate(port.dimensions(batch_size)):
            if isinstance(size, str):
                g.size_sources.setdefault(size, (port.name, axis))
    for node in filter(ir.is_step, network.nodes()):
        g.scope = scopes.get(node, "")
        emitter.emit(node)
    renames = {port.name: port.name for port in network.all_inputs}
    for port in network.all_outputs:
        g.scope = port.name if keep_names else ""
        name = _swapped(g, emitter.name(port.value), port)
        is_computed = name not in renames and name not in g.initializer_names
        renames[name if is_computed else g.add("Identity", name)] = port.name
    outputs = [_value_info(port, batch_size) for port in network.all_outputs]
    for fixed in network.fixed:
        g.scope = fixed.name if keep_names else ""
        renames[g.add("Identity", g.constant(fixed.values))] = fixed.name
        outputs.append(helper.make_tensor_value_info(fixed.name, TensorProto.FLOAT, fixed.values.shape))
    live = _live(g.nodes, renames)
    inputs = [_value_info(port, batch_size) for port in network.all_inputs]
    graph = helper.make_graph(live, "network", inputs, outputs)
    imports = [helper.make_opsetid("", opset)]
    proto = helper.make_model(
        graph,
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports),
        producer_name="ckpt2onnx",
    )
    helper.set_model_props(proto, dict(metadata))
    read = {name for node in live for name in _reads(node)}
    names = {value: renames.get(name, name) for value, name in emitter.names.items()}
    return Built(proto, [initializer for initializer in g.initializers if initializer.name in read], names)


def of_nodes(built: Built, other: GraphProto) -> Built:
    """The same ports and metadata, round the nodes and the initializers of another graph."""
    graph = helper.make_graph(
        other.node, built.proto.graph.name, built.proto.graph.input, built.proto.graph.output
    )
    proto = helper.make_model(
        graph,
        opset_imports=built.proto.opset_import,
        ir_version=built.proto.ir_version,
        producer_name="ckpt2onnx",
    )
    proto.metadata_props.extend(built.proto.metadata_props)
    read = {name for node in other.node for name in _reads(node)} | {port.name for port in graph.output}
    initializers = [
        Initializer(
            x.name,
            helper.tensor_dtype_to_np_dtype(x.data_type).name,
            tuple(x.dims),
            partial(numpy_helper.to_array, x),
            is_matrix=len(x.dims) > 1 and x.data_type in (TensorProto.INT8, TensorProto.FLOAT),
        )
        for x in other.initializer
        if x.name in read
    ]
    return Built(proto, initializers, {})


def _swapped(g: Graph, name: str, port: ir.Port) -> str:
    """Between a port's layout and the IR's, in which the batch comes first."""
    return g.add("Transpose", name, perm=[1, 0, *range(2, port.value.rank)]) if port.batch_axis else name


def _with_bodies(node: NodeProto) -> Iterator[NodeProto]:
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_bodies(inner)


def _reads(node: NodeProto) -> list[str]:
    return [name for each in _with_bodies(node) for name in each.input]


def _live(nodes: Sequence[NodeProto], renames: Mapping[str, str]) -> list[NodeProto]:
    """The nodes that the outputs need, with the ports' names put in."""
    needed, live = set(renames), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(_reads(node))
            for each in _with_bodies(node):
                each.input[:] = [renames.get(name, name) for name in each.input]
            node.output[:] = [renames.get(name, name) for name in node.output]
            live.append(node)
    return live[::-1]


def _value_info(port: ir.Port, batch_size: int | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(
        port.name, element_type(port.value.dtype), port.dimensions(batch_size)
    )
