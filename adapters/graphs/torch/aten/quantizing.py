"""Quantisation-aware training, whose rounding becomes QuantizeLinear and DequantizeLinear."""

import numpy as np

from ....errors import RefusedError
from ....ir import Dtype, Operand, Value, apply, ops
from ....ir.formulas import views
from ....ir.formulas.arithmetic import cast, clip, function
from .table import aten, number


def _rounded(
    x: Value, scale: Operand, zero_point: Operand, low: int, high: int, axis: int | None = None
) -> Value:
    shape = [] if axis is None else [-1, *[1] * (x.rank - x.axis(axis) - 1)]
    step, zero = (views.reshape(cast(each, "float32"), shape) for each in (scale, zero_point))
    dtype: Dtype = "int8" if low < 0 else "uint8"
    held = np.iinfo(dtype)
    is_whole = not isinstance(zero_point, Value) or not zero_point.is_float
    if low < held.min or high > held.max or not is_whole:
        return (clip(function("round", x * (1 / step) + zero), low, high) - zero) * step
    if (low, high) != (held.min, held.max):
        x = clip(x, (low - zero) * step, (high - zero) * step)
    factors = step, cast(zero, dtype)
    return cast(apply(ops.Dequantize(), apply(ops.Quantize(), x, *factors), *factors), x.dtype)


@aten()
def fake_quantize_per_tensor_affine(
    self: Value, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Value:
    return _rounded(self, scale, zero_point, quant_min, quant_max)


@aten()
def fake_quantize_per_channel_affine(
    self: Value, scale: Value, zero_point: Value, axis: int, quant_min: int, quant_max: int
) -> Value:
    return _rounded(self, scale, zero_point, quant_min, quant_max, axis)


@aten()
def fused_moving_avg_obs_fake_quant(
    self: Value,
    observer_on: Value,
    fake_quant_on: Value,
    running_min: Value,
    running_max: Value,
    scale: Value,
    zero_point: Value,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Value:
    if number(observer_on):
        raise RefusedError(
            "the model's quantisation observers are still on, so each call would change its scales. Run "
            "`model.apply(torch.ao.quantization.disable_observer)`, and save it again."
        )
    if not number(fake_quant_on):
        return self
    return _rounded(self, scale, zero_point, quant_min, quant_max, ch_axis if per_row_fake_quant else None)
