"""State that a torch module keeps in plain attributes, as in `self.h = self.cell(x, self.h)`.

A trace sees one call, and would take such state for a constant. So it is found here, by running the module.
"""

from collections import deque
from collections.abc import Iterator, Mapping

import torch

from .... import ir
from ....errors import ExportError, listing
from ....graphs.outputs import Key
from ....ir import dtypes
from ...blame import blamed_on
from ...kinds import Live
from ..arguments import Slot
from ..model import TracingError
from . import probing
from .export import inference
from .forward import Forward, Kept

_EARLIER_CALLS = 3
# A model that writes to its attributes may read them only many calls later, as a delay line does.
_LONGEST_DELAY = 64
_ROWS = 7


def with_kept_state(who: str, forward: Forward, rows: int | None) -> Forward:
    """The same forward, but taking and giving any state that its attributes carry between calls."""
    rows = rows or _ROWS
    with inference(), blamed_on(f"calling {who} again", "That is an error in its own code.", TracingError):
        first = _answers(forward, rows)
        changed = _changed_attributes(forward, rows)
        later = _answers(forward, rows, _LONGEST_DELAY if changed else _EARLIER_CALLS)
        # If it does not repeat itself it draws numbers outside torch, which the proof reports.
        if _agree(first, later) or not _agree(first, _answers(forward, rows)):
            return forward
        kept = [each for path, value in changed.items() if (each := _kept(path, value, rows, forward))]
        if kept and _is_all_state(forward.keeping(kept), first, rows):
            for spare in list(kept):  # an attribute that is only written needs no port
                others = [each for each in kept if each is not spare]
                if others and _is_all_state(forward.keeping(others), first, rows):
                    kept = others
            return forward.keeping(kept)
    raise TracingError(
        f"{who} answers differently after earlier calls, as it remembers {listing(changed) or 'something'}. "
        "State is exported from a buffer that keeps its size, or from an attribute that starts as None or "
        "zeros and holds float tensors with a batch axis. Reset it, or make the forward take the state and "
        "return it."
    )


def _is_all_state(stateful: Forward, first: Mapping[Key, Live], rows: int) -> bool:
    """Whether zeros give the model's first answers, whatever calls came before."""
    try:
        with blamed_on("the model", ""):
            return all(_agree(first, _answers(stateful, rows, calls)) for calls in (0, _LONGEST_DELAY))
    except ExportError:  # also where an attribute does not keep the form that it was taken to have
        return False


def _answers(forward: Forward, rows: int, earlier_calls: int = 0) -> dict[Key, Live]:
    """What the earlier calls write to a buffer in place is undone, since a trace does see that state."""
    probed = probing.copied(forward)
    if earlier_calls:
        buffers = [(x, x._version, x.clone()) for x in probed.module.buffers()]
        with torch.random.fork_rng(devices=[]):
            for _ in range(earlier_calls):
                probed.results([_varied(x) for x in probing.inputs(forward, rows)])
        for buffer, version, numbers in buffers:
            if buffer._version != version:
                buffer.copy_(numbers)
    tensors = probing.inputs(forward, rows)
    count = len(tensors) - len(forward.kept_slots)
    with torch.random.fork_rng(devices=[]):
        return probed.results([*tensors[:count], *map(torch.zeros_like, tensors[count:])])


def _varied(x: Live) -> Live:
    return x * torch.rand_like(x) if x.is_floating_point() else x


def _agree(first: Mapping[Key, Live], second: Mapping[Key, Live]) -> bool:
    return all(
        key in second and x.shape == second[key].shape and torch.allclose(x, second[key], equal_nan=True)
        for key, x in first.items()
    )


def _changed_attributes(forward: Forward, rows: int) -> dict[str, Live]:
    """The new value of each attribute that a call changes, and of each buffer that it replaces, by path."""
    probed = probing.copied(forward)
    # The old values are held, so that no new one can take their ids.
    before = {path: (_parts(x), _marks(x)) for path, x in _attributes(probed.module)}
    buffers = dict(probed.module.named_buffers(remove_duplicate=False))
    probed.results(probing.inputs(forward, rows))
    return {
        path: x
        for path, x in _attributes(probed.module)
        if (path not in before or before[path][1] != _marks(x))
        and not (path in buffers and buffers[path] is x)
    }


def _parts(value: Live) -> list[Live]:
    return list(value) if isinstance(value, tuple | list | deque) else [value]


def _marks(value: Live) -> list[tuple[int, int]]:
    return [(id(x), x._version if isinstance(x, torch.Tensor) else 0) for x in _parts(value)]


def _attributes(module: Live) -> Iterator[tuple[str, Live]]:
    for owner, part in module.named_modules():
        for name, value in (vars(part) | part._buffers).items():
            if not name.startswith("_flat_weight"):  # a recurrent layer's cache of its own weights
                yield f"{owner}.{name}" if owner else name, value


def _kept(path: str, value: Live, rows: int, forward: Forward) -> Kept | None:
    is_tuple = type(value) in (tuple, list)
    slots = []
    for place, x in enumerate(value if is_tuple else [value]):
        if not isinstance(x, torch.Tensor) or not x.is_floating_point():
            return None
        shape, name = tuple(x.shape), f"{path}.{place}"
        dtype = dtypes.of(str(x.dtype).removeprefix("torch."))
        if forward.slots[0].batch_axis is None:
            slots.append(Slot(ir.Row(shape, dtype), None, None, name))
        elif len(shape) == 3 and shape[1] == rows and (shape[0] != rows or rows == 1):  # layers come first
            slots.append(Slot(ir.Row(shape[::2], dtype), None, 1, name))
        elif shape[:1] == (rows,):
            slots.append(Slot(ir.Row(shape[1:], dtype), None, 0, name))
        else:
            return None
    return Kept(path, slots, is_tuple)
