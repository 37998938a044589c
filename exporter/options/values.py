"""Parsers for the values of options. Each takes what the caller gave, and the flag to name in a refusal."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from ..adapters import errors, ir
from ..adapters.ir import activations, dtypes, ops, sizes
from ..system import urls
from ..targets import stated_actions
from ..targets.sizes import Stated

Parser: TypeAlias = Callable[[object, str], object]

_INPUT = re.compile(r"([^=]+)=[\[(]?((?:\w+,)*\w*)[\])]?(?::(\w+))?", re.ASCII)
_NUMBERS = re.compile(r"[1-9]\d{0,8}(x[1-9]\d{0,8})*", re.ASCII)
_KEY_TEXT = re.compile(
    r"-----BEGIN|^[A-Za-z0-9+][A-Za-z0-9+/=\s]{120,}$"
)  # PEM, or base64 as CI secrets hold it
# A password, or a token in place of a user's name.
_LOGIN = re.compile(r"^[^/]*//[^/]*:[^/]*@|^[^/]*https?://[^/]*@", re.IGNORECASE)
_LOCAL = re.compile(r"([\w.+-]+[+:])?file:|[a-z]:|[\w.+-]+:(/|///)(?!/)", re.IGNORECASE)


def as_given(value: object, flag: str) -> object:
    return value


def switch(value: object, flag: str) -> bool:
    if not isinstance(value, bool):
        raise errors.RefusedError(f"{flag} is a switch, so it takes True or False, not {value!r:.60}.")
    return value


def name(value: object, flag: str) -> str:
    if not isinstance(value, str):
        raise errors.RefusedError(f"{flag} takes a name, not {value!r:.60}. Give it as a string.")
    return value


def as_path(value: object, flag: str) -> Path:
    if urls.parse(value, flag):
        raise errors.RefusedError(f"{flag} takes a local path, not a URL. Download the file first.")
    return as_location(value, flag)


def as_location(value: object, flag: str) -> Path:
    """A path, or a URL of object storage, which `urls.parse` can get back from the result."""
    urls.parse(value, flag)
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise errors.RefusedError(
            f"{flag} takes a path, not {value!r:.60}. Give the name of a file or folder."
        )
    return Path(value)


def own_code(value: object, flag: str) -> object:
    """A live object, or a text that names the user's code."""
    if urls.parse(value, flag):
        raise errors.RefusedError(
            f"{flag} runs your code, so it takes a local file, not a URL. Download it first."
        )
    return value


def key_path(value: object, flag: str) -> Path:
    """No message may show the value, in case it is the key itself."""
    if not isinstance(value, str | os.PathLike) or (
        _KEY_TEXT.search(str(value)) and not os.path.lexists(value)
    ):
        raise errors.RefusedError(f"{flag} takes the path of a PEM file, not a key. Write the key to a file.")
    return as_path(value, flag)


