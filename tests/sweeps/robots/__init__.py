"""What the sweeps of rl_games, rsl_rl, skrl and Sample Factory share. It is no sweep itself."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("support", "rl_games", "rsl_rl", "skrl")))
