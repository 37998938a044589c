"""In a checkout, makes the top-level `adapters/` folder importable as `exporter.adapters`.

A wheel installs the folder under that name and leaves this file out. Either way the name `adapters`
stays free for the user's own package.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adapters import (
        activations,
        decisions,
        documents,
        draft,
        errors,
        evaluate,
        files,
        ir,
        live,
        ops,
        reading,
        recognise,
        shapes,
        spaces,
        tensor,
    )

    __all__ = [
        "activations", "decisions", "documents", "draft", "errors", "evaluate", "files", "ir", "live",
        "ops", "reading", "recognise", "shapes", "spaces", "tensor",
    ]  # fmt: skip

__path__ = [str(Path(__file__).resolve().parent.parent / "adapters")]
