"""ACT and Diffusion Policy, saved by LeRobot and held against its own processors and `select_action`."""

import json
import shutil

import numpy as np
import pytest
import torch
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

import exporter
from tests.support import Model, assert_close, command, rows

STATE, OBJECTS = "observation.state", "observation.environment_state"
TOP, WRIST = "observation.images.top", "observation.images.wrist"
FEATURES = {
    STATE: PolicyFeature(FeatureType.STATE, (4,)),
    OBJECTS: PolicyFeature(FeatureType.ENV, (5,)),
    TOP: PolicyFeature(FeatureType.VISUAL, (3, 40, 72)),
    WRIST: PolicyFeature(FeatureType.VISUAL, (3, 40, 72)),
    "action": PolicyFeature(FeatureType.ACTION, (3,)),
}
ACT = {
    "dim_model": 16, "n_heads": 2, "dim_feedforward": 24, "n_encoder_layers": 1, "n_vae_encoder_layers": 1,
    "chunk_size": 5, "n_action_steps": 5, "latent_dim": 4,
}  # fmt: skip
DIFFUSION = {
    "horizon": 8, "n_action_steps": 4, "down_dims": (8, 16), "n_groups": 2, "diffusion_step_embed_dim": 8,
    "num_train_timesteps": 20, "num_inference_steps": 4, "spatial_softmax_num_keypoints": 4,
    "crop_shape": None,
}  # fmt: skip


def modes(**named):
    usual = {"VISUAL": "MEAN_STD", "STATE": "MEAN_STD", "ENV": "MEAN_STD", "ACTION": "MEAN_STD"}
    return {kind: NormalizationMode(mode) for kind, mode in (usual | named).items()}


def statistics(keys, seed):
    random, found = np.random.default_rng(seed), {}
    for key in keys:
        shape = (3, 1, 1) if "images" in key else FEATURES[key].shape
        middle, spread = random.uniform(0.2, 0.8, shape), random.uniform(0.2, 1.5, shape)
        offsets = {"mean": 0, "min": -2, "max": 3, "q01": -1.5, "q99": 2, "q10": -1, "q90": 1.2}
        found[key] = {name: torch.tensor(middle + n * spread).float() for name, n in offsets.items()}
        found[key] |= {"std": torch.tensor(spread).float(), "count": torch.tensor([1000])}
    return found


class Saved:
    """A policy with random weights, saved as LeRobot's training saves it."""

    def __init__(self, folder, kind, keys, seed=0, rename=None, **settings):
        torch.manual_seed(seed)
        self.folder, self.keys, self.rename = folder, keys, rename or {}
        self.config = kind(
            input_features={key: FEATURES[key] for key in keys},
            output_features={"action": FEATURES["action"]},
            device="cpu",
            pretrained_backbone_weights=None,
            **(ACT if kind is ACTConfig else DIFFUSION) | settings,
        )
        self.policy = get_policy_class(self.config.type)(self.config).eval()
        stats = statistics([*keys, "action"], seed)
        self.before, self.after = make_pre_post_processors(self.config, dataset_stats=stats)
        self.before.steps[0].rename_map = self.rename
        for part in (self.policy, self.before, self.after):
            part.save_pretrained(folder)

    def observations(self, *leading):
        old = {new: name for name, new in self.rename.items()}
        drawn = {old.get(key, key): rows(*leading, *FEATURES[key].shape, seed=len(key)) for key in self.keys}
        return {name: x % 1 if "images" in name else x for name, x in drawn.items()}

    def act(self, observation, **noise):
        batch = self.before({name: torch.as_tensor(x) for name, x in observation.items()})
        return self.after(self.policy.select_action(batch, **noise))

    def chunk(self, observation, **noise):
        """The actions that a robot takes until the policy is next called."""
        steps = range(self.config.n_action_steps)
        return torch.stack([self.act(observation, **noise) for _ in steps], 1)


def exported(source, tmp_path, **options):
    return Model(exporter.export(source, tmp_path / "policy.onnx", model="lerobot", **options))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        ([STATE, TOP, WRIST], {"rename": {"observation.images.front": TOP}}),
        (
            [STATE, OBJECTS],
            {"use_vae": False, "normalization_mapping": modes(ENV="QUANTILES", ACTION="MIN_MAX")},
        ),
        (
            [STATE, OBJECTS],
            {
                "pre_norm": True,
                "feedforward_activation": "gelu",
                "n_decoder_layers": 2,
                "n_action_steps": 2,
                "normalization_mapping": modes(STATE="QUANTILE10", ENV="IDENTITY", ACTION="QUANTILES"),
            },
        ),
    ],
)
def test_act_gives_the_chunk_that_a_robot_would_take(tmp_path, keys, settings):
    saved = Saved(tmp_path / "pretrained_model", ACTConfig, keys, **settings)
    model, given = exported(saved.folder, tmp_path), saved.observations(3)
    assert list(model.inputs) == list(given)
    assert model.outputs == {"action": ["batch", 5, 3]}
    assert model.manifest["evidence"] == "model"
    assert_close(model(given)[:, : saved.config.n_action_steps], saved.chunk(given))


