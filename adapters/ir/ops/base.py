"""What every operation states about itself."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from ..shapes import Shape as Shape
from ..tensor import Tensor

ANY_DTYPE = ("float32", "int64", "int32", "uint8", "bool")


class Operation(Struct, frozen=True):
    """The defaults are those of rounded float32 arithmetic without weights."""

    # The dtypes that its inputs may have.
    reads: ClassVar[tuple[str, ...]] = ("float32",)
    # It only moves or picks numbers, and so rounds nothing.
    is_exact: ClassVar[bool] = False
    # Its result can stay the same while its input is wrong, so the checks look at that input too.
    hides_input: ClassVar[bool] = False

    @abstractmethod
    def result_shape(self, *inputs: Shape) -> Shape:
        """Raises ShapeError if the inputs do not fit."""

    def result_shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.result_shape(*inputs),)

    def result_dtype(self, *inputs: str) -> str:
        return "float32"

    def terms(self, *inputs: tuple[int, ...]) -> int:
        """How many numbers it adds up for each result, given the shapes of its inputs' rows."""
        return 1

    @property
    def is_curved(self) -> bool:
        """Whether runtimes approximate it, with an error that does not shrink with its result."""
        return False

    @property
    def jumps(self) -> bool:
        """Whether the last bit of an input can change its result by a whole step."""
        return False

    @property
    def has_limited_domain(self) -> bool:
        """Whether an ordinary input, such as a negative one, can make it give NaN."""
        return False

    def tensors(self) -> list[Tensor]:
        """Every tensor that it holds."""
        held = (getattr(self, name) for name in self.__struct_fields__)
        return [tensor for tensor in held if isinstance(tensor, Tensor)]

    def matrices(self) -> Mapping[str, int]:
        """The fields that --precision stores in fewer bits, each with the axis of its output channels."""
        return {}

    def with_matrices(self, change: Callable[[Tensor, int], Tensor]) -> Self:
        changed = {name: change(getattr(self, name), axis) for name, axis in self.matrices().items()}
        return replace(self, **changed) if changed else self
