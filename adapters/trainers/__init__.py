"""The RL trainers. Each has a module whose `TRAINER` reads its checkpoints, and a line in `recognise.py`."""

from collections.abc import Callable

from msgspec import Struct

from ..formats.containers.checkpoint import Checkpoint
from ..reading import Reading, Request


class Trainer(Struct, frozen=True):
    """How to know a trainer's checkpoint, and to read the whole policy in it.

    `surround` is given a reading of the network alone, by --model or --weights. It applies what the trainer
    does round that network, or raises a doubt. `policies` has the ids, where a checkpoint can hold several.
    With `takes_weights`, `read` handles --weights itself, and with `takes_normalizer` --normalizer FILE.
    """

    matches: Callable[[Checkpoint], bool]
    read: Callable[[Checkpoint, Request], Reading]
    surround: Callable[[Checkpoint, Request, Reading], Reading] = lambda checkpoint, request, bare: bare
    policies: Callable[[Checkpoint], list[str]] = lambda checkpoint: []
    takes_weights: bool = False
    takes_normalizer: bool = False
