"""`--input`: fixes the sizes that a reading left open, and refuses what contradicts the file."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import ops, shapes
from ..adapters.spec import assemble, spec


class Stated(Struct, frozen=True):
    """What the user said of one row of an input."""

    name: str
    shape: tuple[int, ...]
    dtype: str | None = None

    def __str__(self) -> str:
        sizes = ",".join(map(str, self.shape))
        return f"{self.name}={sizes}:{self.dtype}" if self.dtype else f"{self.name}={sizes}"


def examples(stated: Sequence[Stated]) -> dict[str, ops.Input]:
    """The inputs as readers take them."""
    return {each.name: ops.Input(each.shape, each.dtype or "float32") for each in stated}


def fixed(read: reading.Reading, stated: Sequence[Stated]) -> reading.Reading:
    """The same reading, with the stated sizes in every network that it builds."""
    if not stated:
        return read
    return replace(read, build=lambda choose: _sized(read.build(choose), stated, read.weights.name))


def _sized(assembly: assemble.Assembly, stated: Sequence[Stated], source: str) -> assemble.Assembly:
    network = assembly.network
    swaps: dict[ir.Value, ir.Value] = {}
    sizes: dict[str, tuple[int, ...]] = {}
    for each in stated:
        port = _port(network, each, source)
        _check(port, each, source)
        if None in port.value.shape and isinstance(port.value.op, ops.Input):
            swaps[port.value] = ir.apply(replace(port.value.op, shape=each.shape))
            sizes[port.name] = each.shape
    if not swaps:
        return assembly
    try:
        network = _with_inputs(network, swaps)
    except errors.ShapeError as error:
        flags = " ".join(f"--input {each}" for each in stated)
        raise errors.ShapeError(
            f"{flags} does not fit a layer of {source}: {error}. Give the size that it was trained on."
        ) from error
    return replace(assembly, network=network, spec=lambda: _sized_spec(assembly.spec(), sizes))


def _port(network: ir.Network, stated: Stated, source: str) -> ir.Port:
    ports = {port.name: port for port in network.inputs}
    if len(ports) == 1:
        # Targets rename a lone input, so their users know it by these names too.
        ports = dict.fromkeys(("obs", "obs_0"), network.inputs[0]) | ports
    if stated.name not in ports:
        raise errors.RefusedError(
            f"--input {stated}: the network in {source} has no input '{stated.name}'. "
            f"{errors.suggestion(stated.name, [port.name for port in network.inputs])}"
        )
    return ports[stated.name]


def _check(port: ir.Port, stated: Stated, source: str) -> None:
    shape, dtype = port.value.shape, port.value.dtype
    same_rank = len(shape) == len(stated.shape)
    if not same_rank or any(n not in (m, None) for n, m in zip(shape, stated.shape, strict=True)):
        raise errors.ShapeError(
            f"--input {stated} contradicts {source}, whose '{port.name}' is {shapes.show(shape)}. "
            "Give the shape of one row, without the batch."
        )
    if stated.dtype not in (dtype, None):
        raise errors.RefusedError(
            f"--input {stated} contradicts {source}, whose '{port.name}' is {dtype}. Leave the dtype out."
        )


def _with_inputs(network: ir.Network, swaps: Mapping[ir.Value, ir.Value]) -> ir.Network:
    """Unlike a plain rewrite, this keeps the policy's heads, which the targets still need."""
    ends = [port.value for port in network.all_outputs]
    ends += [value for head in network.heads for value in (head.scores, head.action, head.unclipped)]
    new = ir.substitute(ends, swaps)

    def moved(port: ir.Port) -> ir.Port:
        return replace(port, value=new.get(port.value, port.value))

    heads = (
        replace(head, scores=new[head.scores], action=new[head.action], unclipped=new[head.unclipped])
        for head in network.heads
    )
    bare = network.bare_input
    return replace(
        network,
        inputs=tuple(map(moved, network.inputs)),
        outputs=tuple(map(moved, network.outputs)),
        states=tuple(replace(state, new=moved(state.new)) for state in network.states),
        heads=tuple(heads),
        bare_input=new.get(bare, bare) if bare else None,
    )


def _sized_spec(written: spec.Spec, sizes: Mapping[str, tuple[int, ...]]) -> spec.Spec:
    inputs = dict(written.inputs)
    for name in inputs.keys() & sizes.keys():
        declared = inputs[name]
        shape: list[int | None] = list(sizes[name])
        inputs[name] = replace(declared, shape=shape) if isinstance(declared, spec.Input) else shape
    return replace(written, inputs=inputs)
