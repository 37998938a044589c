"""Operations on each number by itself."""

import math
from collections.abc import Mapping
from typing import ClassVar, Literal, TypeAlias

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape
from .base import Channels, Elementwise

Function: TypeAlias = Literal[
    "sqrt", "reciprocal", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh",
    "acosh", "atanh", "erf", "floor", "ceil", "round",
]  # fmt: skip
Combination: TypeAlias = Literal[
    "add", "subtract", "multiply", "maximum", "minimum", "power", "floor_divide", "truncate_divide",
    "remainder", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor",
]  # fmt: skip
Comparison: TypeAlias = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
Connective: TypeAlias = Literal["and", "or", "xor"]


class Activation(Elementwise, frozen=True):
    """A function from `activations.PARAMETERS`. `decision` is the key of the decision that chose it."""

    tag = "activation"

    kind: str
    parameters: tuple[float, ...] = ()
    decision: str | None = None

    def __eq__(self, other: object) -> bool:
        """The same function is equal whatever chose it."""
        return isinstance(other, Activation) and (self.kind, self.parameters) == (
            other.kind,
            other.parameters,
        )

    def __ne__(self, other: object) -> bool:  # a Struct's own would compare every field
        return not self == other

    def __hash__(self) -> int:
        return hash((self.kind, self.parameters))

    @property
    def is_curved(self) -> bool:
        return self.kind not in ("relu", "identity")

    @property
    def needs_float32(self) -> bool:
        return self.kind not in (
            "identity",
            "relu",
            "tanh",
            "sigmoid",
            "silu",
            "exp",
            "hard_tanh",
            "softmax",
            "log_softmax",
        )

    @property
    def has_limited_domain(self) -> bool:
        return self.kind == "exp"

    @property
    def reads_last_axis(self) -> bool:
        return self.kind in ("softmax", "log_softmax")

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.require(bool(inputs[0]) or not self.reads_last_axis, "a scalar has no axis for a softmax")
        return inputs[0]

    def terms(self, *inputs: tuple[int, ...]) -> int:
        return inputs[0][-1] if self.reads_last_axis else 1


class Math(Elementwise, frozen=True):
    """A function of mathematics. `round` takes halves to the even number."""

    tag = "{}"

    kind: Function

    @property
    def is_curved(self) -> bool:
        return self.kind not in ("sqrt", "reciprocal", "floor", "ceil", "round")

    @property
    def needs_float32(self) -> bool:
        return self.is_curved and self.kind not in ("exp", "log", "sin", "cos")

    @property
    def jumps(self) -> bool:
        return self.kind in ("floor", "ceil", "round")

    @property
    def has_limited_domain(self) -> bool:
        return self.kind in (
            "sqrt",
            "log",
            "asin",
            "acos",
            "acosh",
            "atanh",
            "reciprocal",
            "exp",
            "sinh",
            "cosh",
        )


class Signed(Elementwise, frozen=True):
    """A number's size or its sign, in its own dtype."""

    tag = "{}"
    typing = ("number",)
    is_exact = True

    kind: Literal["abs", "sign"]

    @property
    def jumps(self) -> bool:
        return self.kind == "sign"


class Combine(Elementwise, frozen=True):
    """Arithmetic on two values, in their dtype. Integers wrap round, and one that is divided by 0 is kept.

    `remainder` has the sign of the divisor and goes with `floor_divide`. `fmod` has that of the dividend.
    """

    tag = "{}"
    arity = (2, 2)
    typing = ("common",)

    kind: Combination

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        is_of_bits = self.kind.startswith("bitwise")
        shapes.require(not (is_of_bits and "float" in inputs[0]), f"it takes integers, not {inputs[0]}")
        return inputs[0]

    @property
    def jumps(self) -> bool:
        return self.kind in ("floor_divide", "truncate_divide")

    @property
    def has_limited_domain(self) -> bool:
        return self.kind == "power"


class Divide(Elementwise, frozen=True):
    """True division, for which integers become floats."""

    tag = "divide"
    arity = (2, 2)


class Compare(Elementwise, frozen=True):
    """Whether the first input stands in this relation to the second."""

    tag = "{}"
    arity = (2, 2)
    typing = ("common",)
    is_exact = True

    kind: Comparison

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return "bool"

    @property
    def jumps(self) -> bool:
        return True


