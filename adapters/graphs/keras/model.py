"""Follows a Sequential or Functional config, of Keras 2 or 3, call by call."""

from collections.abc import Iterable, Sequence

from ... import ir, limits
from ...decisions import Choose, assume
from ...errors import OpenSizeError, ShapeError, UnsupportedError
from ...formats.containers.checkpoint import Checkpoint, Data
from ...formats.weights import keras_config
from ...formats.weights.keras_config import MODELS, config_layers
from ...formats.weights.layers import Weights
from ...reading import Request
from ...wiring.assemble import NetworkAsRead
from .. import ends, refusals
from ..outputs import Results
from ..scope import Scope
from . import nodes, ports
from .call import Call, LayerRefusedError, Masked, Walk, bare
from .dispatch import run_layer
from .nodes import Reference, flat


def describes_wiring(config: Data) -> bool:
    """A subclassed model's config does not, and is then read like a weights-only file."""
    return bool(config) and config.get("class_name") in MODELS and bool(config_layers(config))


def build(weights: Weights, choose: Choose, checkpoint: Checkpoint, request: Request) -> NetworkAsRead:
    """A model that fixes its batch is read for any batch too. If its shapes rule that out, it is freed."""
    model, release = checkpoint.extras.keras_config, keras_config.release(checkpoint.extras.keras_version)
    starts = ports.inputs(model, request, weights.name)
    stated_batch = starts[0].batch

    def run(scope: Scope, given: Sequence[ir.Value]) -> Results:
        call = Call(Walk(scope.net, release, stated_batch, _run), model)
        inputs = [Masked(ir.as_value(x, start.dtype)) for x, start in zip(given, starts, strict=True)]
        if model["class_name"] == "Sequential":
            outputs = {"logits": _run(call, inputs[:1], {})}
        else:
            values, structure = _follow(call, inputs)
            outputs = {name: values[x] for name, x in ports.named(structure, "logits").items()}
        results = ports.results(bare(outputs))
        _assume_kept_masks(call.walk, [*results.values(), *scope.net.memory.renewals.values()])
        return results

    def wired(rows: ir.Size) -> NetworkAsRead:
        arguments = [start.argument for start in starts]
        recorded = ends.Recorded(rows, arguments, run, renewed={}, may_skip_weights=False)
        try:
            return ends.wire(
                recorded, weights, choose, ends.Wanted(request.outputs, request.batch_size)
            ).as_read()
        except (UnsupportedError, ShapeError) as error:
            raise refusals.refusal(
                weights.name, error, "Build the model with a batch size of None."
            ) from error

    try:
        return wired(ir.BATCH)
    except LayerRefusedError as error:
        if not stated_batch or not isinstance(error.__cause__, ShapeError | OpenSizeError):
            raise
    return wired(stated_batch)


def _run(call: Call, arguments: list[Data], keywords: dict[str, Data]) -> Data:
    call.walk.calls += 1
    limits.OPERATIONS.check(call.walk.calls, call.net.weights.name)
    limits.NESTING.check(call.paths[0].count("/"), call.net.weights.name)
    reader = _sequential if call.kind in ("Sequential", "Pipeline") else _functional
    return run_layer(call, reader if call.kind in MODELS else None, arguments, keywords)


def _sequential(call: Call, inputs: Data, mask: Data = None, **settings: Data) -> Data:
    x = _with_given_masks(call, mask)
    for layer in config_layers(call.layer):
        x = call.inner(layer, x)
    return x


def _functional(call: Call, inputs: Data, mask: Data = None, **settings: Data) -> Data:
    """A model inside another."""
    inputs, starts = _with_given_masks(call, mask), nodes.decoded(call.config["input_layers"])
    if isinstance(inputs, dict) and not isinstance(starts, dict):
        inputs = [inputs[start.layer] for start in nodes.references(starts)]
    given = dict(zip(flat(starts), flat(inputs), strict=False))
    layers = {layer["name"]: layer for layer in config_layers(call.layer)}
    values, outputs = _follow(call, [call.inner(layers[x.layer], given[x]) for x in nodes.references(starts)])
    results = nodes.mapped(values.__getitem__, outputs)
    return results[0] if isinstance(results, list) and len(results) == 1 else results


def _with_given_masks(call: Call, masks: Data) -> Data:
    for x, mask in zip(flat(call.given["inputs"]), flat(masks), strict=False):
        x.mask = mask or x.mask
    return call.given["inputs"]


def _follow(call: Call, inputs: list[Masked]) -> tuple[dict[Reference, Data], Data]:
    """Every tensor of a Functional model, and which of them are its outputs."""
    calls, outputs = nodes.read(call.layer, call.release)
    starts = nodes.references(nodes.decoded(call.config["input_layers"]))
    values: dict[Reference, Data] = dict(zip(starts, inputs, strict=True))
    order = nodes.depth_first(calls, nodes.references(outputs))
    if not keras_config.is_stateful(call.layer):
        order = nodes.as_keras_runs(calls, order)

    def resolved(argument: Data) -> Data:
        return values[argument] if isinstance(argument, Reference) else argument

    for key in order:
        node = calls[key]
        given = nodes.mapped(resolved, [node.arguments, node.keywords])
        result = _run(call.child(node.layer), *given)
        values |= {Reference(*key, index): y for index, y in enumerate(flat(result))}
    return values, outputs


def _assume_kept_masks(walk: Walk, results: Iterable[ir.Value]) -> None:
    """Whether a step that changes nothing keeps a mask depends on the back end, which no file records."""
    used = set(ir.order(results)) if walk.kept_masks else set()
    if steps := [step for mask, step in walk.kept_masks.items() if mask.node in used]:
        assume(
            walk.net.choose,
            "kept_mask",
            f"that the mask passes through {' and '.join(dict.fromkeys(steps))}",
            "Keras on JAX keeps it where a step changes nothing; another back end may drop it",
            "Take the step out, pass mask= to the layers after it, or confirm with --expect.",
            flags=("--expect", "FILE.npz"),
        )
