"""Operations that make a tensor from sizes alone. Their device and layout do not matter."""

import math
from collections.abc import Sequence

import numpy as np

from ....ir import shapes
from ...flow import arithmetic, joining, views
from ...flow.flow import Flow, Graph, Kind, Operand, SamplingError, UnsupportedError
from .arithmetic import add, mul
from .table import TABLE, Argument, EmptyError, aten, kind_for, number
from .views import expand_as

Shape = Sequence[int | None]


def _filled(g: Graph, size: Shape, value: Operand, kind: Kind) -> Flow:
    if 0 in size:
        raise EmptyError
    if not isinstance(value, Flow):
        g.flow(value)  # refuses the size of the batch, which a conversion would disguise
        value = {"float": float, "bool": bool}.get(kind, int)(value)
    return views.expand(g, arithmetic.cast(g, g.flow(value), kind), shapes.known(size))


@aten()
def full(g: Graph, size: Shape, fill_value: Operand, dtype: int | None = None, **placement: Argument) -> Flow:
    return _filled(g, size, fill_value, kind_for(dtype, g.flow(fill_value).kind))


@aten()
def new_full(
    g: Graph, self: Flow, size: Shape, fill_value: Operand, dtype: int | None = None, **placement: Argument
) -> Flow:
    return _filled(g, size, fill_value, kind_for(dtype, self.kind))


@aten()
def full_like(
    g: Graph, self: Flow, fill_value: Operand, dtype: int | None = None, **placement: Argument
) -> Flow:
    return expand_as(g, _filled(g, [], fill_value, kind_for(dtype, self.kind)), self)


def _enter_fillers(name: str, value: float) -> None:
    """`zeros`, `new_zeros` and `zeros_like`, and their kin."""
    TABLE[name] = lambda g, size, **settings: full(g, size, value, **settings)
    TABLE[f"new_{name}"] = lambda g, self, size, **settings: new_full(g, self, size, value, **settings)
    TABLE[f"{name}_like"] = lambda g, self, **settings: full_like(g, self, value, **settings)


_enter_fillers("zeros", 0.0)
_enter_fillers("ones", 1.0)
_enter_fillers("empty", 0.0)


@aten()
def empty_permuted(g: Graph, size: Shape, physical_layout: Argument, **settings: Argument) -> Flow:
    return full(g, size, 0.0, **settings)


@aten()
def scalar_tensor(g: Graph, s: Operand, dtype: int | None = None, **placement: Argument) -> Flow:
    return _filled(g, [], s, kind_for(dtype, "float"))


def _is_number_or_row(item: Argument) -> bool:
    """Deeper lists can share their parts, and so be far larger than the file."""
    row = item if isinstance(item, list) else [item]
    return len(row) <= 4096 and all(isinstance(entry, int | float) for entry in row)


@aten("tensor", "as_tensor")
def tensor(g: Graph, data: Argument, dtype: int | None = None, **placement: Argument) -> Flow:
    if data == []:
        raise EmptyError
    if not isinstance(data, Flow):
        rows = data if isinstance(data, list) else [data]
        if any(isinstance(item, Flow) for item in rows):
            data = joining.stack(g, [g.flow(item) for item in rows], 0)
        elif len(rows) <= 4096 and all(map(_is_number_or_row, rows)):
            data = g.literal(np.array(data))
    return arithmetic.cast(g, g.flow(data), kind_for(dtype, g.flow(data).kind))


@aten()
def arange(
    g: Graph, *bounds: Operand, step: float = 1, dtype: int | None = None, **placement: Argument
) -> Flow:
    """Its overloads are (end), (start, end) and (start, end, step)."""
    numbers = [number(g, bound) for bound in bounds]
    start, end, step = (0, *numbers, step) if len(numbers) == 1 else (*numbers, step)[:3]
    x = views.arange(g, math.ceil((end - start) / step))
    x = x if step == 1 else mul(g, x, step)
    x = x if start == 0 else add(g, x, start)
    is_float = any(isinstance(bound, float) for bound in numbers)
    return arithmetic.cast(g, x, kind_for(dtype, "float" if is_float else "int"))


@aten()
def linspace(
    g: Graph, start: float, end: float, steps: int, dtype: int | None = None, **placement: Argument
) -> Flow:
    x = add(g, mul(g, views.arange(g, steps), (end - start) / max(steps - 1, 1)), float(start))
    return arithmetic.cast(g, x, kind_for(dtype, "float"))


@aten()
def eye(g: Graph, n: int, m: int | None = None, dtype: int | None = None, **placement: Argument) -> Flow:
    is_diagonal = arithmetic.compare(
        g, "equal", views.unsqueeze(g, views.arange(g, n), 1), views.arange(g, m or n)
    )
    return arithmetic.cast(g, is_diagonal, kind_for(dtype, "float"))


def _sample(g: Graph, *arguments: Argument, **settings: Argument) -> UnsupportedError:
    """The error is the result, so it is raised only if an output needs the sample."""
    return SamplingError("a random sample")


SAMPLERS = (
    "rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal", "normal_functional",
    "uniform", "bernoulli", "multinomial", "exponential", "poisson", "randperm", "_standard_gamma",
    "_sample_dirichlet",
)  # fmt: skip
TABLE.update(dict.fromkeys(SAMPLERS, _sample))
