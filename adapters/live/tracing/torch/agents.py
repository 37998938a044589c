"""An agent that is no Module, but has some."""

import inspect
from collections.abc import Callable
from types import CodeType

from torch import nn

from ...kinds import Live, is_routine


class Agent(nn.Module):  # type: ignore[misc]
    """Its children are those modules of the agent that the traced function names.

    An agent has others, such as a critic and target networks, which a checkpoint need not hold.
    """

    def __init__(self, agent: Live, function: Callable[..., Live], method: object) -> None:
        super().__init__()
        entered = function if is_routine(function) else type(agent).__call__
        named = {str(method).partition(".")[0], *_names_reached(entered, type(agent))}
        for name, part in _modules(agent).items():
            if name in named:
                self.add_module(name, part)
        self._agent = agent


def holds_modules(thing: Live) -> bool:
    thing = thing.__self__ if inspect.ismethod(thing) else thing
    return isinstance(thing, nn.Module) or (not is_routine(thing) and bool(_modules(thing)))


def owner_of_methods(module: Live) -> Live:
    return module._agent if isinstance(module, Agent) else module


def _modules(agent: Live) -> dict[str, Live]:
    return {name: x for name, x in getattr(agent, "__dict__", {}).items() if isinstance(x, nn.Module)}


def _names_reached(function: Live, kind: type) -> set[str]:
    """Those in its code, and in the methods of the agent that it names."""
    found: set[str] = set()
    pending = [function]
    while pending:
        current: Live = pending.pop()
        current = inspect.unwrap(getattr(current, "fget", None) or current)
        if isinstance(code := getattr(current, "__code__", current), CodeType):
            pending += [x for x in code.co_consts if isinstance(x, CodeType)]
            pending += [getattr(kind, name, None) for name in set(code.co_names) - found]
            found.update(code.co_names)
    return found
