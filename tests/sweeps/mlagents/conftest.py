"""Makes mlagents 1.1.0 importable beside today's NumPy, protobuf and torch. Its networks are untouched."""

import functools
import importlib.util
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

np.float = float
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)

# The messages to the Unity editor were generated for protobuf 3. Nothing here talks to Unity or logs.
MESSAGES = Path(importlib.util.find_spec("mlagents_envs").origin).parent / "communicator_objects"
for module in MESSAGES.glob("*_pb2*.py"):
    sys.modules[f"mlagents_envs.communicator_objects.{module.stem}"] = MagicMock(
        UnityToExternalProtoServicer=object
    )
sys.modules["torch.utils.tensorboard"] = MagicMock()
