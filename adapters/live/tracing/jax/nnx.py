"""Flax NNX modules."""

from collections.abc import Callable, Mapping
from functools import partial

import jax
from flax import nnx

from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights import fitting
from ....formats.weights.layers import Weights
from ...blame import call_model
from ...kinds import Live
from .. import arguments
from ..model import Method
from .network import Loader, Network, method_of, path_of

_PASSING = nnx.Any(nnx.RngState, nnx.Intermediate)


class Nnx(Network):
    """Every variable comes from the checkpoint, except for random keys and sown values."""

    takes_one_row = False

    def __init__(self, module: Live, method: Method) -> None:
        self.name = f"the {type(module).__name__}"
        self.parameters = arguments.parameters(method_of(module, method, self.name))
        self._method = method
        self._assigned: set[str] = set()
        self._graph, self._passing, self._variables, self._arrays = nnx.split(
            module, _PASSING, nnx.Variable, ...
        )

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        shapes = {path: jax.numpy.shape(leaf) for path, leaf in _leaves(self._variables).items()}
        shapes |= {path: x.shape for path, x in _leaves(self._arrays).items() if path in weights.tensors}
        passing = _leaves(self._passing)
        shapes |= {path: tensor.shape for path, tensor in weights.tensors.items() if path in passing}
        return fitting.differences(shapes, weights)

    def assigned(self) -> set[str]:
        return self._assigned

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        def load(arrays: Mapping[str, Live]) -> Callable[..., Live]:
            saved = (self._variables, self._arrays)
            states = [jax.tree.map_with_path(lambda keys, x: arrays.get(path_of(keys), x), s) for s in saved]
            module = nnx.merge(self._graph, jax.tree.map(lambda x: x, self._passing), *states)
            module.eval()
            return partial(self._call, module)

        return load

    def _call(self, module: Live, /, *inputs: Live, **settings: Live) -> Live:
        before = _leaves(nnx.state(module, nnx.Not(_PASSING)))
        result = call_model(method_of(module, self._method, self.name), *inputs, **settings)
        after = _leaves(nnx.state(module, nnx.Not(_PASSING)))
        self._assigned = {path for path, x in before.items() if after.get(path) is not x}
        return result


def _leaves(state: Live) -> dict[str, Live]:
    return {path_of(keys): leaf for keys, leaf in jax.tree.leaves_with_path(state)}
