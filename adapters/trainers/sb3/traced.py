"""VecNormalize in front of a network that the user's own code describes."""

from functools import partial

import numpy as np
from msgspec.structs import replace

from ... import ir
from ...decisions import Choose
from ...errors import RefusedError
from ...ir import ops
from ...ir.spaces import Spaces
from ...ir.tensor import Array
from ...reading import Reading, Request
from ...wiring.assemble import NetworkAsRead
from ..parts import PolicyBuilder, outside
from . import statistics
from .normalizer import Normalizer


def surround(normalizer: Normalizer, spaces: Spaces, request: Request, bare: Reading) -> Reading:
    """The network behind the normaliser. Where that may be wrong, it stays bare and the gap is a doubt."""
    if normalizer.doubt:
        return outside.doubted(
            bare, request, [outside.Step(normalizer.doubt, flags=("--normalizer", "FILE"))]
        )
    if not (keys := list(statistics.running(normalizer.state))):
        return bare
    normalizer.check_keys(spaces)
    if request.weights and not request.normalizer:
        why = (
            f"{normalizer.name} normalises the policy's observation, and --weights names a part of the policy"
        )
        return outside.doubted(bare, request, [outside.Step(why, flags=("--normalizer", "FILE"))])
    applied: dict[str, str] = {}  # each port's observation

    def build(choose: Choose) -> NetworkAsRead:
        as_read = bare.build(choose)
        ports = {key: _port(as_read.network, key, spaces) for key in keys}
        applied.clear()
        if why := _obstacle(normalizer, as_read.network, ports, request):
            outside.doubt(choose, why)
            return as_read
        applied.update({port.name: key for key, port in ports.items() if port})
        net = PolicyBuilder(bare.weights, choose, request, {})
        return replace(as_read, network=_behind(normalizer, as_read.network, applied, spaces, net))

    return replace(bare, build=build, preprocess=partial(_preprocess, normalizer, applied))


def _port(network: ir.Network, key: str, spaces: Spaces) -> ir.Port | None:
    """The one input that takes this observation: by its name, or the lone observation by its shape."""
    fitting = [x for x in network.inputs if (x.value.row, x.value.dtype) == (spaces[key].shape, "float32")]
    named = [port for port in fitting if port.name == key or port.name.endswith((f".{key}", f"_{key}"))]
    found = named or (fitting if len(spaces) == 1 else [])
    return found[0] if len(found) == 1 else None


def _obstacle(
    normalizer: Normalizer, network: ir.Network, ports: dict[str, ir.Port | None], request: Request
) -> outside.Step | None:
    for key, port in ports.items():
        if port is None:
            why = f"{normalizer.name} normalises '{key}', and no float input has that name and shape"
            if request.normalizer:
                raise RefusedError(
                    f"{why}. Name and shape the inputs as the observation's keys, with --input."
                )
            return outside.Step(why)
        if not request.normalizer and _holds(network, *statistics.moments(normalizer.state, key)):
            return outside.Step(
                f"the model's code has the numbers of {normalizer.name}, so it may apply them"
            )
    return None


def _holds(network: ir.Network, mean: Array, variance: Array) -> bool:
    """Whether any of the network's constants is one of these statistics."""
    with np.errstate(all="ignore"):
        forms = (np.abs(mean), variance, variance**0.5, variance**-0.5)
    return outside.holds(network, forms)


def _behind(
    normalizer: Normalizer, network: ir.Network, applied: dict[str, str], spaces: Spaces, net: PolicyBuilder
) -> ir.Network:
    swaps, inputs = {}, []
    for port in network.inputs:
        if (key := applied.get(port.name)) is None:
            inputs.append(port)
            continue
        raw = ir.apply(ops.Input(port.value.shape))
        swaps[port.value] = normalizer.apply(net, key, spaces[key], raw)
        inputs.append(replace(port, value=raw, meaning=f"the raw observation, {spaces[key]}"))
    notes = (*network.notes, *net.notes, *normalizer.notes)
    return replace(ir.rewrite(network, swaps), inputs=tuple(inputs), notes=notes)


def _preprocess(normalizer: Normalizer, applied: dict[str, str], feeds: dict[str, Array]) -> dict[str, Array]:
    state = normalizer.state
    return feeds | {
        port: statistics.normalised(state, feeds[port], *statistics.moments(state, key))
        for port, key in applied.items()
        if port in feeds
    }
