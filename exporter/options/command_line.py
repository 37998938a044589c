"""Writes a call as the command that makes it, so that a refusal can end with the command that would work."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

from ..adapters import errors
from ..adapters.ir import activations, ops
from ..system import urls
from .declarations import DECLARED, Options, PathLike, flag

# What a new flag takes the place of, besides an earlier one of its own name.
_REPLACES = {
    "--model": ("--activation", "--spec", "--reference"),
    "--expect": ("--reference",),
    "--config": ("--no-config",),
    "--no-config": ("--config",),
}


@contextmanager
def suggested(source: object, output: PathLike, options: Options) -> Iterator[None]:
    """End a refusal of a guess with this export's command, and the flags that would settle the guess."""
    try:
        yield
    except errors.UnsettledError as error:
        is_text = isinstance(options.model, str | None) and isinstance(options.reference, str | None)
        if isinstance(source, str | os.PathLike) and is_text:
            start, end = ["--checkpoint", _text(source)], ["--output", _text(output)]
            error.command = show(start, options, [*error.flags, *end])
        else:  # no command can name a Python object
            error.args = (*error.args, _as_keywords(error.flags))
        raise


def show(start: Sequence[str], options: Options, more: Sequence[str]) -> str:
    replaced = {*more, *(old for word in more for old in _REPLACES.get(word, ()))}
    kept = [word for words in _flags(options) if words[0] not in replaced for word in words]
    return shlex.join(["ckpt2onnx", *start, *kept, *more])


def _flags(options: Options) -> Iterator[tuple[str, ...]]:
    default = Options()
    for name, option in DECLARED.items():
        value = getattr(options, name)
        if option.group in ("printing", "python") or value == getattr(default, name):
            continue
        if isinstance(value, bool):
            yield (flag(name if value else f"no_{name}"),)
        elif isinstance(value, Mapping):
            yield from ((flag(name), f"{key}={item}") for key, item in value.items())
        elif option.form == "repeated":
            yield from ((flag(name), str(item)) for item in value)
        else:
            yield flag(name), ",".join(map(_text, value)) if isinstance(value, tuple) else _text(value)


def _text(value: object) -> str:
    if isinstance(value, ops.Activation):
        return activations.show(value)
    return str(urls.parse(value, "the path") or value) if isinstance(value, os.PathLike) else str(value)


def _as_keywords(flags: Sequence[str]) -> str:
    keywords = {
        name.removeprefix("--").replace("-", "_"): True if after.startswith("--") else after
        for name, after in pairwise([*flags, "--"])
        if name.startswith("--")
    }
    return ", ".join(f"{name}={value!r}" for name, value in keywords.items())