def test_a_camera_can_give_its_bytes_and_nothing_is_downloaded_for_a_gpus_checkpoint(tmp_path):
    saved = Saved(
        tmp_path / "pretrained_model", ACTConfig, [STATE, TOP], temporal_ensemble_coeff=0.01, n_action_steps=1
    )
    trained = {"device": "cuda", "pretrained_backbone_weights": "ResNet18_Weights.IMAGENET1K_V1"}
    edit(saved.folder / "config.json", lambda config: config.update(trained))
    edit(saved.folder / "policy_preprocessor.json", lambda x: x["steps"][2]["config"].update(device="cuda"))
    model = exported(saved.folder, tmp_path, input=f"{TOP}=40,72,3:uint8")
    frame = np.random.default_rng(0).integers(0, 256, (40, 72, 3), np.uint8)
    state = rows(4)
    prepared = prepare_observation_for_inference({TOP: frame, STATE: state}, torch.device("cpu"))
    wanted = saved.act({key: prepared[key] for key in (TOP, STATE)})
    assert_close(model({TOP: frame[None], STATE: state[None]})[:, 0], wanted)
    assert any("exp(-0.01 * i)" in text for text in model.manifest["processing"]["caller"])


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        (
            [STATE, TOP, WRIST],
            {
                "noise_scheduler_type": "DDIM",
                "resize_shape": (48, 64),
                "crop_ratio": 0.9,
                "use_group_norm": True,
                "use_separate_rgb_encoder_per_camera": False,
            },
        ),
        ([STATE, OBJECTS], {"noise_scheduler_type": "DDPM", "num_inference_steps": None}),
        (
            [STATE, OBJECTS],
            {
                "noise_scheduler_type": "DDPM",
                "prediction_type": "sample",
                "clip_sample": False,
                "n_obs_steps": 1,
                "beta_schedule": "linear",
            },
        ),
        (
            [STATE, OBJECTS],
            {
                "noise_scheduler_type": "DDIM",
                "prediction_type": "sample",
                "clip_sample_range": 0.3,
                "n_obs_steps": 3,
                "num_inference_steps": 3,
                "use_film_scale_modulation": False,
                "kernel_size": 3,
            },
        ),
    ],
)
def test_diffusion_gives_the_librarys_chunk_for_the_same_noise(tmp_path, keys, settings):
    saved = Saved(tmp_path / "pretrained_model", DiffusionConfig, keys, **settings)
    model, history = exported(saved.folder, tmp_path), saved.observations(2, saved.config.n_obs_steps)
    assert model.outputs == {"action": ["batch", 4, 3]}
    assert model.operators.count("Scan") == 1
    given = history | {"noise": rows(2, 8, 3)}
    if settings["noise_scheduler_type"] == "DDPM":
        torch.manual_seed(1)
        draws = [torch.randn(2, 8, 3) for _ in range(model.inputs["step_noise"][1])]
        given["step_noise"] = torch.stack(draws, 1).numpy()
    # Earlier observations fill the policy's queue. The actions that they gave are dropped.
    for t in range(saved.config.n_obs_steps - 1):
        saved.act({name: x[:, t] for name, x in history.items()})
    saved.policy._queues["action"].clear()
    torch.manual_seed(1)
    wanted = saved.chunk({name: x[:, -1] for name, x in history.items()}, noise=torch.tensor(given["noise"]))
    assert_close(model(given), wanted, atol=1e-4)


@pytest.mark.parametrize("kind", [ACTConfig, DiffusionConfig])
def test_a_spec_exports_a_later_step_of_a_run_with_that_steps_statistics(tmp_path, kind):
    run, spec = tmp_path / "run", tmp_path / "policy.yaml"
    first = Saved(run / "checkpoints/001000/pretrained_model", kind, [STATE, OBJECTS])
    exporter.inspect(first.folder, model="lerobot", write_spec=spec)
    Saved(run / "checkpoints/002000/pretrained_model", kind, [STATE, OBJECTS], seed=1)
    (run / "checkpoints/002000/training_state").mkdir()
    (run / "checkpoints/last").symlink_to("002000")
    traced = exported(run, tmp_path)
    assert traced.manifest["source"]["step"] == 2000
    done = command("--checkpoint", run, "--spec", spec, "--output", tmp_path / "later.onnx")
    assert done.returncode == 0, done.stderr
    assert Model(tmp_path / "later.onnx").sha256 == traced.sha256
    checked = exporter.verify(tmp_path / "later.json", checkpoint=run)
    assert not checked["not_checked"]

    def change(processor):
        processor["steps"][3]["config"]["norm_map"]["STATE"] = "QUANTILES"

    edit(first.folder / "policy_preprocessor.json", change)
    with pytest.raises(exporter.RefusedError, match="norm_map"):
        exporter.export(first.folder, tmp_path / "other.onnx", spec=spec)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return Saved(tmp_path_factory.mktemp("small") / "pretrained_model", ACTConfig, [STATE, OBJECTS]).folder


def test_without_the_flag_the_refusal_gives_the_command(small, tmp_path):
    done = command("--checkpoint", small, "--output", tmp_path / "policy.onnx")
    assert done.returncode == 2
    assert "--model lerobot" in done.stderr.splitlines()[-1]


def foreign_step(folder):
    edit(folder / "policy_preprocessor.json", lambda x: x["steps"].append({"class": "not_installed.Step"}))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (foreign_step, "not_installed.Step"),
        (lambda folder: edit(folder / "config.json", lambda x: x.update(type="smolvla")), "type 'smolvla'"),
        (lambda folder: edit(folder / "config.json", lambda x: x.update(use_vae=False)), "vae_encoder"),
        (lambda folder: (folder / "policy_preprocessor.json").unlink(), "migrate_policy_normalization"),
        (lambda folder: next(folder.glob("*unnormalizer*")).unlink(), "unnormalizer.* does not exist"),
        (lambda folder: shutil.copytree(folder, folder.with_name("pretrained_model_ema")), "moving average"),
    ],
)
def test_what_cannot_be_exported_is_named(small, tmp_path, damage, words):
    damage(shutil.copytree(small, tmp_path / "step" / "pretrained_model"))
    with pytest.raises(exporter.RefusedError, match=words):
        exported(tmp_path / "step", tmp_path)
