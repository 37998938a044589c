"""Play an exported CartPole policy with nothing but onnxruntime, and print its return."""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import gymnasium as gym
import onnxruntime

EPISODES = 10

session = onnxruntime.InferenceSession(sys.argv[1])
env = gym.make("CartPole-v1")
total = 0.0
for seed in range(EPISODES):
    obs, _ = env.reset(seed=seed)
    is_over = False
    while not is_over:
        (logits,) = session.run(["logits"], {"obs": obs[None]})
        obs, reward, fell, timed_out, _ = env.step(int(logits.argmax()))
        total, is_over = total + reward, fell or timed_out
print(f"mean return over {EPISODES} episodes: {total / EPISODES:.1f} (the most is 500)")
