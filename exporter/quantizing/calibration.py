"""Chooses the layers that compute in int8, and measures what that costs on the user's inputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct

from ..adapters import errors, ir
from ..adapters.ir import tensor
from ..adapters.ir.passes import rows as row_analysis
from ..builder import model as builder
from ..checks import engines, loss, running
from ..checks.expecting import is_costly
from ..checks.rollout import Feeds, first_rows, rows_in
from . import quantizer

_FEWEST_TO_SPLIT, _MOST_HELD_OUT = 16, 256
# Rows at once, to judge a choice of layers, and to rank the layers: for a costly model, and for any other.
_COSTLY, _CHEAP = (8, 16, 2), (256, 256, 64)
_AIM = 0.8  # of the limit, since other rows may lose more
_WORTHWHILE = 0.8  # a loss within the aim must fall to this share, for more layers to stay in float


class Calibrated(Struct, frozen=True):
    """`left` are the layers that stay in float, of so many `layers`."""

    built: builder.Built
    loss: loss.Loss
    is_held_out: bool
    left: Sequence[str]
    layers: int


class _Attempt(Struct, frozen=True):
    """With so many of the most harmful layers in float."""

    count: int
    model: onnx.ModelProto
    engine: engines.Engine
    percent: float


class Job(Struct, frozen=True):
    """`path` has the checked model in float32, and `folder` takes the work files."""

    network: ir.Network
    built: builder.Built
    path: Path
    folder: Path
    batch_size: int | None
    progress: Callable[[str], None]

    @property
    def sizes(self) -> tuple[int, int, int]:
        return _COSTLY if is_costly(self.network) else _CHEAP

    @property
    def names(self) -> dict[ir.Value, str]:
        """What each value that is judged is called in the model."""
        ports = {port.value: port.name for port in self.network.outputs}
        return {value: ports.get(value) or self.built.names[value] for value in loss.judged(self.network)}

    def answers(self, engine: engines.Engine, feeds: Feeds) -> loss.Answers:
        turn = self.batch_size or min(self.sizes[0], rows_in(self.network, feeds))
        names = self.names
        is_rowwise = row_analysis.is_rowwise(self.network)
        results = running.run(engine, self.network, list(names.values()), feeds, turn if is_rowwise else None)
        return {value: results[name] for value, name in names.items()}

    def session(self, model: onnx.ModelProto) -> engines.Engine:
        onnx.save(model, self.folder / "attempt.onnx")
        return engines.runtime(self.folder / "attempt.onnx")


def calibrate(job: Job, feeds: Feeds, limit: float) -> Calibrated:
    """As few layers as will do stay in float, the most harmful first. The last attempt may pass the limit."""
    used, held_out = _split(job.network, feeds)
    ports = {port.name for port in (*job.network.all_inputs, *job.network.all_outputs)}
    shown = [name for name in job.names.values() if name not in ports]
    job.progress("calibrating")
    tool = quantizer.Quantizer(job.path, shown, _calls(job, used), job.folder)
    if not tool.layers:
        raise errors.RefusedError(
            "--calibrate quantises dense layers and convolutions outside loops, and the model has none. "
            "Leave it out."
        )
    in_float, few = tool.in_float, first_rows(job.network, used, job.sizes[1])
    wanted, ranked = job.answers(in_float, few), list[str]()

    def attempt(count: int) -> _Attempt:
        model = tool.quantized(ranked[:count])
        engine = job.session(model)
        return _Attempt(
            count, model, engine, loss.measure(job.network, wanted, job.answers(engine, few)).percent
        )

    best = attempt(0)
    while best.percent > _AIM * limit / 2 and best.count < len(tool.layers) - 1:
        ranked = ranked or _by_harm(job, tool, first_rows(job.network, used, job.sizes[2]))
        following = attempt(min(max(best.count + 1, best.count * 3 // 2), len(ranked) - 1))
        if best.percent <= _AIM * limit and following.percent > _WORTHWHILE * best.percent:
            break
        best = following
    job.progress("measuring the loss")
    measured = held_out or used
    found = loss.measure(job.network, job.answers(in_float, measured), job.answers(best.engine, measured))
    left = [name for name in tool.layers if name in ranked[: best.count]]
    return Calibrated(
        builder.of_nodes(job.built, best.model.graph), found, bool(held_out), left, len(tool.layers)
    )


def _split(network: ir.Network, feeds: Feeds) -> tuple[Feeds, Feeds]:
    """The rows to calibrate on, in a seeded order, and a quarter that is kept out if there are enough."""
    if not row_analysis.is_rowwise(network):
        return feeds, {}
    order = np.random.RandomState(0).permutation(rows_in(network, feeds))
    count = min(len(order) // 4, _MOST_HELD_OUT) if len(order) >= _FEWEST_TO_SPLIT else 0
    kept_out = {name: x[:, order[:count]] for name, x in feeds.items()} if count else {}
    return {name: x[:, order[count:]] for name, x in feeds.items()}, kept_out


def _calls(job: Job, feeds: Feeds) -> list[Mapping[str, tensor.Array]]:
    """The inputs of each call on these rows. A model with state is run, to find what that is fed."""
    calls: list[Mapping[str, tensor.Array]] = []
    engine = engines.runtime(job.path) if job.network.states else None
    first = job.network.inputs[0].name

    def noting(names: Sequence[str], given: Mapping[str, tensor.Array]) -> Sequence[tensor.Array]:
        calls.append(given)
        return engine(names, given) if engine else [given[first]] * len(names)

    job.answers(noting, feeds)
    return calls


def _by_harm(job: Job, tool: quantizer.Quantizer, feeds: Feeds) -> list[str]:
    """The layers, by how far the answers move when the input of that one alone is rounded."""
    engine = job.session(quantizer.with_switches(tool.model, tool.layers))

    def answers(rounded: Collection[str]) -> loss.Answers:
        switches = {quantizer.SWITCHES: np.array([name in rounded for name in tool.layers])}
        return job.answers(lambda names, given: engine(names, {**given, **switches}), feeds)

    exact, harm = answers(()), {}
    for place, name in enumerate(tool.layers, start=1):
        job.progress(f"trying layer {place} of {len(tool.layers)} in int8")
        harm[name] = loss.measure(job.network, exact, answers([name])).percent
    return sorted(harm, key=harm.__getitem__, reverse=True)
