"""mjlab's camera policy, in the runner of the rsl_rl release that mjlab pins."""

import importlib.util
import sys
from importlib.metadata import distribution

import pytest

from tests.sweeps.robots import rsl_rl
from tests.sweeps.robots.support import check, sweep

# The package's own __init__ needs the simulator, so the policy's module is loaded by itself.
MODULE = "mjlab.rl.spatial_softmax"
_spec = importlib.util.spec_from_file_location(
    MODULE, distribution("mjlab").locate_file("mjlab/rl/spatial_softmax.py")
)
sys.modules[MODULE] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[MODULE])

SMALL = {"output_channels": [3], "kernel_size": 3, "padding": "zeros"}
CNN = rsl_rl.CNN | {"spatial_softmax": [True, False], "spatial_softmax_temperature": [1.0, 0.2, 3]}


def run(home, cnn, groups=("policy", "camera"), is_shared=False, **settings):
    made = rsl_rl.config(groups=groups, cnn=cnn, **settings)
    for model in ("actor", "critic"):
        made[model]["class_name"] = f"{MODULE}:SpatialSoftmaxCNNModel"
    if is_shared:
        made["algorithm"]["share_cnn_encoders"] = True
        made["critic"]["cnn_cfg"] = cnn | {"spatial_softmax_temperature": 9.0}
    return rsl_rl.run(home, made)


@sweep(CNN | {"normalise": [True, False]}, mixes=4)
def test_every_setting(settings, home, export):
    cnn = {key: settings[key] for key in CNN} | {"output_channels": [3, 2]}
    if cnn["padding"] == "none" or cnn["stride"] != 1:
        cnn["dilation"] = 1  # or nothing is left of so small an image
    check(export, *run(home, cnn, normalise=settings["normalise"]), input="camera=2,9,8", strict=True)


@pytest.mark.parametrize("groups", [["depth", "policy", "camera"], ["depth", "camera"]])
def test_each_camera_has_its_own_settings(groups, home, export):
    cnn = {"camera": SMALL, "depth": SMALL | {"stride": 2, "spatial_softmax_temperature": 0.3}}
    saved = run(home, cnn, groups, normalise="policy" in groups)
    check(export, *saved, input=["camera=2,9,8", "depth=1,7,7"], strict=True)


def test_a_shared_encoder_has_the_actors_temperature(home, export):
    saved = run(home, SMALL | {"spatial_softmax_temperature": 0.5}, is_shared=True)
    check(export, *saved, input="camera=2,9,8", strict=True)


def test_the_image_must_have_the_size_of_training(home, refused):
    checkpoint, _, _ = run(home, SMALL | {"global_pool": "avg"})
    refused(checkpoint, "--input camera=CHANNELS,HEIGHT,WIDTH")
    refused(checkpoint, "trained on [9, 8]", input="camera=2,8,9")
