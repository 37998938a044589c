import jax
import numpy as np
import pytest

import exporter
from tests.keras_models import saved
from tests.support import assert_close


@pytest.fixture(autouse=True)
def quick_compiles():
    """Each model runs once, so optimising it would take longer than running it."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def check(home, export):
    """Exports a whole model with no assumption, and again through its written spec."""

    def run(model, x, name="model.keras", **options):
        path = saved(model, home, name)
        exported = export(path, strict=True, **options)
        given = x if isinstance(x, list) else [x]
        ports = [port.name for port in model.inputs] if len(given) > 1 else ["obs"]
        feeds = {port: each for port, each in zip(ports, given, strict=True) if port in exported.inputs}
        wanted = model.predict_on_batch(x)
        wanted = wanted if isinstance(wanted, list | tuple) else [wanted]
        for (port, got), answer in zip(exported.run(feeds).items(), wanted, strict=True):
            assert got.dtype.kind == np.asarray(answer).dtype.kind, port
            assert_close(got, answer)
        assert exported.manifest["evidence"] == "recorded"
        exporter.inspect(path, write_spec=home.parent / "spec.yaml", **options)
        assert export(path, spec=home.parent / "spec.yaml").sha256 == exported.sha256
        (home.parent / "spec.yaml").unlink()
        return exported

    return run
