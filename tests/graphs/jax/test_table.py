"""Every primitive of the table against JAX itself."""

import re
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import exporter
from exporter.adapters.graphs.jax import reader, terms, unroll
from exporter.adapters.live.tracing.jax.recording import program_of
from exporter.adapters.live.tracing.jax.symbols import Symbols
from tests import flax_models
from tests.graphs.jax.cases import ACTIVATIONS, CASES
from tests.graphs.reaching import Settings
from tests.support import assert_close, rows


def module_of(case, has_open_batch=True):
    def body(x):
        x = x if has_open_batch else x[: len(x)]
        x = nn.Dense(x.shape[-1], name="stem")(x)
        return {f"y{place}": y for place, y in enumerate(case(x))}

    return flax_models.Compact(body)


def terms_of(function, *inputs):
    program = program_of(jax.make_jaxpr(function)(*inputs), Symbols({}))
    count = len(program.inputs)
    leaves = [
        terms.Term("input", (), x.shape, x.dtype, is_fixed=place < count - 1)
        for place, x in enumerate(program.inputs)
    ]
    return [
        term
        for term in terms.order(unroll.unroll(program, leaves))
        if term.inputs or term.primitive == "iota"
    ]


@pytest.mark.parametrize("has_open_batch", [True, False], ids=["open", "fixed"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_a_case_gives_what_jax_gives(case, has_open_batch, export):
    module, x = module_of(case, has_open_batch), rows(9, *CASES[case])
    variables = flax_models.initialised(module, x)
    model = export(variables, model=module, example_inputs=x[:2])
    got, wanted = model.run(x), jax.jit(module.apply)(variables, x)
    assert got.keys() == wanted.keys()
    for name in wanted:
        assert_close(got[name], wanted[name])
        assert wanted[name].dtype == np.float32 or (got[name] == wanted[name]).all()


def test_the_cases_reach_every_entry():
    reached = set()
    for case, shape in CASES.items():
        module, x = module_of(case), rows(3, *shape)
        reached |= {term.primitive for term in terms_of(module.apply, flax_models.initialised(module, x), x)}
    assert set(reader.TABLE) - reached == {"recurrent", "last_state"}  # test_open_sizes.py has those


def test_the_cases_vary_every_setting(monkeypatch):
    settings = Settings()
    for name, function in reader.TABLE.items():
        monkeypatch.setitem(reader.TABLE, name, settings.noting(function))
    for case, shape in CASES.items():
        module, x = module_of(case), rows(2, *shape)
        exporter.inspect(flax_models.initialised(module, x), model=module, example_inputs=x)
    # The first is refused, and we make the others ourselves.
    ours = {"_pool(rows)", "clip(high)", "clip(low)", "cut(step)", "dense(is_weight_first)"}
    assert set(settings.never_varied()) <= {"conv_general_dilated(batch_group_count)", *ours}


def test_the_docs_list_the_table():
    page = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    section = page.partition("\n## JAX\n")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w-]+)`", "".join(x for x in section.splitlines() if x.startswith("|"))))
    made_here = {"activation", "average_pool", "batch_norm", "clip", "cut", "dense", "expand", "mean", "norm"}
    made_here |= {"last_state", "recurrent", "select", "softmax", "take_along"}
    rewritten = {"broadcast_in_dim", "squeeze", "split", "unstack", "sort", "scan", "while", "cond"}
    rewritten |= {"fft", "complex", "real", "imag", "conj"}
    assert listed == set(reader.TABLE) - made_here | rewritten


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_one_term(name):
    assert len(terms_of(ACTIVATIONS[name], rows(3, 4))) == 1


def test_a_function_is_not_judged_by_its_name(export):
    @jax.jit
    def relu(x):
        return jnp.maximum(x, 0.1 * x)

    module, x = flax_models.Mlp((4, 2), relu), rows(9, 5)
    variables = flax_models.initialised(module, x)
    assert_close(export(variables, model=module)(x), module.apply(variables, x))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x - x.sum(0) / len(x), "across the batch"),
        (lambda x: jax.scipy.special.gammaln(x), "'lgamma'"),
        (lambda x: jnp.sqrt(jnp.fft.fft(x)).real, "'sqrt' on complex numbers"),
        (lambda x: x + jax.random.normal(jax.random.key(0), x.shape), "a random sample"),
        (lambda x: x.astype(jnp.bfloat16) * 3, "dtype=float32"),
        (lambda x: x if x.sum() > 0 else -x, "branches on its data"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_its_line(function, words, refused):
    weights = {"w": rows(5, 4), "b": rows(4)}
    place = f"test_table.py, line {function.__code__.co_firstlineno}"
    refused(
        weights, words, place, model=lambda p, x: function(x @ p["w"] + p["b"]), example_inputs=rows(2, 5)
    )


def test_a_forward_that_depends_on_the_batch_size_fails_its_check(refused):
    weights = {"w": rows(5, 4), "b": np.zeros(4, np.float32)}
    refused(
        weights, model=lambda p, x: x @ p["w"] / len(x), example_inputs=rows(2, 5), error=exporter.ExportError
    )


@pytest.mark.parametrize(
    "function",
    [lambda y: y - y.mean(0), lambda y: y / y.shape[0], lambda y: y @ y.T, lambda y: y[::-1][:2].sum(0)],
)
def test_rows_may_affect_each_other(function, export):
    def model(p, x):
        return function(x @ p["w"])

    weights = {"w": rows(5, 4)}
    exported = export(weights, model=model, example_inputs=rows(2, 5))
    for x in (rows(1, 5), rows(7, 5)):
        assert_close(exported(x), model(weights, x))


def test_without_examples_code_that_would_mix_rows_is_taken_for_one_row(export):
    def unit(p, x):
        return (y := x @ p["w"]) / jnp.linalg.norm(y)

    def pairs(p, x):
        return (y := x @ p["w"]) @ y.T

    weights, x = {"w": rows(5, 4)}, rows(3, 5)
    with pytest.warns(exporter.ExportWarning, match="written for one row"):
        assert_close(export(weights, model=unit, input="obs=5")(x), jax.vmap(unit, (None, 0))(weights, x))
    assert_close(export(weights, model=pairs, input="obs=5")(x), pairs(weights, x))


def test_a_fixed_batch_that_mixes_rows_is_kept_if_asked_for(export):
    def model(p, x):
        return (y := x @ p["w"]) - y.sum(0) / len(y)

    weights, x = {"w": rows(5, 4)}, rows(6, 5)
    assert_close(export(weights, model=model, example_inputs=x[:2], batch_size=6)(x), model(weights, x))
