"""The common IR. `ops` has the operations, `graph` joins them, and `network` says what the ends mean.

`formulas` has what the frameworks share, `passes` turn one graph into another, and `evaluate` runs one.
"""

from .dtypes import Dtype
from .graph import (
    Node,
    Operand,
    Value,
    apply,
    apply_all,
    as_value,
    constant,
    is_step,
    literal,
    order,
    origins,
    weights_of,
    whole_order,
)
from .network import (
    Fixed,
    Graph,
    Head,
    Network,
    Note,
    NoteKind,
    Part,
    Policy,
    Port,
    Row,
    Stage,
    State,
    Step,
    keep_only,
    rewrite,
)
from .rebuilding import rebuild
from .sizes import BATCH, Condition, Dim, Size

__all__ = [
    "BATCH", "Condition", "Dim", "Dtype", "Fixed", "Graph", "Head", "Network", "Node", "Note", "NoteKind",
    "Operand", "Part", "Policy", "Port", "Row", "Size", "Stage", "State", "Step", "Value", "apply",
    "apply_all", "as_value", "constant", "is_step", "keep_only", "literal", "order", "origins", "rebuild",
    "rewrite", "weights_of", "whole_order",
]  # fmt: skip
