"""Stable-Baselines3 trains one action, so the wrappers of game engines merge an agent's several into it."""

from itertools import accumulate

from msgspec.structs import replace

from .. import ir
from ..errors import RefusedError, listing
from ..ir import ops
from ..ir.formulas import views
from ..ir.spaces import Box, Discrete, MultiBinary, Space, Spaces


class MergedHead(ir.Head, frozen=True, kw_only=True):
    """A head whose checkpoint also records the agent's own `actions`, in the order of their columns."""

    actions: Spaces


def split(head: ir.Head, actions: Spaces) -> list[ir.Head]:
    """A head for each action. They lie side by side on the merged one's last axis."""
    lengths = list(map(_length, actions.values()))
    if sum(lengths) == _length(head.space):
        places = zip(actions.items(), accumulate(lengths), lengths, strict=True)
        parts = [_part(head, name, space, end - length, end) for (name, space), end, length in places]
        if None not in parts:
            return list(filter(None, parts))
    listed = listing(f"{name} ({_described(space)})" for name, space in actions.items())
    raise RefusedError(
        f"the actions {listed} do not merge into the {head.space} that this policy was trained on. "
        "Give the agent's actions of that run, in their order, with --actions."
    )


def _length(space: Space) -> int:
    """How many entries it takes up on the merged action's last axis."""
    return space.width if isinstance(space, MultiBinary) else (1, *space.shape)[-1]


def _described(space: Space) -> str:
    return f"{_length(space)} continuous" if isinstance(space, Box) else str(space)


def _part(head: ir.Head, name: str, space: Space, start: int, stop: int) -> ir.Head | None:
    """None if the merged action holds no such space between these entries."""
    match head.space, space:
        case Box() as merged, Box() if merged.shape:
            return _continuous(head, name, merged, start, stop)
        case Discrete(sizes=sizes), Discrete() if sizes[start:stop] == space.sizes:
            first = sum(sizes[:start])
            scores = views.cut(head.scores, 1, first, first + space.width)
            action = ir.apply(ops.BestChoice(space.sizes, space.is_scalar), scores)
            return ir.Head(name, space, scores, action, action, head.offset + first)
        case MultiBinary(shape=[_]), MultiBinary():
            return _switches(head, name, start, stop)
        case Box(shape=[_]), Discrete(sizes=[2]):  # Godot's two-way choice among continuous actions
            return _switches(head, name, start, stop)
    return None


def _switches(head: ir.Head, name: str, start: int, stop: int) -> ir.Head:
    """Each is on where its number is above 0."""
    scores = views.cut(head.unclipped if isinstance(head.space, Box) else head.scores, 1, start, stop)
    action = ir.apply(ops.Positive(), scores)
    return ir.Head(name, MultiBinary((stop - start,)), scores, action, action, head.offset + start)


def _continuous(head: ir.Head, name: str, merged: Box, start: int, stop: int) -> ir.Head:
    space = Box(merged.low[..., start:stop], merged.high[..., start:stop], merged.dtype)

    def columns(flat: ir.Value) -> ir.Value:
        """Of the means, or of a step's numbers. A step may also have one number for all."""
        if flat.shape[-1:] != (merged.width,):
            return flat
        rows = flat.shape[:-1]
        part = views.cut(views.reshape(flat, [*rows, *merged.shape]), -1, start, stop)
        return views.reshape(part, [*rows, space.width])

    steps = tuple(replace(step, constants=tuple(map(columns, step.constants))) for step in head.steps)
    action, unclipped = (views.cut(x, -1, start, stop) for x in (head.action, head.unclipped))
    return ir.Head(name, space, columns(head.scores), action, unclipped, head.offset + start, steps)
