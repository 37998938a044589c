import argparse
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.torch_models import assert_same, mlp, saved


@pytest.mark.parametrize("settings", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
def test_format_is_told_by_content(settings, home, export):
    module = mlp(5, 8, 3)
    assert_same(export(saved(module, home, "weights.h5", **settings)), module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_other_float_types_become_float32(dtype, save, home, export):
    module = mlp(5, 8, 3).to(dtype)
    save(module.state_dict(), home / "model")
    assert_same(export(home / "model"), module.float())


def test_shared_offset_strided_and_transposed_storages(home, export):
    module, flat = mlp(6, 6, 6, 2), torch.randn(400) / 2
    module[0].weight.data = flat[10:46].view(6, 6).t()
    module[2].weight.data = flat[100:244].view(12, 12)[::2, 1::2]
    module[4].bias.data = flat[7:8].expand(2)
    assert_same(export(saved(module, home)), module)


def test_training_dict_with_optimiser_and_clutter(home, export):
    module = mlp(5, 8, 3)
    optimiser = torch.optim.Adam(module.parameters())
    module(torch.ones(1, 5)).sum().backward()
    optimiser.step()
    state = optimiser.state_dict()
    state["state"][0]["exp_avg"].fill_(float("nan"))  # would be refused if it were read
    clutter = {"args": argparse.Namespace(device=torch.device("cpu")), "loss": np.float32(1), "seen": {1, 2}}
    assert_same(export(saved({"adam": state, "net": module.state_dict(), **clutter}, home)), module)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_wrapper_prefixes_change_nothing(prefix, home, export):
    module = mlp(5, 8, 3)
    wrapped = {prefix + key: value for key, value in module.state_dict().items()}
    paths = saved(wrapped, home, "a.pt"), saved(module, home, "b.pt")
    assert len({export(path, keep_names=False).sha256 for path in paths}) == 1


def shards(module, folder):
    names = {key: f"part-{index % 2}.safetensors" for index, key in enumerate(module.state_dict())}
    for shard in set(names.values()):
        safetensors.torch.save_file(
            {k: v for k, v in module.state_dict().items() if names[k] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))


def test_safetensors_shards_in_numbered_order(home, export, refused):
    module = mlp(4, *[6] * 6, 2)
    shards(module, home)
    assert_same(export(home), module)
    assert_same(export(home / "model.safetensors.index.json"), module)
    (home / "part-1.safetensors").unlink()
    refused(home, "part-1.safetensors", "missing")


def test_one_shard_is_not_taken_for_the_model(home, refused):
    for index in (1, 2):
        safetensors.torch.save_file(mlp(5, 5).state_dict(), home / f"model-0000{index}-of-00002.safetensors")
    refused(home / "model-00002-of-00002.safetensors", "one shard")
    refused(home, "incomplete")


def test_folder_of_numbered_files_is_a_run(home, export):
    modules = {step: mlp(5, 8, 3, seed=step) for step in (9, 10)}
    for step, module in modules.items():
        saved(module, home, f"model_{step}.pt")
    assert_same(export(home), modules[10])
    assert_same(export(home, step=9), modules[9])


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(6))
def test_nothing_in_a_pickle_is_called(protocol, home, export):
    module = mlp(5, 8, 3)
    arrays = {key: value.numpy() for key, value in module.state_dict().items()}
    (home / "model.pkl").write_bytes(
        pickle.dumps({"hook": MakesAFolder(home / "made"), "model": arrays}, protocol)
    )
    assert_same(export(home / "model.pkl"), module)
    assert_same(
        export(saved({"hook": MakesAFolder(home / "made"), "model": module.state_dict()}, home)), module
    )
    assert not (home / "made").exists()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda data: b"", ["empty"]),
        (lambda data: data[: len(data) // 2], ["truncated"]),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", ["git lfs pull"]),
        (lambda data: b"<html>404</html>", ["a web page"]),
        (lambda data: b"weights", ["not in a known", "b'weights'"]),
    ],
)
def test_broken_downloads_are_named(content, words, home, refused):
    path = saved(mlp(5, 8, 3), home)
    path.write_bytes(content(path.read_bytes()))
    refused(path, *words)


def test_a_flipped_bit_in_a_weight_fails_its_crc(home, refused):
    module = mlp(5, 8, 3)
    path = saved(module, home)
    data = bytearray(path.read_bytes())
    data[data.index(module[0].weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(data)
    refused(path, "corrupt")


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), 1e300])
def test_weights_that_are_not_finite_are_refused(bad, home, refused):
    module = mlp(5, 8, 3).double()
    module[2].weight.data[0, 0] = bad
    refused(saved(module, home), "2/weight")


def test_optimiser_only_file_is_refused(home, refused):
    module = nn.Linear(3, 2)
    optimiser = torch.optim.Adam(module.parameters())
    module(torch.ones(3)).sum().backward()
    optimiser.step()
    refused(saved(optimiser.state_dict(), home), "only optimiser state")


def test_missing_path_is_refused(home, refused):
    refused(home / "nothing.pt", "does not exist")
    refused(home, "no checkpoint")
