"""The sweep that several releases share, on the release in requirements.txt."""

from tests.sweeps.robots.rl_games import *  # noqa: F403
