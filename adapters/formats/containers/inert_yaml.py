"""YAML in which unknown tags are plain data, and aliases cannot multiply without bound."""

import json
import re
from collections.abc import Callable

import yaml

from ... import limits
from .checkpoint import Data

_Base: Data = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"


def load(
    content: bytes,
    name: str,
    table: Callable[[list[tuple[Data, Data]], str], dict[Data, Data]],
    as_typed: bool,
) -> Data:
    """Parse a document. `table` makes a dict of a mapping's own keys and values."""

    class Loader(_Base):  # type: ignore[misc]
        def flatten_mapping(self, node: Data) -> None:
            scalars = [(k.value, v.value) for k, v in node.value if k.id == v.id == "scalar"]
            if not getattr(node, "is_flat", False):
                table(scalars, name)
            node.is_flat = True
            for scalar in (x for pair in node.value for x in pair) if as_typed else ():
                if scalar.tag == f"{_TAG}float" and not _is_shortest(scalar.value):
                    scalar.tag = f"{_TAG}str"  # the version 1.10 is not 1.1, though in a list a gain would be
            super().flatten_mapping(node)

    Loader.add_multi_constructor("", _untagged)
    Loader.add_constructor(f"{_TAG}timestamp", Loader.construct_scalar)
    for kind in ("int", "bool") if as_typed else ():
        Loader.add_constructor(f"{_TAG}{kind}", _as_in_json)
    try:
        _check_size(content, name)
        documents = [document for document in yaml.load_all(content, Loader) if document is not None]
    except yaml.reader.ReaderError as error:
        raise UnicodeError(f"{error.reason}, at byte {error.position}") from error
    except yaml.YAMLError as error:
        raise ValueError(str(error).replace('in "<byte string>", ', "at ")) from error
    return documents[0] if len(documents) == 1 else documents or None


def _is_shortest(number: str) -> bool:
    return re.fullmatch(r"-?\d+\.\d+", number) is not None and str(float(number)) == number


def _as_in_json(loader: Data, node: Data) -> Data:
    return json.loads(node.value) if re.fullmatch(r"-?(0|[1-9]\d*)|true|false", node.value) else node.value


def _untagged(loader: Data, tag: str, node: Data) -> Data:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    if isinstance(node, yaml.ScalarNode):
        return node.value or tag.rpartition(":")[2]
    items = loader.construct_sequence(node, deep=True)
    if tag.endswith("collections.OrderedDict") and items:
        return {str(key): value for key, value in items[0]}
    return items or tag.rpartition(":")[2]


def _check_size(content: bytes, name: str) -> None:
    """Count the nodes that the document would have with its aliases written out, before building any."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, _Base):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            limits.NESTING.check(len(opened), name)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        limits.ENTRIES.check(total, f"{name}, with its YAML aliases written out,")
