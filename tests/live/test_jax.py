"""Flax, Equinox, Keras and plain JAX models, live and through --model."""

import json
import pickle

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import yaml
from flax import nnx, serialization

import exporter
from tests import flax_models, keras_models
from tests.flax_models import Compact, initialised
from tests.support import assert_close, command, rows

X = rows(9, 5)
KEY = jax.random.key(0)


def packed(tree, path):
    path.write_bytes(serialization.to_bytes(tree))
    return path


def spec_of(checkpoint, model, **options):
    path = checkpoint.parent / "model.yaml"
    exporter.inspect(checkpoint, model=model, write_spec=path, **options)
    return path


class Residual(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        x = nn.relu(nn.BatchNorm(not train)(nn.Conv(2, (3, 3), 2)(obs / 255)))
        x = nn.Dense(6)(nn.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))
        x += nn.Dropout(0.5)(nn.gelu(nn.Dense(6)(nn.LayerNorm()(x))), deterministic=not train)
        return nn.softmax(nn.Dense(3)(x)), nn.Dense(1)(x)[:, 0]


def test_a_spec_is_short_and_fits_a_later_checkpoint(home, export):
    module, images = Residual(), np.random.default_rng(0).integers(0, 256, (4, 8, 8, 1), np.uint8)
    shapes = jax.eval_shape(lambda: module.init(KEY, images, False))
    first, later = (flax_models.lively(shapes, seed) for seed in (0, 1))
    path, flags = packed(first, home / "first.msgpack"), {"input": ["obs=8,8,1:uint8"]}
    traced, spec = export(path, model=module, **flags), spec_of(path, module, **flags)
    assert [layer["op"] for layer in yaml.safe_load(spec.read_text())["layers"]] == [
        "cast", "divide", "conv", "batch_norm", "max_pool", "reshape", "dense", "layer_norm", "dense", "add",
        "dense", "dense",
    ]  # fmt: skip
    assert traced.operators.count("Gemm") == 3
    assert export(path, spec=spec).sha256 == traced.sha256
    got = export(packed(later, home / "later.msgpack"), spec=spec, outputs=["logits", "value"]).run(images)
    logits, value = module.apply(later, images, False)
    assert_close(got["logits"], logits)
    assert_close(got["value"], value[:, None])


def test_the_command_line_finds_the_actor_and_the_width_of_its_input(home):
    actor, critic = flax_models.Mlp((8, 3)), flax_models.Mlp((8, 1))
    tree = {"pi": initialised(actor, X), "qf": initialised(critic, X), "step": 7}
    (home / "model.py").write_text("from tests.flax_models import Mlp\n")
    done = command(
        *("--checkpoint", packed(tree, home / "agent.msgpack"), "--output", home / "out/m.onnx"),
        *("--model", f"{home}/model.py:Mlp((8, 1))"),
    )
    assert done.returncode == 0, done.stderr
    assert "obs[5]" in done.stdout
    assert json.loads((home / "out/m.json").read_text())["evidence"] == "model"


def test_a_misfit_lists_every_weight(refused):
    variables = initialised(flax_models.Mlp((8, 8, 3)), X)
    words = ("misshapen: 'Dense_1/kernel'", "extra: 'Dense_2/bias'")
    refused(variables, *words, model=flax_models.Mlp((8, 3)))


def test_seeds_that_were_trained_under_vmap(export, refused):
    module = flax_models.Mlp((8, 3))
    seeds = [initialised(module, X, seed=seed) for seed in (0, 1)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *seeds)
    refused(stacked, "trained under vmap", model=module)
    model = export(stacked, model=lambda params, obs: jax.vmap(module.apply, (0, None))(params, obs).mean(0))
    assert_close(model(X), (module.apply(seeds[0], X) + module.apply(seeds[1], X)) / 2)


def test_an_input_that_the_weights_do_not_settle_is_asked_for(refused):
    module = Compact(lambda x: nn.Dense(2)(x[:, :3]))
    refused(initialised(module, X), "--input obs=SHAPE", model=module)


class Agent(nn.Module):
    def setup(self):
        self.actor, self.critics = nn.Dense(3), [nn.Dense(1), nn.Dense(1)]

    def __call__(self, x):
        return jnp.clip(self.actor(x), -40, 40)

    def value(self, x):
        return jnp.minimum(*(critic(x) for critic in self.critics))


