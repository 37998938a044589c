"""Integers, conversions and float64, compared exactly with JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import rows

WEIGHTS = {"table": rows(1000, 3)}


def assert_equal_to_jax(export, function, *inputs, weights=WEIGHTS):
    def model(params, x):
        results = function(params, x[:, 0], x[:, 1])
        return {
            f"y{place}": y
            for place, y in enumerate([*results, params["table"][0] + jnp.zeros_like(x[:, :1], float)])
        }

    x = np.stack([grid.ravel() for grid in np.meshgrid(*inputs)], 1)
    x = x.astype(np.int64) if x.dtype == np.int32 else x
    got, wanted = export(weights, model=model, example_inputs=x[:2]).run(x), jax.jit(model)(weights, x)
    for name, y in wanted.items():
        assert got[name].dtype == (np.int64 if y.dtype == np.int32 else y.dtype), name
        np.testing.assert_array_equal(got[name], y, name)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int8, np.uint8])
def test_integers_wrap_divide_and_shift_as_in_jax(dtype, export):
    def function(_, a, b):
        binary = (
            lax.add,
            lax.sub,
            lax.mul,
            lax.div,
            lax.rem,
            jnp.floor_divide,
            jnp.remainder,
            lax.max,
            lax.lt,
        )
        bitwise = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
        shifts = (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
        by_number = [f(a, dtype(3)) for f in (*shifts, lax.div, lax.rem)]
        return [
            *(f(a, b) for f in (*binary, *bitwise, *shifts)),
            *by_number,
            -a,
            ~a,
            a**3,
            a.astype(jnp.int16),
        ]

    limits = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, -1, -7, limits.bits - 1, limits.bits, limits.max - 1, limits.max, limits.min]
    assert_equal_to_jax(export, function, *[np.array(numbers).astype(dtype)] * 2)


def test_a_hashed_id_finds_its_row(export):
    def function(params, ids, salt):
        hashed = (ids.astype(jnp.uint32) * jnp.uint32(2654435761)) ^ salt.astype(jnp.uint32)
        return [params["table"][hashed % 1000], params["table"][ids % 1000], jnp.stack([ids, ids]).sum(0)]

    assert_equal_to_jax(
        export, function, np.array([3, 2**24 + 1, 999_999_937, 2**31 - 1, -5]), np.array([0, 77])
    )


def test_tokens_on_two_axes_are_clamped_each_to_its_own(export):
    tokens = np.array([0, 2, 3, -1, -4, 1000])
    assert_equal_to_jax(export, lambda params, a, b: [params["table"][a, b]], tokens, tokens)


def test_floats_become_integers_and_are_rounded_as_in_jax(export):
    def function(_, a, b):
        integers = [a.astype(dtype) for dtype in (jnp.int32, jnp.uint32, jnp.int8, jnp.uint8, bool)]
        return [*integers, lax.round(a), jnp.round(a), lax.rem(a, b)]

    halves = [0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 8388609]
    extremes = [-1.5, 255.9, 300, -200, 2.0**31, -3e9, 5e9, np.inf, np.nan]
    assert_equal_to_jax(export, function, np.float32([*halves, *extremes]), np.float32([2, -4]))


def test_64_bits_are_kept_under_x64(export):
    def of_floats(params, a, b):
        return [a + b - a, (a + b).astype(jnp.int64), (a * b).astype(jnp.float32), a * params["table"][0, 1]]

    def of_integers(_, a, b):
        return [a * b, a // b, a % b, a >> 33, a << b, jnp.maximum(a, b)]

    with jax.enable_x64():
        weights = {"table": np.random.default_rng(0).standard_normal((2, 3))}
        assert_equal_to_jax(export, of_floats, np.array([1e12, -3.1]), np.array([0.1, 1e19]), weights=weights)
        assert_equal_to_jax(export, of_integers, np.array([2**62 + 1, -(2**53) - 1]), np.array([3, -7, 64]))
