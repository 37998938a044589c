"""Train the CartPole policy with PPO in Flax, and save it with Orbax. It takes under a minute on a CPU."""

import json
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from model import ActorCritic

RUN = Path(__file__).resolve().parent / "run"
ENVS, STEPS, UPDATES, EPOCHS, MINIBATCHES = 16, 128, 120, 4, 4
GAMMA, LAMBDA, CLIP, REWARD_SCALE = 0.99, 0.95, 0.2, 0.05

model = ActorCritic()
apply = jax.jit(model.apply)
optimiser = optax.chain(
    optax.clip_by_global_norm(0.5),
    optax.adam(optax.linear_schedule(3e-3, 0, UPDATES * EPOCHS * MINIBATCHES)),
)


def loss(variables, obs, actions, old_log_probs, advantages, returns):
    logits, values = model.apply(variables, obs)
    log_probs = jax.nn.log_softmax(logits)[jnp.arange(len(obs)), actions]
    ratio = jnp.exp(log_probs - old_log_probs)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
    return 0.5 * ((values[:, 0] - returns) ** 2).mean() - gain.mean()


@jax.jit
def update(variables, state, batch):
    changes, state = optimiser.update(jax.grad(loss)(variables, *batch), state)
    return optax.apply_updates(variables, changes), state


def collect(variables, envs, obs, random):
    """Play STEPS steps in each environment. Gives a flat batch, and the observations to go on from."""
    steps = []
    for _ in range(STEPS):
        logits, values = map(np.asarray, apply(variables, obs))
        actions = (logits + random.gumbel(size=logits.shape)).argmax(1)
        log_probs = logits[np.arange(ENVS), actions] - np.logaddexp(*logits.T)
        after, rewards, fell, timed_out, _ = envs.step(actions)
        rewards = REWARD_SCALE * rewards + GAMMA * values[:, 0] * timed_out
        steps.append((obs, actions, log_probs, values[:, 0], rewards, fell | timed_out))
        obs = after
    seen, actions, log_probs, values, rewards, ended = map(np.array, zip(*steps, strict=True))
    advantages, running, next_values = np.zeros_like(values), 0, np.asarray(apply(variables, obs)[1])[:, 0]
    for t in reversed(range(STEPS)):
        surprise = rewards[t] + GAMMA * next_values * ~ended[t] - values[t]
        advantages[t] = running = surprise + GAMMA * LAMBDA * ~ended[t] * running
        next_values = values[t]
    batch = (seen, actions, log_probs, advantages, advantages + values)
    return [part.reshape(ENVS * STEPS, *part.shape[2:]) for part in batch], obs


def record_samples(variables):
    """The model's own outputs for a few observations, with which `--expect` proves an export."""
    obs = np.random.default_rng(0).normal(size=(32, 4)).astype(np.float32)
    logits, value = apply(variables, obs)
    np.savez(RUN / "samples.npz", obs=obs, logits=logits, value=value)


def main():
    random = np.random.default_rng(0)
    envs = gym.vector.SyncVectorEnv(
        [lambda: gym.make("CartPole-v1")] * ENVS, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP
    )
    obs, _ = envs.reset(seed=0)
    variables = model.init(jax.random.key(0), obs)
    state = optimiser.init(variables)
    for _ in range(UPDATES):
        batch, obs = collect(variables, envs, obs, random)
        for _ in range(EPOCHS):
            for rows in np.split(random.permutation(ENVS * STEPS), MINIBATCHES):
                variables, state = update(variables, state, [part[rows] for part in batch])
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(RUN / "checkpoint", variables, force=True)
    record_samples(variables)
    network = {"hidden_size": model.hidden_size, "num_layers": model.num_layers, "activation": "tanh"}
    (RUN / "config.json").write_text(json.dumps({"network": network}, indent=2) + "\n")


if __name__ == "__main__":
    main()
