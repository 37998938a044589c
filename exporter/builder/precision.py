"""Storing weight matrices in fewer bits. Ports, biases and arithmetic stay float32."""

from dataclasses import replace

import numpy as np

from ..adapters import errors, ir
from ..adapters.ir import ops, tensor

DTYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}


def channel_axis(op: ops.Op) -> int:
    """The axis of an operation's matrices along which each channel gets its own int8 scale."""
    return 1 if isinstance(op, ops.Dense) and not op.transposed else 0


def to_half(weight: tensor.Array, name: str) -> tensor.Array:
    with np.errstate(over="ignore"):
        half = weight.astype(np.float32).astype(np.float16)
    if np.isinf(half).any():
        raise errors.RefusedError(
            f"weight '{name}' reaches {np.abs(weight).max():g}, which overflows fp16 (at most 65504). "
            "Use --precision fp32 or int8."
        )
    return half


def int8_scales(weight: tensor.Array, axis: int) -> tensor.Array:
    """Symmetric scales, shaped to broadcast against the weight."""
    others = tuple(i for i in range(weight.ndim) if i != axis)
    scales = np.abs(weight.astype(np.float32)).max(others, keepdims=True) / np.float32(127)
    return np.where(scales >= np.finfo(np.float32).tiny, scales, np.float32(1))


def to_int8(weight: tensor.Array, axis: int) -> tensor.Array:
    return np.asarray(np.rint(weight.astype(np.float32) / int8_scales(weight, axis)), np.int8)


def rounded(network: ir.Network, precision: str) -> ir.Network:
    """The network whose weights are what the stored ones decode to."""

    def decoded(weight: tensor.Tensor, axis: int) -> tensor.Tensor:
        def load() -> tensor.Array:
            values = weight.read()
            if precision == "fp16":
                return to_half(values, weight.origins[0]).astype(np.float32)
            return np.asarray(to_int8(values, axis) * int8_scales(values, axis))

        return tensor.Tensor(weight.shape, "float32", load, weight.origins)

    def change(op: ops.Op) -> ops.Op:
        match op:
            case ops.Dense() | ops.Conv():
                return replace(op, weight=decoded(op.weight, channel_axis(op)))
            case ops.Embedding(table):
                return ops.Embedding(decoded(table, 0))
            case ops.Recurrent(cell):
                cell = replace(
                    cell,
                    input_weight=decoded(cell.input_weight, 0),
                    hidden_weight=decoded(cell.hidden_weight, 0),
                )
                return replace(op, cell=cell)
        return op

    return network if precision == "fp32" else ir.rewrite(network, {}, change)
