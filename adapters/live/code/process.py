"""The state of the process that the user's code runs in."""

import argparse
import importlib
import os
import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np

from ..kinds import Live

_ONE_AT_A_TIME = threading.RLock()  # sys.argv and sys.stdout belong to the whole process


@contextmanager
def as_script(name: str) -> Iterator[None]:
    """The user's code sees none of our flags, and what it prints stays out of --json."""
    os.environ.setdefault("KERAS_BACKEND", "jax")  # the back end that is traced
    with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
        arguments, sys.argv = sys.argv, [name]
        try:
            yield
        finally:
            sys.argv = arguments


@contextmanager
def without_required_flags() -> Iterator[None]:
    """A flag that a script requires is absent from its `args`, which matters only if the model reads it."""
    parse = argparse.ArgumentParser.parse_known_args

    def lenient(parser: argparse.ArgumentParser, *arguments: Live, **keywords: Live) -> Live:
        for action in parser._actions:
            if action.required:
                action.required, action.default = False, argparse.SUPPRESS
        return parse(parser, *arguments, **keywords)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", lenient):
        yield


@contextmanager
def unwatched() -> Iterator[None]:
    """For what is no part of making the model, such as a library's import."""
    before = sys.getprofile()
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(before)


def make_importable(folders: Sequence[Path]) -> None:
    first = list(map(str, folders))
    sys.path[:] = [*first, *(entry for entry in sys.path if entry not in first)]
    importlib.invalidate_caches()


def forget_seeds() -> None:
    """The script drew numbers that we did not. What the model draws next must not pass for the script's."""
    random.seed()
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
