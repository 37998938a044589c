"""Live arrays and nested containers as lazy tensors in plain dicts."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from .. import limits
from ..errors import RefusedError
from ..formats.containers.checkpoint import Checkpoint, Data, Global, Instance, Table
from ..ir.tensor import Array, Tensor
from .kinds import Live, is_a, is_routine


def to_numpy(value: Live) -> Array:
    if is_a(value, "torch", "Tensor"):
        value = value.detach().cpu()
        return np.asarray((value.float() if "bfloat16" in str(value.dtype) else value).numpy())
    return np.asarray(value.numpy() if is_a(value, "keras", "Variable") else value)


def to_tensor(value: Live) -> Tensor | None:
    """None for an array that holds no plain numbers, such as a random key."""
    dtype = str(getattr(value.dtype, "name", value.dtype)).removeprefix("torch.")
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
        return None
    return Tensor(tuple(value.shape), dtype, lambda: to_numpy(value))


def stand_in(module: Live) -> Instance:
    """What unpickling the module would give. Hooks are left out, since the forward itself is the proof."""
    state: dict[str, Data] = {}
    for name, value in vars(module).items():
        if isinstance(value, str | int | float | tuple | None):
            state[name] = value
        elif isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            state[name] = list(value)
        elif is_routine(value):
            state[name] = Global(getattr(value, "__module__", None) or "", value.__name__)
    for group in ("_parameters", "_buffers"):
        state[group] = {name: to_tensor(x) for name, x in vars(module)[group].items() if x is not None}
    state["_modules"] = {
        name: stand_in(child) for name, child in module._modules.items() if child is not None
    }
    return Instance(Global(type(module).__module__, type(module).__name__), state=state)


def to_tree(value: Live, depth: int = 0) -> Data:
    limits.NESTING.check(depth, "the object")
    if is_a(value, "flax.nnx", "Variable") or is_a(value, "flax.nnx", "VariableState"):
        value = value.get_value() if hasattr(value, "get_value") else value.value
    if is_a(value, "torch", "Module"):
        return stand_in(value)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return to_tensor(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {member.name: getattr(value, member.name) for member in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        table = Table((key, to_tree(item, depth + 1)) for key, item in value.items())
        table.attributes = {"_metadata": getattr(value, "_metadata", None)}
        return table
    if isinstance(value, list | tuple):
        return [to_tree(item, depth + 1) for item in value]
    if is_a(value, "argparse", "Namespace"):
        return to_tree(vars(value), depth + 1)
    return value if isinstance(value, str | int | float) else None


def checkpoint_of(tree: Live, name: str) -> Checkpoint:
    """Both library families are offered the tree, since only its keys can tell."""
    return Checkpoint(name, "tree", to_tree(tree), ordered=True)


def example_arrays(examples: Live) -> dict[str, Array]:
    """One array, a tuple of them or a dict, each with its batch axis."""
    is_several = isinstance(examples, tuple | list) and bool(examples) and hasattr(examples[0], "shape")
    named = (
        examples if isinstance(examples, Mapping) else dict(enumerate(examples if is_several else [examples]))
    )
    refusal = RefusedError(
        "example_inputs= takes arrays with a batch axis: one, a tuple, or a dict by input name. They can "
        "only be nested for a model that is traced."
    )
    try:
        arrays = {str(name): to_numpy(value) for name, value in named.items()}
    except (ValueError, TypeError) as error:  # a ragged nesting, or a TensorDict
        raise refusal from error
    if not all(array.ndim and array.dtype.kind in "fiub" for array in arrays.values()):
        raise refusal
    return arrays
