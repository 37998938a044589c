"""Published models, for the tests and the benchmarks."""

import numpy as np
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


def save(module, path, has_open_length=True):
    example = module.inputs(2)
    axes = (0, 1) if isinstance(module, MiniLm) and has_open_length else (0,)
    dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in example)
    torch.export.save(torch.export.export(module.eval(), example, dynamic_shapes=dynamic), path)
    return path


def sentences(count, length=64):
    """MiniLM's inputs for the paragraphs of Python's own help topics."""
    from pydoc_data.topics import topics

    paragraphs = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    prose = sorted(x for x in paragraphs if x[:1].isupper() and x.endswith(".") and len(x) > 40)
    tokenize = transformers.AutoTokenizer.from_pretrained(MINILM)
    chosen = prose[:: len(prose) // count][:count]
    found = tokenize(chosen, padding="max_length", truncation=True, max_length=length, return_tensors="np")
    return {name: found[name] for name in ("input_ids", "attention_mask")}


def photographs(count):
    """ResNet's inputs for seeded crops of the three photographs that scikit-learn and matplotlib ship."""
    from matplotlib import cbook, image
    from sklearn.datasets import load_sample_images

    whole = [*load_sample_images().images, image.imread(cbook.get_sample_data("grace_hopper.jpg"))]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        picture = torch.tensor(whole[index % 3]).permute(2, 0, 1) / 255
        side = random.integers(224, min(picture.shape[1:]))
        top, left = (random.integers(size - side + 1) for size in picture.shape[1:])
        crop = picture[None, :, top : top + side, left : left + side]
        crops.append(torch.nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((torch.cat(crops) - mean) / deviation).numpy()
