"""torch's LSTM and GRU operations, and the state that passes through them."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from ....containers.checkpoint import Data
from ....errors import ShapeError
from ....ir.tensor import Tensor
from ....wiring import spec
from .operations import paths
from .values import Flow, Memory, Trace, unsupported

_ROLES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _old_state(trace: Trace, given: Data) -> list[Memory]:
    """The state that a layer starts from, each piece of which must later be renewed."""
    pieces = []
    for piece in given if isinstance(given, list | tuple) else [given]:
        if isinstance(piece, Tensor) and len(piece.origins) == 1:
            piece = Memory(piece.origins[0], list(piece.shape))
        if not isinstance(piece, Memory) or piece.is_new or piece.name in trace.owed:
            raise unsupported("recurrent state that is computed, or used twice in one call")
        if piece.name:
            trace.owed.add(piece.name)
        pieces.append(piece)
    if len({bool(piece.name) for piece in pieces}) > 1:
        raise unsupported("an LSTM that keeps only half of its state")
    return pieces


def _layers(
    kind: type[spec.Recurrent], trace: Trace, x: Flow, given: Data, weights: list[Tensor], *settings: Data
) -> Data:
    has_biases, count, _, _, is_bidirectional, is_batch_first = settings
    each = 4 if has_biases else 2
    if is_bidirectional or len(weights) != each * count:
        raise unsupported("a bidirectional or projected recurrent layer")
    if len(x.shape) != 3:
        raise ShapeError(f"a recurrent layer takes three axes, not {len(x.shape)}")
    state = _old_state(trace, given)
    is_kept, is_step = bool(state[0].name), x.shape[:2] == [1, 1]
    # Without kept state the time axis must be a real one, and not the batch standing in for it.
    if not (is_kept and is_step) and x.lead != (0 if is_batch_first else 1):
        raise ShapeError("a recurrent layer would run along the batch")
    row = list(x.value.shape[:-1])
    y = trace.add(spec.Reshape(shape=[-1] if is_kept else [1, -1]), x) if is_step else x
    for first in range(0, len(weights), each):
        where = paths(trace, **dict(zip(_ROLES, weights[first : first + each], strict=False)))
        y = trace.add(
            kind(weights=where)
            if is_kept and is_step
            else kind(weights=where, sequence="all", stateful=is_kept),
            y,
        )
    top = (
        y
        if len(y.value.shape) == 1
        else trace.add(spec.Flatten(), trace.add(spec.Slice(start=-1, axis=0), y))
    )
    if is_step:
        y = trace.add(spec.Reshape(shape=[*(1 for _ in row), -1]), y)
    new = [replace(piece, is_new=True, top=top.value if i == 0 else None) for i, piece in enumerate(state)]
    return (y, *new)


def _cell(kind: type[spec.Recurrent], trace: Trace, x: Flow, given: Data, *weights: Tensor | None) -> Data:
    state = _old_state(trace, given)
    entry = kind(
        weights=paths(trace, **dict(zip(_ROLES, weights, strict=False))),
        sequence=None if state[0].name else "last",
    )
    h = trace.add(entry, x if state[0].name else trace.add(spec.Reshape(shape=[1, -1]), x))
    h.renews = state[0].name
    return (h, replace(state[1], is_new=True)) if len(state) > 1 else h


def on_memory(name: str, memory: Memory, arguments: list[Data]) -> Data:
    """The few operations that state may go through on its way in or out."""
    if name == "unsqueeze":
        return replace(memory, shape=[*memory.shape[: arguments[0]], 1, *memory.shape[arguments[0] :]])
    if name in ("view", "reshape", "expand"):
        return replace(memory, shape=list(arguments[0]))
    is_top = name == "select" and arguments[0] == 0 and arguments[1] in (-1, (memory.shape[0] or 0) - 1)
    if (
        memory.top
        and len(memory.shape) == 3
        and (is_top or (name == "squeeze" and arguments == [0] and memory.shape[0] == 1))
    ):
        return Flow(memory.top, renews=memory.name if memory.shape[0] == 1 else None)
    if name == "squeeze" and arguments and memory.shape[arguments[0]] == 1:
        return replace(memory, shape=[*memory.shape[: arguments[0]], *memory.shape[arguments[0] + 1 :]])
    if memory.name and not memory.is_new:
        raise ShapeError(f"'{memory.name}' is not recurrent state")
    raise unsupported(f"`torch.{name}` on recurrent state")


RECURRENT: dict[str, Callable[..., Data]] = {
    "lstm": partial(_layers, spec.Lstm),
    "gru": partial(_layers, spec.Gru),
    "lstm_cell": partial(_cell, spec.Lstm),
    "gru_cell": partial(_cell, spec.Gru),
}
