"""Opens a source, a path or a live object, and takes one of its policies as far as a resolved network."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from .adapters import decisions, errors, files, ir, reading, recognise
from .adapters.formats.containers import checkpoint, detect, samples_file
from .adapters.spec import files as spec_files
from .options import BatchModel, Options, as_path
from .resolve import meanings
from .resolve.samples import Samples
from .resolve.settling import SettledNetwork, resolve
from .targets import sizes

if TYPE_CHECKING:
    from .adapters import live

_Traceable = tuple[object, checkpoint.Checkpoint]


class OpenedSource(Struct, frozen=True):
    """An opened checkpoint. `own_reference` gives a live object's forward, for a policy id.

    `traceable` is a live model, with its weights as they would be saved.
    """

    checkpoint: checkpoint.Checkpoint
    read: files.Files
    path: Path | None = None
    own_reference: Callable[[str | None], reading.Reference | None] = lambda policy: None
    traceable: _Traceable | None = None


def open_source(source: object, options: Options) -> OpenedSource:
    read = files.Files()
    if isinstance(source, str | os.PathLike):
        loader = None
        if options.loader == "framework":
            from .adapters import live

            loader = live.load_file
        path = as_path(source, "--checkpoint")
        return OpenedSource(detect.open_checkpoint(path, options.step, read, loader), read, path)
    from .adapters import live

    captured = live.capture(source, options.normalizer)
    traceable = None if captured.model is None else (captured.model, captured.saved or captured.checkpoint)
    return OpenedSource(captured.checkpoint, read, None, captured.reference, traceable)


class OpenedPolicy(Struct, frozen=True):
    """One policy of a source, with the files that were read for it."""

    source: OpenedSource
    options: Options
    reading: reading.Reading
    read: files.Files
    samples: Samples | None
    traced: live.Traced | None = None

    def calibration(self) -> Samples:
        path = as_path(self.options.calibrate, "--calibrate")
        return Samples(path.name, samples_file.read_arrays(path, self.read, "calibration"))

    def resolve(self) -> SettledNetwork:
        if self.traced:
            from .resolve.proof import resolve_traced

            settled = resolve_traced(self.traced, self.options, self.samples)
        elif samples := self.samples:
            settled = resolve(self.reading, self.options, lambda network: samples)
        elif reference := _reference(self.source, self.options):
            from .adapters import live
            from .resolve.proof import resolve_by_reference

            given = self.options.example_inputs
            examples = [] if given is None else list(live.example_arrays(given).values())
            settled = resolve_by_reference(self.reading, self.options, reference, examples)
        else:
            settled = resolve(self.reading, self.options, None)
        config = self.options.config
        if config and (config, "config") not in self.read.seen:
            self.read.add(config, "config")
            describer = "model" if self.traced else "spec" if self.options.spec else "checkpoint"
            unused = f"{config.name} was not needed, as the {describer} describes the network"
            settled = replace(settled, warnings=[*settled.warnings, unused])
        return meanings.added(settled, self.source.checkpoint.path, self.options)


def _reference(source: OpenedSource, options: Options) -> reading.Reference | None:
    if options.reference is None:
        return source.own_reference(options.policy)
    from .adapters import live

    return live.user_reference(options.reference, source.path, options.policy)


def recognise_policy(source: OpenedSource, options: Options) -> OpenedPolicy:
    read = replace(source.read, seen=dict(source.read.seen))
    if options.config and not options.config.exists():
        raise errors.RefusedError(f"the config {options.config} does not exist. Check the path.")
    if options.calibrate:
        read.add(options.calibrate, "calibration")
    meanings.note_files(source.checkpoint.path, options, read)
    samples = (
        Samples(options.expect.name, samples_file.read_arrays(options.expect, read))
        if options.expect
        else None
    )
    if source.path and not isinstance(options.normalizer, Path | str | None):
        raise errors.RefusedError(
            "normalizer= takes a path or 'none' when the source is a file. Save the VecNormalize first."
        )
    request = reading.Request(
        files=read,
        config=options.config,
        no_config=options.no_config,
        batch_size=options.fixed_batch,
        spec=spec_files.read(options.spec, read) if options.spec else None,
        spec_name=options.spec.name if options.spec else "",
        weights=options.weights,
        policy=options.policy,
        normalizer=options.normalizer if isinstance(options.normalizer, Path) else None,
        no_normalizer=isinstance(options.normalizer, str),
        outputs=options.interface.named_outputs,
        actions=options.interface.trained_actions,
        examples_are_stated=bool(options.input),
    )

    if options.model is not None:
        from .adapters import live

        if isinstance(options.model, BatchModel):
            maker = live.batch_maker(options.model.batch, options.model.text, options.method)
        else:
            maker = live.Maker(options.model, options.method)
        request = recognise.for_a_trace(source.checkpoint, request)
        traced = maker.read(source.checkpoint, request, _given(options, samples))
        whole = recognise.surround(source.checkpoint, request, traced.reading, is_traced=True)
        if not options.method:
            from .resolve import own_reading

            whole = own_reading.doubted(whole, source.checkpoint, request, is_traced=True)
        traced = replace(traced, reading=whole, reference=whole.with_preprocessing(traced.reference))
        return OpenedPolicy(source, options, traced.reading, read, samples, traced)
    # Each of these options says what the network is, in place of the object's own forward.
    if source.traceable and not (options.spec or options.reference is not None):
        return _live_model(source, source.traceable, request, options, samples)
    if options.method:
        raise _unused_method(source, options)
    found = _recognised(source.checkpoint, request, options, samples)
    if request.spec and request.spec.digest:
        from .resolve import own_reading

        found = own_reading.doubted(found, source.checkpoint, request, bool(request.spec.tensors))
    return OpenedPolicy(source, options, found, read, samples)


def _live_model(
    source: OpenedSource,
    traceable: _Traceable,
    request: reading.Request,
    options: Options,
    samples: Samples | None,
) -> OpenedPolicy:
    from .adapters import live

    (model, saved), method = traceable, options.method
    if options.weights and (path := live.submodule_path(model, options.weights)):
        method, request = f"{path}.{method}" if method else path, replace(request, weights=None)
    made, given = live.made_of(model, method), _given(options, samples)
    remedy = "Give weights= or method= the name of a submodule, or leave weights= out."
    try:
        traced = live.read_model(made, saved, request, given, remedy)
    except live.UnknownInputsError:
        # A trace needs every size, but a recorded structure can leave some open.
        if not (recorded := live.capture_recorded(model, method)):
            raise
        source = replace(source, checkpoint=recorded.checkpoint, own_reference=recorded.reference)
        found = _recognised(source.checkpoint, request, options, samples)
        return OpenedPolicy(source, options, found, request.files, samples)
    return OpenedPolicy(source, options, traced.reading, request.files, samples, traced)


def _unused_method(source: OpenedSource, options: Options) -> errors.RefusedError:
    if source.path or (source.checkpoint.format == "tree" and not source.traceable):
        return errors.RefusedError(
            "--method names a part of a model that is traced, and nothing is traced here. "
            "Give the model's code with --model, or leave --method out."
        )
    if options.spec or options.reference is not None:
        return errors.RefusedError(
            "method= names a part of a model that is traced, and with spec= or reference= nothing is traced. "
            "Leave method= out."
        )
    source.own_reference(options.policy)  # an object that is refused without method= too says why
    return errors.RefusedError(
        f"method= names a part of a model that is traced, and {source.checkpoint.name} is read as its file "
        "would be. Leave method= out, and choose among its results with outputs=."
    )


def _recognised(
    saved: checkpoint.Checkpoint, request: reading.Request, options: Options, samples: Samples | None
) -> reading.Reading:
    is_keras_graph = checkpoint.dig(saved.extras.keras_config, "class_name") in ("Sequential", "Functional")
    if is_keras_graph and options.example_inputs is not None and not options.input:
        # An example fixes a size that the model leaves open only if it cannot be exported open.
        with suppress(errors.RefusedError):
            as_declared = recognise.read(saved, request)
            as_declared.build(decisions.first_claim)
            return as_declared
    asked = replace(request, examples=_examples(options, samples))
    return sizes.fixed(recognise.read(saved, asked), options.input)


def _given(options: Options, samples: Samples | None) -> live.Given:
    """What is known of the inputs. Samples go by the names that the ports have before --rename."""
    from .adapters import live

    own = {new: old for old, new in options.rename.items()}
    recorded = {own.get(name, name): x for name, x in samples.arrays.items()} if samples else {}
    return live.Given(sizes.examples(options.input), recorded, options.example_inputs)


def _examples(options: Options, samples: Samples | None) -> dict[str, ir.Row]:
    """The shapes of inputs that the user gave, for networks whose weights do not show them."""
    if options.input:
        return sizes.examples(options.input)
    if options.example_inputs is not None:
        from .adapters import live

        arrays = live.example_arrays(options.example_inputs)
    else:
        name = options.rename.get("obs", "obs")
        arrays = {"obs": samples.arrays[name]} if samples and name in samples.arrays else {}
    return {
        name: ir.Row(x.shape[1:], "int64" if x.dtype.kind == "i" else "float32")
        for name, x in arrays.items()
        if x.size
    }
