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


def test_a_live_encoder_takes_any_length(export):
    from tests.real_models import models

    module = models.MiniLm().eval()
    model = export(module, input=["input_ids=seq:int64", "attention_mask=seq:int64"])
    assert model.outputs == {"logits": ["batch", "seq", 384]}
    for length in (1, 5, 512):
        inputs = module.inputs(3, length)
        with torch.no_grad():
            assert_close(model(dict(zip(model.inputs, inputs, strict=True))), module(*inputs))


@pytest.mark.parametrize(("stated", "lengths"), [("seq", (1, 50)), (384, (384,))])
def test_a_live_language_model(stated, lengths, export):
    from tests.real_models import models

    module = models.Gpt2().eval()
    model = export(module, input=f"obs={stated}:int64")
    for length in lengths:
        tokens = torch.randint(50257, (1, length), generator=torch.Generator().manual_seed(length))
        with torch.no_grad():
            assert_close(model(tokens), module(tokens), atol=1e-3)  # its logits are near -100
