"""From a network to a checked model file: in float32, with rounded weights, or calibrated to int8."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from .adapters import errors, ir
from .adapters.ir import tensor
from .adapters.ir.passes import rows
from .builder import model as builder, precision, writing
from .checks import expecting, inputs, loss, runs
from .checks.check import Checked, check
from .describing import record
from .options import Options, metadata
from .release import manifest
from .resolve import samples
from .resolve.settling import SettledNetwork
from .sources import OpenedPolicy
from .system.hashing import Digest
from .targets import targets

_USUAL_OPSET = 17
LONG_WORK_BYTES = 64 << 20
_MOST_SAMPLE_ROWS = 64


def build(network: ir.Network, options: Options, opset: int = _USUAL_OPSET) -> builder.Built:
    try:
        return _build_at(network, options, options.opset or opset)
    except errors.OpsetError as error:
        if options.opset:
            raise
        return build(network, options, error.least)


def _build_at(network: ir.Network, options: Options, opset: int) -> builder.Built:
    return builder.build(
        network,
        opset,
        "fp32" if options.calibrate else options.precision,
        options.fixed_batch,
        {key: metadata.as_text(value) for key, value in network.metadata.items()},
        portable=options.portable,
        keep_names=options.keep_names,
    )


class Made(Struct, frozen=True):
    """A checked model. `stored` is its graph with the weights as they are stored.

    `answers` gives those of the test vectors, and which of their rows have no near tie.
    """

    built: builder.Built
    written: list[Digest]
    checked: Checked
    stored: ir.Graph
    answers: Callable[[], tuple[loss.Answers, tensor.Array]]
    loss: manifest.Loss | None = None


def plain(
    settled: SettledNetwork,
    options: Options,
    built: builder.Built,
    path: Path,
    progress: Callable[[str], None],
    once_written: Callable[[Digest], None] = lambda first: None,
) -> Made:
    network, is_external = settled.network, built.is_external(options.external_data)
    stored = precision.rounded(network, options.precision)
    known, batch_size = sample_inputs(settled), options.fixed_batch
    with ExitStack() as forward:
        if built.size_bytes > LONG_WORK_BYTES or expecting.is_costly(network):
            expected = forward.enter_context(expecting.in_background(network, stored, batch_size, known))
        else:
            expected = expecting.at_once(stored, batch_size, known)
        written = writing.write(built, path, is_external, progress)
        once_written(written.files[0])
        model = runs.Model(path, written.outline, is_external, stored, network, built.names, batch_size)
        checked = check(model, expected, progress)
    made = Made(
        built,
        written.files,
        checked,
        stored,
        lambda: (checked.expectation.answers, checked.expectation.clear_rows()),
    )
    if stored is network:
        return made
    progress("measuring the loss from rounding")
    found = loss.of_weights(network, stored, known if options.expect else None)
    instead = "fp16" if options.precision == "int8" else "fp32"
    found.check(options.max_loss, f"--precision {options.precision}", f"Use --precision {instead}.")
    return replace(made, loss=record.of_loss(found))


def calibrated(
    policy: OpenedPolicy,
    settled: SettledNetwork,
    built: builder.Built,
    path: Path,
    progress: Callable[[str], None],
) -> Made:
    """The model is checked in float32 first, since int8's loss would hide a small fault."""
    from .quantizing import agreement, calibration

    options, network, batch_size = policy.options, settled.network, policy.options.fixed_batch
    feeds, _ = samples.inputs_for(policy.calibration(), network)
    if built.size_bytes > builder.PROTOBUF_LIMIT // 2:
        raise errors.RefusedError("--calibrate takes models of up to 1 GiB in float32. Leave it out.")
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        unrounded, first = replace(options, precision="fp32", external_data=False), Path(work, "float.onnx")
        in_float = plain(settled, unrounded, built, first, progress)
        with runs.blamed_on_us("onnxruntime's quantiser"):
            job = calibration.Job(network, built, first, Path(work), batch_size, progress)
            result = calibration.calibrate(job, feeds, options.max_loss)
    more = "Calibrate on more rows, like those that the model will meet, or leave --calibrate out."
    result.loss.check(
        options.max_loss, f"int8 in {result.layers - len(result.left)} of {result.layers} layers", more
    )
    check_target(result.built, options)
    written = writing.write(result.built, path, result.built.is_external(options.external_data), progress)
    agreed = agreement.check(network, written.outline, path, in_float.checked.expectation.feeds, batch_size)
    return Made(
        result.built,
        written.files,
        replace(in_float.checked, scale=agreed.scale),
        network,
        lambda: (agreed.answers, agreed.clear & in_float.checked.expectation.clear_rows()),
        record.of_loss(
            result.loss, manifest.Calibration(result.layers, list(result.left), result.is_held_out)
        ),
    )


def check_target(built: builder.Built, options: Options) -> None:
    if options.target:
        targets.check_operators(options.target, (node.op_type for node in built.proto.graph.node))


def sample_inputs(settled: SettledNetwork) -> inputs.Feeds | None:
    """The user's inputs, so that the file itself is run on them too."""
    if not settled.finding:
        return None
    trial, ports = settled.finding.trial, settled.network.inputs
    known = {port.name: port.value.shape for port in trial.network.inputs}
    if not rows.is_rowwise(settled.network) or any(known.get(x.name) != x.value.shape for x in ports):
        return None
    return {x.name: trial.inputs[x.name][:, :_MOST_SAMPLE_ROWS].astype(x.value.dtype) for x in ports}
