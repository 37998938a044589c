"""What stands in for the packages that LeRobot cannot have here. None of it is on a policy's path."""

import sys

import torch

# torchvision's compiled operators do not load beside the CPU build of torch. Its Python code, which has the
# ResNets and the crops, imports once two operators for object detection are declared.
try:
    import torchvision  # noqa: F401
except RuntimeError:
    _OPERATORS = torch.library.Library("torchvision", "FRAGMENT")
    for name in ("nms", "qnms"):
        _OPERATORS.define(f"{name}(Tensor boxes, Tensor scores, float threshold) -> Tensor")
    for name in [name for name in sys.modules if name.startswith("torchvision")]:
        del sys.modules[name]

# LeRobot 0.4 fails on importing its language models under transformers 5, and passes over them without it.
sys.modules["transformers"] = None
