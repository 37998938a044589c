"""RunningMeanStd, which rl_games and Sample Factory both put on observations and on values."""

from ... import ir
from ...ir.formulas import arithmetic
from ...ir.tensor import Tensor
from .observations import deviation
from .policy import PolicyBuilder

_EPSILON = 1e-5
_CLIP = 5.0


def running_mean(net: PolicyBuilder, path: str) -> Tensor | None:
    """The mean of the normaliser at a path, if there is one. It has the observation's shape."""
    return net.weights.tensors.get(f"{path}/running_mean")


def normalise_running(net: PolicyBuilder, x: ir.Value, path: str) -> ir.Value:
    """An observation through the normaliser at a path, if there is one."""
    if (mean := running_mean(net, path)) is None:
        return x
    if net.request.no_normalizer:
        net.leave_out("left out by --normalizer none", path)
        return x
    spread = deviation(net.spread(f"{path}/running_var"), inside=_EPSILON)
    return net.normalise(x, mean.reshape(mean.size), spread, _CLIP, "running_mean_std")


def denormalise_value(net: PolicyBuilder, path: str) -> None:
    """Bring `value` back to the scale of the returns, if a normaliser is stored at the path."""
    if (mean := running_mean(net, path)) is None:
        return
    if net.value is None:
        net.leave_out("the critic's normaliser", path)
        return
    scale = deviation(net.weights.tensor(f"{path}/running_var"), inside=_EPSILON)
    net.value = arithmetic.clip(net.value, -_CLIP, _CLIP) * ir.constant(scale) + ir.constant(mean)
    net.note("inside", "value", "the inverse of the value normaliser")
