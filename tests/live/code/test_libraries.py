"""Folders that name their class, against the libraries that saved them."""

import json

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import exporter
from tests.support import assert_close, rows
from tests.torch_models import lively

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}


def tokens(length):
    ids = torch.randint(5, 20, (3, length), generator=torch.Generator().manual_seed(length))
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(length) < length - torch.arange(3)[:, None]).long(),
    }


def bert(kind=transformers.BertForSequenceClassification):
    return lively(kind(transformers.BertConfig(vocab_size=20, **SMALL)))


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_with_no_flag_the_folder_is_refused_with_its_command(home, refused):
    bert().save_pretrained(home / "saved")
    assert "--model transformers" in refused(home / "saved").command


def test_a_decoder_at_any_length_and_its_spec(home, export, refused):
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2)
    (module := lively(transformers.GPT2LMHeadModel(config))).save_pretrained(home / "saved")
    model = export(home / "saved", model="transformers")
    assert "cache is left out" in model.manifest["processing"]["caller"][0]
    assert_close(model(tokens(4)), module(**tokens(4)).logits)
    exporter.inspect(home / "saved", model="transformers", write_spec="gpt.yaml")
    lively(module, seed=1).save_pretrained(home / "tuned")
    assert_close(export(home / "tuned", spec="gpt.yaml")(tokens(33)), module(**tokens(33)).logits)
    edit(home / "tuned/config.json", n_head=4)
    refused(home / "tuned", "n_head", spec="gpt.yaml")


def test_weights_that_the_library_renames_keep_their_places(home, export):
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)
    (module := transformers.ViTForImageClassification(config)).save_pretrained(home / "fresh")
    exporter.inspect(home / "fresh", model="transformers", write_spec="vit.yaml")  # its biases are all zeros
    lively(module).save_pretrained(home / "tuned")
    model, x = export(home / "tuned", spec="vit.yaml"), rows(2, 3, 8, 8)
    assert model.inputs == {"pixel_values": ["batch", 3, 8, 8]}
    assert_close(model({"pixel_values": x}), module(torch.tensor(x)).logits)


def test_a_downloaded_snapshot_is_made_of_links(home, export, refused):
    (module := bert()).save_pretrained(home / "blobs")
    (snapshot := home / "snapshots/main").mkdir(parents=True)
    for file in (home / "blobs").iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    model = export(snapshot, model="transformers", input="token_type_ids=seq")
    pair = tokens(6) | {"token_type_ids": tokens(6)["input_ids"] % 2}
    assert_close(model(pair), module(**pair).logits)
    (home / "blobs/model.safetensors").rename(home / "model.safetensors")
    (home / "blobs/model.safetensors").symlink_to("../model.safetensors")
    refused(snapshot, "leads outside", model="transformers")


def test_code_in_the_folder_is_not_run(home, refused):
    bert().save_pretrained(home / "saved")
    (home / "saved/own.py").write_text(f"open({str(home / 'ran')!r}, 'w')")
    edit(home / "saved/config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    refused(home / "saved", "no code in saved is run", model="transformers")
    assert not (home / "ran").exists()


def test_an_adapter_beside_the_weights_is_not_dropped(home, refused):
    bert().save_pretrained(home / "saved")
    exporter.inspect(home / "saved", model="transformers", write_spec="bert.yaml")
    (home / "saved/adapter_config.json").write_text('{"peft_type": "LORA"}')
    for options in ({"model": "transformers"}, {"spec": "bert.yaml"}):
        refused(home / "saved", "PEFT adapter", "merge_and_unload", **options)


def test_a_head_that_was_never_saved_is_refused(home, refused):
    bert(transformers.BertModel).save_pretrained(home / "saved")
    edit(home / "saved/config.json", architectures=["BertForSequenceClassification"])
    refused(home / "saved", "classifier.weight", "at random", model="transformers")


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_sentence_encoder_has_its_pooling_inside(pooling, home, export, refused):
    bert(transformers.BertModel).save_pretrained(home / "bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmno"]
    transformers.BertTokenizer(vocab={x: place for place, x in enumerate(words)}).save_pretrained(
        home / "bert"
    )
    parts = [
        modules.Transformer(str(home / "bert")),
        modules.Pooling(8, pooling),
        lively(modules.Dense(8, 5)),
    ]
    (module := SentenceTransformer(modules=[*parts, modules.Normalize()], device="cpu")).save(
        str(home / "saved")
    )
    assert "--model sentence_transformers" in refused(home / "saved").command
    exporter.inspect(home / "saved", model="sentence_transformers", write_spec="encoder.yaml")
    model, texts = export(home / "saved", spec="encoder.yaml", outputs="sentence_embedding"), ["a b c d", "e"]
    assert_close(
        model(dict(module.tokenizer(texts, padding=True, return_tensors="np"))), module.encode(texts)
    )
    edit(home / "saved/1_Pooling/config.json", pooling_mode="max")
    refused(home / "saved", "pooling_mode", spec="encoder.yaml")