@pytest.mark.parametrize("method", [None, "value", "actor"])
def test_a_method_needs_only_its_own_weights(method, export):
    shapes = jax.eval_shape(lambda: Agent().init(KEY, X, method=lambda m, x: (m(x), m.value(x))))
    variables = flax_models.lively(shapes)
    wanted = Agent().apply(variables, X * 50, method=lambda m, x: getattr(m, method or "__call__")(x))
    assert_close(export(variables, model=Agent(), method=method)(X * 50), wanted)
    assert_close(export((Agent(), variables), method=method)(X * 50), wanted)


def test_a_sample_that_no_output_reads_is_harmless(export, refused):
    class Sampling(nn.Module):
        @nn.compact
        def __call__(self, x, key):
            mean = nn.Dense(2)(x)
            return mean, mean + jax.random.normal(key, mean.shape) + jax.random.normal(self.make_rng("noise"))

    variables = flax_models.lively(jax.eval_shape(lambda: Sampling().init(KEY, X, KEY)))
    assert_close(export((Sampling(), variables))(X), Sampling().apply(variables, X, KEY, rngs=KEY)[0])
    refused(variables, "a random sample", model=Sampling(), outputs=["output_1"])


class Categorical:
    """A distribution as people write one for themselves."""

    def __init__(self, logits):
        self.logits = nn.log_softmax(logits)

    def log_prob(self, action):
        return self.logits[..., action]


class Normal:
    def __init__(self, centre):
        self.centre = centre

    def mean(self):
        return self.centre

    def log_prob(self, action):
        return -((action - self.centre) ** 2)


def test_a_distribution_without_a_mean_is_refused(refused):
    class Squashed(Normal):
        def mean(self):
            raise NotImplementedError

    variables = initialised(Compact(lambda x: nn.Dense(2)(x)), X)
    refused(variables, "Squashed distribution", model=Compact(lambda x: Squashed(nn.Dense(2)(x))))


def test_branches_mixtures_and_the_action_alone(export, refused):
    class Mixture(Normal):
        pass

    def branched(x):
        return [Categorical(nn.Dense(3)(x)), Categorical(nn.Dense(2)(x))], Mixture(x)

    variables = initialised(Compact(lambda x: [nn.Dense(3)(x), nn.Dense(2)(x)]), X)
    got = export((Compact(branched), variables), actions="3,2", outputs="action")(X)
    branches, _ = Compact(branched).apply(variables, X)
    assert (got == np.stack([each.logits.argmax(1) for each in branches], 1)).all()
    refused((Compact(lambda x: branched(x)[::-1]), variables), "modes", "--method")


def test_distributions_and_nested_inputs(export):
    def body(obs):
        x = jnp.concatenate([obs["joints"], nn.Embed(4, 2)(obs["task"])], -1)
        return {"move": Normal(nn.Dense(2)(x)), "grip": Categorical(nn.Dense(3)(x))}

    obs = {"joints": X, "task": np.arange(9) % 4}
    variables = initialised(Compact(body), obs)
    got, wanted = (
        export((Compact(body), variables), example_inputs=(obs,)).run(obs),
        Compact(body).apply(variables, obs),
    )
    assert_close(got["move"], wanted["move"].mean())
    assert_close(got["grip"], wanted["grip"].logits)


class Stepper(nn.Module):
    """Its answer has the shape of its state, and comes before it."""

    cell: nn.Module

    @nn.compact
    def __call__(self, carry, obs):
        carry, y = self.cell(carry, obs)
        return nn.Dense(4)(y), carry


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell])
def test_a_cell_keeps_its_state(kind, export):
    module, sequence = Stepper(kind(4)), rows(3, 2, 5)
    carry = kind(4).initialize_carry(KEY, (2, 5))
    variables = initialised(module, carry, sequence[0])
    model = export(variables, model=module, example_inputs=(carry, sequence[0]))
    assert list(model.inputs) == ["obs", *(f"state_in_{n}" for n in range(len(jax.tree.leaves(carry))))]
    for obs, got in zip(sequence, model.step(sequence)["logits"], strict=True):
        wanted, carry = module.apply(variables, carry, obs)
        assert_close(got, wanted)


class Scanned(nn.Module):
    """Takes [time, batch, ...], and forgets where an episode ended."""

    @nn.compact
    def __call__(self, hidden, x):
        def step(cell, carry, inputs):
            return cell(
                jnp.where(inputs[1][:, None], cell.initialize_carry(KEY, carry.shape), carry), inputs[0]
            )

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        hidden, y = scan(nn.GRUCell(4), hidden, (nn.relu(nn.Dense(4)(x[0])), x[1]))
        return hidden, Categorical(nn.Dense(3)(y)), nn.Dense(1)(y).squeeze(-1)


