"""Runs a written model on each trial, in onnx's evaluator and in onnxruntime, side by side."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import tensor
from ..adapters.ir.passes import rows as row_analysis
from ..system import memory
from . import engines, running
from .expecting import Expected, hidden_values, integer_values, is_costly
from .rollout import Feeds, first_rows, rows_in

REPORT = "Nothing was written. Please report this, with the output of `inspect`."
_REFERENCE, _RUNTIME = "onnx reference", "onnxruntime"

Named = Mapping[str, ir.Value]


class Model(Struct, frozen=True):
    """A written model. `outline` is its proto, whose large initializers name their places in its files.

    With rounded weights `graph` is a copy of `original`, whose values have these `names` in the model.
    """

    path: Path
    outline: onnx.ModelProto
    is_external: bool
    graph: ir.Graph
    original: ir.Graph
    names: Mapping[ir.Value, str]
    batch_size: int | None


class Run(NamedTuple):
    """What an engine is asked for, by name, and its results: for each trial, those of each call."""

    engine: str
    wanted: Named
    results: list[list[Feeds]]


def in_both_engines(model: Model, expected: Expected, progress: Callable[[str], None]) -> list[Run]:
    """The evaluator maps external weights one at a time, so a large model is never in memory twice."""
    probes = cache(partial(_probes, model, expected))
    with ThreadPoolExecutor(1) as thread:
        try:
            in_runtime = thread.submit(_in_runtime, model, expected, probes)
            progress(f"checking in {_REFERENCE}")
            with blamed_on_us("onnx's checker"):
                onnx.checker.check_model(model.path, full_check=True)
            in_reference = _in_reference(model, expected, probes)
            progress(f"checking in {_RUNTIME}")
            return [in_reference, *in_runtime.result()]
        except BaseException:
            expected.has_ended.set()
            raise


def _in_reference(model: Model, expected: Expected, probes: Callable[[], Named]) -> Run:
    with blamed_on_us(_REFERENCE):
        engine = engines.reference(model.outline, model.path.parent)
    given = [for_reference(model.graph, trial.feeds) for trial in expected.trials()]
    return _run(_REFERENCE, engine, model, {**_outputs(model), **probes()}, given)


def for_reference(graph: ir.Graph, feeds: Feeds) -> Feeds:
    """The evaluator is slow, so of a costly model it runs only the first row."""
    return first_rows(graph, feeds, 1) if is_costly(graph) else feeds


def _in_runtime(model: Model, expected: Expected, probes: Callable[[], Named]) -> list[Run]:
    def run(path: Path, wanted: Named) -> Run:
        with blamed_on_us(_RUNTIME):
            session = engines.runtime(path, maps_weights=model.is_external)

        def engine(names: Sequence[str], feeds: Mapping[str, tensor.Array]) -> Sequence[tensor.Array]:
            if expected.has_ended.is_set():  # the export failed or was interrupted
                raise CancelledError
            return session(names, feeds)

        return _run(_RUNTIME, engine, model, wanted, [trial.feeds for trial in expected.trials()])

    if model.is_external:  # the forward must let its weights go before onnxruntime maps or decodes them
        expected.has_run.wait()
        memory.release_freed()
    found = [run(model.path, _outputs(model))]
    if inner := probes():
        found.append(run(_exposing(model.path, inner), inner))
    return found


def _outputs(model: Model) -> Named:
    return {port.name: port.value for port in model.graph.all_outputs}


def _probes(model: Model, expected: Expected) -> Named:
    """The values inside the model that are checked too, by name."""
    pairs = list(zip(hidden_values(model.original), hidden_values(model.graph), strict=True))
    if any(trial.kind == "large integers" for trial in expected.trials()):
        pairs += zip(integer_values(model.original), integer_values(model.graph), strict=True)
    computed = {name for node in model.outline.graph.node for name in node.output} - _outputs(model).keys()
    return {model.names[named]: value for named, value in pairs if model.names[named] in computed}


def _exposing(path: Path, probes: Named) -> Path:
    """A copy of the model with more outputs, since onnxruntime shows no others."""
    extra = onnx.ModelProto()
    extra.graph.output.extend(onnx.ValueInfoProto(name=name) for name in probes)
    copy = shutil.copyfile(path, path.with_suffix(".probe"))
    with copy.open("ab") as file:
        file.write(extra.SerializeToString())  # protobuf merges what is joined
    return copy


def _run(label: str, engine: engines.Engine, model: Model, wanted: Named, given: Sequence[Feeds]) -> Run:
    with blamed_on_us(label):
        results = [list(_results(engine, model, list(wanted), feeds)) for feeds in given]
        fixed = _fixed_results(engine, model, given[0])
    for port, got in zip(model.graph.fixed, fixed, strict=True):
        if got.dtype != port.values.dtype or not np.array_equal(got, port.values):
            raise errors.CheckError(
                f"in {label}, '{port.name}' is {got.tolist()}, not {port.values.tolist()}. {REPORT}"
            )
    return Run(label, wanted, results)


def _results(engine: engines.Engine, model: Model, names: list[str], feeds: Feeds) -> Iterator[Feeds]:
    """The results for all rows at once and then for the first alone; a fixed batch takes them in turns."""
    graph, is_rowwise = model.graph, row_analysis.is_rowwise(model.graph)
    yield running.run(engine, graph, names, feeds, model.batch_size if is_rowwise else None)
    if is_rowwise and model.batch_size is None and rows_in(graph, feeds) > 1:
        yield running.run(engine, graph, names, first_rows(graph, feeds, 1))


def _fixed_results(engine: engines.Engine, model: Model, feeds: Feeds) -> Sequence[tensor.Array]:
    """The outputs that no input changes and that have no batch axis, such as Unity's version number."""
    if not model.graph.fixed:
        return []
    rows = model.batch_size or 1
    first = {name: x[0, :1].repeat(rows, 0) for name, x in feeds.items()}
    state = {piece.old.name: running.zeros(piece.old, rows) for piece in model.graph.states}
    return engine([port.name for port in model.graph.fixed], first | state)


@contextmanager
def blamed_on_us(who: str) -> Iterator[None]:
    """The engines raise many unrelated types."""
    try:
        yield
    except (OSError, MemoryError, errors.ExportError):
        raise
    except Exception as error:
        raise errors.CheckError(
            f"{who} rejects the built model: {' '.join(str(error).split())[:300]}. {REPORT}"
        ) from error
