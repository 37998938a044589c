"""Files that are malformed on purpose or by accident."""

import json
import pickle
import sys
import zipfile

import flax
import h5py
import keras
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings, strategies as st

import exporter
from tests import flax_models, keras_models
from tests.support import ROOT, command, rows
from tests.torch_models import mlp, pickled, saved


@pytest.fixture
def h5(home):
    return keras_models.saved(
        keras_models.sequential((3,), keras.layers.Dense(2, name="d")), home, "m.weights.h5"
    )


def external_link(group, other):
    group["0"] = h5py.ExternalLink(other, "kernel")


def soft_link(group, other):
    group["0"] = h5py.SoftLink("/elsewhere")


def external_storage(group, other):
    group.create_dataset("0", (3, 2), "f4", external=[(other, 0, 24)])


def virtual(group, other):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "kernel", (3, 2))
    group.create_virtual_dataset("0", layout)


def replace_kernel(path, make):
    with h5py.File(path.with_name("other.h5"), "w") as other, h5py.File(path, "r+") as file:
        other["kernel"] = rows(3, 2)
        del file["layers/dense/vars/0"]
        make(file["layers/dense/vars"], other.filename)
    return path


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (external_link, "external link"),
        (soft_link, "soft link"),
        (external_storage, "external storage"),
        (virtual, "virtual"),
    ],
)
def test_hdf5_cannot_read_other_files(make, word, h5, refused):
    refused(replace_kernel(h5, make), word)


@pytest.mark.parametrize("chunks", [None, (1, 2)])
def test_hdf5_storage_that_was_never_written_is_not_zeros(chunks, h5, refused):
    refused(
        replace_kernel(h5, lambda group, _: group.create_dataset("0", (3, 2), "f4", chunks=chunks)),
        "incomplete",
    )


def test_compressed_hdf5_is_read(h5, export):
    replace_kernel(
        h5, lambda group, _: group.create_dataset("0", data=np.ones((3, 2), "f4"), compression="gzip")
    )
    model = export(h5)
    assert np.allclose(model(np.ones((1, 3), "f4")) - model(np.zeros((1, 3), "f4")), 3)


def test_names_cannot_lead_out(home, refused):
    path = saved(mlp(3, 2), home)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("model/../../x", b"")
    refused(path, "outside")

    (home / "shards").mkdir()
    safetensors.torch.save_file(mlp(3, 2).state_dict(), home / "secret.safetensors")
    index = {"weight_map": {"0.weight": "../secret.safetensors"}}
    (home / "shards" / "model.safetensors.index.json").write_text(json.dumps(index))
    refused(home / "shards", "outside")

    tree = flax_models.saved({"Dense_0": {"kernel": rows(3, 2)}}, home, use_ocdbt=False)
    (tree / "_METADATA").write_text(
        (tree / "_METADATA").read_text().replace('"Dense_0"', '"../other/Dense_0"')
    )
    refused(tree, "outside")


def test_links_cannot_lead_out_of_a_folder(home, refused):
    tree = flax_models.saved({"Dense_0": {"kernel": rows(3, 2)}}, home, use_ocdbt=False)
    (tree / "Dense_0.kernel").rename(home / "elsewhere")
    (tree / "Dense_0.kernel").symlink_to(home / "elsewhere")
    refused(tree, "outside")


def deflate_bomb(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("kernel.npy", "w") as member,
    ):
        for _ in range(100):
            member.write(bytes(1 << 20))


