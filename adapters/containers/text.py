"""YAML, JSON and TOML as people save them. Python tags in YAML stay inert."""

import codecs
import json
import re
from pathlib import Path

from .. import limits
from ..errors import RefusedError
from .blob import Blob
from .checkpoint import Data

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path) -> str:
    """A file's text, in any Unicode encoding or in Windows' Western one."""
    data = Blob.of(path.name, path).small_bytes()
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a\0")


def parse(text: str, name: str) -> Data:
    """The data in a document, whose language is told by its content. A repeated key must agree."""
    try:
        if text.lstrip().startswith("{"):
            try:
                return json.loads(text, object_pairs_hook=lambda pairs: _table(pairs, name))
            except json.JSONDecodeError:
                pass  # YAML takes what JSON is too strict for, such as a trailing comma
        if re.match(r"(\s*#[^\n]*\n)*\s*(\[[^\n,]+\]\s*(#|\n)|[\w.\"-]+\s*=)", text):
            import tomllib

            return tomllib.loads(text)
        from .inert_yaml import load

        return load(text, name, _table)
    except RecursionError:
        limits.NESTING.check(limits.NESTING.most + 1, name)
    except ValueError as error:
        problem = " ".join(str(error).split())
        raise RefusedError(f"{name} is not valid YAML, JSON or TOML: {problem}. Correct it.") from error


def _table(pairs: list[tuple[Data, Data]], name: str) -> dict[Data, Data]:
    table: dict[Data, Data] = {}
    for key, value in pairs:
        if table.setdefault(key, value) != value and value is not table[key]:
            raise RefusedError(
                f"{name} gives '{key}' twice, as {str(table[key])[:60]} and as {str(value)[:60]}. Remove one."
            )
    return table
