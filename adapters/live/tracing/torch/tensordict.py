"""TorchRL's modules, which read and write a TensorDict by their `in_keys` and `out_keys`."""

from collections.abc import Mapping
from inspect import Parameter

from ....errors import RefusedError, listing
from ...kinds import Live, is_a


def is_module(function: Live) -> bool:
    return is_a(function, "tensordict", "TensorDictModuleBase")


def parameters(module: Live) -> list[Parameter]:
    return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in _by_name(module.in_keys)]


def examples(module: Live, given: Live) -> Live:
    """Of a TensorDict, such as a rollout's, the entries that the module reads."""
    data = given[0] if isinstance(given, tuple | list) and len(given) == 1 else given
    if not is_a(data, "tensordict", "TensorDictBase"):
        return given
    keys = _by_name(module.in_keys)
    if missing := [key for key in keys.values() if data.get(key, None) is None]:
        raise RefusedError(f"the TensorDict in example_inputs= has no {listing(missing)}. Add it.")
    return {name: data.get(key) for name, key in keys.items()}


def call(module: Live, batch_size: list[int], /, *positional: Live, **keywords: Live) -> Mapping[str, Live]:
    """The module's outputs as it gives them in evaluation, whatever its own way of exploring is."""
    from tensordict import TensorDict
    from tensordict.nn import InteractionType, set_interaction_type

    keys = _by_name(module.in_keys)
    given = dict(zip(keys, positional, strict=False)) | keywords
    with set_interaction_type(InteractionType.DETERMINISTIC):
        data = module(TensorDict({keys[name]: x for name, x in given.items()}, batch_size))
    return {name: data.get(key, None) for name, key in _by_name(module.out_keys).items() if name != "_"}


def _by_name(keys: list[Live]) -> dict[str, Live]:
    """A nested key is a tuple. Its parts are joined as those of a nested dict are."""
    texts = {key: key if isinstance(key, str) else "_".join(key) for key in keys}
    return {"".join(x if x.isalnum() else "_" for x in text): key for key, text in texts.items()}
