import pytest
import torch

from tests.support import assert_close

pytestmark = pytest.mark.real_model


@pytest.mark.parametrize("kind", ["ResNet", "MiniLm"])
def test_a_published_model_matches_torch(kind, home, export):
    from tests.real_models import models  # importing transformers takes seconds

    module = getattr(models, kind)()
    model = export(models.save(module, home / "model.pt2"), require="recorded", strict=True)
    inputs = module.inputs(3)
    with torch.no_grad():
        assert_close(model(dict(zip(model.inputs, inputs, strict=True))), module(*inputs))
