"""What a program takes and gives: names from its argument trees, and where its inputs have their batch."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .... import limits
from ....errors import RefusedError
from ....formats.containers.checkpoint import Data
from ....formats.containers.pt2_archive import DTYPES
from ....formats.weights.layers import Weights
from ....ir import ops
from ...flow.ends import Argument, Key
from ...flow.flow import ANY_BATCH
from .. import batches


class Input(NamedTuple):
    """A tensor that the caller gives. `symbols` has a text for each size that was declared dynamic."""

    node: str
    name: str
    shape: tuple[int, ...]
    symbols: tuple[str | None, ...]
    dtype: str


class Batching(NamedTuple):
    """One reading of where the batch is."""

    size: int
    arguments: Sequence[Argument]


def _leaves(tree: Data, path: tuple[Key, ...] = ()) -> Iterator[tuple[Key, ...]]:
    limits.NESTING.check(len(path), "the program's arguments")
    if tree["type"] is None:
        yield path
        return
    children = tree["children_spec"]
    keys = json.loads(tree["context"]) if tree["context"].startswith("[") else None
    if keys and len(keys) == 2 and isinstance(keys[0], list):  # a dataclass lists its absent fields too
        keys = keys[0]
    is_keyed = keys is not None and len(keys) == len(children)
    for index, child in enumerate(children):
        yield from _leaves(child, (*path, str(keys[index]) if keys and is_keyed else index))


def _signature(module: Data) -> Data:
    return module["module_call_graph"][0]["signature"]


def inputs(module: Data) -> list[Input]:
    signature = _signature(module)
    positional, keywords = json.loads(signature["in_spec"])[1]["children_spec"]
    declared = signature.get("forward_arg_names") or []
    paths: list[tuple[Key, ...]] = []
    for place, *rest in _leaves(positional):
        paths.append((declared[int(place)] if int(place) < len(declared) else f"input_{place}", *rest))
    paths += _leaves(keywords)
    given = [
        spec for spec in module["signature"]["input_specs"] if {"user_input", "constant_input"} & set(spec)
    ]
    tensors = [path for spec, path in zip(given, paths, strict=True) if "user_input" in spec]
    is_keyed = all(path[1:] and isinstance(path[1], str) for path in tensors)
    is_one_dict = is_keyed and len({path[0] for path in tensors}) == 1
    found = []
    for spec, path in zip(given, paths, strict=True):
        if tensor := spec.get("user_input", {}).get("arg", {}).get("as_tensor"):
            meta = module["graph"]["tensor_values"][tensor["name"]]
            name = "_".join(map(str, path[1:] if is_one_dict else path))
            shape = tuple(
                size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"]
                for size in meta["sizes"]
            )
            symbols = tuple(size.get("as_expr", {}).get("expr_str") for size in meta["sizes"])
            found.append(
                Input(tensor["name"], name, shape, symbols, _port_dtype(DTYPES[meta["dtype"]], name))
            )
    return found


def _port_dtype(dtype: str, name: str) -> str:
    if dtype.startswith("complex"):
        raise RefusedError(f"the input '{name}' holds complex numbers. Pass its two parts apart.")
    if "float" in dtype:
        return "float32"
    return dtype if dtype in ("int32", "uint8", "bool") else "int64"


def output_keys(module: Data) -> list[Key]:
    """A key for each result: its path in a dict, or else its place."""
    paths = list(_leaves(json.loads(_signature(module)["out_spec"])[1]))
    if paths and paths[0] and isinstance(paths[0][0], str):
        return ["_".join(map(str, path)) for path in paths]
    return list(range(len(paths)))


def batchings(
    given: Sequence[Input], weights: Weights, stated: Mapping[str, ops.Input]
) -> Iterator[Batching]:
    """The readings of the batch that fit the inputs, the likeliest first.

    The batch is the first axis of the first input. Only where that cannot be is it a second axis that was
    declared dynamic, as for [time, batch, n].
    """
    first = next((x for x in given if x.shape), None)
    if first is None:
        yield Batching(1, _arguments(given, [None] * len(given), stated))
        return
    for axis, symbol in enumerate(first.symbols[:2]):
        if symbol and all(x.symbols.count(symbol) == 1 for x in given):
            yield Batching(ANY_BATCH, _arguments(given, [x.symbols.index(symbol) for x in given], stated))
        elif axis == 0:
            size = 1 if symbol else first.shape[0]
            axes = batches.axes([x.shape for x in given], weights)
            if size == 1 or None not in axes:
                yield Batching(size, _arguments(given, axes, stated))
    if batches.may_be_one_sample([x.shape for x in given], weights):
        yield Batching(1, _arguments(given, [None] * len(given), stated))


def _arguments(
    given: Sequence[Input], axes: Sequence[int | None], stated: Mapping[str, ops.Input]
) -> list[Argument]:
    """A dynamic size stays as it was traced, unless --input gives another."""
    found = []
    for x, axis in zip(given, axes, strict=True):
        row = [pair for place, pair in enumerate(zip(x.shape, x.symbols, strict=True)) if place != axis]
        sizes: list[int | None] = [size for size, _ in row]
        asked = stated.get(x.name) or (stated.get("obs") if x is given[0] else None)
        if asked and len(asked.shape) == len(row):
            sizes = [new if symbol else size for (size, symbol), new in zip(row, asked.shape, strict=True)]
        found.append(Argument(x.name, ops.Input(tuple(sizes), x.dtype), axis))
    return found


def check_sizes(program: Data, given: Sequence[Input], arguments: Sequence[Argument], name: str) -> None:
    """Refuse a size from --input that the program was not recorded for."""
    for x, argument in zip(given, arguments, strict=True):
        axes = [axis for axis in range(len(x.shape)) if axis != argument.batch_axis]
        for axis, size in zip(axes, argument.row.shape, strict=True):
            if size is None or size == x.shape[axis]:
                continue
            symbol = re.fullmatch(r"Symbol\('(\w+)'.*", x.symbols[axis] or "")
            bounds = program["range_constraints"].get(symbol[1], {}) if symbol else {}
            # torch starts every dynamic size at 2, unless it was told a higher start.
            low, high = bounds.get("min_val") or 0, bounds.get("max_val") or size
            if size > high or (size < low and low > 2):
                problem = f"is outside its range of {low} to {bounds.get('max_val') or 'any size'}"
            elif not symbol or any(f"[{axis}]" in guard for guard in program.get("guards_code", ())):
                problem = "may break a condition under which it was recorded"
            else:
                continue
            raise RefusedError(
                f"--input gives axis {axis} of '{x.name}' the size {size}, which for {name} {problem}. "
                "Export the program again at that size."
            )
