"""Flax linen modules, which hold no weights and learn their shapes from an input."""

from collections.abc import Callable, Mapping
from functools import partial

import jax

from ....formats.containers.checkpoint import Checkpoint
from ....formats.weights import fitting
from ....formats.weights.layers import Weights
from ...blame import blamed_on, call_model
from ...kinds import Live
from .. import arguments
from ..model import Method
from .network import LateMisfitError, Loader, Network, method_of, path_of

_STACKED = (
    "every weight has one more axis in front, as when seeds are trained under vmap. Name a function "
    "f(params, obs) that picks one of them, or that runs them all with jax.vmap."
)


class Linen(Network):
    """`variables` are those of a live model. Without them, `init` says which the module needs."""

    takes_one_row = False

    def __init__(self, module: Live, method: Method, variables: Live = None) -> None:
        self.name = f"the {type(module).__name__}"
        self._module, self._method, self._variables = module, method, variables
        self.parameters = self._inspected(
            lambda bound: arguments.parameters(method_of(bound, method, self.name)),
            is_set_up=not callable(method) and not hasattr(type(module), method or "__call__"),
        )

    def mismatches(self, weights: Weights, checkpoint: Checkpoint) -> list[str]:
        return [] if self._variables is None else self._differences(self._variables, weights)

    def loader(self, weights: Weights, checkpoint: Checkpoint) -> Loader:
        return lambda arrays: partial(self._apply, weights, arrays)

    def _apply(
        self, weights: Weights, arrays: Mapping[str, Live], /, *inputs: Live, **settings: Live
    ) -> Live:
        def run(module: Live) -> Live:
            function = method_of(module, self._method, self.name) if self._method else module
            return call_model(function, *inputs, **settings)

        def initial() -> Live:
            return self._module.init(jax.random.key(0), method=run)

        wanted = self._variables
        if wanted is None:
            wanted = jax.eval_shape(initial)
            # A weight whose shape follows an open size stops `apply`, which then names the line.
            sizes = [size for leaf in jax.tree.leaves(wanted) for size in leaf.shape]
            is_open = any(map(jax.export.is_symbolic_dim, sizes))
            if not is_open and (problems := self._differences(wanted, weights)):
                raise LateMisfitError(*problems)
        variables = jax.tree.map_with_path(lambda keys, leaf: arrays.get(path_of(keys), leaf), wanted)
        # With a key at hand a sample can be traced, and it matters only if an output reads it.
        return self._module.apply(variables, method=run, rngs={"params": jax.random.key(0)})

    def _differences(self, variables: Live, weights: Weights) -> list[str]:
        """`init` makes only the weights that the method reaches. Those of other submodules are not extra."""
        shapes = {path_of(keys): leaf.shape for keys, leaf in jax.tree.leaves_with_path(variables)}
        stacked = {path: x.shape[1:] for path, x in weights.tensors.items() if path in shapes and x.shape}
        if shapes and stacked == shapes:
            return [_STACKED]
        reached = {path.partition("/")[0] for path in shapes}
        for path, tensor in weights.tensors.items():
            owner = path.partition("/")[0]
            if path not in shapes and (self._method or (owner not in reached and self._declares(owner))):
                shapes[path] = tensor.shape
        return fitting.differences(shapes, weights)

    def _declares(self, name: str) -> bool:
        """Whether `setup` makes a submodule or a variable of this name. `heads_1` is in the list `heads`."""
        options = (name, name.rpartition("_")[0])
        return bool(self._inspected(lambda bound: any(hasattr(bound, each) for each in options)))

    def _inspected(self, question: Callable[[Live], Live], is_set_up: bool = True) -> Live:
        """What `setup` makes exists only while the module runs, so it is run without numbers."""
        if not is_set_up:
            return question(self._module)
        answers = []

        def ask(bound: Live) -> None:
            answers.append(question(bound))

        with blamed_on(f"the setup of {self.name}", "Correct the expression, or your code."):
            jax.eval_shape(lambda: self._module.init(jax.random.key(0), method=ask))
        return answers[0]
