"""Sizes: a number, or a `Dim` that is only known when the model runs.

A Dim is a name, such as `batch`, or whole-number arithmetic on names, such as `(height + 1)//2`. It is kept
as a sum of products, so that one size has one spelling. Python's operators work on it. Whatever needs its
number, as `range(dim)` or an undecidable `dim < 8` does, raises OpenSizeError.
"""

from __future__ import annotations

import ast
import keyword
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Literal, NoReturn, TypeAlias

from msgspec import Struct

from .. import limits
from ..errors import OpenSizeError, ShapeError


class Factor(Struct, frozen=True):
    """A name, or a `function` of two sizes. It lies between `low` and `high`."""

    text: str
    low: float
    high: float
    function: Literal["", "//", "%", "min", "max"] = ""
    operands: tuple[Size, ...] = ()
    traced: int | None = None


# Each product of factors with its coefficient. The empty product holds the constant.
Terms: TypeAlias = Mapping[tuple[Factor, ...], int]


class Dim:
    """Two are equal if they are spelled alike. `shapes.agree` asks whether they can be equal."""

    __slots__ = ("high", "low", "terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0])))
        self.text = _spelled(self.terms)
        limits.SIZE_FORMULA.check(len(self.text), "a computed size")
        ranges = [_range_of(factors, times) for factors, times in self.terms.items()]
        self.low, self.high = sum(low for low, _ in ranges), sum(high for _, high in ranges)

    @property
    def factor(self) -> Factor | None:
        """Its one factor, if it is nothing more."""
        (factors, times), *others = self.terms.items()
        return factors[0] if len(factors) == times == 1 and not others else None

    @property
    def name(self) -> str | None:
        """Its name, if it is not computed."""
        return self.factor.text if self.factor and not self.factor.function else None

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Size) -> Size:
        if not self._takes(other):
            return NotImplemented
        terms = dict(self.terms)
        for factors, times in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + times
        return _size(terms)

    def __mul__(self, other: Size) -> Size:
        if not self._takes(other):
            return NotImplemented
        terms: dict[tuple[Factor, ...], int] = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                factors = tuple(sorted((*left, *right), key=lambda factor: factor.text))
                terms[factors] = terms.get(factors, 0) + a * b
        return _size(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if self._takes(other) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other) if self._takes(other) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _floor_divide(other, self) if self._takes(other) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other) if self._takes(other) else NotImplemented

    def __rmod__(self, other: int) -> Size:
        return _remainder(other, self) if self._takes(other) else NotImplemented

    def __lt__(self, other: Size) -> bool:
        return self._decided("<", other)

    def __le__(self, other: Size) -> bool:
        return self._decided("<=", other)

    def __gt__(self, other: Size) -> bool:
        return self._decided(">", other)

    def __ge__(self, other: Size) -> bool:
        return self._decided(">=", other)

    def __index__(self) -> NoReturn:
        raise OpenSizeError(names(self))

    __float__ = __index__

    def _takes(self, other: object) -> bool:
        if isinstance(other, float):
            raise OpenSizeError(names(self))
        return isinstance(other, int | Dim)

    def _decided(self, relation: Relation, other: Size) -> bool:
        if (verdict := Condition(self, relation, other).verdict()) is None:
            raise OpenSizeError(names(self, other))
        return verdict


Size: TypeAlias = int | Dim
Relation: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]


class Condition(Struct, frozen=True):
    """What must be true of the sizes for a graph to hold."""

    left: Size
    relation: Relation
    right: Size

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    def resolved(self, values: Mapping[str, Size]) -> Condition:
        return Condition(resolve(self.left, values), self.relation, resolve(self.right, values))

    def verdict(self) -> bool | None:
        """None if it depends on the sizes."""
        low, high = bounds(self.left - self.right)
        if self.relation in ("==", "!="):
            is_equal = True if low == high == 0 else None if low <= 0 <= high else False
            return None if is_equal is None else is_equal == (self.relation == "==")
        compare = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}[self.relation]
        at_low, at_high = compare(low, 0), compare(high, 0)
        return at_low if at_low == at_high else None


def named(name: str, low: int = 1, high: int | None = None, traced: int | None = None) -> Dim:
    """An open size. `traced` is what it was while the model was recorded, which the checks avoid."""
    return Dim({(Factor(name, low, math.inf if high is None else high, traced=traced),): 1})


