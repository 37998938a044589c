"""Holds what a manifest says against the model, and against the rest of what it says."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from ..adapters import decisions, errors
from ..builder.precision import DTYPES
from ..options import metadata
from ..release import manifest
from ..system.hashing import Digest, source_digest

# What the model shows, and what the manifest says.
_Fact = tuple[str, object, object]
_STATE_MEANING = re.compile(r"recurrent state (\w+)|all recurrent state")
_ACTION_MEANING = re.compile(r"the (?:deterministic action, (?:Box|Discrete\((\d+)\)$)|action, unclipped)")
_FEED_BACK = "feed each state output back"


def differences(record: manifest.Manifest, path: Path) -> Iterator[str]:
    """`path` is the model's, whose hash has been checked."""
    with errors.parsing(path.name, "Export again."):
        model = onnx.ModelProto.FromString(path.read_bytes())
        facts = [*_of_the_file(record, model), *_of_the_sizes(record, model.graph)]
    for what, actual, claimed in facts:
        if actual != claimed:
            yield f"{what}: {path.name} has {_or_none(actual)}, but the manifest says {_or_none(claimed)}"
    yield from (f"state: {text}" for text in _state_differences(record))
    for what, claimed, other, shown in _of_the_other_keys(record):
        if claimed != shown:
            yield f"{what}: the manifest says {_or_none(claimed)}, but {other} says {_or_none(shown)}"
    yield from _contradictions(record)
    if not decisions.meets(most := manifest.supported_evidence(record), record.evidence):
        yield f"evidence: the manifest says '{record.evidence}', but its other keys show '{most}' at most"


def _of_the_other_keys(record: manifest.Manifest) -> Iterator[tuple[str, object, str, object]]:
    """A key and its value, with another key and the value that follows from that."""
    options, source = record.options, record.source
    yield "dtype", record.dtype, "options.precision", DTYPES.get(str(options.get("precision", "fp32")))
    yield "opset", record.opset, "options.opset", options.get("opset", record.opset)
    own = [Digest(x.name, x.size_bytes, x.sha256) for x in source.files if x.role == "checkpoint"]
    yield "source.sha256", source.sha256, "source.files", source_digest(own) if own else None
    configs = [file.name for file in source.files if file.role == "config"]
    if record.source_config not in configs:
        yield "source_config", record.source_config, "source.files", next(iter(configs), None)
    if own and (record.source_checkpoint is None or _names_a_file(record, own)):
        yield "source_checkpoint", record.source_checkpoint, "source.files", own[0].name


def _names_a_file(record: manifest.Manifest, own: Sequence[Digest]) -> bool:
    """Whether the checkpoint cannot have been a folder, whose name no other key holds."""
    source, name = record.source, own[0].name
    if len(own) > 1 or source.folder is not None or source.step is not None or "/" in name:
        return False
    is_mlagents = source.library == "ml-agents"
    return not (is_mlagents or name.endswith(".safetensors") or record.source_checkpoint == "nn")


def _contradictions(record: manifest.Manifest) -> Iterator[str]:
    if (record.verified_against == "weights") != (record.checks.proof is None):
        proof = "a proof" if record.checks.proof else "no proof"
        yield f"verified_against: the manifest says '{record.verified_against}', but its checks hold {proof}"
    if record.options.get("test_vectors") and not any(x.role == "test_vectors" for x in record.files):
        yield "files: the manifest lists no test vectors, but its options say that they were written"
    has_state = any(_STATE_MEANING.match(port.meaning) for port in record.inputs)
    if has_state and not any(text.startswith(_FEED_BACK) for text in record.processing.caller):
        yield "processing: the model has state, but the manifest does not tell the caller to feed it back"


def _or_none(value: object) -> object:
    return "none" if value is None or value == "" else value


def _of_the_file(record: manifest.Manifest, model: onnx.ModelProto) -> Iterator[_Fact]:
    graph = model.graph
    yield "inputs", ", ".join(map(_shown_port, graph.input)), _shown_ports(record.inputs)
    yield "outputs", ", ".join(map(_shown_port, graph.output)), _shown_ports(record.outputs)
    yield "opset", next((x.version for x in model.opset_import if not x.domain), None), record.opset
    yield "IR version", model.ir_version, record.ir_version
    data = {x.value for tensor in graph.initializer for x in tensor.external_data if x.key == "location"}
    listed = {file.name for file in record.files if file.role == "data"}
    yield "data files", ", ".join(sorted(data)), ", ".join(sorted(listed))
    texts = {entry.key: entry.value for entry in model.metadata_props}
    claimed = {key: metadata.as_text(value) for key, value in record.metadata.items()}
    for key in sorted({*texts, *claimed}):
        yield f"metadata '{key}'", texts.get(key), claimed.get(key)
    widened = {node.input[0] for node in graph.node if node.op_type in ("Cast", "DequantizeLinear")}
    # A model may compute with int8 numbers of its own.
    kept = (x for x in graph.initializer if x.name in widened or x.data_type != onnx.TensorProto.INT8)
    stored = {_dtype(tensor.data_type) for tensor in kept}
    if narrow := sorted(stored & {"float16", "int8"}):
        yield "dtype", narrow[0], record.dtype
    elif _dense_widths(graph) and "float64" not in stored:
        yield "dtype", "float32", record.dtype
    else:  # it may have no matrix to store
        yield "dtype", DTYPES.get(str(record.options.get("precision", "fp32"))), record.dtype


