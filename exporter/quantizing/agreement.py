"""Runs the written int8 model in both engines, and takes its test vectors from a plain session.

Engines round a number on a step's edge to different sides. So the bound is not float32's, but is measured.
"""

from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import ir
from ..adapters.ir import tensor
from ..adapters.ir.passes import rows as row_analysis
from ..checks import changes, engines, loss, running
from ..checks.bounds import TOLERANCE
from ..checks.rollout import Feeds, rows_in
from ..checks.runs import blamed_on_us, for_reference


class Agreement(Struct, frozen=True):
    """`scale` widens the plain bound to twice the engines' gap. In `clear` rows they choose alike."""

    answers: loss.Answers
    scale: float
    clear: tensor.Array


def check(
    network: ir.Network, outline: onnx.ModelProto, path: Path, feeds: Feeds, batch_size: int | None
) -> Agreement:
    is_rowwise, names = row_analysis.is_rowwise(network), [port.name for port in network.outputs]
    few = for_reference(network, feeds)
    turn = batch_size if is_rowwise else None
    with blamed_on_us("onnx's checker"):
        onnx.checker.check_model(path, full_check=True)
    with blamed_on_us("onnxruntime"):
        plain = running.run(engines.runtime(path), network, names, feeds, turn)
    with blamed_on_us("onnx reference"):
        literal = running.run(engines.reference(outline, path.parent), network, names, few, turn)
    scale, clear = 1.0, np.ones(rows_in(network, feeds), bool)
    for name, other in literal.items():
        own = plain[name][:, : other.shape[1]] if is_rowwise else plain[name]
        if own.dtype.kind == "f":
            allowed = TOLERANCE * (1 + np.abs(np.nan_to_num(own, posinf=0, neginf=0)))
            scale = max(scale, 2 * float((changes.gap(own, other) / allowed).max(initial=0)))
        elif is_rowwise:
            clear[: own.shape[1]] &= (own == other).swapaxes(0, 1).reshape(own.shape[1], -1).all(1)
    return Agreement({port.value: plain[port.name] for port in network.outputs}, scale, clear)
