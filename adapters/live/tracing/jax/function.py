"""A plain function `f(params, *inputs)`, which is given the checkpoint's tree as it was saved."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from ....errors import RefusedError
from ....formats.containers.checkpoint import Checkpoint, Data, Instance, Keys, children, leaves
from ....formats.weights import models
from ....formats.weights.layers import Weights
from ....ir.tensor import Tensor
from ...blame import call_model
from ...kinds import Live
from .. import arguments
from ..model import Method
from .network import LateMisfitError, Loader, Network


class Function(Network):
    """What it needs of the weights shows only when it runs."""

    takes_one_row = False

    def __init__(self, function: Callable[..., Live], method: Method) -> None:
        self.name = f"the function {getattr(getattr(function, 'func', function), '__name__', '')}".strip()
        if method:
            raise RefusedError(f"{self.name} has no methods. Leave --method out.")
        self.parameters = arguments.parameters(function, skip=1)
        self._function = function
        self._taken = 0  # which of `_trees` it last accepted

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        return []

    def settings(self, weights: Weights, checkpoint: Checkpoint) -> Mapping[str, object]:
        tree = list(_trees(checkpoint.tree, weights, weights.tensors))[: self._taken + 1][-1]
        return {"/".join(keys): x for keys, x in leaves(tree, checkpoint.name) if isinstance(x, float)}

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        def forward(arrays: Mapping[str, Live], /, *inputs: Live, **settings: Live) -> Live:
            failures: list[Exception] = []
            for place, tree in enumerate(_trees(checkpoint.tree, weights, arrays)):
                try:
                    result = call_model(self._function, tree, *inputs, **settings)
                except Exception as error:  # noqa: BLE001 (the user's own code may want the next tree)
                    failures.append(error)
                else:
                    self._taken = place
                    return result
            # An error that comes of a wrong tree tells less than one that does not.
            cause = next((error for error in failures if not _is_lookup(error)), failures[0])
            if isinstance(cause, KeyError):
                raise LateMisfitError(f"missing: {cause}") from cause
            raise cause

        return lambda arrays: partial(forward, arrays)


def _is_lookup(error: Exception) -> bool:
    return isinstance(error, KeyError) or type(error).__name__.startswith("Scope")  # Flax's own lookups


def _trees(saved: Data, weights: Weights, arrays: Mapping[str, Live]) -> Iterator[Live]:
    """The chosen weights, then with each level that held them: a function may want `params` kept."""
    levels = [_filled(saved, (), weights, arrays)]
    keys: Keys = ()
    while models.path_of(keys) != weights.chosen:
        branch = {(*keys, str(key)): item for key, item in (children(levels[0]) or {}).items()}
        inner = next((x for x in branch if f"{weights.chosen}/".startswith(f"{models.path_of(x)}/")), None)
        if inner is None:
            break
        levels, keys = [branch[inner], *levels], inner
    if isinstance(levels[0], dict) and "params" in levels[0]:
        yield levels[0]["params"]
    yield from levels
    if isinstance(saved, dict) and any("/" in str(key) or "." in str(key) for key in saved):
        yield _nested(arrays)  # a format without nesting, such as .npz


class _Record(dict[str, Live]):
    """Stands for a pickled object, whose class is never imported."""

    def __getattr__(self, name: str) -> Live:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _filled(node: Data, keys: Keys, weights: Weights, arrays: Mapping[str, Live]) -> Live:
    """The tree with the chosen arrays in it. A branch with other tensors only becomes None."""
    if isinstance(node, Tensor):
        return arrays.get(_path(keys, weights))
    branch = children(node)
    if branch is None:
        return node
    if models.is_optimiser_state(keys, node):
        return None
    items = {key: _filled(item, (*keys, str(key)), weights, arrays) for key, item in branch.items()}
    if items and all(item is None for item in items.values()):
        return None
    if isinstance(node, Instance) and node.attributes:
        return _Record(items)
    is_indexed = isinstance(node, dict) and all(isinstance(key, int) for key in node)
    return items if is_indexed else _as_list(items)


def _path(keys: Keys, weights: Weights) -> str:
    path = models.without_nnx_value(models.path_of(keys))
    is_inside = not weights.chosen or path.startswith(f"{weights.chosen}/")
    if not is_inside and "batch_stats" not in keys:
        return ""
    holder = weights.chosen if is_inside else weights.chosen.rpartition("/")[0]
    return models.plain_path(path.removeprefix(holder))


def _as_list(items: dict[Data, Live]) -> Live:
    """Flax and Orbax save a list as a dict with the keys "0", "1" and so on."""
    if not items or sorted(map(str, items)) != sorted(map(str, range(len(items)))):
        return {key: item for key, item in items.items() if item is not None}
    return [items[key] for key in sorted(items, key=int)]


def _nested(arrays: Mapping[str, Live]) -> Live:
    groups: dict[str, dict[str, Live]] = {}
    for path, array in arrays.items():
        head, _, rest = path.partition("/")
        groups.setdefault(head, {})[rest] = array
    return _as_list({head: group[""] if "" in group else _nested(group) for head, group in groups.items()})