@pytest.mark.parametrize("has_examples", [False, True])
def test_a_scan_over_time_takes_one_step(has_examples, export):
    hidden, obs, dones = np.zeros((2, 4), np.float32), rows(4, 2, 5), rows(4, 2, seed=1) > 0.3
    variables = initialised(Scanned(), hidden, (obs, dones))
    given = {"input": ["hidden=4", "obs=5", "dones=:bool"]}
    if has_examples:
        given = {"example_inputs": (hidden, (obs[:1], dones[:1]))}
    model = export((Scanned(), variables), outputs=["logits", "value"], **given)
    got = model.step(dict(zip(model.inputs, (obs, dones), strict=False)))
    _, policy, value = Scanned().apply(variables, hidden, (obs, dones))
    assert_close(got["logits"], policy.logits)
    assert_close(got["value"], value[..., None])
    assert "MatMul" not in model.operators


class Nnx(nnx.Module):
    def __init__(self, width=6, *, rngs):
        self.stem, self.norm = nnx.Linear(5, width, rngs=rngs), nnx.BatchNorm(width, rngs=rngs)
        self.drop, self.head = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(width, 2, rngs=rngs)
        self.gain, self.calls = nnx.Param(jnp.ones(width)), nnx.Variable(jnp.zeros(()))

    def __call__(self, x):
        self.calls[...] += 1
        x = self.stem(x)
        return self.head(x + self.gain * self.drop(self.norm(x)))


def test_nnx_is_left_as_it_was(home, export):
    module = Nnx(rngs=nnx.Rngs(0))
    nnx.update(module, flax_models.lively(nnx.state(module, nnx.Param)))
    module.norm.mean[...] += 0.5
    before = str(nnx.state(module))
    live = export(module)
    saved = export(flax_models.saved(nnx.state(module), home), model=Nnx)
    assert str(nnx.state(module)) == before
    assert not module.drop.deterministic
    module.eval()
    assert_close(live(X), module(X))
    assert saved.sha256 == live.sha256


def test_an_array_that_was_drawn_and_not_saved_is_refused(home, export, refused):
    class Fourier(nnx.Module):
        def __init__(self, *, rngs):
            self.directions, self.out = jax.random.normal(rngs(), (5, 4)), nnx.Linear(4, 2, rngs=rngs)

        def __call__(self, x):
            return self.out(jnp.sin(x @ self.directions))

    trained = Fourier(rngs=nnx.Rngs(3))
    path = flax_models.saved(nnx.state(trained, nnx.Param), home)
    refused(path, "[5, 4] is drawn at random", model=Fourier, input="obs=5")
    assert_close(export(path, model=Fourier(rngs=nnx.Rngs(3)), input="obs=5")(X), trained(X))


def test_state_in_a_variable_is_refused(home, refused):
    class Counting(Nnx):
        def __call__(self, x):
            return super().__call__(x) * self.calls[...]

    class Drifting(Subclassed):
        def call(self, x):
            self.offset.assign_add(keras.ops.ones(5))
            return super().call(x, training=False)

    def stateful():
        return keras.Sequential([keras.Input((2, 5), batch_size=1), keras.layers.GRU(3, stateful=True)])

    refused(Counting(rngs=nnx.Rngs(0)), "keeps 'calls' from one call to the next", "carry")
    (drifting := Drifting())(X)
    refused(drifting, "from one call to the next")
    refused(keras_models.saved(stateful(), home, "m.weights.h5"), "stateful", model=stateful, input="obs=2,5")


class Vision(eqx.Module):
    layers: list
    temperature: float

    def __init__(self, *, width, key, temperature=1.0):
        a, b, c = jax.random.split(key, 3)
        self.temperature = temperature
        self.layers = [
            eqx.nn.Conv2d(1, 2, 2, padding=1, key=a),
            eqx.nn.MaxPool2d(2, 2),
            jnp.ravel,
            eqx.nn.Linear(8, width, key=b),
            eqx.nn.LayerNorm(width),
            eqx.nn.Dropout(0.5),
            eqx.nn.MLP(width, "scalar", 4, 1, jax.nn.silu, key=c),
        ]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x / self.temperature


