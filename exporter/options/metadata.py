"""The metadata of an export: plain data in the manifest, and one text for each key in the model."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..adapters import errors
from . import values

_SEPARATORS = ",;"  # of a list, and of each list within it, as mjlab writes them


def pairs(value: object, flag: str) -> dict[str, Any]:
    """The parser of --metadata. In Python a value may also be a list, an array or a dict."""
    given = value if isinstance(value, Mapping) else {}
    nested = {str(key): _plain(x, flag) for key, x in given.items() if not np.isscalar(x) and x is not None}
    rest = {key: "" if str(key) in nested else x for key, x in given.items()} if given else value
    return values.key_values(rest, flag) | nested


def read(path: Path) -> dict[str, Any]:
    from ..adapters.formats.containers import text

    with errors.parsing(path.name, "Correct it."):
        tree = text.read(path, as_typed=True)
    if not isinstance(tree, dict) or not tree:
        raise errors.RefusedError(
            f"{path.name} holds no keys with values. Write it as in `joint_names: [hip, knee]`."
        )
    if blank := [key for key, value in tree.items() if value is None]:
        raise errors.RefusedError(f"{path.name} gives no value for {errors.listing(blank)}. Fill it in.")
    return {str(key): _plain(value, path.name) for key, value in tree.items()}


def _plain(value: Any, source: str) -> Any:
    """What JSON can hold."""
    if hasattr(value, "tolist"):
        is_single = str(value.dtype).endswith("float32")  # whose 0.1 would become 0.10000000149
        value = np.asarray(value.tolist(), np.float32).astype(str).astype(float) if is_single else value
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, source) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, source) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise errors.RefusedError(f"{source} has the broken text {value!r:.60}. Correct it.")
    return value if isinstance(value, str | int | float | None) else str(value)


def as_text(value: Any) -> str:
    """Lists are joined as deploy programs expect. Whatever that would blur is JSON."""
    joined = _joined(value, _SEPARATORS) if isinstance(value, list) else None
    if joined is not None:
        return joined
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _joined(items: list[Any], separators: str) -> str | None:
    texts = []
    for item in items:
        if isinstance(item, list):
            text = _joined(item, separators[1:]) if separators[1:] else None
        else:
            is_blurred = isinstance(item, dict) or any(mark in as_text(item) for mark in _SEPARATORS)
            text = None if is_blurred else as_text(item)
        if text is None:
            return None
        texts.append(text)
    return separators[0].join(texts)


def joint_names(metadata: Mapping[str, Any]) -> list[str] | None:
    named = metadata.get("joint_names")
    return [name.strip() for name in as_text(named).split(",")] if named else None
