"""Tiny agents, built and saved by the real trainers."""

import numpy as np
import torch
import yaml
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.buffer import AgentBuffer
from mlagents.trainers.poca.trainer import POCATrainer
from mlagents.trainers.ppo.trainer import PPOTrainer
from mlagents.trainers.sac.trainer import SACTrainer
from mlagents.trainers.settings import RunOptions
from mlagents.trainers.trajectory import ObsUtil
from mlagents_envs.base_env import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)

from mlagents.plugins.trainer_type import get_default_trainer_types  # isort: skip

get_default_trainer_types()

TRAINERS = {"ppo": PPOTrainer, "sac": SACTrainer, "poca": POCATrainer}
PROPERTIES = {
    1: (DimensionProperty.NONE,),
    2: (DimensionProperty.VARIABLE_SIZE, DimensionProperty.NONE),
    3: (DimensionProperty.NONE, *[DimensionProperty.TRANSLATIONAL_EQUIVARIANCE] * 2),
}


class Agent:
    """`sensors` are shapes: one size is a vector, two are a buffer, and three a camera."""

    def __init__(
        self, run, sensors, means=2, branches=(), trainer="ppo", goals=(), name="Walker", **settings
    ):
        self.sensors, self.means, self.branches, self.name = sensors, means, branches, name
        self.folder, self.random = run / name, np.random.default_rng(0)
        torch.manual_seed(0)
        others = {key: settings.pop(key) for key in ("hyperparameters", "reward_signals") if key in settings}
        network = {"hidden_units": 7, "deterministic": True, **settings}
        described = {"trainer_type": trainer, "network_settings": network, **others}
        options = RunOptions.from_dict({"behaviors": {name: described}})
        specs = [
            ObservationSpec(shape, PROPERTIES[len(shape)], ObservationType(int(i in goals)), f"sensor{i}")
            for i, shape in enumerate(sensors)
        ]
        self.trainer = TRAINERS[trainer](name, 1, options.behaviors[name], True, False, 0, str(self.folder))
        identity = BehaviorIdentifiers.from_name_behavior_id(name)
        policy = self.trainer.create_policy(identity, BehaviorSpec(specs, ActionSpec(means, branches)))
        self.trainer.add_policy(identity, policy)
        self.actor, self.critic = policy.actor, self.trainer.optimizer.critic
        self.learn()
        run.mkdir(exist_ok=True)
        (run / "configuration.yaml").write_text(yaml.dump(options.as_dict(), sort_keys=False))

    def learn(self):
        """Stands for training: every weight moves, and the normalisers see some observations."""
        with torch.no_grad():
            for name, weight in (*self.actor.named_parameters(), *self.critic.named_parameters()):
                if weight.requires_grad:
                    spread = 6 if name.startswith("action_model") else 0.5
                    weight += torch.randn_like(weight) * spread / weight[0].numel() ** 0.5
        seen = AgentBuffer()
        for index, rows in enumerate(self.observations(1, 50)):
            seen[ObsUtil.get_name_at(index)].extend(0.3 * rows[0])
        self.actor.update_normalization(seen)
        self.critic.update_normalization(seen)

    def save(self, step=1000, with_onnx=False):
        self.trainer.policy.set_step(step)
        saver = self.trainer.model_saver
        exporter = saver.exporter
        saver.exporter = exporter if with_onnx else None
        saver.save_checkpoint(self.name, step)
        saver.exporter = exporter
        return self.folder.parent

    def observations(self, steps, rows):
        """[time, batch, ...] for each sensor. A buffer has empty places, and its first row has no entity."""
        found = []
        for shape in self.sensors:
            size = (steps, rows, *shape)
            x = self.random.random(size) if len(shape) == 3 else self.random.normal(1, 2, size)
            if len(shape) == 2:
                x *= self.random.random((*size[:-1], 1)) < 0.6
                x[:, 0] = 0
            found.append(x.astype(np.float32))
        return found

    @torch.no_grad()
    def play(self, observations, masks=None):
        """The library's deterministic answers at each step, from an empty memory."""
        steps, rows = observations[0].shape[:2]
        masks = np.ones((steps, rows, sum(self.branches)), np.float32) if masks is None else masks
        memory = critic_memory = torch.zeros(1, rows, self.actor.memory_size)
        history = []
        for t in range(steps):
            inputs = [torch.tensor(x[t]) for x in observations]
            _, extras, memory = self.actor.get_action_and_stats(inputs, torch.tensor(masks[t]), memory)
            answers = {
                "continuous": extras["env_action"].continuous,
                "discrete": extras["env_action"].discrete,
            }
            if not isinstance(self.trainer, POCATrainer):
                values, critic_memory = self.critic.critic_pass(inputs, critic_memory)
                answers["value"] = values["extrinsic"].numpy()[:, None]
            history.append(answers)
        return {key: np.stack([answers[key] for answers in history]) for key in history[0]}
