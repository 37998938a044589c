"""The texts in which a program states its sizes and its guards. They are parsed, and never run."""

import ast
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise

from .... import limits
from ....errors import RefusedError, UnsupportedError
from ....ir import Size
from . import scalars
from .scalars import Scalar

_SIGNS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Div: "truediv",
    ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.Not: "not", ast.And: "and_", ast.Or: "or_",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
# A size is written as sympy's constructors.
_SYMPY = {
    "Integer": "int", "Add": "add", "Mul": "mul", "Pow": "pow", "FloorDiv": "floordiv", "Mod": "mod",
    "PythonMod": "mod", "Max": "max", "Min": "min",
}  # fmt: skip


def syntax(text: str) -> ast.expr | None:
    try:
        limits.SIZE_FORMULA.check(len(text) // 16, "a guard")
        return ast.parse(text, mode="eval").body
    except (RefusedError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def evaluate(node: ast.expr | None, size_at: Callable[[ast.AST], Size | None]) -> Scalar | None:
    """None if it cannot be read. `size_at` knows the parts of it that name a size."""

    def of(node: ast.expr | None) -> Scalar:
        if node and (size := size_at(node)) is not None:
            return size
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.UnaryOp(sign, operand):
                return scalars.compute(_SIGNS[type(sign)], [of(operand)])
            case ast.BinOp(a, sign, b):
                return scalars.compute(_SIGNS[type(sign)], [of(a), of(b)])
            case ast.BoolOp(sign, operands):
                return _folded(_SIGNS[type(sign)], list(map(of, operands)))
            case ast.Compare(first, signs, others):
                pairs = zip(signs, pairwise(map(of, [first, *others])), strict=True)
                return _folded("and_", [scalars.compute(_SIGNS[type(sign)], pair) for sign, pair in pairs])
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), operands, []):
                function, given = _SYMPY.get(name, name), list(map(of, operands))
                return _folded(function, given) if len(given) > 1 else scalars.compute(function, given)
        raise UnsupportedError("a formula")

    try:
        return of(node)
    except (RefusedError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None


def _folded(function: str, operands: list[Scalar]) -> Scalar:
    return reduce(lambda a, b: scalars.compute(function, [a, b]), operands)


def symbol_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def source_of(node: ast.AST) -> tuple[str, int] | None:
    """`L['obs']['goal'].size()[1]` is axis 1 of the input `obs_goal`."""
    match node:
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))):
            return "_".join(_path(tensor)), axis
    return None


def _path(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.Subscript(holder, ast.Constant(key)) | ast.Attribute(holder, key):
            yield from _path(holder)
            yield str(key)
