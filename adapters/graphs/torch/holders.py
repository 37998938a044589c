"""Whole pickled torch modules. A Sequential says everything; a user's class says only what it holds."""

from collections.abc import Callable, Sequence

from ... import ir
from ...decisions import assume
from ...errors import RefusedError, ShapeError, UnsupportedError, listing
from ...formats.weights.layers import Weights
from ...formats.weights.models import is_module
from ...guessing.arrange import arrange, input_for
from ...guessing.infer import Evidence
from ...ir import dtypes
from ...wiring.assemble import NetworkAsRead, Wiring
from .. import ends, refusals
from ..outputs import Results
from ..scope import Scope
from . import chains, modules
from .chains import Layer
from .parts import Parts

_WRAPPERS = ("AveragedModel", "DataParallel", "DistributedDataParallel", "OptimizedModule", "Sequential")
_GIVE_THE_CODE = "Give its code with --model, or confirm with --expect."
_GIVE_THE_ROW = "Give the input's shape, without the batch axis, with --input."


def build(
    net: Wiring, evidence: Callable[[], Evidence], example: ir.Row | None, is_exact: bool
) -> NetworkAsRead:
    weights = net.weights
    for path, module in weights.objects.items():
        modules.check_unpatched(module, path)
    _see_through_wrappers(net)
    if "" in weights.objects and (chain := chains.recorded(weights, "")) is not None:
        return _sequential(net, chain, _row(weights, chain, example, is_exact), is_exact)
    parts = Parts(weights)
    for path in [""] if "" in weights.objects else [path for path in weights.objects if "/" not in path]:
        parts.collect(path)
    why = f"the forward of {listing(parts.classes)} is not stored"
    assume(net.choose, "custom_forward", "a plain chain of the layers", why, _GIVE_THE_CODE)
    arrangement = arrange(weights, parts.units(), parts.evidence(evidence()))
    arrangement.wire(net, net.input("obs", arrangement.input(net, example)))
    return net.finish()


def _row(weights: Weights, chain: Sequence[Layer], example: ir.Row | None, is_exact: bool) -> ir.Row:
    outlines = [layer.outline for layer in chain]
    is_sized = any(entry.op in chains.MAIN for entry in outlines)
    if example and (is_exact or not is_sized):
        is_tokens = outlines and outlines[0].op == "embedding" and dtypes.is_float(example.dtype)
        return ir.Row(example.shape, "int64") if is_tokens else example
    if not is_sized:
        raise RefusedError(f"no layer of {weights.name} tells the shape of its input. Give it with --input.")
    x = input_for(outlines, weights, example)
    return ir.Row(x.row, x.dtype)


def _sequential(net: Wiring, chain: Sequence[Layer], row: ir.Row, is_exact: bool) -> NetworkAsRead:
    """One that flattens its first axis away takes one sample at a time."""
    weights = net.weights
    takes_one = any(weights.objects[layer.path].attributes.get("start_dim") == 0 for layer in chain)

    def run(scope: Scope, given: Sequence[ir.Value]) -> Results:
        return {0: chains.forward(chain, scope.net, given[0])}

    recorded = ends.Recorded(1 if takes_one else ir.BATCH, [ends.Argument("obs", row)], run)
    try:
        wired = ends.wire(recorded, weights, net.choose, ends.Wanted())
    except (ShapeError, UnsupportedError) as error:
        raise refusals.refusal(
            weights.name, error, _GIVE_THE_ROW if isinstance(error, ShapeError) else ""
        ) from error
    if not is_exact and not wired.is_rowwise:
        raise RefusedError(
            f"a layer of {weights.name} runs along the first axis of its input, so that may not be the "
            f"batch. {_GIVE_THE_ROW}"
        )
    net.inputs |= wired.net.inputs  # the caller holds saved statistics against them
    return wired.as_read()


def _see_through_wrappers(net: Wiring) -> None:
    """Paths leave out a child named `module`, so that child stands in its holder's place."""
    unknown = []
    for path, wrapper in net.weights.wrappers:
        modules.check_unpatched(wrapper, path)
        if sum(map(is_module, wrapper.attributes["_modules"].values())) > 1:
            raise modules.refusal(wrapper, path, "holds a child named as a wrapper's, and others beside it")
        if not (wrapper.kind.module.startswith("torch.") and wrapper.kind.name in _WRAPPERS):
            unknown.append(wrapper.kind.name)
    if unknown:
        why = f"the forward of {listing(unknown)} is not stored"
        assume(net.choose, "wrapper", "that a wrapper only calls its module", why, _GIVE_THE_CODE)
