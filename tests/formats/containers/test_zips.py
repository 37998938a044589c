"""A zip whose directory is not the whole truth is refused."""

import io
import zipfile

import numpy as np
import pytest
import torch

from tests.support import rows
from tests.torch_models import mlp


@pytest.fixture
def arrays(home):
    layers = {
        f"Dense_{i}/{name}": rows(*shape)
        for i in range(3)
        for name, shape in (("kernel", (4, 4)), ("bias", (4,)))
    }
    np.savez(home / "params.npz", **layers)
    return home / "params.npz"


def entry(data, index):
    return [at for at in range(len(data)) if data[at : at + 4] == b"PK\1\2"][index]


def test_a_zip_cut_short_is_not_taken_for_the_one_inside_it(home, refused):
    inner = io.BytesIO()
    torch.save(mlp(5, 8, 3).state_dict(), inner)
    with zipfile.ZipFile(home / "model.zip", "w") as archive:
        archive.writestr("policy.pth", inner.getvalue())
        archive.writestr("data", "{}" + " " * 500)
    (home / "model.zip").write_bytes((home / "model.zip").read_bytes()[:-400])
    refused(home / "model.zip", "truncated", "directory is missing")


def test_a_comment_that_swallows_entries_drops_no_layer(arrays, refused):
    data = bytearray(arrays.read_bytes())
    data[entry(data, 3) + 33] ^= 8
    arrays.write_bytes(data)
    refused(arrays, "lists 4 of its 6 members")


def test_a_changed_name_moves_no_layer(arrays, refused):
    data = bytearray(arrays.read_bytes())
    data[entry(data, 0) + 46 + len("Dense_")] = ord("8")
    arrays.write_bytes(data)
    refused(arrays, "misplaces 'Dense_8/kernel.npy'")


def test_a_comment_and_a_foreign_name_do_no_harm(arrays, export):
    plain = export(arrays).sha256
    with zipfile.ZipFile(arrays, "a") as archive, io.BytesIO() as count:
        np.save(count, 3)
        archive.writestr("größe.npy", count.getvalue())
        archive.comment = b"best so far"
    assert export(arrays).sha256 == plain


def test_a_pt2_files_list_of_tensors_is_bounded(home, refused):
    import torch

    torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),)), home / "a.pt2")
    with zipfile.ZipFile(home / "a.pt2") as old, zipfile.ZipFile(home / "b.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name) + b" " * (17 << 20 if "weights_config" in name else 0))
    refused(home / "b.pt2", "weights_config.json", "past the limit", "export it in parts")
