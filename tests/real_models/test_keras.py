import keras
import numpy as np
import pytest

from tests.keras_models import saved
from tests.support import assert_close, rows

pytestmark = pytest.mark.real_model


def test_mobilenet_v2(home, export):
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    # With their initial statistics, the batch norms let the signal die, and any export would match.
    random = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(random.uniform(0.3, 0.8, layer.gamma.shape))
            layer.beta.assign(random.normal(0.5, 0.3, layer.beta.shape))
    model(rows(4, 224, 224, 3), training=True)

    images = rows(2, 224, 224, 3, seed=1)
    wanted = model.predict_on_batch(images)
    exported = export(saved(model, home), strict=True)
    assert np.abs(wanted[0] - wanted[1]).max() > 0.01
    assert_close(exported(images), wanted)
    assert exported.manifest["evidence"] == "recorded"
