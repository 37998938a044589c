"""What a program takes and gives, with the names from its argument trees."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from .... import limits
from ....errors import RefusedError
from ....formats.containers.checkpoint import Data
from ....formats.containers.pt2_archive import DTYPES
from ....ir import Dtype, dtypes
from ...outputs import Key


class Input(NamedTuple):
    """A tensor that the caller gives. `symbols` has a text for each size that was declared dynamic.

    `sources` are what guards may call it.
    """

    node: str
    name: str
    shape: tuple[int, ...]
    symbols: tuple[str | None, ...]
    dtype: Dtype
    sources: tuple[str, ...]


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
    for place, (spec, path) in enumerate(zip(given, paths, strict=True)):
        if tensor := spec.get("user_input", {}).get("arg", {}).get("as_tensor"):
            meta = module["graph"]["tensor_values"][tensor["name"]]
            name = "_".join(map(str, path[1:] if is_one_dict else path))
            shape = tuple(int(as_traced(size)) for size in meta["sizes"])
            symbols = tuple(size.get("as_expr", {}).get("expr_str") for size in meta["sizes"])
            dtype = _port_dtype(DTYPES[meta["dtype"]], name)
            sources = (f"flat_args_{place}", "_".join(map(str, path)))
            found.append(Input(tensor["name"], name, shape, symbols, dtype, sources))
    return found


def as_traced(size: Data) -> Data:
    """None for a size that depends on the data."""
    return size["as_int"] if "as_int" in size else (size["as_expr"].get("hint") or {}).get("as_int")


def _port_dtype(dtype: str, name: str) -> Dtype:
    if dtype.startswith("complex"):
        raise RefusedError(f"the input '{name}' holds complex numbers. Pass its two parts apart.")
    return dtypes.of(dtype)


def output_keys(module: Data) -> list[Key]:
    """A key for each result: its path in a dict, or else its place."""
    paths = list(_leaves(json.loads(_signature(module)["out_spec"])[1]))
    if paths and paths[0] and isinstance(paths[0][0], str):
        return ["_".join(map(str, path)) for path in paths]
    return list(range(len(paths)))
