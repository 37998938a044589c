"""Fail if this Python can import a framework. `make test` runs this before the quick suite."""

import sys
from importlib.util import find_spec

from exporter.adapters.live.frameworks import FRAMEWORKS

OTHERS = ("gymnasium", "ray", "stable_baselines3", "tensorflow")

if __name__ == "__main__":
    found = [name for name in (*FRAMEWORKS, *OTHERS) if find_spec(name)]
    if found:
        sys.exit(
            f"the quick suite runs with no framework, but {sys.executable} can import {', '.join(found)}. "
            "Check PYTHONPATH and the `test` extra, and delete .venv/quick to have it made again."
        )