def is_name(word: str) -> bool:
    return word.isascii() and word.isidentifier() and not keyword.iskeyword(word) and word not in _FUNCTIONS


def name_for(port: str, axis: int) -> str:
    """What an open size that nobody named is called. The batch is axis 0."""
    word = "".join(c if c.isascii() and c.isalnum() else "_" for c in f"{port}_{axis}")
    return word if word.isidentifier() else f"_{word}"


def bounds(size: Size) -> tuple[float, float]:
    return (size.low, size.high) if isinstance(size, Dim) else (size, size)


def names(*sizes: Size) -> dict[str, Factor]:
    """The open sizes that these are computed from."""
    found: dict[str, Factor] = {}
    for size in sizes:
        if isinstance(size, Dim):
            for factor in (factor for factors in size.terms for factor in factors):
                found |= names(*factor.operands) if factor.function else {factor.text: factor}
    return found


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def minimum(a: Size, b: Size) -> Size:
    if (is_first := _is_at_most(a, b)) or _is_at_most(b, a):
        return a if is_first else b
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _call("min", *sorted((a, b), key=str), low=min(low_a, low_b), high=min(high_a, high_b))


def maximum(a: Size, b: Size) -> Size:
    if (is_second := _is_at_most(a, b)) or _is_at_most(b, a):
        return b if is_second else a
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _call("max", *sorted((a, b), key=str), low=max(low_a, low_b), high=max(high_a, high_b))


