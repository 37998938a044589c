"""What every operation states about itself."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from .. import shapes
from ..dtypes import Dtype
from ..shapes import Shape
from ..sizes import Dim, Size

if TYPE_CHECKING:
    AnySize: TypeAlias = Size
else:
    AnySize = int | str  # a spec writes an open size as text

Count: TypeAlias = Annotated[int, Meta(ge=1, le=1 << 30)]
Channels: TypeAlias = Literal["first", "last"]
Layout: TypeAlias = Literal["in_out", "out_in"]
# What an input is converted to. All the `common` ones get one dtype. So do the `float` ones, for which
# integers become float32, and the `number` ones, for which truth values become int64.
Typing: TypeAlias = Literal["common", "float", "number", "bool", "index", "own"]

MANY = 1 << 16


class Operation(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are those of rounded arithmetic on one float."""

    # What a spec calls it. `{}` stands for its field `kind`.
    tag: ClassVar[str]
    # The least and the most inputs.
    arity: ClassVar[tuple[int, int]] = (1, 1)
    # One for each input. The last goes for all further ones.
    typing: ClassVar[tuple[Typing, ...]] = ("float",)
    # The names of the inputs after the first, each with the number that stands for it where it is absent.
    roles: ClassVar[Mapping[str, float | None]] = {}
    # The fields that may hold open sizes.
    sized: ClassVar[tuple[str, ...]] = ()
    # It only moves or picks numbers, and so rounds nothing.
    is_exact: ClassVar[bool] = False
    # Its result can stay the same while its input is wrong, so the checks look at that input too.
    hides_input: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.tag.format(getattr(self, "kind", ""))

    @abstractmethod
    def shape_of(self, *inputs: Shape) -> Shape:
        """Raises ShapeError if the inputs do not fit."""

    def shapes_of(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape_of(*inputs),)

    def dtype_of(self, *inputs: Dtype) -> Dtype:
        return inputs[0]

    def dtypes_of(self, *inputs: Dtype) -> Sequence[Dtype]:
        return [self.dtype_of(*inputs)]

    def is_composite(self, *inputs: Shape) -> bool:
        """Whether it stands for other operations, with these settings and inputs."""
        return False

    def terms(self, *inputs: tuple[int, ...]) -> int:
        """How many numbers it adds up for each result."""
        return 1

    def matrices(self) -> Mapping[int, int]:
        """The inputs that --precision stores in fewer bits, each with the axis of its output channels."""
        return {}

    @property
    def is_curved(self) -> bool:
        """Whether runtimes approximate it, with an error that does not shrink with its result."""
        return False

    @property
    def needs_float32(self) -> bool:
        """Whether runtimes lack it for float64, so that its input must be rounded."""
        return False

    @property
    def jumps(self) -> bool:
        """Whether the last bit of a float can change its result by a whole step."""
        return False

    @property
    def has_limited_domain(self) -> bool:
        """Whether an ordinary input, such as a negative one, can make it give NaN or overflow."""
        return False

    def open_sizes(self) -> list[Dim]:
        found: list[Dim] = []

        def note(size: Dim) -> Dim:
            found.append(size)
            return size

        self.with_sizes(note)
        return found

    def with_sizes(self, change: Callable[[Any], Size | str]) -> Self:
        """With each size that is no number passed through `change`."""

        def changed(part: object) -> object:
            if isinstance(part, tuple):
                return tuple(map(changed, part))
            return change(part) if isinstance(part, Dim | str) else part

        new = {name: changed(getattr(self, name)) for name in self.sized}
        return replace(self, **new) if new else self


class Elementwise(Operation, frozen=True):
    """It works on each element of inputs that are broadcast together."""

    def shape_of(self, *inputs: Shape) -> Shape:
        return shapes.broadcast(*inputs)


class AlongAxis(Operation, frozen=True, kw_only=True):
    """It works along one axis of inputs of one rank, and treats all places on the other axes alike."""

    axis: int = -1

    def shape_of(self, *inputs: Shape) -> Shape:
        shapes.axis_of(inputs[0], self.axis)
        return inputs[0]


class OnSamples(Operation, frozen=True):
    """The first axis of its input counts samples, and it takes each by itself."""