class Logic(Elementwise, frozen=True):
    """Of two truth values. Any number but 0 is true."""

    tag = "{}"
    arity = (2, 2)
    typing = ("bool",)
    is_exact = True

    kind: Connective


class Not(Elementwise, frozen=True):
    """The opposite truth value."""

    tag = "not"
    typing = ("bool",)
    is_exact = True


class Where(Elementwise, frozen=True):
    """The second input where the first is true, and the third elsewhere."""

    tag = "where"
    arity = (3, 3)
    typing = ("bool", "common")
    is_exact = True

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return inputs[1]


class Cast(Elementwise, frozen=True):
    """Floats become integers by cutting towards zero, and integers become narrower ones by wrapping round."""

    tag = "cast"
    typing = ("own",)
    is_exact = True

    to: Dtype

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return self.to

    @property
    def jumps(self) -> bool:
        return "int" in self.to


class Clip(Elementwise, frozen=True):
    """Limit each element to its bounds, which may be infinite."""

    tag = "clip"
    arity = (3, 3)
    roles: ClassVar[Mapping[str, float | None]] = {"low": -math.inf, "high": math.inf}
    is_exact = True
    hides_input = True


class Scale(Elementwise, frozen=True):
    """(x - mean) * factor + shift: a normaliser, or an action's rescaling."""

    tag = "scale"
    arity = (1, 4)
    roles: ClassVar[Mapping[str, float | None]] = {"mean": 0.0, "factor": 1.0, "shift": 0.0}

    def is_composite(self, *inputs: Shape) -> bool:
        return True


class PRelu(Elementwise, frozen=True):
    """x where positive, else weight * x. A vector of weights has one for each channel."""

    tag = "prelu"
    arity = (2, 2)
    roles: ClassVar[Mapping[str, float | None]] = {"weight": None}

    channels: Channels = "last"

    @property
    def needs_float32(self) -> bool:
        return True

    def is_composite(self, *inputs: Shape) -> bool:
        return self.channels == "first" and len(inputs[1]) == 1 and len(inputs[0]) > 2

    def shape_of(self, *inputs: Shape) -> Shape:
        x, slope = inputs
        slope = (*slope, *[1] * (len(x) - 2)) if self.is_composite(*inputs) else slope
        fits = shapes.fit(shapes.broadcast(x, slope), x)
        shapes.require(fits, f"it has numbers for {shapes.show(slope)} but is given {shapes.show(x)}")
        return x


class Quantize(Elementwise, frozen=True):
    """round(x / scale) + zero_point, in the zero point's int8 or uint8, at whose ends it saturates.

    The scale and the zero point are one number each, or vary along one axis.
    """

    tag = "quantize"
    arity = (3, 3)
    typing = ("float", "float", "own")
    hides_input = True

    def shape_of(self, *inputs: Shape) -> Shape:
        return _quantised(*inputs)

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        shapes.require(inputs[2] in ("int8", "uint8"), f"its zero point is {inputs[2]}, not int8 or uint8")
        return inputs[2]

    @property
    def needs_float32(self) -> bool:
        return True

    @property
    def jumps(self) -> bool:
        return True


class Dequantize(Elementwise, frozen=True):
    """(x - zero_point) * scale, which takes what `quantize` gives back to float32."""

    tag = "dequantize"
    arity = (3, 3)
    typing = ("own",)

    def shape_of(self, *inputs: Shape) -> Shape:
        return _quantised(*inputs)

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        fits = inputs in (("int8", "float32", "int8"), ("uint8", "float32", "uint8"))
        shapes.require(
            fits, "it takes int8 or uint8 numbers, a float32 scale, and a zero point like the first"
        )
        return "float32"


def _quantised(x: Shape, scale: Shape, zero_point: Shape) -> Shape:
    fits = (
        scale == zero_point and sum(n != 1 for n in scale) < 2 and shapes.fit(shapes.broadcast(x, scale), x)
    )
    shapes.require(fits, f"its scale and zero point do not go along one axis of {shapes.show(x)}")
    return x


ElementwiseOp: TypeAlias = (
    Activation
    | Math
    | Signed
    | Combine
    | Divide
    | Compare
    | Logic
    | Not
    | Where
    | Cast
    | Clip
    | Scale
    | PRelu
    | Quantize
    | Dequantize
)
