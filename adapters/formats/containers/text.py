"""YAML, JSON and TOML as people save them. Python tags in YAML stay inert."""

import json
from pathlib import Path

from ... import limits
from ...errors import RefusedError
from .blob import Blob
from .checkpoint import Data

_LANGUAGES = {".json": "JSON", ".toml": "TOML"}


def read(path: Path, *, as_typed: bool = False) -> Data:
    return parse(Blob.of(path.name, path).small_bytes(), path.name, as_typed=as_typed)


def skim(path: Path) -> str:
    """A file's ASCII characters, which are enough to tell whether it is worth parsing."""
    return Blob.of(path.name, path).small_bytes().decode("ascii", "ignore").replace("\0", "")


def parse(content: bytes, name: str, *, as_typed: bool = False) -> Data:
    """The data in a document, which is YAML unless its suffix says otherwise. A repeated key must agree.

    `as_typed` keeps as text what YAML would turn into something that reads differently, such as 010 or no.
    """
    language = _LANGUAGES.get(Path(name).suffix.lower(), "YAML")
    try:
        if language == "JSON":
            return json.loads(content, object_pairs_hook=lambda pairs: _table(pairs, name))
        if language == "TOML":
            import tomllib

            return tomllib.loads(content.decode("utf-8-sig")) or None  # as an empty YAML file gives
        from .inert_yaml import load

        return load(content, name, _table, as_typed)
    except RecursionError:
        limits.NESTING.check(limits.NESTING.most + 1, name)
    except UnicodeError as error:
        raise RefusedError(f"{name} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except ValueError as error:
        problem = " ".join(str(error).split())
        raise RefusedError(
            f"{name} is not valid {language}: {problem}. Correct it, or give it the suffix of its language."
        ) from error


def _table(pairs: list[tuple[Data, Data]], name: str) -> dict[Data, Data]:
    table: dict[Data, Data] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value and value is not table[key]:
            raise RefusedError(
                f"{name} gives '{key}' twice, as {str(table[key])[:60]} and as {str(value)[:60]}. Remove one."
            )
    return table