def uri(value: object, flag: str) -> str:
    text = unquote(value) if isinstance(value, str) else ""
    if _LOGIN.search(text) or _LOGIN.search(str(value)):
        raise errors.RefusedError(
            f"the URI in {flag} holds a login, password or token, which would be published. Remove it."
        )
    if mark := re.search(r"[?#;&=]", text):
        raise errors.RefusedError(
            f"the URI in {flag} has a query, a fragment or a parameter, which may hold a token and would be "
            f"published. Remove the part with the {mark[0]} in it."
        )
    if _LOCAL.match(text):
        raise errors.RefusedError(
            f"the URI in {flag} is a path on this machine, which would be published. Name the platform that "
            "runs the export, as in https://ci.example.com/release."
        )
    if not (isinstance(value, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:[!-~]+", value)):
        raise errors.RefusedError(
            f"{flag} takes a URI, not {value!r:.60}. Name the platform that runs the export, as in "
            "https://ci.example.com/release."
        )
    return value


def one_of(known: Collection[str]) -> Parser:
    def parse(value: object, flag: str) -> object:
        if not isinstance(value, str) or value not in known:
            raise errors.RefusedError(f"{flag} cannot be '{value}'. Choose from {errors.listing(known)}.")
        return value

    return parse


def at_least(least: int) -> Parser:
    def parse(value: object, flag: str) -> object:
        if type(value) is not int or value < least:
            raise errors.RefusedError(f"{flag} cannot be {value!r}. Give a whole number of at least {least}.")
        return value

    return parse


def percentage(value: object, flag: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+(e-?\d{1,2})?%?", str(value), re.ASCII):
        raise errors.RefusedError(f"{flag} cannot be {value!r:.60}. Give a percentage, as in {flag} 10.")
    return float(str(value).removesuffix("%"))


def within(known: range) -> Parser:
    def parse(value: object, flag: str) -> object:
        if type(value) is not int or value not in known:
            raise errors.RefusedError(
                f"{flag} {value!r} is not supported. Choose from {known[0]} to {known[-1]}."
            )
        return value

    return parse


def normalizer(value: object, flag: str) -> object:
    """A path, the word "none", or a live VecNormalize."""
    if not isinstance(value, str | os.PathLike):
        return value
    return "none" if str(value).lower() == "none" else as_location(value, flag)


def action_space(value: object, flag: str) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if stated_actions.named(text):
        return text
    text = text.replace(" ", "")
    if not re.fullmatch(r"continuous|discrete|[1-9]\d{0,8}(,[1-9]\d{0,8})*", text, re.ASCII):
        raise errors.RefusedError(
            f"{flag} takes continuous, discrete or the size of each branch, not {value!r:.60}. "
            f"Write it as in {flag} 3,2."
        )
    return text


def distinct_names(value: object, flag: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_names(value, flag)))


def activation_list(value: object, flag: str) -> tuple[ops.Activation, ...]:
    return tuple(activations.parse(name, flag) for name in _names(value, flag))


def _names(value: object, flag: str) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else value
    items = list(listed) if isinstance(listed, Iterable) else [listed]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise errors.RefusedError(f"{flag} takes names separated by commas, not {value!r:.60}. Correct it.")
    return [str(item).strip() for item in items]


def renames(value: object, flag: str) -> dict[str, str]:
    """One item may hold several, as in `obs=state,logits=q`."""
    items = [part for item in texts(value) for part in item.split(",")]
    return _pairs(items, flag, "OLD=NEW", allow_empty=False)


def key_values(value: object, flag: str) -> dict[str, str]:
    return _pairs(texts(value), flag, "KEY=VALUE", allow_empty=True)


def input_rows(value: object, flag: str) -> tuple[Stated, ...]:
    """`obs=4,84,84:uint8` is an image of bytes, `ids=seq:int64` any number of ids, and `time=` one number."""
    rows: dict[str, Stated] = {}
    for item in texts(value):
        name, equals, rest = item.partition("=")
        match = _INPUT.fullmatch(name.strip() + equals + rest.replace(" ", ""))
        if match is None or (shape := _shape(match[2])) is None:
            raise errors.RefusedError(
                f"{flag} takes NAME=SHAPE[:DTYPE] with sizes of at least 1, not {item!r:.60}. "
                f"Leave the batch axis out, and give a word for a dynamic size, as in "
                f"`{flag} obs=3,84,84` or `{flag} obs=3,height,width`."
            )
        name, _, dtype = match.groups()
        if dtype and dtype not in dtypes.ALL:
            raise errors.RefusedError(
                f"{flag} cannot have the dtype '{dtype}'. Choose from {errors.listing(dtypes.ALL, 30)}."
            )
        if misplaced := next((size for size in shape if str(size) in dtypes.ALL), None):
            raise errors.RefusedError(
                f"{flag} has the dtype '{misplaced}' among the sizes of '{name}'. Put it after a colon."
            )
        if name in rows:
            raise errors.RefusedError(f"{flag} gives '{name}' twice. Keep one.")
        rows[name] = Stated(name, shape, dtypes.of(dtype) if dtype else None)
    return tuple(rows.values())


def _shape(text: str) -> tuple[ir.Size, ...] | None:
    shape: list[ir.Size] = []
    for word in filter(None, text.split(",")):
        if _NUMBERS.fullmatch(word):
            shape += map(int, word.split("x"))
        elif sizes.is_name(word):
            shape.append(sizes.named(word))
        else:
            return None
    return tuple(shape)


def texts(value: object) -> list[str]:
    """The items of a repeatable option, which Python callers may also give alone or as a mapping."""
    if isinstance(value, Mapping):
        return [f"{key}={_joined(item)}" for key, item in value.items()]
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [str(value)]
    return [str(item) for item in value]


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _pairs(items: Iterable[str], flag: str, form: str, *, allow_empty: bool) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not (key and equals and (text or allow_empty) and item.isprintable()):
            raise errors.RefusedError(f"{flag} takes {form} in printable text, not {item!r}. Correct it.")
        if pairs.setdefault(key, text) != text:
            raise errors.RefusedError(f"{flag} gives '{key}' both '{pairs[key]}' and '{text}'. Keep one.")
    return dict(sorted(pairs.items()))