def _is_at_most(a: Size, b: Size) -> bool:
    """Whether a <= b is plain to see: from their ranges, or as in min(5, n) <= n and n // 2 <= n."""
    if bounds(a - b)[1] <= 0:
        return True
    left, right = (size.factor if isinstance(size, Dim) else None for size in (a, b))
    if left and left.function == "//" and left.low >= 0 and bounds(left.operands[1])[0] >= 1:
        return bounds(left.operands[0] - b)[1] <= 0
    is_least = left is not None and left.function == "min" and b in left.operands
    return is_least or (right is not None and right.function == "max" and a in right.operands)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """a / b, if that is a whole number at every size. This is the long division of polynomials."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b if b and a % b == 0 else None
    divisor, times = next(iter(_terms(b).items()))
    quotient: Size = 0
    while a != 0:
        factors, count = next(iter(_terms(a).items()))
        rest = list(factors)
        for factor in divisor:
            if factor not in rest:
                return None
            rest.remove(factor)
        if not times or count % times:
            return None
        step = _size({tuple(rest): count // times})
        quotient, a = quotient + step, a - step * b
    return quotient


def resolve(size: Size, values: Mapping[str, Size]) -> Size:
    """With these in the place of some names."""
    if not isinstance(size, Dim):
        return size

    def resolved(factor: Factor) -> Size:
        if factor.function:
            return _FUNCTIONS[factor.function](*(resolve(part, values) for part in factor.operands))
        return values[factor.text] if factor.text in values else Dim({(factor,): 1})

    return sum(times * product(map(resolved, factors)) for factors, times in size.terms.items())


def parse(text: str, known: Mapping[str, Size]) -> Size:
    """A size as `str` writes it."""
    return _evaluated(_syntax(text), known, text)


def parse_condition(text: str, known: Mapping[str, Size]) -> Condition:
    match _syntax(text):
        case ast.Compare(left, [relation], [right]) if type(relation) in _RELATIONS:
            sides = (_evaluated(side, known, text) for side in (left, right))
            return Condition(next(sides), _RELATIONS[type(relation)], next(sides))
    raise ShapeError(f"'{text}' does not compare two sizes")


def _syntax(text: str) -> ast.expr:
    limits.SIZE_FORMULA.check(len(text), "a computed size")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise ShapeError(f"'{text}' is no size") from None


def _evaluated(node: ast.expr, known: Mapping[str, Size], text: str) -> Size:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if name in known:
            return known[name]
        case ast.Name(name):
            raise ShapeError(f"no input has a size named '{name}'")
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand, known, text)
        case ast.BinOp(a, sign, b) if type(sign) in _SIGNS:
            return _FUNCTIONS[_SIGNS[type(sign)]](_evaluated(a, known, text), _evaluated(b, known, text))
        case ast.Call(ast.Name("min" | "max" as function), [a, b], []):
            return _FUNCTIONS[function](_evaluated(a, known, text), _evaluated(b, known, text))
    raise ShapeError(f"'{text}' is no size, which is whole numbers and names with + - * // % min and max")


def _floor_divide(a: Size, b: Size) -> Size:
    if b == 0:
        raise ShapeError("a size is divided by 0")
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if isinstance(b, Dim):
        (low, high), is_positive = bounds(a), b.low > 0 and bounds(a)[0] >= 0
        if not is_positive:
            return _call("//", a, b, low=-math.inf, high=math.inf)
        return _call("//", a, b, low=0 if math.isinf(b.high) else low // b.high, high=_floored(high, b.low))
    if b < 0:
        return _floor_divide(-a, -b)
    whole, rest = _multiples(a, b)
    shared = math.gcd(b, *(times for factors, times in _terms(rest).items() if factors))
    rest, b = _size({factors: times // shared for factors, times in _terms(rest).items()}), b // shared
    constant = _terms(rest).get((), 0)
    inner = rest - constant
    # (n//2 + 1)//2 is (n + 2)//4, so a size stays short however many strides it has been through.
    if isinstance(inner, Dim) and inner.factor and inner.factor.function == "//":
        above, below = inner.factor.operands
        return whole + _floor_divide(above + constant * below, below * b)
    low, high = bounds(rest)
    return whole + _call("//", rest, b, low=_floored(low, b), high=_floored(high, b))


def _remainder(a: Size, b: Size) -> Size:
    if b == 0:
        raise ShapeError("a size is divided by 0")
    if not isinstance(b, Dim):
        a = _multiples(a, b)[1]
        if not isinstance(a, Dim):
            return a
    if exact_quotient(a, b) is not None:
        return 0
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    if low_a >= 0 and high_a < low_b:
        return a
    return _call("%", a, b, low=min(low_b + 1, 0), high=max(high_b - 1, 0))


def _multiples(a: Size, b: int) -> tuple[Size, Size]:
    """`whole` and `rest`, of which a is whole * b + rest."""
    terms = _terms(a).items()
    whole = _size({factors: times // b for factors, times in terms if times % b == 0 or not factors})
    return whole, a - whole * b


def _floored(number: float, divisor: float) -> float:
    return number if math.isinf(number) else number // divisor


def _call(function: Literal["//", "%", "min", "max"], *operands: Size, low: float, high: float) -> Size:
    if low == high:
        return int(low)
    if function in ("min", "max"):
        text = f"{function}({operands[0]}, {operands[1]})"
    else:
        text = function.join(f"({x})" if isinstance(x, Dim) and not x.name else str(x) for x in operands)
    return Dim({(Factor(text, low, high, function, operands),): 1})


def _terms(size: Size) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def _size(terms: Terms) -> Size:
    terms = {factors: times for factors, times in terms.items() if times}
    return Dim(terms) if any(terms) else terms.get((), 0)


def _rank(factors: tuple[Factor, ...]) -> tuple[int, list[str]]:
    return -len(factors), [factor.text for factor in factors]


def _range_of(factors: tuple[Factor, ...], times: int) -> tuple[float, float]:
    def multiplied(ends: tuple[float, float], factor: Factor) -> tuple[float, float]:
        corners = [a * b if a and b else 0 for a in ends for b in (factor.low, factor.high)]
        return min(corners), max(corners)

    return reduce(multiplied, factors, (float(times), float(times)))


def _spelled(terms: Terms) -> str:
    text = ""
    for factors, times in terms.items():
        is_alone = len(factors) == times == 1
        words = [f"({x.text})" if x.function in ("//", "%") and not is_alone else x.text for x in factors]
        words = words if abs(times) == 1 and words else [str(abs(times)), *words]
        text += (" - " if times < 0 else " + ") + "*".join(words)
    return text[3:] if text.startswith(" + ") else f"-{text[3:]}"


_FUNCTIONS: Mapping[str, Callable[[Size, Size], Size]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": _floor_divide, "%": _remainder,
    "min": minimum, "max": maximum,
}  # fmt: skip
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}
_RELATIONS: Mapping[type[ast.cmpop], Relation] = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip

BATCH = named("batch")
