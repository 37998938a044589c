"""The tensors that a TorchScript forward takes and returns, by name."""

import ast
from collections.abc import Collection, Mapping, Sequence

from .... import limits
from ....errors import RefusedError
from ....formats.containers.checkpoint import Data
from ...outputs import Key

_MOST_RESULTS = 1024


def parameters(
    forward: ast.FunctionDef, traced: Sequence[Data], examples: Collection[str]
) -> dict[str, Data]:
    """For each argument that has no default, the name of its tensor, or a tuple or a dict of such names."""
    required = forward.args.args[1 : len(forward.args.args) - len(forward.args.defaults)]
    found: dict[str, Data] = {}
    for place, argument in enumerate(required):
        name, kind = argument.arg, argument.annotation
        example = traced[place] if place < len(traced) else None
        if isinstance(example, dict):
            found[name] = {key: str(key) for key in example}
        elif isinstance(example, list | tuple):
            found[name] = tuple(f"{name}_{i}" for i in range(len(example)))
        elif isinstance(kind, ast.Subscript) and ast.unparse(kind.value) == "Tuple":
            count = len(kind.slice.elts) if isinstance(kind.slice, ast.Tuple) else 1
            found[name] = tuple(f"{name}_{i}" for i in range(count))
        elif (
            isinstance(kind, ast.Subscript)
            and ast.unparse(kind.value) == "Dict"
            and len(required) == 1
            and examples
        ):
            found[name] = {key: key for key in examples}
        else:
            found[name] = name
    return found


def filled(names: Data, tensors: Mapping[str, Data]) -> Data:
    if isinstance(names, dict):
        return {key: tensors[name] for key, name in names.items()}
    return tuple(tensors[name] for name in names) if isinstance(names, tuple) else tensors[names]


def flatten(tree: Data) -> list[Data]:
    return [leaf for _, leaf in _leaves(tree)]


def _leaves(tree: Data, path: tuple[str, ...] = ()) -> list[tuple[tuple[str, ...], Data]]:
    if not isinstance(tree, list | tuple | dict):
        return [(path, tree)]
    found: list[tuple[tuple[str, ...], Data]] = []
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        limits.NESTING.check(len(path), "the forward's arguments or results")
        found += _leaves(item, (*path, str(key))) or [((*path, str(key)), None)]
        if len(found) > _MOST_RESULTS:
            raise RefusedError(
                f"the forward takes or returns more than {_MOST_RESULTS} tensors. Stack them into one."
            )
    return found


def keyed(result: Data) -> dict[Key, Data]:
    """A key for each result, as in a .pt2 file: its path in a dict, or else its place."""
    if isinstance(result, dict):
        return {"_".join(path): leaf for path, leaf in _leaves(result)}
    return dict(enumerate(flatten(result)))
