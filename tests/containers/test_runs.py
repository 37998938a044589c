"""Which file of a run's folder is exported."""

import pytest
import torch

import exporter
from exporter.adapters.containers import detect
from tests.torch_models import mlp


def run_of(home, *names):
    for name in names:
        torch.save(mlp(5, 8, 3).state_dict(), home / name)
    return home


@pytest.mark.parametrize(
    "names",
    [
        ["model_9.pt", "model_10.pt"],
        ["epoch1_batch_400.pt", "epoch2_batch_100.pt", "epoch2_batch_500.pt"],
        ["model_2023-12-01.pt", "model_2024-01-31.pt"],
        ["epoch=1-step=90.ckpt", "epoch=2-step=180.ckpt"],
        ["seed1_step_5.pt", "seed2_step_5.pt", "seed2_step_6.pt"],
    ],
)
def test_the_latest_is_exported_where_the_numbers_agree(names, home, export):
    assert export(run_of(home, *names)).manifest["source"]["files"][0]["name"] == names[-1]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["epoch2_batch_500.pt", "epoch10_batch_100.pt"], "disagree"),
        (["model_100_reward_120.pt", "model_200_reward_90.pt"], "disagree"),
        (["model_2024-01-31.pt", "model_2024-02-01.pt"], "disagree"),
        (["model_20240131_235959.pt", "model_20240201_010000.pt"], "disagree"),
        (["seed1_step_5.pt", "seed2_step_5.pt"], "share the step 5"),
        (["model_05.pt", "model_5.pt"], "share the step 5"),
        (["actor_5.pt", "critic_5.pt"], "several series"),
    ],
)
def test_names_that_leave_a_doubt_are_refused(names, cause, home, export, refused):
    refused(run_of(home, *names), cause, *names)
    assert export(home / names[0]).manifest["source_checkpoint"] == names[0]
    assert len(detect.run_members(home)) == 2


def test_a_batch_exports_every_file_that_shares_a_step(home, tmp_path):
    done = exporter.export_many(run_of(home, "seed1_step_5.pt", "seed2_step_5.pt"), tmp_path / "out")
    assert {name: each.manifest["source_checkpoint"] for name, each in done.items()} == {
        "files/seed1_step_5": "seed1_step_5.pt",
        "files/seed2_step_5": "seed2_step_5.pt",
    }


def test_a_step_that_one_file_has_can_be_chosen(home, export, refused):
    run_of(home, "a2_5.pt", "a3_5.pt", "a9_1.pt")
    assert export(home, step=1).manifest["source"]["files"][0]["name"] == "a9_1.pt"
    refused(home, "share the step 5", step=5)
