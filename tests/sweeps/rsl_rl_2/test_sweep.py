"""The sweep that several releases share, on the release in requirements.txt."""

from tests.sweeps.robots.rsl_rl import *  # noqa: F403
