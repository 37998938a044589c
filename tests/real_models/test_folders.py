"""Published folders, as they are downloaded, through the libraries that they name."""

import pytest
import torch

import exporter
from tests.support import assert_close

pytestmark = pytest.mark.real_model
FILES = ["*.json", "*.txt", "model.safetensors"]


def test_minilm_with_its_pooling_at_512_tokens(export):
    from huggingface_hub import snapshot_download
    from sentence_transformers import SentenceTransformer

    from tests.real_models import models

    folder = snapshot_download(models.MINILM, allow_patterns=FILES)
    model, real = export(folder, model="sentence_transformers"), SentenceTransformer(folder, device="cpu")
    real.max_seq_length = 512
    for texts in (["A robot walks.", "No."], ["one more word " * 300, "A short one."]):
        feeds = dict(
            real.tokenizer(texts, padding=True, truncation=True, max_length=512, return_tensors="np")
        )
        assert_close(model.run(feeds)["sentence_embedding"], real.encode(texts))
    assert feeds["input_ids"].shape == (2, 512)


def test_a_fine_tuned_distilgpt2_from_its_spec_at_512_tokens(home, export):
    from huggingface_hub import snapshot_download

    from tests.real_models import models

    folder = snapshot_download(models.GPT2, allow_patterns=FILES)
    exporter.inspect(folder, model="transformers", write_spec=home / "gpt.yaml")
    real = models.Gpt2().model.eval()
    tokens = torch.randint(50257, (1, 512), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        real.transformer.ln_f.weight.mul_(0.5)
        real.save_pretrained(home / "tuned")
        wanted = real(input_ids=tokens).logits
    model = export(home / "tuned", spec=home / "gpt.yaml")
    assert_close(model({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}), wanted, atol=1e-3)
