"""The strings in `--model` may be paths or tokens, so what is published holds their hashes."""

import ast
import hashlib
import re
from pathlib import Path

from ..adapters.lifting import files

_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_RAISED = re.compile(r"( raised \w+(?: at .+?, line \d+)?): .*")
_SHORTEST_SECRET = 4


def public_code(code: str) -> str:
    """`FILE.py:EXPRESSION` with the file's base name, and a hash in place of each string."""
    where, expression = files.split_option(code)
    if expression is None:
        return Path(code).name
    try:
        tree = ast.parse(expression.strip(), mode="eval")
    except (SyntaxError, ValueError):
        return f"{Path(where).name}:{_hashed(expression)}"
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = _hashed(node.value)
    return f"{Path(where).name}:{ast.unparse(tree)}"


def without_strings_of(code: str, message: str) -> str:
    """A message that may quote the expression, or one of its strings."""
    for text in sorted({match[2] for match in _QUOTED.finditer(code)}, key=len, reverse=True):
        if len(text) >= _SHORTEST_SECRET:
            message = message.replace(text, _hashed(text))
    return message


def without_raised_text(message: str) -> str:
    """What the user's code says in an exception may hold any part of its arguments, in any form."""
    return _RAISED.sub(r"\1. Its message was printed, and is left out here.", message)


def _hashed(text: str | bytes) -> str:
    return f"sha256:{hashlib.sha256(ascii(text).encode()).hexdigest()[:16]}"
