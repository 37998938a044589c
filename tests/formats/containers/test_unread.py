"""Sound files that are not read are called what they are, and the way out works."""

import gzip
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import jax
import msgpack
import numpy as np
import pytest
import torch
from flax import serialization
from safetensors.torch import save_file, save_model
from torch import nn

from exporter.adapters import errors
from tests import flax_models
from tests.support import CARTPOLE, CASES, assert_close, rows
from tests.torch_models import assert_same, mlp, saved

X = rows(7, 5)
UNREAD = CASES.parent / "unread"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_to_be_unpacked(kind, home, tmp_path, export, refused):
    module = mlp(5, 8, 3)
    path = saved(module, home)
    archive = shutil.make_archive(tmp_path / "packed", kind, home)
    assert "damaged" not in str(refused(archive, "an archive", "Unpack it"))
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    assert_same(export(tmp_path / "unpacked" / path.name), module)


def test_an_unpacked_zip_is_to_be_packed_again(home, tmp_path, export, refused):
    path = next(CASES.glob("keras-*/*.keras"))
    shutil.unpack_archive(path, home, "zip")
    refused(home, "unpacked", "python -m zipfile -c")
    zipfile.main(["-c", str(tmp_path / "model.zip"), *map(str, home.iterdir())])
    assert export(tmp_path / "model.zip").sha256 == export(path).sha256


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.pt", LFS, "git lfs pull"),
        ("model.pt", b"/annex/objects/SHA256E-s9--00.pt\n", "git annex get"),
        ("model.pt.dvc", b"outs:\n- md5: 00\n  size: 9\n  path: model.pt\n", "dvc pull"),
        ("model.pt.gz", gzip.compress(b"weights", mtime=0), "Unpack it"),
        ("checkpoint", b'model_checkpoint_path: "ckpt-1"\n', "TensorFlow checkpoint"),
    ],
)
def test_a_file_that_stands_for_another_says_so(name, content, words, home, refused):
    (home / name).write_bytes(content)
    refused(home / name, words)


def test_a_missing_file_is_explained_by_its_pointer(home, refused):
    (home / "a.pt.dvc").write_text("outs:\n- md5: 00\n")
    refused(home / "a.pt", "dvc pull")
    (home / "b.pt").symlink_to("../.git/annex/objects/xx/yy/SHA256E-s9--00.pt")
    refused(home / "b.pt", "git annex get")


