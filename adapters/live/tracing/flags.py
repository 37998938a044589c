"""The parameters of a model's method that are no inputs, but say whether it trains or explores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter

from ..flax_objects import INFERENCE
from ..kinds import Live
from .arguments import Given

# With their values for evaluation. Such a name could be a tensor's, so it needs a bool as its default.
_OF_ACTING = {
    "eval_mode": True, "evaluate": True, "evaluation": True, "greedy": True, "explore": False,
    "exploration": False, "add_noise": False, "stochastic": False, "sample": False,
}  # fmt: skip
_NEVER_TENSORS = ("eval_mode", "explore", "add_noise")
VALUES = INFERENCE | _OF_ACTING


def unset(
    parameters: Sequence[Parameter], given: Given, required_too: Collection[str] = ()
) -> dict[int, str]:
    """By position, those that the user did not give. `required_too` count if they have no default."""
    return {
        place: each.name
        for place, each in enumerate(parameters)
        if (_is_flag(each) or (each.name in required_too and each.default is each.empty))
        and not _is_given(place, each.name, given)
    }


def filling(
    function: Live, filled: Mapping[int, str], value_of: Callable[[str], Live]
) -> Callable[..., Live]:
    """The function, as one that takes the other parameters."""

    def in_evaluation(*given: Live, **keywords: Live) -> Live:
        positional = list(given)
        for place, name in filled.items():
            if place < len(positional):
                positional.insert(place, value_of(name))
            else:
                keywords[name] = value_of(name)
        return function(*positional, **keywords)

    return in_evaluation


def _is_flag(parameter: Parameter) -> bool:
    is_sure = parameter.name in (*INFERENCE, *_NEVER_TENSORS)
    return is_sure or (parameter.name in _OF_ACTING and isinstance(parameter.default, bool))


def _is_given(place: int, name: str, given: Given) -> bool:
    if isinstance(given.examples, Mapping):
        return name in given.examples
    is_reached = isinstance(given.examples, tuple | list) and place < len(given.examples)
    return name in given.rows or (is_reached and isinstance(given.examples[place], bool))
