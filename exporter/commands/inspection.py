"""`inspect`: what a checkpoint holds, and how it would be read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypeAlias, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from ..adapters import decisions, errors, printing, recognise
from ..adapters.formats.weights import layers
from ..adapters.guessing import draft
from ..adapters.ir import outline, shapes
from ..adapters.spec import files as spec_files
from ..describing import describe, report
from ..options import Options, PathLike, as_path, parse
from ..options.keywords import ReadingKeywords
from ..release import manifest, ownership, publish
from ..resolve.settling import SettledNetwork
from ..sources import OpenedPolicy, open_source, recognise_policy
from ..system import os_errors, urls
from ..version import __version__
from .layer_table import tabulate
from .mermaid import draw

# A spec does not hold these assumptions, so each export with it makes them anew.
_AROUND_THE_NETWORK = (
    "normalizer", "value_statistics", "observation_key", "frame_stack", "action_space", "action_settings",
    "agent_mapping", "critic_input",
)  # fmt: skip


# One of the manifest's records, or a row of the table of layers, as JSON has it.
_Record: TypeAlias = dict[str, Any]


class _Network(TypedDict):
    network: str | None
    evidence: decisions.Level | None
    needs_guess: bool
    inputs: list[_Record]
    outputs: list[_Record]
    sizes: dict[str, _Record]
    conditions: list[str]
    layers: list[_Record]
    decisions: list[_Record]
    assumptions: list[_Record]
    warnings: list[str]
    left_out: list[_Record]


class Inspection(_Network):
    """What a checkpoint holds. docs/inspect.md describes each key."""

    checkpoint: str
    format: str
    framework: str | None
    library: str | None
    config: str | None
    problem: str | None
    step: int | None
    steps: list[int]
    policies: list[str]
    models: list[str]
    tensors: list[_Record]
    parameters: int
    mermaid: NotRequired[str | None]


def inspect(
    source: object,
    *,
    write_spec: PathLike | None = None,
    mermaid: bool = False,
    force: bool = False,
    **options: Unpack[ReadingKeywords],
) -> Inspection:
    """Describe a checkpoint as plain data, and write its spec if asked.

    One that opens but cannot be exported is still described; `problem` then says why. With `mermaid`, the
    key of that name holds a drawing of the network. `force` lets the spec replace any file but an input.
    """
    parsed = replace(parse({**options, "force": force}), guess=True)
    if not urls.are_among(source, write_spec, *parsed.paths().values()):
        return _inspect(source, write_spec, mermaid, parsed)
    from .. import remote

    with remote.mirrored() as mirror:
        spec = None if write_spec is None else mirror.output(write_spec, "--write-spec")
        source = remote.fetch_checkpoint(mirror, source, parsed.step)
        with remote.uploading(mirror, spec):
            found = _inspect(source, spec, mermaid, remote.fetch_options(mirror, parsed))
    found["problem"] = found["problem"] and mirror.public(found["problem"])
    return found


def _inspect(source: object, write_spec: PathLike | None, mermaid: bool, parsed: Options) -> Inspection:
    opened = open_source(source, parsed)
    checkpoint = opened.checkpoint
    policies, models = recognise.policies(checkpoint), recognise.models(checkpoint)
    policy = settled = problem = config = None
    network = _no_network()
    found: Inspection
    try:
        with os_errors.refused():
            policy = recognise_policy(opened, parsed)
            settled = policy.resolve()
            config = next((file.name for file in policy.read.seen.values() if file.role == "config"), None)
            network = _described(settled, policy.reading.weights, parsed.batch_size)
    except errors.ExportError as error:
        if write_spec is not None and not parsed.outputs and (others := _other_outputs(error)):
            found = _inspect(source, write_spec, mermaid, replace(parsed, outputs=others))
            found["warnings"].append(f"the spec has only {errors.listing(others)}, since {error.args[0]}")
            return found
        if write_spec is not None and policy is None:
            raise
        problem = str(error)
    tensors = policy.reading.weights.tensors if policy else recognise.tensors(checkpoint)
    found = {
        "checkpoint": checkpoint.name,
        "format": checkpoint.format,
        "framework": policy.reading.weights.framework.name if policy else None,
        "library": policy.reading.trainer if policy else None,
        "config": config,
        "problem": problem,
        "step": checkpoint.step,
        "steps": list(checkpoint.steps),
        "policies": policies,
        "models": models,
        **network,  # type: ignore[typeddict-item]  # mypy wants even the optional key here
        "tensors": [{"name": name, "shape": list(x.shape), "dtype": x.dtype} for name, x in tensors.items()],
        "parameters": sum(x.size for x in tensors.values()),
    }
    if mermaid:
        found["mermaid"] = draw(settled.network) if settled else None
    if write_spec is not None and policy:
        _write_spec(as_path(write_spec, "--write-spec"), policy, settled)
    return found


def _other_outputs(error: BaseException | None) -> tuple[str, ...]:
    """Where an error stops only some of the results, the rest."""
    if not isinstance(error, errors.RefusedError):
        return ()
    return error.other_outputs or _other_outputs(error.__cause__)


def _write_spec(path: Path, policy: OpenedPolicy, settled: SettledNetwork | None) -> None:
    """The reading as a spec, or a draft if there is no reading."""
    checkpoint = policy.source.checkpoint
    if settled:
        spec = settled.as_read.spec()
        assumed = list(dict.fromkeys(x for x, _ in settled.assumptions if x not in _AROUND_THE_NETWORK))
        is_inferred = any(x.decision.code == decisions.FORWARD and x.is_open for x in settled.answers)
        if assumed or is_inferred:
            spec = replace(spec, guessed=True, assumed=assumed if settled.needs_guess else [])
    else:
        keras_config = checkpoint.extras.keras_config if checkpoint.format.startswith("keras") else None
        with errors.interpreting(checkpoint.name):
            spec = draft.draft(policy.reading.weights, keras_config)
    content = spec_files.render(replace(spec, written_by=f"ckpt2onnx {__version__}"), path.suffix == ".json")
    with publish.writing(path):
        publish.check_replaceable(path, policy.read)
        ownership.refuse_unless_ours(
            path, path.is_file() and spec_files.is_unedited(path), policy.options.force
        )
    publish.write_one(path, content)


def _no_network() -> _Network:
    return {
        "network": None, "evidence": None, "needs_guess": False, "inputs": [], "outputs": [], "sizes": {},
        "conditions": [], "layers": [], "decisions": [], "assumptions": [], "warnings": [], "left_out": [],
    }  # fmt: skip


def _described(settled: SettledNetwork, weights: layers.Weights, batch_size: int | None) -> _Network:
    network, plain = settled.network, msgspec.to_builtins
    return {
        "network": outline.outline(network),
        "evidence": settled.evidence,
        "needs_guess": settled.needs_guess,
        "inputs": plain(describe.ports(network.all_inputs, batch_size)),
        "outputs": plain(describe.ports(network.all_outputs, batch_size)),
        "sizes": plain(describe.open_sizes(network, batch_size)),
        "conditions": describe.conditions(network, batch_size),
        "layers": plain(tabulate(network).rows),
        "decisions": plain(describe.decisions(settled)),
        "assumptions": [{"code": code, "message": text} for code, text in settled.assumptions],
        "warnings": list(settled.warnings),
        "left_out": plain(describe.left_out(settled, weights)),
    }


def warnings_of(found: Inspection) -> list[str]:
    assumptions = msgspec.convert(found["assumptions"], list[manifest.Assumption])
    return report.warnings_of(assumptions, found["warnings"])


def render(found: Inspection) -> str:
    kinds = dict.fromkeys(filter(None, (found["format"], found["framework"], found["library"])))
    lines = [f"{found['checkpoint']}: {', '.join(kinds)}; {found['parameters']:,} parameters"]
    for key in ("steps", "policies", "models"):
        if found[key]:
            chosen = f" (reading {found['step']})" if key == "steps" else ""
            lines.append(f"{key}: {', '.join(map(str, found[key]))}{chosen}")
    lines += [f"{key}: {found[key]}" for key in ("config", "network") if found[key]]
    lines += report.size_lines(
        msgspec.convert(found["sizes"], dict[str, manifest.Range]), found["conditions"]
    )
    if found["evidence"]:
        lines.append(report.evidence_line(found["evidence"]))
    if found["needs_guess"]:
        lines.append(
            "an export is refused until the assumptions below are confirmed, or --guess accepts them"
        )
    layers = [
        (
            str(x["id"]),
            x["op"],
            x["weights"],
            shapes.show(x["input"]) if x["reads"] else "",
            shapes.show(x["output"]),
            f"{x['parameters']:,}" if x["parameters"] else "",
            ", ".join(map(str, x["reads"])),
        )
        for x in found["layers"]
    ]
    lines += _table(("#", "layer", "weights", "in", "out", "parameters", "reads"), layers)
    decisions = [(f"{x['code']} {x['subject']}", x["source"], x["value"]) for x in found["decisions"]]
    lines += _table(("decision", "source", "answer"), decisions)
    lines += _table(
        ("left out", "why"),
        [(name, group["reason"]) for group in found["left_out"] for name in group["weights"]],
    )
    if found["problem"]:
        lines += _table(
            ("tensor", "shape", "dtype"),
            [(x["name"], shapes.show(x["shape"]), x["dtype"]) for x in found["tensors"]],
        )
        lines += ["", f"cannot be exported as it is: {found['problem']}"]
    if warnings := warnings_of(found):
        lines += ["", *(f"warning: {text}" for text in warnings)]
    return printing.as_text(lines)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return ["", *printing.table(header, rows)] if rows else []
