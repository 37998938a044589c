"""Puts an export's manifest together from what was read, built, checked and written."""

import math
from collections.abc import Collection
from pathlib import Path

import msgspec
import onnx

from ..adapters.ir import outline
from ..builder import model as builder, precision
from ..checks import engines, inputs
from ..checks.bounds import TOLERANCE
from ..checks.check import Checked
from ..checks.loss import Loss
from ..release import manifest, privacy
from ..resolve.samples import Trial
from ..resolve.settling import SettledNetwork
from ..sources import OpenedPolicy
from ..system.hashing import Digest, source_digest
from ..version import __version__
from . import describe

# The keys that hold sentences, which may quote a file's path or an error of the user's code.
_MESSAGES = ("assumptions", "warnings", "processing", "decisions", "left_out")


def make(
    policy: OpenedPolicy,
    settled: SettledNetwork,
    built: builder.Built,
    checks: manifest.Checks,
    batch_size: int | None,
    written: list[manifest.Written],
    read: list[manifest.Read],
    loss: manifest.Loss | None,
) -> manifest.Manifest:
    network, options, samples = settled.network, policy.options, settled.samples
    observation_size, action_size, hidden_size, num_layers = describe.sizes(settled, batch_size)
    made = manifest.Manifest(
        format=manifest.FORMAT,
        model_file=written[0].name,
        model_size_bytes=written[0].size_bytes,
        model_sha256=written[0].sha256,
        source_checkpoint=policy.source.checkpoint.name if policy.source.path else None,
        source_config=next((file.name for file in read if file.role == "config"), None),
        observation_size=observation_size,
        action_size=action_size,
        hidden_size=hidden_size,
        num_layers=num_layers,
        dtype=precision.DTYPES[options.precision],
        validation_max_abs_error=max(
            *checks.engines.values(), checks.proof.max_abs_error if checks.proof else 0
        ),
        verified_against="weights" if samples is None else "model" if samples.is_model else "samples",
        evidence=settled.evidence,
        assumptions=[manifest.Assumption(*assumption) for assumption in settled.assumptions],
        warnings=list(settled.warnings),
        network=outline.outline(network),
        inputs=describe.ports(network.all_inputs, batch_size),
        outputs=describe.outputs(network, batch_size),
        sizes=describe.open_sizes(network, batch_size),
        conditions=describe.conditions(network, batch_size),
        state=[manifest.State(x.old.name, x.new.name, x.kind, x.old.batch_axis) for x in network.states],
        processing=describe.processing(network),
        decisions=describe.decisions(settled),
        left_out=describe.left_out(settled, policy.reading.weights),
        checks=checks,
        precision_loss=loss,
        opset=built.opset,
        ir_version=built.proto.ir_version,
        options=options.recorded(),
        metadata=dict(network.metadata),
        files=written,
        source=_source(policy, read),
        versions={
            "ckpt2onnx": __version__,
            "onnx": onnx.__version__,
            "onnxruntime": engines.runtime_version(),
        },
    )
    data = msgspec.to_builtins(made)
    folders = {file.path.absolute().parent for file in policy.read.seen.values()}
    data |= {key: _without_folders(data[key], folders) for key in _MESSAGES}
    return msgspec.convert(manifest.sealed(data), manifest.Manifest)


def _without_folders(data: object, folders: Collection[Path]) -> object:
    if isinstance(data, dict):  # the `weights` that were left out are names, which may begin with a slash
        return {key: x if key == "weights" else _without_folders(x, folders) for key, x in data.items()}
    if isinstance(data, list):
        return [_without_folders(item, folders) for item in data]
    return privacy.without_folders(data, folders) if isinstance(data, str) else data


def of_checks(checked: Checked, feeds: inputs.Feeds, settled: SettledNetwork) -> manifest.Checks:
    steps, rows = len(next(iter(feeds.values()))), Trial(settled.network, feeds, {}).rows
    proof, scale = None, checked.scale
    if finding := settled.finding:
        proof = manifest.Proof(
            outputs=list(finding.trial.outputs),
            rows=finding.rows,
            max_abs_error=describe.rounded(finding.error),
            found=list(settled.found),
            search="partial" if finding.is_partial else "complete",
        )
        scale = max(scale, finding.scale)
    largest = {engine: describe.rounded(error) for engine, error in checked.errors.items()}
    return manifest.Checks(largest, TOLERANCE, TOLERANCE, math.ceil(scale * 10) / 10, rows, steps, proof)


def of_loss(found: Loss, calibration: manifest.Calibration | None = None) -> manifest.Loss:
    error, percent = describe.rounded(found.max_abs_error), describe.rounded(found.percent)
    changed = None if found.changed is None else round(found.changed, 4)
    return manifest.Loss(error, changed, percent, found.rows, calibration)


def _source(policy: OpenedPolicy, read: list[manifest.Read]) -> manifest.Source:
    checkpoint, weights = policy.source.checkpoint, policy.reading.weights
    own = [Digest(file.name, file.size_bytes, file.sha256) for file in read if file.role == "checkpoint"]
    return manifest.Source(
        format=checkpoint.format,
        framework=weights.framework.name,
        library=policy.reading.trainer,
        policy=policy.options.policy,
        step=checkpoint.step,
        weights=weights.chosen or None,
        sha256=source_digest(own) if own else None,
        folder=policy.read.folder[1] if policy.read.folder else None,
        files=read,
        call=policy.reading.call,
        defaults=list(policy.reading.defaults),
    )
