"""What names say about a layer's part in an actor-critic model."""

from .names import Role, is_optimiser, role

__all__ = ["Role", "is_optimiser", "role"]
