"""In a checkout, makes the top-level `adapters/` folder importable as `exporter.adapters`.

A wheel installs that folder here and leaves this one out. Either way the name `adapters` stays free for
the user's own package. The imports below and the stubs beside this file tell type checkers the same.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adapters import (
        decisions as decisions,
        errors as errors,
        limits as limits,
        live as live,
        printing as printing,
        reading as reading,
        recognise as recognise,
    )

__path__ = [str(Path(__file__).resolve().parents[2] / "adapters")]
