"""Open sizes are held against the numbers that they stand for."""

import operator
import random

import pytest

from exporter.adapters.errors import OpenSizeError, ShapeError
from exporter.adapters.ir import BATCH, shapes, sizes
from tests.ir.support import HEIGHT, TIME, WIDTH

NAMES = {"height": HEIGHT, "width": WIDTH, "few": sizes.named("few", 2, 9)}
STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, "min", "max"]


def formula(chance, depth):
    """A function of the names, which takes Dims and numbers alike."""
    if not depth:
        leaf = chance.choice([*NAMES, *NAMES, 1, 2, 3, 4, 6, -2])
        return lambda values: values.get(leaf, leaf)
    step, a, b = chance.choice(STEPS), formula(chance, depth - 1), formula(chance, chance.randrange(depth))
    step = {"min": sizes.minimum, "max": sizes.maximum}.get(step, step)
    return lambda values: step(a(values), b(values))


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_open_sizes_is_that_of_their_numbers(seed):
    chance, compared = random.Random(seed), 0
    for _ in range(300):
        function = formula(chance, 3)
        for _ in range(5):
            numbers = {
                "height": chance.randint(1, 40),
                "width": chance.randint(1, 40),
                "few": chance.randint(2, 9),
            }
            try:
                wanted = function(numbers)
            except ZeroDivisionError:
                continue
            size = function(NAMES)
            low, high = sizes.bounds(size)
            assert sizes.resolve(size, numbers) == wanted, size
            assert low <= wanted <= high, size
            assert sizes.parse(str(size), numbers) == wanted, size
            assert sizes.parse(str(size), NAMES) == size
            compared += 1
    assert compared > 1000


def test_one_size_has_one_spelling():
    assert (HEIGHT + 1) * (HEIGHT - 1) == HEIGHT * HEIGHT - 1
    assert ((HEIGHT + 1) // 2 + 1) // 2 == (HEIGHT + 3) // 4
    assert BATCH * 12 * TIME // (TIME * 4) == 3 * BATCH
    assert (HEIGHT + 2) * (WIDTH + 1) // (WIDTH + 1) == HEIGHT + 2
    assert sizes.minimum(sizes.named("time", 1, 512), 512) == TIME


@pytest.mark.parametrize("use", [int, float, range, lambda n: n < 8, lambda n: n * 0.5])
def test_what_needs_the_number_names_the_size(use):
    with pytest.raises(OpenSizeError, match="'time'"):
        use(TIME)


def test_a_comparison_that_the_range_decides_needs_no_number():
    assert TIME > 0
    assert not sizes.named("few", 2, 9) >= 10


def test_slices_of_an_open_axis_have_pythons_length():
    ends = [-9, -3, -1, 0, 1, 2, 7]
    for start in ends:
        for stop in [None, *ends]:
            for step in (1, 2, 3, -1, -2):
                length = shapes.sliced(TIME, start, stop, step)
                for n in (1, 2, 5, 12):
                    assert sizes.resolve(length, {"time": n}) == len(range(n)[start:stop:step])


def test_sizes_that_may_be_equal_become_a_condition():
    with shapes.assumptions() as found:
        assert shapes.broadcast((BATCH, HEIGHT // 2 * 2), (1, HEIGHT)) == (BATCH, HEIGHT)
    assert list(map(str, found)) == ["2*(height//2) == height"]


@pytest.mark.parametrize("other", [2, TIME, BATCH + 1])
def test_the_batch_equals_no_other_size(other):
    with pytest.raises(ShapeError):
        shapes.broadcast((BATCH,), (other,))


@pytest.mark.parametrize(
    "text", ["depth", "height ** 2", "height / 2", "__import__('os')", "1 +", "height // 0"]
)
def test_text_that_is_no_size_is_refused(text):
    with pytest.raises(ShapeError):
        sizes.parse(text, NAMES)
