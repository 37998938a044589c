"""Equinox modules, which take one row."""

from collections.abc import Mapping
from functools import partial

import equinox as eqx
import jax

from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights import fitting
from ....formats.weights.layers import Weights
from ...blame import call_model
from ...kinds import Live
from .. import arguments
from ..model import Method
from .network import Loader, Network, method_of, path_of


class Equinox(Network):
    """An .eqx file holds the leaves by position, Python's own numbers among them. Others go by name."""

    takes_one_row = True

    def __init__(self, module: Live, method: Method) -> None:
        self.name = f"the {type(module).__name__}"
        self.parameters = arguments.parameters(method_of(module, method, self.name))
        self._module, self._method = module, method

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        shapes = {
            path: getattr(leaf, "shape", ())
            for path, leaf in self._leaves(checkpoint)
            if path and (eqx.is_array(leaf) or path in weights.tensors or checkpoint.format == "equinox")
        }
        return fitting.differences(shapes, weights)

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        # Equinox's own layers need theirs as they are: a pool tells its kind by one.
        places = zip(self._leaves(checkpoint), jax.tree.leaves_with_path(self._module), strict=True)
        own_floats = {
            path for (path, leaf), (keys, _) in places if isinstance(leaf, float) and self._is_own(keys)
        }

        def call(arrays: Mapping[str, Live], traces_floats: bool, inputs: Live, settings: Live) -> Live:
            leaves = []
            for path, leaf in self._leaves(checkpoint):
                if path not in arrays:
                    leaves.append(leaf)
                elif eqx.is_array(leaf) or (traces_floats and path in own_floats):
                    leaves.append(arrays[path])
                else:
                    leaves.append(type(leaf)(weights.tensors[path].read()))
            module = eqx.nn.inference_mode(jax.tree.unflatten(jax.tree.structure(self._module), leaves))
            return call_model(method_of(module, self._method, self.name), *inputs, **settings)

        def forward(arrays: Mapping[str, Live], /, *inputs: Live, **settings: Live) -> Live:
            """A saved float counts as a weight, so that a spec reads it anew, unless the code tests it."""
            try:
                return call(arrays, True, inputs, settings)
            except jax.errors.ConcretizationTypeError:
                return call(arrays, False, inputs, settings)

        return lambda arrays: partial(forward, arrays)

    def _is_own(self, keys: Live) -> bool:
        """Whether the leaf at these keys is held by a class of the user's."""
        holder = self._module
        for key in keys[:-1]:
            holder = _children(holder)[(key,)]
        return not type(holder).__module__.startswith("equinox.")

    def _leaves(self, checkpoint: Checkpoint) -> list[tuple[str, Live]]:
        """Each with its path, which is empty for one that is never saved, such as a function."""
        found, count = [], 0
        for keys, leaf in jax.tree.leaves_with_path(self._module):
            if not eqx.is_array_like(leaf) or _is_key(leaf):
                found.append(("", leaf))
            else:
                found.append((str(count) if checkpoint.format == "equinox" else path_of(keys), leaf))
                count += 1
        return found


def _children(node: Live) -> dict[Live, Live]:
    return dict(jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node))


def _is_key(leaf: Live) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
