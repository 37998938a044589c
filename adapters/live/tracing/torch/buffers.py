"""The buffers that a torch module's forward changes, which is one way to keep state."""

from collections.abc import Iterator
from typing import NamedTuple

from ...blame import blamed_on
from ...torch_copies import is_same
from ..model import TracingError
from . import probing
from .export import inference
from .forward import Forward
from .probing import Way


class Changes(NamedTuple):
    """A trace sees a write in place. It does not see `self.h = new`, or a write through `.data`."""

    written: list[str]
    assigned: list[str]


def changes(who: str, forward: Forward, rows: int) -> Changes:
    probed = probing.copied(forward)
    before = {name: (x, x._version, x.clone()) for name, x in probed.module.named_buffers()}
    if before:
        with inference(), blamed_on(who, "That is an error in its own code.", TracingError):
            probed.results(probing.inputs(forward, rows))
    after, found = dict(probed.module.named_buffers(remove_duplicate=False)), Changes([], [])
    for name, (x, version, numbers) in before.items():
        if x._version != version and after.get(name) is x:
            found.written.append(name)
        elif after.get(name) is not x or not is_same(x, numbers):
            found.assigned.append(name)
    return found


def ways(who: str, forward: Forward, rows: int | None) -> Iterator[Way]:
    """The same forward, but writing in place to each buffer that it assigns, the likeliest batch first.

    A buffer of a fixed size is the state of one row, although it may broadcast over any number.
    """
    written, assigned = changes(who, forward, rows or 2)
    sizes = [rows]
    if rows is None and assigned:
        sizes = [1, None]
    elif rows is None and written:
        sizes = [None, 1]
    for size in sizes:
        if size != rows and not probing.runs(who, forward, 1):
            continue
        fitting = _keeping_their_size(forward, assigned, size or 2) if assigned else []
        yield probing.copied(forward).keeping(assigned=fitting), size


def _keeping_their_size(forward: Forward, buffers: list[str], rows: int) -> list[str]:
    probed = probing.copied(forward)
    with inference():
        probed.results(probing.inputs(forward, rows))
    after = {name: x.numel() for name, x in probed.module.named_buffers(remove_duplicate=False)}
    return [name for name in buffers if after.get(name) == forward.module.get_buffer(name).numel()]
