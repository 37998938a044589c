import functools
import itertools
import os
import random
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback, on Linux too

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import exporter
from tests.support import Model

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    phases=[Phase.explicit, Phase.generate],  # shrinking a failure can take minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """A new layer's weights come from the global generators. Keras draws its seeds from `random`."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def forget_folders_of_code(tmp_path_factory):
    """`--model` puts its file's folder on sys.path, where a later test could import from it."""
    yield
    temporary = str(tmp_path_factory.getbasetemp())
    sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(temporary)]


@pytest.fixture
def home(tmp_path):
    """A folder whose parent holds nothing else, so that no stray config is found."""
    folder = tmp_path / "run" / "files"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def export(tmp_path):
    counter = itertools.count()

    def run(source, **options):
        return Model(exporter.export(source, tmp_path / f"out{next(counter)}" / "model.onnx", **options))

    return run


@pytest.fixture
def guess(export):
    return functools.partial(export, guess=True)


@pytest.fixture
def refused(tmp_path):
    """Asserts that an export raises with all these words and writes nothing."""

    def run(source, *words, error=exporter.RefusedError, **options):
        with pytest.raises(error) as caught:
            exporter.export(source, tmp_path / "refused" / "model.onnx", **options)
        assert not (tmp_path / "refused").exists()
        for word in words:
            assert word in str(caught.value)
        return caught.value

    return run