def _of_the_sizes(record: manifest.Manifest, graph: onnx.GraphProto) -> Iterator[_Fact]:
    """The sizes are those of the policy's whole network. Only what the graph holds of it can be compared."""
    if record.inputs and (record.observation_size is not None or len(record.inputs) == 1):
        yield "observation_size", _width(record.inputs[0].shape[1:]), record.observation_size
    rows = {_own_name(record, port.name): port.shape[1:] for port in record.outputs}
    if "logits" in rows:
        yield "action_size", _width(rows["logits"]), record.action_size
    elif record.source.library and record.action_size is not None:
        yield from _of_the_action(record)
    is_policy = rows.keys() == {"logits"} or (rows.keys() == {"action"} and record.source.library)
    widths = _dense_widths(graph)
    if not (is_policy and widths) or record.num_layers is None or "MatMul" in {x.op_type for x in graph.node}:
        return
    *hidden, head = widths
    yield "num_layers", len(hidden), record.num_layers
    yield "hidden_size", hidden[0] if len(set(hidden)) == 1 else None, record.hidden_size
    # Logits may hold a deviation for each mean, and a head may give several quantiles for each action.
    if "action" in rows and (size := record.action_size) and size != 2 * head and head % size:
        yield "action_size", head, size


def _of_the_action(record: manifest.Manifest) -> Iterator[_Fact]:
    """A lone action has a logit for each choice, or a mean and perhaps a deviation for each number."""
    state = {piece.output for piece in record.state}
    ports = [x for x in record.outputs if x.name not in state and _own_name(record, x.name) != "value"]
    if len(ports) == 1 and (meant := _ACTION_MEANING.match(ports[0].meaning)):
        if meant[1]:
            yield "action_size", int(meant[1]), record.action_size
        elif (width := _width(ports[0].shape[1:])) and record.action_size != 2 * width:
            yield "action_size", width, record.action_size


def _width(row: Sequence[int | str]) -> int | None:
    return row[0] if len(row) == 1 and isinstance(row[0], int) else None


def _dense_widths(graph: onnx.GraphProto) -> list[int]:
    """The width that each Gemm gives, in order."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer if len(tensor.dims) == 2}
    widths = []
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[1] in shapes:
            is_transposed = any(x.name == "transB" and x.i for x in node.attribute)
            widths.append(shapes[node.input[1]][0 if is_transposed else 1])
        elif node.op_type in ("Cast", "Mul", "DequantizeLinear") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return widths


def _state_differences(record: manifest.Manifest) -> Iterator[str]:
    inputs, outputs = ({port.name: port for port in side} for side in (record.inputs, record.outputs))
    for piece in record.state:
        old, new = inputs.get(piece.input), outputs.get(piece.output)
        partner = _own_name(record, piece.input).replace("_in", "_out", 1)
        if old is None or new is None or partner != _own_name(record, piece.output):
            yield f"{record.model_file} has no '{piece.output}' to feed back into '{piece.input}'"
            continue
        if (meant := _STATE_MEANING.match(old.meaning)) and piece.kind != (meant[1] or "packed"):
            yield f"'{piece.input}' is {old.meaning}, but the manifest says '{piece.kind}'"
        batch = record.inputs[0].shape[:1]
        if len(old.shape) > 1 and old.shape[piece.batch_axis :][:1] != batch:
            yield f"axis {piece.batch_axis} of '{piece.input}' is not its batch"
    listed = {piece.input for piece in record.state}
    for port in record.inputs:
        if port.name not in listed and _STATE_MEANING.match(port.meaning):
            yield f"the manifest lists no output to feed back into '{port.name}'"


def _own_name(record: manifest.Manifest, name: str) -> str:
    """A port's name before --rename."""
    renames = record.options.get("rename")
    return next((old for old in renames if renames[old] == name), name) if isinstance(renames, dict) else name


def _dtype(element_type: int) -> str:
    return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


def _shown_port(info: onnx.ValueInfoProto) -> str:
    kind = info.type.tensor_type
    return _shown(info.name, _dtype(kind.elem_type), [x.dim_param or x.dim_value for x in kind.shape.dim])


def _shown_ports(ports: Sequence[manifest.Port]) -> str:
    return ", ".join(_shown(port.name, port.dtype, port.shape) for port in ports)


def _shown(name: str, dtype: str, shape: Sequence[int | str]) -> str:
    return f"'{name}' ({dtype} [{', '.join(map(str, shape))}])"
