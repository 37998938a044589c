import jax
import numpy as np
import pytest

import exporter
from tests.keras_models import saved
from tests.support import assert_close


def assert_same(got, answer, port):
    """Signed integers come as int64, and anything else in Keras's own dtype."""
    answer = np.asarray(answer)
    assert got.dtype == (np.int64 if answer.dtype.kind == "i" else answer.dtype), port
    if answer.dtype.kind == "f":
        assert_close(got, answer)
    else:
        np.testing.assert_array_equal(got, answer, port, strict=answer.dtype.kind != "i")
        assert got.shape == answer.shape, port


@pytest.fixture(autouse=True)
def quick_compiles():
    """Each model runs once, so optimising it would take longer than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def check(home, export):
    """Exports a whole model with no assumption, and again through its written spec.

    Keras's answers are checked on `x`, and on each of the inputs in `also`.
    """

    def run(model, x, name="model.keras", also=(), **options):
        path = saved(model, home, name)
        exported = export(path, strict=True, **options)
        for inputs in (x, *also):
            given = inputs if isinstance(inputs, list) else [inputs]
            ports = [port.name for port in model.inputs] if len(given) > 1 else ["obs"]
            feeds = {port: each for port, each in zip(ports, given, strict=True) if port in exported.inputs}
            wanted = model.predict_on_batch(inputs)
            wanted = wanted if isinstance(wanted, list | tuple) else [wanted]
            for (port, got), answer in zip(exported.run(feeds).items(), wanted, strict=True):
                assert_same(got, answer, port)
        assert exported.manifest["evidence"] == "recorded"
        exporter.inspect(path, write_spec=home.parent / "spec.yaml", **options)
        assert export(path, spec=home.parent / "spec.yaml").sha256 == exported.sha256
        (home.parent / "spec.yaml").unlink()
        return exported

    return run