def test_a_pointer_inside_a_folder_is_named(home, refused):
    shutil.copytree(CARTPOLE, home / "ckpt")
    largest = max((home / "ckpt").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(LFS)
    refused(home / "ckpt", largest.name, "git lfs pull")


def test_a_path_that_tensorstore_cannot_take_is_no_damage(home, refused):
    refused(shutil.copytree(CARTPOLE, home / os.fsdecode(b"caf\xe9") / "ckpt"), "not valid UTF-8")


def test_tensorflows_files_are_named_however_they_are_given(home, refused):
    path = UNREAD / "savedmodel/saved_model"
    refused(path, "SavedModel")
    refused(path / "saved_model.pb", "SavedModel")
    for file in (path / "variables").iterdir():
        shutil.copyfile(file, home / f"ckpt-7{file.suffix}")
    for source in (home, home / "ckpt-7", *home.iterdir()):
        refused(source, "a TensorFlow checkpoint", ".keras")


def test_a_distributed_checkpoint_is_to_be_converted(home, export, refused):
    from torch.distributed import checkpoint

    module = mlp(5, 8, 3)
    checkpoint.save(module.state_dict(), checkpoint_id=home / "dcp", no_dist=True)
    for source in (*(home / "dcp").iterdir(), home / "dcp"):
        error = refused(source, "torch.distributed")
    _, *arguments = str(error).split("`")[1].replace("FOLDER", "dcp").split()
    subprocess.run([sys.executable, *arguments], cwd=home, check=True, capture_output=True)
    assert_same(export(home / "model.pt"), module)


def test_a_jax_export_is_named(home, export, refused):
    refused(UNREAD / "jax-export/model.jaxexport", "jax.export", "to_bytes")
    module = flax_models.Mlp((8, 3))
    variables = flax_models.initialised(module, X)
    (home / "params").write_bytes(serialization.to_bytes(variables))
    assert_close(export(home / "params")(X), jax.device_get(module.apply(variables, X)))


def test_a_d3rlpy_file_is_named(refused):
    refused(UNREAD / "d3/sac.d3", "d3rlpy", "save_policy")


def test_stable_baselines_2_is_exported_from_its_parameters(home, export, refused):
    weight, bias = rows(5, 3), rows(3)
    np.savez(home / "stored.npz", **{"model/pi/w:0": weight, "model/pi/b:0": bias})
    with zipfile.ZipFile(home / "ppo2.zip", "w") as archive:
        archive.writestr("data", "{}")
        archive.write(home / "stored.npz", "parameters")
        archive.writestr("parameter_list", '["model/pi/w:0", "model/pi/b:0"]')
    refused(home / "ppo2.zip", "Stable-Baselines 2", "`parameters`")
    shutil.unpack_archive(home / "ppo2.zip", home)
    (home / "spec.yaml").write_text("inputs: {obs: [5]}\nlayers: [{op: dense, weights: model/pi}]")
    assert_close(export(home / "parameters", spec=home / "spec.yaml")(X), X @ weight + bias)


@pytest.mark.parametrize("first_line", [b"", b'{"width": 24}\n'])
def test_equinoxs_arrays_are_named_by_position(first_line, home, export, refused):
    path, answers = UNREAD / "eqx/model.eqx", np.load(UNREAD / "eqx/io.npz")
    (home / "model.eqx").write_bytes(first_line + path.read_bytes())
    refused(home / "model.eqx", "Equinox", "--model", "--spec")
    (home / "spec.yaml").write_text(
        """
        inputs: {obs: [6]}
        layers:
          - {op: dense, weights: {weight: "0", bias: "1"}, activation: relu}
          - {op: dense, weights: {weight: "2", bias: "3"}, activation: relu}
          - {op: dense, weights: {weight: "4", bias: "5"}}
        """
    )
    assert_close(export(home / "model.eqx", spec=home / "spec.yaml")(answers["obs"]), answers["logits"])


def test_a_row_of_arrays_that_is_cut_short_is_truncated(home, refused):
    (home / "model.eqx").write_bytes((UNREAD / "eqx/model.eqx").read_bytes()[:-4])
    refused(home / "model.eqx", "truncated")


@pytest.mark.parametrize("complex_layers", [("0", "2"), ("2",)])
@pytest.mark.parametrize("container", ["torch", "safetensors", "pickle"])
def test_complex_weights_are_called_complex(container, complex_layers, home, refused):
    weights = {
        name: tensor * 1j if name[0] in complex_layers else tensor
        for name, tensor in mlp(5, 8, 3).state_dict().items()
    }
    if container == "pickle":
        (home / "model").write_bytes(pickle.dumps({name: x.numpy() for name, x in weights.items()}))
    else:
        (torch.save if container == "torch" else save_file)(weights, home / "model")
    refused(home / "model", "complex")


def test_a_layer_that_safetensors_stored_once_is_used_twice(home, export):
    shared = nn.Linear(8, 8)
    module = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), shared, nn.ReLU(), shared, nn.ReLU(), nn.Linear(8, 3))
    save_model(module, home / "model.safetensors", {"note": "best"})
    assert_same(export(home / "model.safetensors"), module)


def test_a_second_name_for_a_layer_is_no_second_use(home, export):
    module = nn.Module()
    module.net = mlp(5, 8, 6, 3)
    module.head = module.net[-1]
    save_model(module, home / "model.safetensors")
    assert_same(export(home / "model.safetensors"), module.net)


def test_an_aggregated_orbax_tree_may_hold_lists(home, export):
    weight, bias = rows(5, 3), rows(3)
    path = flax_models.saved({"layer": [weight, bias]}, home, use_ocdbt=False)
    # Up to 0.5, Orbax also wrote the tree here, with a placeholder for each array.
    aggregate = {"layer": ["PLACEHOLDER://layer.0", "PLACEHOLDER://layer.1"], "sizes": [5, 3], "tags": ["a"]}
    (path / "checkpoint").write_bytes(msgpack.packb(aggregate))
    spec = "inputs: {obs: [5]}\nlayers: [{op: dense, weights: {weight: layer/0, bias: layer/1}}]"
    (home / "spec.yaml").write_text(spec)
    assert_close(export(path, spec=home / "spec.yaml")(X), X @ weight + bias)


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "Input/output error"), ImportError("no h5py")])
def test_a_failure_of_the_machine_is_no_damage(error):
    with pytest.raises(errors.RefusedError, match="cannot be read") as caught, errors.parsing("model.pt"):
        raise error
    assert "damaged" not in str(caught.value)


def test_a_surprise_in_an_opened_file_is_no_damage():
    with (
        pytest.raises(errors.RefusedError, match="or a fault in it") as caught,
        errors.interpreting("model.pt"),
    ):
        raise KeyError("actor")
    assert "damaged" not in str(caught.value)