def test_equinox_from_a_file_with_its_hyperparameters(home, export, refused):
    images, paths, modules = rows(4, 1, 4, 4), [home / "a.eqx", home / "b.eqx"], []
    for seed, path in enumerate(paths, 1):
        modules.append(Vision(width=6, key=jax.random.key(seed), temperature=seed / 4))
        with path.open("wb") as file:
            file.write(b'{"width": 6}\n')
            eqx.tree_serialise_leaves(file, modules[-1])
    wanted = [jax.vmap(eqx.nn.inference_mode(module))(images) for module in modules]
    flags = {"input": ["obs=1,4,4"]}
    traced, spec = export(paths[0], model=Vision, **flags), spec_of(paths[0], Vision, **flags)
    assert_close(traced(images), wanted[0])
    assert (traced.operators.count("Gemm"), traced.operators.count("LayerNormalization")) == (3, 1)
    assert export(paths[0], spec=spec).sha256 == traced.sha256
    assert_close(export(paths[1], spec=spec)(images), wanted[1])
    assert_close(export(modules[1], example_inputs=images[0])(images), wanted[1])
    refused(paths[0], "misshapen", model=Vision(width=7, key=KEY), **flags)


def test_the_first_layer_of_an_equinox_file_gives_the_input(home, export):
    module = eqx.nn.MLP(5, 3, 8, 1, key=KEY)
    eqx.tree_serialise_leaves(home / "mlp.eqx", module)
    x = rows(4, 5)
    assert_close(export(home / "mlp.eqx", model=module)(x), jax.vmap(module)(x))


def test_a_bare_keras_class_is_built_with_the_stated_input(home, export):
    trained = Subclassed()
    trained(X)
    keras_models.lively(trained)
    trained.save_weights(home / "m.weights.h5")
    model = export(home / "m.weights.h5", model=Subclassed, input={"obs": X.shape[1:]})
    assert_close(model(X), trained(X, training=False))


def test_an_equinox_cell_that_returns_only_its_state(export):
    cell, sequence = eqx.nn.LSTMCell(5, 3, key=KEY), rows(3, 2, 5)
    state = (jnp.zeros((2, 3)),) * 2
    model = export(cell, example_inputs=(sequence[0], state))
    for obs, got in zip(sequence, model.step(sequence)["logits"], strict=True):
        state = jax.vmap(cell)(obs, state)
        assert_close(got, state[0])


def test_equinox_attention_over_the_entries_of_one_row(export):
    class Block(eqx.Module):
        stem: eqx.nn.Linear
        attention: eqx.nn.MultiheadAttention

        def __call__(self, x):
            x = jax.vmap(self.stem)(x)
            return self.attention(x, x, x).mean(0)[:1]

    module, x = Block(eqx.nn.Linear(5, 4, key=KEY), eqx.nn.MultiheadAttention(2, 4, key=KEY)), rows(4, 3, 5)
    assert_close(export(module, example_inputs=x)(x), jax.vmap(module)(x))


def one_row(params, x):
    for weight, bias in params["layers"]:
        x = jnp.tanh(weight @ x + bias)
    return x * params["scale"]


def test_a_function_gets_the_tree_as_it_was_saved(home, export, refused):
    params = {"layers": [(rows(4, 5), rows(4)), (rows(2, 4), rows(2))], "scale": rows(2)}
    (home / "params.pkl").write_bytes(pickle.dumps(params))
    wanted = jax.vmap(one_row, (None, 0))(params, X)
    for path in (home / "params.pkl", packed({"params": params, "step": 3}, home / "state.msgpack")):
        assert_close(export(path, model=one_row, input=["obs=5"])(X), wanted)
    assert_close(export((one_row, params), example_inputs=X)(X), wanted)
    refused({"layers": params["layers"]}, "missing: 'scale'", model=one_row, input=["obs=5"])


def test_a_live_function_is_traced_or_refused(export, refused):
    params = {"dense": {"kernel": rows(3, 4), "bias": rows(4)}}

    def half(p, x):
        return jnp.tanh(x[:, :3] @ p["dense"]["kernel"] + p["dense"]["bias"])[:, :2]

    def untraceable(p, x):
        return half(p, x if x.max() < 1e9 else 0 * x)

    assert_close(export((half, params), example_inputs=X)(X), half(params, X))
    refused((untraceable, params), "test_jax.py, line", example_inputs=X)


