"""Turn a JAX, PyTorch or Keras checkpoint into a checked ONNX file. Only `__all__` is public."""

import importlib
import os
from typing import TYPE_CHECKING

from .adapters import errors as _errors
from .version import __version__

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it when it is imported

ExportError = _errors.ExportError
RefusedError = _errors.RefusedError
CheckError = _errors.CheckError
ExportWarning = _errors.ExportWarning

__all__ = [
    "CheckError",
    "Export",
    "ExportError",
    "ExportWarning",
    "RefusedError",
    "__version__",
    "compare",
    "export",
    "export_many",
    "inspect",
    "load_into",
    "verify",
]

if TYPE_CHECKING:
    from .api import Export, export, load_into
    from .commands.batch import export_many
    from .commands.comparison import compare
    from .commands.inspection import inspect
    from .commands.verification import verify
else:
    # Each command pays only for the imports that it needs.
    _HOMES = {
        "Export": "api",
        "export": "api",
        "load_into": "api",
        "export_many": "commands.batch",
        "compare": "commands.comparison",
        "inspect": "commands.inspection",
        "verify": "commands.verification",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'exporter' has no attribute '{name}'")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
