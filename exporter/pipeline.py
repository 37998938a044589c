"""One export, from a recognised policy to checked files that wait in a staging folder."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from .adapters import errors, ir
from .adapters.ir.passes import rows
from .builder import model as builder, precision
from .checks import expecting, inputs
from .checks.check import check
from .checks.loss import measure_loss
from .describing import record
from .options import Options, metadata
from .release import manifest, publish, suffixes
from .resolve.settling import SettledNetwork
from .sources import OpenedPolicy
from .system.hashing import Digest
from .targets import targets

if TYPE_CHECKING:
    from .release import keys

_ROLES: dict[str, Literal["model", "data", "test_vectors"]] = {".data": "data", ".npz": "test_vectors"}
_USUAL_OPSET = 17
_LONG_WORK_BYTES = 64 << 20
_MOST_SAMPLE_ROWS = 64


class Prepared(Struct, frozen=True):
    """An export that only needs renaming into place."""

    staged: publish.Staged
    manifest: manifest.Manifest


def prepare(
    policy: OpenedPolicy,
    model: Path,
    key: keys.PrivateKey | None,
    cleanup: ExitStack,
    progress: Callable[[str], None],
) -> Prepared:
    """Build, write and check. The staging folder lives until `cleanup` closes."""
    options = policy.options
    settled = policy.resolve()
    network = settled.network
    batch_size = options.fixed_batch
    publish.check_targets(model, policy.read, options)
    built = _build(network, options)
    if options.target:
        targets.check_operators(options.target, (node.op_type for node in built.proto.graph.node))
    is_external = built.is_external(options.external_data)
    progress = progress if built.size_bytes > _LONG_WORK_BYTES else lambda text: None
    stage = cleanup.enter_context(publish.staging(model))
    trials = expecting.trials(network, batch_size, _sample_inputs(settled))
    stored = precision.rounded(network, options.precision)
    with publish.writing(model), ThreadPoolExecutor(2) as background, ExitStack() as forward:
        if built.size_bytes > _LONG_WORK_BYTES or expecting.is_costly(network):
            expected = forward.enter_context(expecting.in_background(network, stored, trials))
        else:
            expected = expecting.on_demand(stored, trials)
        written = builder.write(built, stage / model.name, is_external, progress)
        # Writing keeps two cores busy and checking one, so these run beside the checks.
        sources = background.submit(record.hash_sources, policy.read)
        synced = background.submit(publish.sync, stage / written[0].name)
        if is_external:  # the forward must let its weights go before an engine maps the file
            progress("computing the expected answers")
            expected()
            forward.close()
        checked = check(network, stored, built, stage / model.name, trials, expected, batch_size, progress)
        if options.test_vectors:
            from .checks import vectors

            content = vectors.encode(stored, trials[0].feeds, checked.expectation, batch_size)
            written.insert(0, _put((stage / model.name).with_suffix(suffixes.VECTORS), content))
        loss = None
        if stored is not network:
            progress("measuring the loss from rounding")
            loss = record.of_loss(*measure_loss(network, stored))
        progress("hashing the checkpoint")
        listed = [manifest.Written(x.name, _ROLES.get(Path(x.name).suffix, "model"), *x[1:]) for x in written]
        checks = record.of_checks(checked, trials[0].feeds, settled)
        made = record.make(policy, settled, built, checks, batch_size, listed[::-1], sources.result(), loss)
        written += _describe(stage / model.name, made, written, key)
        synced.result()
    read = [file.path for file in policy.read.seen.values()]
    return Prepared(publish.Staged(model, stage, written, options.checksums, options.force, read), made)


def model_sha256(policy: OpenedPolicy, model: Path) -> str:
    """The hash that the model would have. Nothing is checked, and nothing is left."""
    built = _build(policy.resolve().network, policy.options)
    is_external = built.is_external(policy.options.external_data)
    with publish.staging(model) as stage:
        return builder.write(built, stage / model.name, is_external, lambda text: None)[-1].sha256


def _build(network: ir.Network, options: Options, opset: int = _USUAL_OPSET) -> builder.Built:
    try:
        return _build_at(network, options, options.opset or opset)
    except errors.OpsetError as error:
        if options.opset:
            raise
        return _build(network, options, error.least)


def _build_at(network: ir.Network, options: Options, opset: int) -> builder.Built:
    return builder.build(
        network,
        opset,
        options.precision,
        options.fixed_batch,
        {key: metadata.as_text(value) for key, value in network.metadata.items()},
        portable=options.portable,
        keep_names=options.keep_names,
    )


def _describe(
    model: Path, made: manifest.Manifest, written: list[Digest], key: keys.PrivateKey | None
) -> list[Digest]:
    """Write the manifest, the provenance that covers it, and the signature that covers both.

    The manifest is listed last, so that whoever finds it in place finds all the others too.
    """
    described = [_put(model.with_suffix(".json"), manifest.to_json(made))]
    if "provenance" in made.options:
        from .release import provenance

        described.append(_put(model.with_suffix(suffixes.PROVENANCE), provenance.encode(made, described[0])))
    if key:
        from .release import signing

        signature = signing.encode(model.name, [*written, *described], key)
        described.append(_put(model.with_suffix(suffixes.SIGNATURE), signature))
    return described[::-1]


def _put(path: Path, content: bytes) -> Digest:
    path.write_bytes(content)
    return Digest.of(path.name, content)


def _sample_inputs(settled: SettledNetwork) -> inputs.Feeds | None:
    """The user's inputs, so that the file itself is run on them too."""
    if not settled.finding:
        return None
    trial, ports = settled.finding.trial, settled.network.inputs
    known = {port.name: port.value.shape for port in trial.network.inputs}
    if not rows.is_rowwise(settled.network) or any(known.get(x.name) != x.value.shape for x in ports):
        return None
    return {x.name: trial.inputs[x.name][:, :_MOST_SAMPLE_ROWS].astype(x.value.dtype) for x in ports}
