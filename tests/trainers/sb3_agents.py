"""VecNormalize and saving, for agents of Stable-Baselines3 and of SBX."""

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from tests.envs import draw
from tests.support import rows


def normalised(env, settings):
    is_dict = isinstance(env.observation_space, spaces.Dict)
    env = VecNormalize(env, norm_obs_keys=["b"] if is_dict else None, **settings)
    if env.norm_obs:
        statistics = env.obs_rms["b"] if is_dict else env.obs_rms
        statistics.update(rows(9, *statistics.mean.shape) * 0.7 + 0.5)
    return env


def saved(model, folder):
    model.save(folder / "model.zip")
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(folder / "model_vecnormalize.pkl")
    return folder / "model.zip"


def seen(model):
    """Observations as the policy gets them, and as the graph does."""
    theirs, ours = draw(model.observation_space)
    normaliser = model.get_vec_normalize_env()
    return (normaliser.normalize_obs(theirs) if normaliser else theirs), ours