def declared_terabytes(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("layers/dense/vars/0", (1 << 20, 1 << 20), "f4", chunks=(16, 16))


def hdf5_cycle(path):
    with h5py.File(path, "w") as file:
        group = file.create_group("a")
        group["b"] = group


def expanded_tensor(path):
    torch.save({"fc.weight": torch.zeros(1).expand(40_000, 40_000)}, path)


def shared_branches(path):
    tree = {"kernel": np.zeros((2, 2))}
    for _ in range(60):
        tree = {"a": tree, "b": tree}
    path.write_bytes(pickle.dumps(tree))


def deep_nesting(path):
    path.write_bytes(b"\x80\x02" + b"]" * 200_000 + b"a" * 199_999 + b".")


def huge_memo_index(path):
    path.write_bytes(b"\x80\x02}r\xff\xff\xff\x7f\x8e" + (1 << 60).to_bytes(8, "little") + b".")


def nested_key(path):
    path.write_bytes(b"\x80\x02})" + b"2\x86" * 200 + b"K\x01s.")


def yaml_aliases(path):
    saved(mlp(3, 4, 2), path.parent, path.name)
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    path.with_name("bomb.txt").write_text("\n".join(["a0: &a0 [1]", *lines]))
    return ["--config", path.with_name("bomb.txt")]


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize(
    ("make", "word"),
    [
        *[(make, "limit") for make in (deflate_bomb, declared_terabytes, hdf5_cycle, expanded_tensor)],
        *[(make, "limit") for make in (shared_branches, deep_nesting, yaml_aliases)],
        (huge_memo_index, "damaged"),
        (nested_key, "no weights"),
    ],
)
def test_bombs_are_refused_under_a_cap_on_memory_and_time(make, word, home):
    flags = make(home / "bomb") or []
    capped = ("bash", "-c", 'ulimit -d 1000000 -t 20; exec "$@"', "-", sys.executable, "-m", "exporter")
    done = command("--checkpoint", home / "bomb", "--output", home / "out/m.onnx", *flags, python=capped)
    assert (done.returncode, word in done.stderr) == (2, True), done.stderr
    assert not (home / "out").exists()


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    """A checkpoint of each container."""
    from stable_baselines3 import PPO

    def folder():
        return tmp_path_factory.mktemp("valid")

    module, x = mlp(3, 4, 2), rows(1, 3)
    variables = flax_models.initialised(flax_models.Mlp((4, 2)), x)
    model = keras_models.sequential((3,), keras.layers.Dense(4, activation="relu"), keras.layers.Dense(2))
    writers = {
        "msgpack": lambda path: path.write_bytes(flax.serialization.to_bytes(variables)),
        "pickle": lambda path: path.write_bytes(pickle.dumps(variables)),
        "npz": lambda path: np.savez(path, **flax.traverse_util.flatten_dict(variables, sep="/")),
        "safetensors": lambda path: safetensors.torch.save_file(module.state_dict(), path),
        "torchscript": lambda path: torch.jit.script(module).save(path),
        "pt2": lambda path: torch.export.save(torch.export.export(module, (torch.ones(2, 3),)), path),
        "zip": lambda path: PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}).save(path),
    }
    paths = {name: folder() / f"model.{name}" for name in writers}
    for name, write in writers.items():
        write(paths[name])
    return paths | {
        "torch": saved(module, folder()),
        "legacy": saved(module, folder(), _use_new_zipfile_serialization=False),
        "module": pickled(module, folder()),
        "ocdbt": flax_models.saved(variables, folder()),
        "zarr": flax_models.saved(variables, folder(), use_ocdbt=False),
        **{name: keras_models.saved(model, folder(), f"m.{name}") for name in ("keras", "h5", "weights.h5")},
    }


KINDS = (
    "msgpack pickle npz safetensors torchscript pt2 zip torch legacy module ocdbt zarr keras h5 weights.h5"
)


@pytest.mark.parametrize("kind", KINDS.split())
@settings(max_examples=40)
@given(random=st.randoms(use_true_random=True))
def test_damage_ends_in_an_export_or_a_refusal(kind, valid, tmp_path, random):
    source = valid[kind]
    victim = random.choice(
        sorted(p for p in source.rglob("*") if p.is_file()) if source.is_dir() else [source]
    )
    original = victim.read_bytes()
    data = bytearray(original)
    if random.random() < 0.25:
        del data[random.randrange(len(data) + 1) :]
    for _ in range(random.choice([1, 2, 8]) if data else 0):
        data[random.randrange(len(data))] = random.choice([0, 255, random.randrange(256)])
    victim.write_bytes(data)
    try:
        result = exporter.export(source, tmp_path / "m.onnx", no_config=True)
    except exporter.ExportError as error:
        assert "report this" not in str(error) or "differs" in str(error)
    else:
        assert exporter.verify(result.manifest_path, checkpoint=source)["source_checked"]
    finally:
        victim.write_bytes(original)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("damaged-string-type.h5", "is not text"),
        ("endless-string-heap.h5", "heap of strings is corrupt"),
        ("huge-string-length.h5", "longer than the file"),
        ("ring-of-free-blocks.h5", "a heap of names is corrupt"),
    ],
)
def test_what_fuzzing_found_is_refused(name, cause, tmp_path):
    result = command("--checkpoint", ROOT / "tests/data/fuzz" / name, "--output", tmp_path / "m.onnx")
    assert result.returncode == 2
    assert cause in result.stderr
