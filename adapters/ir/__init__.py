"""The common IR. `ops` has the operations, `graph` joins them, and `network` says what the ends mean."""

from .graph import Node, Value, apply_all, order, origins
from .network import (
    Fixed,
    Head,
    Network,
    Note,
    NoteKind,
    Part,
    Port,
    Stage,
    State,
    keep_only,
    rewrite,
    substitute,
)
from .simplify import apply

__all__ = [
    "Fixed", "Head", "Network", "Node", "Note", "NoteKind", "Part", "Port", "Stage", "State", "Value",
    "apply", "apply_all", "keep_only", "order", "origins", "rewrite", "substitute",
]  # fmt: skip
