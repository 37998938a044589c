"""Runs a written model in both engines and holds it against the IR."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import ops, stepping, tensor
from ..builder.model import Built
from . import engines
from .bounds import LARGEST, TOLERANCE, Expectation
from .expecting import Expected, hidden_values, is_costly
from .inputs import Feeds

_RECHECK = "Check --activation and the wiring with `inspect`, or export an earlier checkpoint."
_REPORT = "Nothing was written. Please report this, with the output of `inspect`."


class Checked(Struct, frozen=True):
    """The largest error of each engine, and the IR's answers on the seeded inputs."""

    errors: Mapping[str, float]
    scale: float
    expectation: Expectation


def check(
    original: ir.Network,
    network: ir.Network,
    built: Built,
    path: Path,
    trials: Sequence[Feeds],
    expected: Expected,
    batch_size: int | None,
    progress: Callable[[str], None],
) -> Checked:
    """Each engine is let go before the next starts, so a large model is never in memory twice."""
    with _blamed_on_us("onnx's checker"):
        onnx.checker.check_model(path, full_check=True)
    outputs = {port.name: port.value for port in network.all_outputs}
    # With rounded weights `network` is a copy of `original`, whose values the model's names are known for.
    pairs = zip(hidden_values(original), hidden_values(network), strict=True)
    probes = {built.names[named]: value for named, value in pairs if built.names[named] not in outputs}
    # onnx's evaluator is slow, and keeps every value that it computes.
    few = list(map(_first_row, trials)) if is_costly(network) else trials
    is_external = any(initializer.external_data for initializer in built.proto.graph.initializer)
    runtime = partial(engines.runtime, maps_weights=is_external)
    runs: list[tuple[str, Callable[[], engines.Engine], dict[str, ir.Value], Sequence[Feeds]]] = [
        ("onnx reference", lambda: engines.reference(built.proto, path.parent), outputs | probes, few),
        ("onnxruntime", lambda: runtime(path), outputs, trials),
    ]
    if probes:
        runs.append(("onnxruntime", lambda: runtime(_exposing(built.proto, probes, path)), probes, trials))
    found = []
    for label, start, wanted, given in runs:
        progress(f"checking in {label}")
        with _blamed_on_us(label):
            engine = start()
            results = [list(_results(engine, network, list(wanted), feeds, batch_size)) for feeds in given]
            fixed = _fixed_results(engine, network, trials[0], batch_size)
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
        for expectation, batches in zip(expectations, results, strict=True):
            for name, got in (item for batch in batches for item in batch.items()):
                worst[label] = max(worst.get(label, 0), _judge(expectation, wanted[name], got, name, label))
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
    engine: engines.Engine, network: ir.Network, names: list[str], feeds: Feeds, batch_size: int | None
) -> Iterator[Feeds]:
    """The results for all rows at once and then for the first alone; a fixed batch takes them in turns."""
    swapped = {port.name for port in network.all_outputs if port.batch_axis}

    def run(part: Feeds) -> Feeds:
        rows = next(iter(part.values())).shape[1]
        state = {
            (piece.old.name, piece.new.name): stepping.zero_state(piece.old.dimensions(rows), rows)
            for piece in network.states
        }
        results = stepping.step_through(engine, names, part, state)
        return {name: x.swapaxes(1, 2) if name in swapped else x for name, x in results.items()}

    total = next(iter(feeds.values())).shape[1]
    yield engines.in_turns(run, feeds, batch_size or total)
    if batch_size is None and total > 1:
        yield engines.in_turns(run, _first_row(feeds), 1)


def _fixed_results(
    engine: engines.Engine, network: ir.Network, feeds: Feeds, batch_size: int | None
) -> Sequence[tensor.Array]:
    """The outputs that no input changes and that have no batch axis, such as Unity's version number."""
    if not network.fixed:
        return []
    rows = batch_size or 1
    first = {name: x[0, :1].repeat(rows, 0) for name, x in feeds.items()}
    state = {
        piece.old.name: stepping.zero_state(piece.old.dimensions(rows), rows) for piece in network.states
    }
    return engine([port.name for port in network.fixed], first | state)


def _judge(expectation: Expectation, value: ir.Value, got: tensor.Array, name: str, engine: str) -> float:
    if _overflows(value, expectation.answers[value]):
        raise errors.CheckError(
            f"the network itself gives NaN or overflows float32 in '{name}' on ordinary inputs. {_RECHECK}"
        )
    difference = expectation.compare(value, got)
    if difference.excess > 1 and expectation.is_unstable(value):
        raise errors.CheckError(
            f"the network itself amplifies float32 rounding until '{name}' is {difference.got:.8g} instead "
            f"of {difference.wanted:.8g}, so no float32 graph of it can be checked. {_RECHECK}"
        )
    if difference.excess > 1:
        raise errors.CheckError(
            f"in {engine}, '{name}' differs from the checkpoint's network: {difference.got:.8g} instead of "
            f"{difference.wanted:.8g}, beyond rtol = atol = {TOLERANCE:g} and float32 rounding. {_REPORT}"
        )
    return difference.error


def _overflows(value: ir.Value, answers: tensor.Array) -> bool:
    """A score that the network masks with -inf, or with float32's lowest number, is no overflow."""
    if not (answers < LARGEST).all():
        return True
    if (answers > -LARGEST).all():
        return False
    holders = [node.op for node in ir.order([value]) if isinstance(node.op, ops.Constant | ops.Affine)]
    return not any(np.abs(held.exact()).max() >= LARGEST for op in holders for held in op.tensors())


@contextmanager
def _blamed_on_us(who: str) -> Iterator[None]:
    """The engines raise many unrelated types."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise errors.CheckError(
            f"{who} rejects the built model: {' '.join(str(error).split())[:300]}. {_REPORT}"
        ) from error
