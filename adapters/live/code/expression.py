"""`--model FILE:EXPRESSION`, and the value of its expression."""

import argparse
import ast
import re
from collections.abc import Mapping

from msgspec import Struct

from ...errors import RefusedError, suggestion
from ...lifting import files, names
from ..blame import blamed_on
from ..kinds import Live
from ..tracing.settings import Settings
from .origins import Imported, Lifted, Origin, Scope

# Many classes take a script's `args`, and their files do not import argparse.
_AT_HAND = {"argparse": argparse, "Namespace": argparse.Namespace}


class Expression(Struct, frozen=True):
    """In `Actor(..., limit=2)`, `text` is the class and `stated` has the arguments. The dots are the rest."""

    text: str
    stated: Mapping[str, str] | None = None

    @classmethod
    def parse(cls, text: str) -> "Expression":
        try:
            tree = ast.parse(text := text.strip(), mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise RefusedError(
                f"--model: {text!r:.80} is no Python expression ({getattr(error, 'msg', error)}). Put the "
                "whole value in quotes, as in --model 'model.py:Actor(33, 4)'."
            ) from error
        match tree:
            case ast.Call(maker, [ast.Constant(dots)], keywords) if dots is ...:
                return cls(ast.unparse(maker), {str(x.arg): ast.unparse(x.value) for x in keywords})
        return cls(text)


def split(text: str) -> tuple[Origin, Expression | None]:
    where, expression = files.split_option(text)
    is_module = bool(expression and re.fullmatch(r"[\w.]+", where))
    if expression == "EXPRESSION" or not (is_module or where.endswith(files.SUFFIXES)):
        raise RefusedError(
            f"--model takes your file, and perhaps a colon and an expression, not {text!r:.80}. Write it as "
            "in --model model.py, or --model 'model.py:Actor(33, 4)'."
        )
    parsed = Expression.parse(expression) if expression else None
    return Lifted(where) if where.endswith(files.SUFFIXES) else Imported(where), parsed


def _locals(text: str, scope: Scope) -> dict[str, Live]:
    """The names of the expression that the module's globals would not give, as a lazy module's."""
    found = {}
    for name in names.read(ast.parse(text)):
        if name in scope.untrained:
            found[name] = scope.untrained[name]
        elif name in scope.names:
            found[name] = getattr(scope.module, name)
        elif name in _AT_HAND:
            found[name] = _AT_HAND[name]
    return found


def opened(origin: Origin, settings: Settings) -> Scope:
    with origin.running():
        scope = origin.scope()
    settings.change_globals(vars(scope.module))
    return scope


def evaluate(text: str, origin: Origin, scope: Scope, settings: Settings) -> Live:
    """What the expression gives. `settings` watches it being made."""
    code = compile(text, "--model", "eval")
    with blamed_on(f"--model '{text}'", "Correct the expression, or your code."), origin.running():
        try:
            known = _locals(text, scope)
            with settings.watching_calls():
                return eval(code, vars(scope.module), known)
        except NameError as error:
            if error.name not in code.co_names or error.name in scope.names:
                raise
            remedy = suggestion(str(error.name), scope.names)
            if not text.startswith(str(error.name)):
                remedy = (
                    "Write the value that the model was trained with in its place. For a script's flags, "
                    "that is Namespace(NAME=VALUE, ...)."
                )
            raise RefusedError(f"--model: {origin.name} has no '{error.name}'. {remedy}") from error
