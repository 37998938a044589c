"""Scans of an open length and loops that end on their data, against JAX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import exporter
from tests.flax_models import Compact, initialised
from tests.graphs.jax.test_open_sizes import assert_holds, sequences
from tests.support import assert_close, rows


def filters(x):
    x = nn.Dense(4)(x)

    def step(carry, entries):
        (h, count), (row, place) = carry, entries
        inner = lax.scan(lambda total, y: (total * 0.5 + y, None), row, x.swapaxes(0, 1))[0]
        return (jax.nn.softmax(h + inner, 0 - 1), count + 1), (h * count, jnp.argmax(row, -1) + place)

    given = (x[:, 0], 0), (x.swapaxes(0, 1), jnp.arange(x.shape[1]))
    (h, count), (steps, best) = lax.scan(step, *given, reverse=True)
    return [h * count, steps.swapaxes(0, 1), best.T, jnp.cumprod(x, 1), lax.cummax(x, 1, reverse=True)]


def cells(x):
    lengths = (x[:, :, 0] > -1).sum(1)
    return [
        nn.RNN(nn.GRUCell(2, activation_fn=nn.soft_sign))(x),
        nn.RNN(nn.LSTMCell(3), return_carry=True)(x, seq_lengths=jnp.maximum(lengths, 1))[0][1],
    ]


@pytest.mark.parametrize("body", [filters, cells])
def test_a_scan_of_any_length_stays_one_scan(body, home, export):
    model = assert_holds(export, body, "obs=seq,4", sequences(3, 1, 9))
    assert "Scan" in model.operators
    assert export_by_spec(body, "obs=seq,4", sequences(3)[0], home, export).sha256 == model.sha256


def export_by_spec(body, stated, x, home, export):
    module = Compact(lambda x: {f"y{place}": y for place, y in enumerate(body(x))})
    variables = initialised(module, x)
    exporter.inspect(variables, model=module, input=stated, write_spec=home / "spec.yaml")
    return export(variables, spec=home / "spec.yaml")


def test_tokens_that_are_looked_up_inside_a_scan(export):
    def model(p, ids):
        return lax.scan(
            lambda h, token: (jnp.sin(h + p["table"][token]), None), p["table"][ids[:, 0] * 0], ids.T
        )[0]

    weights, ids = {"table": jnp.asarray(rows(5, 3))}, np.array([[4, 0, 2], [1, 1, 3]])
    assert_close(export(weights, model=model, input="obs=seq:int64")(ids), model(weights, ids))


def newton(x):
    target = nn.Dense(4)(x) ** 2 + 1

    def root(y):
        return lax.while_loop(
            lambda s: jnp.abs(s[0] ** 2 - y).max() > 1e-2, lambda s: ((s[0] + y / s[0]) / 2, s[1] + 1), (y, 0)
        )

    return jax.vmap(root)(target)


def test_a_while_loop_that_ends_on_its_data(home, export):
    model = assert_holds(export, newton, "obs=4", [rows(7, 4) * 3, rows(1, 4)])
    assert "Loop" in model.operators
    assert export_by_spec(newton, "obs=4", rows(7, 4), home, export).sha256 == model.sha256


def test_a_loop_is_checked_on_inputs_for_which_it_ends(export):
    def doubles(p, x):
        return lax.while_loop(lambda h: h.min() < 10, lambda h: h * 2, x) @ p["w"]

    weights, x = {"w": rows(3, 2)}, np.abs(rows(1, 3))
    assert_close(export(weights, model=doubles, example_inputs=x)(x), doubles(weights, x))


def test_a_loop_that_never_ends_is_refused(home, refused):
    np.savez(home / "m.npz", w=rows(3))
    (home / "spec.yaml").write_text(
        """
        version: 3
        inputs: {obs: [batch, 3]}
        layers:
        - {op: while, from: [true, obs, w], carried: 2, steps: [{op: add, from: [1, 2]}], results: [0, 3]}
        - {op: result, index: 1}
        """
    )
    refused(home / "m.npz", "does not end within 10,000 turns", spec=home / "spec.yaml")
