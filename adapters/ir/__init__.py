"""The common IR. `ops` has the operations, `graph` joins them, and `network` says what the ends mean."""

from .graph import Node, Value, apply, apply_all, order, origins
from .network import Head, Network, Note, NoteKind, Port, Stage, State, keep_only, rewrite

__all__ = [
    "Head", "Network", "Node", "Note", "NoteKind", "Port", "Stage", "State", "Value", "apply", "apply_all",
    "keep_only", "order", "origins", "rewrite",
]  # fmt: skip
