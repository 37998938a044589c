"""Compares what both engines make of a written model with the IR's answers."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import tensor
from . import runs
from .bounds import TOLERANCE, Difference, Expectation
from .domains import overflows
from .expecting import Expected

_RECHECK = "Check --activation and the layers with `inspect`, or export an earlier checkpoint."


class Checked(Struct, frozen=True):
    """The largest error of each engine, and the IR's answers on the seeded inputs."""

    errors: Mapping[str, float]
    scale: float
    expectation: Expectation


def check(model: runs.Model, expected: Expected, progress: Callable[[str], None]) -> Checked:
    found = runs.in_both_engines(model, expected, progress)
    progress("comparing with the expected answers")
    expectations = expected.all()
    worst: dict[str, float] = {}
    for label, wanted, results in found:
        for trial, expectation, batches in zip(expected.trials(), expectations, results, strict=True):
            for name, got in (item for batch in batches for item in batch.items()):
                if trial.kind == "far from zero":
                    _judge_rounding(expectation, wanted[name], got, name)
                elif trial.kind == "edges":
                    _judge_edges(expectation, wanted[name], got, name, label)
                elif wanted[name] in expectation.answers:
                    worst[label] = max(
                        worst.get(label, 0), _judge(expectation, wanted[name], got, name, label)
                    )
    return Checked(worst, max(expectation.scale for expectation in expectations), expectations[0])


def _judge(expectation: Expectation, value: ir.Value, got: tensor.Array, name: str, engine: str) -> float:
    if overflows(value, expectation.answers[value]).any():
        raise errors.CheckError(
            f"the network itself gives NaN or overflows float32 in '{name}' on ordinary inputs. {_RECHECK}"
        )
    difference = expectation.compare(value, got)
    if difference.excess > 1 and expectation.is_unstable(value):
        raise errors.CheckError(
            f"the network itself amplifies float32 rounding until '{name}' is {difference.got:.8g} instead "
            f"of {difference.wanted:.8g}, so no float32 graph of it can be checked. {_RECHECK}"
        )
    _require_agreement(difference, name, engine)
    return difference.error


def _judge_edges(
    expectation: Expectation, value: ir.Value, got: tensor.Array, name: str, engine: str
) -> None:
    """Engines differ in what they make of NaN and infinity, so only the other answers count."""
    wanted = (
        expectation.answers[value][:, : got.shape[1]]
        if expectation.is_rowwise
        else expectation.answers[value]
    )
    if value.is_float and got.shape == wanted.shape:
        got = np.where(overflows(value, wanted), wanted, got)
    _require_agreement(expectation.compare(value, got), name, engine)


def _require_agreement(difference: Difference, name: str, engine: str) -> None:
    if difference.excess > 1:
        raise errors.CheckError(
            f"in {engine}, '{name}' differs from the checkpoint's network: {difference.got:.8g} instead of "
            f"{difference.wanted:.8g}, beyond rtol = atol = {TOLERANCE:g} and float32 rounding. {runs.REPORT}"
        )


def _judge_rounding(expectation: Expectation, value: ir.Value, got: tensor.Array, name: str) -> None:
    if not overflows(value, expectation.answers[value]).any() and expectation.compare(value, got).excess > 1:
        steps = {node.op.name for node in filter(ir.is_step, ir.order([value])) if node.op.needs_float32}
        raise errors.RefusedError(
            f"the model computes in float64, but ONNX runtimes have {errors.listing(sorted(steps))} only in "
            f"float32, and that rounding shows in '{name}' on large inputs. Centre the inputs in float64 "
            "first, and convert them and the layers to float32."
        )
