"""A policy of LeRobot between its saved processors: raw observations in, and a chunk of actions out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors

from ... import ir
from ...errors import RefusedError, listing
from ...files import Files
from ...formats.containers import lerobot_folder, pretrained, text
from ...formats.containers.lerobot_folder import Step
from ...formats.weights import fitting
from ...ir.tensor import Array
from ..kinds import Live
from ..tracing import denoising
from ..tracing.model import Model
from ..tracing.torch.library import LibraryModel

_POLICIES = ("act", "diffusion")
# Each of these is arithmetic on one observation or one chunk. Others keep state, or download a tokenizer.
_STEPS = (
    "rename_observations_processor", "to_batch_processor", "device_processor", "normalizer_processor",
    "unnormalizer_processor", "relative_actions_processor", "absolute_actions_processor",
    "joint_affine_processor", "joint_reorder_processor",
)  # fmt: skip
_OWN_CODE = "Give --model FILE.py:EXPRESSION with a module that calls it."

Batch = dict[str, Live]


class ProcessedPolicy(torch.nn.Module):  # type: ignore[misc]
    """A policy and its processors. Their statistics are its buffers, so that a trace has them as weights."""

    def __init__(self, policy: Live, processors: Sequence[Live], saved: Sequence[Step]) -> None:
        super().__init__()
        self.policy, (self.before, self.after) = policy, processors
        self.paths = {f"policy.{key}": fitting.path_of(key) for key in policy.state_dict()}
        self._held: list[tuple[int, str, str]] = []
        for place, step in enumerate(self._steps()):
            for key, x in step.state_dict().items():
                feature, _, statistic = key.rpartition(".")
                if feature in step.features:
                    name = f"statistic_{len(self._held)}"
                    self.register_buffer(name, x.clone())
                    self.paths[name] = fitting.path_of(lerobot_folder.statistics_key(saved[place], key))
                    self._held.append((place, feature, statistic))

    def _steps(self) -> list[Live]:
        return [*self.before.steps, *self.after.steps]

    def observed(self, raw: Batch) -> Batch:
        """One observation, as the policy takes it."""
        steps = self._steps()
        for index, (place, feature, statistic) in enumerate(self._held):
            steps[place]._tensor_stats[feature][statistic] = getattr(self, f"statistic_{index}")
        cameras = self.policy.config.image_features
        keys = {name: key for key, name in self.names.items()}
        batch = self.before({name: _image(x) if keys[name] in cameras else x for name, x in raw.items()})
        return {key: batch[key] for key in self.names}

    def history(self, raw: Batch) -> Batch:
        """Several observations, each of which passes the processor by itself, as it does on a robot."""
        config = self.policy.config
        frames = [
            self.observed({name: raw[name][:, t] for name in self.names.values()})
            for t in range(config.n_obs_steps)
        ]
        batch = {key: torch.stack([frame[key] for frame in frames], 1) for key in self.names}
        if config.image_features:
            batch["observation.images"] = torch.stack([batch[key] for key in config.image_features], -4)
        return batch

    @property
    def names(self) -> dict[str, str]:
        """The input for each feature, by the name that it has before the processor renames it."""
        renames = [getattr(step, "rename_map", {}) for step in self.before.steps]
        old = {new: name for table in renames for name, new in table.items()}
        return {key: old.get(key, key) for key in self.policy.config.input_features}


def _image(x: Live) -> Live:
    """A camera's bytes become what LeRobot's robots make of them: channels first, from 0 to 1."""
    if x.dtype != torch.uint8:
        return x
    return (x.permute(0, 3, 1, 2) if x.shape[-1] in (1, 3) else x).float() / 255


def opened(
    folder: Path, files: Files, stated: Mapping[str, ir.Row]
) -> tuple[LibraryModel, Callable[[Model], Model]]:
    """The module to trace, and what makes the whole policy of its model."""
    saved = [x for name in lerobot_folder.PROCESSORS for x in lerobot_folder.steps(folder, name, files)]
    _refuse_unknown(folder, saved)
    config = PreTrainedConfig.from_pretrained(folder, local_files_only=True)
    config.device, config.pretrained_backbone_weights = "cpu", None  # the backbone would be downloaded
    policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True).float()
    on_the_cpu = {"device_processor": {"device": "cpu", "float_dtype": None}}
    processors = make_pre_post_processors(
        config, str(folder), preprocessor_overrides=on_the_cpu, postprocessor_overrides=on_the_cpu
    )
    if config.type == "act":
        net = ProcessedPolicy(policy, processors, saved)
        rows, notes = _rows(net, (), stated), _notes(config, stated)
        return LibraryModel(net, rows, net.paths, notes, {}, _chunk_of_act), lambda model: model
    policy.diffusion.unet = getattr(policy.diffusion.unet, "_orig_mod", policy.diffusion.unet)
    net = ProcessedPolicy(policy, processors, saved)
    rows = _rows(net, (config.n_obs_steps,), stated)
    rows[denoising.NOISE] = ir.Row((config.horizon, *config.action_feature.shape))
    rows[denoising.TIME] = ir.Row((), "int64")
    step = LibraryModel(net, rows, net.paths, _notes(config, stated), {}, _step_of_diffusion)
    whole = partial(_chunk_of_diffusion, net)
    return step, partial(denoising.Sampler, schedule=_schedule(policy.diffusion), real=whole)


def _refuse_unknown(folder: Path, saved: Sequence[Step]) -> None:
    """Before the library reads the folder, as it would import whatever class a step names."""
    kind = text.read(folder / pretrained.CONFIG).get("type")
    if kind not in _POLICIES:
        raise RefusedError(
            f"{folder.name} holds a policy of the type {kind!r:.60}, and --model lerobot exports "
            f"{listing(_POLICIES)}. {_OWN_CODE}"
        )
    if others := [str(x.registry_name or x.kind) for x in saved if x.registry_name not in _STEPS]:
        raise RefusedError(
            f"the processors in {folder.name} use {listing(others)}, which --model lerobot does not read. "
            f"{_OWN_CODE}"
        )


def _rows(net: ProcessedPolicy, history: tuple[int, ...], stated: Mapping[str, ir.Row]) -> dict[str, ir.Row]:
    features = net.policy.config.input_features
    rows = {name: ir.Row((*history, *features[key].shape)) for key, name in net.names.items()}
    if strays := [name for name in stated if name not in rows]:
        raise RefusedError(f"the policy takes no {listing(strays)}. Give --input one of {listing(rows, 12)}.")
    return {**rows, **stated}


def _notes(config: Live, stated: Mapping[str, ir.Row]) -> list[str]:
    notes = []
    if config.image_features and all(row.dtype != "uint8" for row in stated.values()):
        notes.append("give each image as floats from 0 to 1, with its channels first")
    if config.type == "diffusion":
        notes.append(
            f"give the last {config.n_obs_steps} observations, oldest first, and repeat the first one at an "
            "episode's start"
        )
    if (coefficient := getattr(config, "temporal_ensemble_coeff", None)) is not None:
        notes.append(
            "call it at every step, and average the actions that the chunks give for that step, with the "
            f"weight exp({-coefficient:g} * i) on the i-th oldest"
        )
    else:
        notes.append(f"take the first {config.n_action_steps} actions of the chunk, and then call it again")
    return notes


def _chunk_of_act(net: ProcessedPolicy, raw: Batch) -> Batch:
    return {"action": net.after(net.policy.predict_action_chunk(net.observed(raw)))}


def _step_of_diffusion(net: ProcessedPolicy, given: Batch) -> Batch:
    model, config, sample = net.policy.diffusion, net.policy.config, given[denoising.NOISE]
    condition = model._prepare_global_conditioning(net.history(given))
    start = config.n_obs_steps - 1
    return {
        "action": net.after(sample[:, start : start + config.n_action_steps]),
        denoising.PREDICTION: model.unet(sample, given[denoising.TIME], global_cond=condition),
    }


def _chunk_of_diffusion(net: ProcessedPolicy, arrays: Mapping[str, Array]) -> Array:
    """The library's own sampling. What DDPM would draw at each step is handed to it."""
    given = {name: torch.tensor(x) for name, x in arrays.items()}
    drawn = given[denoising.STEP_NOISE].unbind(1) if denoising.STEP_NOISE in given else ()
    with torch.no_grad(), mock.patch("diffusers.schedulers.scheduling_ddpm.randn_tensor", side_effect=drawn):
        chunk = net.policy.diffusion.generate_actions(net.history(given), noise=given[denoising.NOISE])
        actions: Array = net.after(chunk).numpy()
    return actions


def _schedule(model: Live) -> denoising.Schedule:
    scheduler, config = model.noise_scheduler, model.config
    scheduler.set_timesteps(model.num_inference_steps)
    return denoising.Schedule(
        times=scheduler.timesteps.numpy(),
        signal=scheduler.alphas_cumprod.numpy(),
        is_stochastic=config.noise_scheduler_type == "DDPM",
        predicts_noise=config.prediction_type == "epsilon",
        clip=config.clip_sample_range if config.clip_sample else None,
    )
