"""Runs a written model in both engines and holds it against the IR."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import tensor
from ..adapters.ir.passes import rows as row_analysis
from ..builder.model import Built
from . import engines, running
from .bounds import TOLERANCE, Difference, Expectation
from .domains import overflows
from .expecting import Expected, Trial, hidden_values, is_costly
from .rollout import Feeds, rows_in

_RECHECK = "Check --activation and the layers with `inspect`, or export an earlier checkpoint."
_REPORT = "Nothing was written. Please report this, with the output of `inspect`."


class Checked(Struct, frozen=True):
    """The largest error of each engine, and the IR's answers on the seeded inputs."""

    errors: Mapping[str, float]
    scale: float
    expectation: Expectation


def check(
    original: ir.Graph,
    network: ir.Graph,
    built: Built,
    path: Path,
    trials: Sequence[Trial],
    expected: Expected,
    batch_size: int | None,
    progress: Callable[[str], None],
) -> Checked:
    """Each engine is let go before the next starts, so a large model is never in memory twice."""
    with blamed_on_us("onnx's checker"):
        onnx.checker.check_model(path, full_check=True)
    outputs = {port.name: port.value for port in network.all_outputs}
    # With rounded weights `network` is a copy of `original`, whose values the model's names are known for.
    has_large_integers = any(trial.kind == "large integers" for trial in trials)
    pairs = zip(*(hidden_values(each, has_large_integers) for each in (original, network)), strict=True)
    computed = {name for node in built.proto.graph.node for name in node.output} - outputs.keys()
    probes = {built.names[named]: value for named, value in pairs if built.names[named] in computed}
    is_rowwise, every = row_analysis.is_rowwise(network), [trial.feeds for trial in trials]
    few = (
        list(map(_first_row, every)) if is_rowwise and is_costly(network) else every
    )  # the evaluator is slow
    is_external = any(initializer.external_data for initializer in built.proto.graph.initializer)
    runtime = partial(engines.runtime, maps_weights=is_external)
    runs: list[tuple[str, Callable[[], engines.Engine], dict[str, ir.Value], Sequence[Feeds]]] = [
        ("onnx reference", lambda: engines.reference(built.proto, path.parent), outputs | probes, few),
        ("onnxruntime", lambda: runtime(path), outputs, every),
    ]
    if probes:
        runs.append(("onnxruntime", lambda: runtime(_exposing(built.proto, probes, path)), probes, every))
    found = []
    for label, start, wanted, given in runs:
        progress(f"checking in {label}")
        with blamed_on_us(label):
            engine = start()
            results = [
                list(_results(engine, network, list(wanted), feeds, batch_size, is_rowwise))
                for feeds in given
            ]
            fixed = _fixed_results(engine, network, every[0], batch_size)
        del engine
        for port, got in zip(network.fixed, fixed, strict=True):
            if got.dtype != port.values.dtype or not np.array_equal(got, port.values):
                raise errors.CheckError(
                    f"in {label}, '{port.name}' is {got.tolist()}, not {port.values.tolist()}. {_REPORT}"
                )
        found.append((label, wanted, results))
    progress("comparing with the expected answers")
    expectations = expected()
    worst: dict[str, float] = {}
    for label, wanted, results in found:
        for trial, expectation, batches in zip(trials, expectations, results, strict=True):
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


def _first_row(feeds: Feeds) -> Feeds:
    return {name: x[:, :1] for name, x in feeds.items()}


def _exposing(proto: onnx.ModelProto, probes: Mapping[str, ir.Value], path: Path) -> Path:
    """A copy of the model with more outputs, since onnxruntime shows no others."""
    extra = onnx.ModelProto()
    extra.graph.output.extend(onnx.ValueInfoProto(name=name) for name in probes)
    copy = path.with_suffix(".probe")
    copy.write_bytes(proto.SerializeToString() + extra.SerializeToString())  # protobuf merges what is joined
    return copy


def _results(
    engine: engines.Engine,
    network: ir.Graph,
    names: list[str],
    feeds: Feeds,
    batch_size: int | None,
    is_rowwise: bool,
) -> Iterator[Feeds]:
    """The results for all rows at once and then for the first alone; a fixed batch takes them in turns."""
    yield running.run(engine, network, names, feeds, batch_size if is_rowwise else None)
    if is_rowwise and batch_size is None and rows_in(network, feeds) > 1:
        yield running.run(engine, network, names, _first_row(feeds))


def _fixed_results(
    engine: engines.Engine, network: ir.Graph, feeds: Feeds, batch_size: int | None
) -> Sequence[tensor.Array]:
    """The outputs that no input changes and that have no batch axis, such as Unity's version number."""
    if not network.fixed:
        return []
    rows = batch_size or 1
    first = {name: x[0, :1].repeat(rows, 0) for name, x in feeds.items()}
    state = {piece.old.name: running.zeros(piece.old, rows) for piece in network.states}
    return engine([port.name for port in network.fixed], first | state)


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
            f"{difference.wanted:.8g}, beyond rtol = atol = {TOLERANCE:g} and float32 rounding. {_REPORT}"
        )


def _judge_rounding(expectation: Expectation, value: ir.Value, got: tensor.Array, name: str) -> None:
    if not overflows(value, expectation.answers[value]).any() and expectation.compare(value, got).excess > 1:
        steps = {node.op.name for node in filter(ir.is_step, ir.order([value])) if node.op.needs_float32}
        raise errors.RefusedError(
            f"the model computes in float64, but ONNX runtimes have {errors.listing(sorted(steps))} only in "
            f"float32, and that rounding shows in '{name}' on large inputs. Centre the inputs in float64 "
            "first, and convert them and the layers to float32."
        )


@contextmanager
def blamed_on_us(who: str) -> Iterator[None]:
    """The engines raise many unrelated types."""
    try:
        yield
    except (OSError, MemoryError, errors.ExportError):
        raise
    except Exception as error:
        raise errors.CheckError(
            f"{who} rejects the built model: {' '.join(str(error).split())[:300]}. {_REPORT}"
        ) from error