def test_a_plain_number_that_a_function_reads_is_kept_out_of_a_spec(home, export):
    params = {"layers": [(rows(2, 5), rows(2))], "scale": 0.25}
    (home / "params.pkl").write_bytes(pickle.dumps(params))
    model = export(home / "params.pkl", model=one_row, input=["obs=5"])
    assert_close(model(X), jax.vmap(one_row, (None, 0))(params, X))
    with pytest.raises(exporter.RefusedError, match="depends on the numbers in 'scale'"):
        spec_of(home / "params.pkl", one_row, input=["obs=5"])


def test_a_function_may_want_its_collections_kept(home, export):
    module = Compact(lambda x: nn.BatchNorm(True)(nn.Dense(3)(x)))
    variables = initialised(module, X)
    model = export(packed(variables, home / "m.msgpack"), model=lambda v, x: jnp.tanh(module.apply(v, x)))
    assert_close(model(X), jnp.tanh(module.apply(variables, X)))


@keras.saving.register_keras_serializable()
class Subclassed(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.second, self.first = keras.layers.Dense(5), keras.layers.Dense(5, activation="gelu")
        self.tail = [
            keras.layers.LayerNormalization(),
            keras.layers.Dropout(0.5),
            keras.layers.BatchNormalization(),
        ]
        self.offset = self.add_weight((5,), "zeros")

    def call(self, x, training=True):
        x = x + self.second(self.first(x - self.offset))
        for layer in self.tail:
            x = layer(x, training=training)
        return x


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_a_subclassed_keras_model(name, home, export):
    trained, fresh = Subclassed(), Subclassed()
    trained(X), fresh(X)
    keras_models.lively(trained)
    (trained.save if name == "m.keras" else trained.save_weights)(home / name)
    before, wanted = fresh.get_weights(), trained(X, training=False)
    traced = export(home / name, model=fresh)
    assert_close(traced(X), wanted)
    assert "LayerNormalization" in traced.operators
    np.testing.assert_equal(fresh.get_weights(), before)
    assert export(home / name, spec=spec_of(home / name, fresh)).sha256 == traced.sha256
    assert_close(export(trained)(X), wanted)


class Cached(keras.layers.Dense):
    """Works out a factor once, as it is loaded."""

    factor = 1.0

    def load_own_variables(self, store):
        super().load_own_variables(store)
        self.factor = keras.ops.exp(self.bias)

    def call(self, x):
        return super().call(x) * self.factor


@pytest.mark.parametrize("name", ["m.weights.h5", "m.keras"])
def test_a_keras_model_is_loaded_as_keras_loads_it(name, home, export):
    def build():
        inner = keras.Sequential([keras.Input((5,)), keras.layers.Normalization(name="norm")], name="inner")
        return keras.Sequential([keras.Input((5,)), inner, Cached(3, name="out")])

    paths, wanted, fresh = [], [], build()
    for seed in (0, 1):
        trained, loaded = keras_models.lively(build(), seed), build()
        paths.append(keras_models.saved(trained, home, f"{seed}{name}"))
        loaded.load_weights(paths[-1])
        wanted.append(loaded(X))
    before = fresh(X)
    assert_close(export(paths[0], model=fresh, input="obs=5")(X), wanted[0])
    assert_close(export(paths[1], spec=spec_of(paths[0], fresh, input="obs=5"))(X), wanted[1])
    assert_close(np.asarray(fresh(X)), before)
    assert_close(export(loaded, input="obs=5")(X), wanted[1])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda p, x: y if (y := x @ p["a"] @ p["b"]).sum() > 0 else -y, "branches on its data"),
        (lambda p, x: np.tanh(x @ p["a"]) @ p["b"], "hands a tensor to NumPy"),
        (lambda p, x: float((x @ p["a"] @ p["b"]).sum()) * x, "takes a Python number"),
    ],
)
def test_a_need_for_data_is_told_plainly(function, cause, refused):
    place = f"test_jax.py, line {function.__code__.co_firstlineno}"
    error = refused((function, {"a": rows(5, 4), "b": rows(4, 2)}), place, cause)
    assert "--input" not in str(error)


def test_weights_names_a_submodule(export):
    class Agent(nnx.Module):
        def __init__(self, rngs):
            self.actor, self.critic = nnx.Linear(5, 3, rngs=rngs), nnx.Linear(5, 1, rngs=rngs)

    agent = Agent(nnx.Rngs(0))
    assert_close(export(agent, weights="critic")(X), agent.critic(X))
