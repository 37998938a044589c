"""`--input`: fixes or names the sizes that a reading left open, and refuses what contradicts the file."""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..adapters import errors, ir, reading
from ..adapters.ir import shapes, sizes
from ..adapters.ir.passes import sizing
from ..adapters.wiring import assemble


class Stated(Struct, frozen=True):
    """What the user said of one row of an input."""

    name: str
    shape: shapes.Shape
    dtype: ir.Dtype | None = None

    def __str__(self) -> str:
        row = ",".join(map(str, self.shape))
        return f"{self.name}={row}:{self.dtype}" if self.dtype else f"{self.name}={row}"


def examples(stated: Sequence[Stated]) -> dict[str, ir.Row]:
    """The inputs as readers take them."""
    return {each.name: ir.Row(each.shape, each.dtype or "float32") for each in stated}


def fixed(read: reading.Reading, stated: Sequence[Stated]) -> reading.Reading:
    """The same reading, with the stated sizes in every network that it builds."""
    if not stated:
        return read
    return replace(read, build=lambda choose: _sized(read.build(choose), stated, read.weights.name))


def check_batch(network: ir.Network, batch_size: int) -> None:
    for condition in sizing.conditions(network):
        if condition.resolved({ir.BATCH.text: batch_size}).verdict() is False:
            raise errors.ShapeError(
                f"a batch of {batch_size} does not fit the model, which holds only where {condition}. "
                "Give such a --batch-size."
            )


def _sized(as_read: assemble.NetworkAsRead, stated: Sequence[Stated], source: str) -> assemble.NetworkAsRead:
    flags = " ".join(f"--input {each}" for each in stated)
    values: dict[str, ir.Size] = {}
    for each in stated:
        for own, given in _open_sizes(_port(as_read.network, each, source), each, source):
            if (other := values.setdefault(own.text, given)) != given:
                raise errors.ShapeError(
                    f"{flags} contradicts {source}, in which the sizes given as {other} and {given} are "
                    "equal. Give both the same number or word."
                )
    if all(name == str(given) for name, given in values.items()):
        return as_read
    try:
        return _within_ranges(as_read, values).with_sizes(_changes(values, as_read.network))
    except errors.ShapeError as error:
        raise errors.ShapeError(
            f"{flags} does not fit {source}: {error}. Give the size that it was trained on."
        ) from error


def _within_ranges(as_read: assemble.NetworkAsRead, values: dict[str, ir.Size]) -> assemble.NetworkAsRead:
    """The batch has no range of its own, so that of a size which becomes the batch goes on as conditions."""
    limits: list[ir.Condition] = []
    for name, size in sizing.of_inputs(as_read.network).items():
        if values.get(name) == ir.BATCH:
            limits.append(ir.Condition(ir.BATCH, ">=", int(size.low)))
            limits += [] if math.isinf(size.high) else [ir.Condition(ir.BATCH, "<=", int(size.high))]
    network = replace(as_read.network, conditions=(*as_read.network.conditions, *limits))
    bare = replace(as_read.bare, conditions=(*as_read.bare.conditions, *limits))
    return replace(as_read, network=network, bare=bare)


def _changes(values: dict[str, ir.Size], network: ir.Network) -> dict[str, ir.Size]:
    """What each size becomes. A word takes over the ranges of all the sizes that it stands for."""
    own = sizing.of_inputs(network)
    new = {name: values.get(name, sizes.named(name)) for name in own}

    def ranged(word: ir.Dim) -> ir.Dim:
        merged = [own[name] for name in own if new[name] == word]
        low, high = max(size.low for size in merged), min(size.high for size in merged)
        shapes.require(low <= high, f"the sizes called '{word}' have no number in common")
        return sizes.named(word.text, int(low), None if math.isinf(high) else int(high), merged[0].traced)

    return {
        name: ranged(size) if isinstance(size, ir.Dim) and size != ir.BATCH else size
        for name, size in new.items()
        if size in values.values()
    }


def _port(network: ir.Network, stated: Stated, source: str) -> ir.Port:
    ports = {port.name: port for port in network.inputs}
    if len(ports) == 1:  # its users know a lone input by its name in the forward, or in a target
        return network.inputs[0]
    if stated.name not in ports:
        raise errors.RefusedError(
            f"--input {stated}: the network in {source} has no input '{stated.name}'. "
            f"{errors.suggestion(stated.name, [port.name for port in network.inputs])}"
        )
    return ports[stated.name]


def _open_sizes(port: ir.Port, stated: Stated, source: str) -> Iterator[tuple[ir.Dim, ir.Size]]:
    """Each open size of the port, with what was stated of it. The rest of the statement must be true."""
    value = port.value
    has_no_batch = value.shape[:1] != (ir.BATCH,) and value.rank == len(stated.shape)
    row = value.shape if has_no_batch else value.row
    contradiction = f"--input {stated} contradicts {source}, whose '{port.name}' is"
    pairs = list(zip(row, stated.shape, strict=False))
    numbers = [(own, given) for own, given in pairs if isinstance(own, int) and own != given]
    if len(row) != len(stated.shape) or any(isinstance(given, int) for _, given in numbers):
        raise errors.ShapeError(f"{contradiction} {shapes.show(row)}. Give the shape without the batch axis.")
    if stated.dtype not in (value.dtype, None):
        raise errors.RefusedError(f"{contradiction} {value.dtype}. Leave the dtype out.")
    for own, given in pairs:
        if isinstance(own, ir.Dim) and own != ir.BATCH:
            yield own, given
        elif own != given:
            raise errors.ShapeError(
                f"{contradiction} {shapes.show(row)}, so the size given as {given} can only be {own}. Give "
                "that. If the model's code takes other sizes, export it with --model FILE.py:EXPRESSION."
            )
