"""torch.onnx.export on a saved language model, with an open batch and an open length."""

import torch
import transformers
from job import CHECKPOINT, OUTPUT, finish


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(CHECKPOINT)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits


model = Logits().eval()
tokens = torch.randint(30000, (2, 16), generator=torch.Generator().manual_seed(0))
inputs = tokens, torch.ones_like(tokens)
torch.onnx.export(model, inputs, OUTPUT, dynamic_shapes=[{0: "batch", 1: "seq"}] * 2)
with torch.no_grad():
    finish(inputs, model(*inputs).numpy())
