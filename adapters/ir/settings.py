"""Checks the types of an operation's settings, which a reader may have taken straight from a damaged file."""

from collections.abc import Callable
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin

from msgspec.structs import fields

from ..errors import ShapeError
from .ops.base import Operation
from .sizes import Dim

_Test: TypeAlias = Callable[[Any], bool]
_KINDS: dict[object, Any] = {
    int: int | Dim | Integral,
    float: float | Real,
    bool: Real,
    str: str,
    NoneType: NoneType,
}


def check(op: Operation) -> None:
    for name, fits in _tests(type(op)):
        if not fits(value := getattr(op, name)):
            raise ShapeError(f"the {name} of `{op.name}` cannot be {value!r:.40}")


@cache
def _tests(kind: Any) -> list[tuple[str, _Test]]:
    return [(field.name, _test(field.type)) for field in fields(kind)]


def _test(annotation: object) -> _Test:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _test(parts[0])
    if origin is Literal:
        return lambda value: value in parts
    if origin in (Union, UnionType):
        options = list(map(_test, parts))
        return lambda value: any(fits(value) for fits in options)
    if origin is tuple:
        fits = _test(parts[0])
        return lambda value: isinstance(value, tuple) and all(map(fits, value))
    kinds = _KINDS.get(annotation, object)
    return lambda value: isinstance(value, kinds)
