"""Which file of a run's folder is exported."""

import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from stable_baselines3 import PPO

import exporter
from exporter.adapters.formats.containers import detect
from tests.envs import box
from tests.release.support import checkpoint
from tests.targets.agents import saved_agent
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


@pytest.mark.parametrize(
    "other",
    [
        "model_final.pt",
        "latest.pth",
        "model_1M.pt",
        "model_500-v1.pt",
        "best_model.pt",
        "model.pt",
        "last.ckpt",
        "policy.pt",
        "../last.pt",
    ],
)
def test_a_file_without_a_step_may_be_later(other, home, export, refused, tmp_path):
    (home / "checkpoints").mkdir()
    run_of(home / "checkpoints", "model_500.pt", other)
    name = Path(other).name
    refused(home, name, "--step 500")
    assert export(home, step=500).manifest["source"]["step"] == 500
    done = exporter.export_many(home, tmp_path / "all")
    assert {key: Path(each.manifest["source"]["files"][0]["name"]).name for key, each in done.items()} == {
        "files/500": "model_500.pt",
        f"files/{Path(other).stem}": name,
    }


def test_a_copy_of_the_latest_step_leaves_no_doubt(home, export):
    run_of(home, "model_500.pt", "optimizer.pt")
    shutil.copy(home / "model_500.pt", home / "last.pt")
    (home / "latest.pt").symlink_to("model_500.pt")
    assert export(home).manifest["source"]["step"] == 500


def test_a_final_model_beside_the_steps_folders_may_be_later(home, refused):
    checkpoint(home / "checkpoint-20/model.safetensors")
    refused(checkpoint(home / "model.safetensors", seed=1).parent, "model.safetensors", "may be later")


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


RL_GAMES = ["Ant.pth", "last_Ant_ep_50_rew_123.45.pth", "last_Ant_ep_100_rew_-9.5.pth"]


@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize(
    ("folder", "names", "step"),
    [
        ("nn", RL_GAMES, 100),
        ("nn", [*RL_GAMES, "last_Ant_ep_100_rew__-9.5_.pth"], 100),
        ("nn", ["Ant.pth"], None),
        ("checkpoints", ["best_agent.pt", "agent_90.pt", "agent_100.pt"], 100),
        ("checkpoint_p0", ["best_000000001_8_reward_2.500.pth", "checkpoint_000000002_16.pth"], 16),
    ],
)
def test_the_folders_of_robot_trainers(folder, names, step, is_inner, home, export):
    (home / folder).mkdir()
    run_of(home / folder, *names)
    root = home if is_inner else home / folder
    model = export(root)
    assert root / model.manifest["source"]["files"][0]["name"] == home / folder / names[-1]
    assert model.manifest["source"]["step"] == step


def test_a_run_of_several_policies_is_refused(home, refused):
    for name in ("checkpoint_p0", "checkpoint_p1"):
        (home / name).mkdir()
        run_of(home / name, "checkpoint_000000002_16.pth")
    refused(home, "checkpoint_p0", "checkpoint_p1")


def save_zip(path, actions=2):
    saved_agent(path.parent, PPO, box(5), box(actions))[1].rename(path)


@pytest.mark.parametrize(
    ("other", "name"),
    [
        ("ppo_cartpole.zip", "ppo_cartpole"),
        ("final_model", "final_model"),
        ("best_model/best_model.zip", "best_model"),
        ("final/model.zip", "final-model"),
    ],
)
def test_a_final_zip_under_any_name_may_be_later(other, name, home, refused, tmp_path):
    save_zip(home / "rl_model_2000_steps.zip")
    (home / other).parent.mkdir(exist_ok=True)
    save_zip(home / other, 3)
    refused(home, other, "may be later")
    done = exporter.export_many(home, tmp_path / "all")
    assert {key: each.manifest["source"]["files"][0]["name"] for key, each in done.items()} == {
        "files/2000": "rl_model_2000_steps.zip",
        f"files/{name}": Path(other).name,
    }


def test_what_is_no_model_leaves_no_doubt(home):
    (home / "exported").mkdir()
    others = ["optimizer_final.pt", "last_replay_buffer.pt", "obs_rms.pt", "stats.pth", "exported/policy.pt"]
    run_of(home, "model_2.pt", *others)
    (home / "latest").write_text("model_2.pt")
    assert detect.choose(home, None).name == "model_2.pt"
    assert len(detect.run_members(home)) == 1


def test_a_zip_of_code_leaves_no_doubt(home):
    save_zip(home / "rl_model_2000_steps.zip")
    with zipfile.ZipFile(home / "code.zip", "w") as archive:
        archive.writestr("train.py", "")
    assert detect.choose(home, None).name == "rl_model_2000_steps.zip"
