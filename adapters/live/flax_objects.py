"""Live Flax modules, linen and NNX, Equinox's, and plain JAX functions."""

import inspect
from collections.abc import Callable
from functools import partial

from .calling import as_reference
from .kinds import Captured, Live
from .trees import checkpoint_of

# What a module's own arguments are usually called, with their values for inference.
INFERENCE = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}


def _captured(module: Live, tree: Live, call: Callable[..., Live], model: Live) -> Captured:
    import jax

    name = f"the {type(module).__name__}"
    taken = inspect.signature(type(module).__call__).parameters
    settings = {key: value for key, value in INFERENCE.items() if key in taken}

    def forward(*arguments: Live) -> Live:
        with jax.default_matmul_precision("highest"):  # accelerators round products more coarsely by default
            return call(*arguments, **settings)

    return Captured(
        checkpoint_of(tree, name),
        lambda policy: as_reference(forward, f"the call of {name}", (jax.numpy.asarray,)),
        model,
    )


def capture_function(function: Live, params: Live) -> Captured:
    reference = as_reference(partial(function, params), "the function")
    return Captured(checkpoint_of(params, "the given tree"), lambda policy: reference, function)


def capture_linen(module: Live, variables: Live) -> Captured:
    variables = variables if "params" in variables else {"params": variables}
    return _captured(module, variables, partial(module.apply, variables), (module, variables))


def capture_nnx(module: Live) -> Captured:
    from flax import nnx

    def call(*arguments: Live, **settings: Live) -> Live:
        copy = nnx.clone(module)
        copy.eval()
        return copy(*arguments, **settings)

    return _captured(module, nnx.state(module), call, module)


def capture_equinox(module: Live) -> Captured:
    import equinox
    import jax

    arrays = {
        jax.tree_util.keystr(keys, simple=True, separator="/"): leaf
        for keys, leaf in jax.tree.leaves_with_path(module)
        if equinox.is_array(leaf)
    }
    return _captured(module, arrays, lambda x: jax.vmap(equinox.nn.inference_mode(module))(x), module)
