"""The sweep that several releases share, on the release in requirements.txt."""

from tests.sweeps.robots.skrl import *  # noqa: F403
