"""The programs of torch.export, followed through the aten table. Nothing in them is evaluated as code."""

from .program import Program, StoredTensors

__all__ = ["Program", "StoredTensors"]
