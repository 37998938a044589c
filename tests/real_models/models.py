"""Published models, for the tests and the benchmarks."""

import torch
import transformers

RESNET, MINILM = "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "distilbert/distilgpt2"


class ResNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForImageClassification.from_pretrained(RESNET)

    def forward(self, pixels):
        return self.model(pixels).logits

    @staticmethod
    def inputs(batch):
        return (torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(batch)),)


class MiniLm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(MINILM)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    @staticmethod
    def inputs(batch, length=16):
        """Each row pads another number of its tokens."""
        tokens = torch.randint(1000, 30000, (batch, length), generator=torch.Generator().manual_seed(batch))
        mask = (torch.arange(length) < (length - 3 * (torch.arange(batch)[:, None] % 5)).clamp(min=1)).long()
        return tokens * mask, mask


class Gpt2(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)

    def forward(self, tokens):
        return self.model(input_ids=tokens, use_cache=False).logits


def save(module, path):
    example = module.inputs(2)
    dynamic = tuple({0: torch.export.Dim.DYNAMIC} for _ in example)
    torch.export.save(torch.export.export(module.eval(), example, dynamic_shapes=dynamic), path)
    return path
