"""Stable-Baselines3 and sb3-contrib. `model` reads their zips, and `alone` a policy saved by itself."""
