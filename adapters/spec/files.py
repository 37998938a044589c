"""Reading a spec, with the place of each mistake, and writing one."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .. import limits
from ..errors import RefusedError, parsing, suggestion
from ..files import Files
from ..formats.containers import text
from ..formats.containers.checkpoint import Data, Keys, leaves
from ..ir import activations
from . import upgrade, vocabulary
from .document import VERSION, Entry, Spec

# Stands in a draft for what no file records.
BLANK = "FILL_IN"
# The keys that only the spec of a traced model has.
_TRACED = ("hyperparameters", "ties", "fixed", "code", "tensors")
_COMMON = ("op", "name", "weights", "from", "activation")
_NAMING = frozenset({"name", "weights", "from"})
_SEE = "See docs/spec.md."
_DIGEST = re.compile(rb"""(digest"?: "?)(sha256:[0-9a-f]{64})?("?\s*}?\s*)\Z""")
_GUESS_COMMENT = b"# This is a guess."  # how a spec without `written_by` says so
_IS_A_GUESS = "# check this file against the model's code, and then delete this line"
# How to write what the frameworks have a layer for, and a spec has under another name.
_OTHER_NAMES = {
    "linear": "Write `op: dense`.",
    "instancenorm": "Write `op: group_norm`, with as many `groups` as there are channels.",
    "dropout": "Leave it out, as it does nothing in evaluation.",
}
# A likeness below this is another function, as l2_norm is to layer_norm, and no slip of the hand.
_MISSPELT = 0.8


def read(path: Path, files: Files) -> Spec:
    """The spec keeps its `digest` only if it is unedited."""
    files.add(path, "spec")
    with parsing(path.name, "See docs/spec.md."):
        written = _parse(path)
        if written.written_by and not written.digest:
            raise RefusedError(
                f"{path.name} was cut short: it has `written_by`, but not the `digest` with which such a "
                "spec ends. Copy or write it again. If you removed that line, remove `written_by` too."
            )
        if not written.written_by and path.read_bytes().startswith(_GUESS_COMMENT):
            written = replace(written, guessed=True)
        if written.code:
            from . import code_digests

            code_digests.check(written.code, path)
        return written if written.digest and is_unedited(path) else replace(written, digest="")


def is_unedited(path: Path) -> bool:
    """Whether a file is a spec just as it was written."""
    if path.stat().st_size > limits.TEXT_BYTES.most:
        return False
    content = path.read_bytes()
    return bool(_DIGEST.search(content)) and _sealed(content) == content


def _sealed(content: bytes) -> bytes:
    """The text with its own digest filled in. Git may have changed its line ends."""
    unsealed = _DIGEST.sub(rb"\1\3", content).replace(b"\r\n", b"\n")
    return _DIGEST.sub(rb"\1sha256:" + hashlib.sha256(unsealed).hexdigest().encode() + rb"\3", content)


def _parse(path: Path) -> Spec:
    data = text.read(path)
    if not isinstance(data, dict):
        raise RefusedError(
            f"{path.name} is no spec: it needs the keys inputs, layers and outputs. See docs/spec.md."
        )
    if isinstance(version := data.get("version"), int) and version > VERSION:
        raise RefusedError(
            f"{path.name} is a version {version} spec, newer than this release reads. Upgrade ckpt2onnx."
        )
    for keys, value in leaves(data, path.name):
        if value == "" and keys[-1] == "activation":
            raise RefusedError(f"{path.name} has an empty `activation`. Name one, or delete the key.")
        if (value == BLANK or (isinstance(value, list) and BLANK in value)) and _may_be_blank(keys):
            place = re.sub(r"\.(\d+)", r"[\1]", ".".join(keys))
            raise RefusedError(
                f"{path.name}, at {place}: {BLANK} is still there. Copy the value from the model's code."
            )
    if any(value is None for _, value in leaves(data.get("layers"), path.name)):
        _refuse_blanks(path)
    if version in (None, 1, 2, "1", "2"):
        if version is None and "'batch'" in repr(data.get("inputs")):
            raise RefusedError(
                f"{path.name} names the batch in its inputs, as version 3 does. Add `version: 3`."
            )
        data = upgrade.renamed(data)
    if isinstance(data.get("layers"), list):
        data["layers"] = [_folded(layer) if isinstance(layer, dict) else layer for layer in data["layers"]]
    if "unused" in data:
        data["unused"] = _as_paths(data["unused"])
    try:
        written = msgspec.convert(data, Spec, strict=False)
    except msgspec.ValidationError as error:
        raise RefusedError(f"{path.name}, {_explain(error, '', Spec.__struct_encode_fields__)}") from error
    for index, entry in enumerate(written.layers):
        if problem := _problem(entry, f"layers[{index}]", written.version):
            raise RefusedError(f"{path.name}, {problem}")
    return written


def _may_be_blank(keys: Keys) -> bool:
    """Elsewhere a draft has the model's own names, and a layer may have any."""
    if keys[0] == "layers":
        return _NAMING.isdisjoint(keys[2:3])
    return keys[0] == "inputs"


def _folded(layer: dict[str, Data]) -> dict[str, Data]:
    """With the operation's own keys under `settings`."""
    common = {key: _as_paths(x) if key == "weights" else x for key, x in layer.items() if key in _COMMON}
    return common | {"settings": {str(key): x for key, x in layer.items() if key not in _COMMON}}


def _problem(entry: Entry, place: str, version: int) -> str | None:
    word = vocabulary.words().get(entry.op)
    if word is None and (version == VERSION or entry.op not in upgrade.RETIRED):
        return f"at {place}.op: there is no op '{entry.op}'. {_instead_of(entry.op)}"
    keys = [*(word.settings if word else upgrade.RETIRED[entry.op]), *_COMMON]
    if unknown := next((key for key in entry.settings if key not in keys), None):
        return f"at {place}: there is no key '{unknown}'. {suggestion(unknown, keys)}"
    if word is None:
        return None
    needed = [role for role, neutral in word.roles.items() if neutral is None][:1]
    if needed and not entry.weights and needed[0] not in entry.settings and len(entry.read) < 2:
        return (
            f"at {place}: it needs `{needed[0] if needed[0] in ('indices', 'start') else 'weights'}`. {_SEE}"
        )
    try:
        vocabulary.record_of(
            word, {"epsilon": 0} | {k: v for k, v in entry.settings.items() if v is not None}
        )
    except msgspec.ValidationError as error:
        return _explain(error, place, keys)
    return None


def _refuse_blanks(path: Path) -> None:
    """YAML reads a value that was left out as null, which would stand for the default."""
    import yaml

    key = ""
    for event in yaml.parse(path.read_bytes(), yaml.SafeLoader) if path.suffix != ".json" else ():
        if isinstance(event, yaml.ScalarEvent):
            if not event.value and not event.style and event.start_mark:
                raise RefusedError(
                    f"{path.name}, at line {event.start_mark.line + 1}: `{key}` is left blank. "
                    "Give it a value, or delete it."
                )
            key = event.value


def _as_paths(written: Data) -> Data:
    """A path may be an index, as in a Sequential, which YAML takes for a number unless it has quotes."""
    if isinstance(written, dict):
        return {role: _as_paths(path) for role, path in written.items()}
    if isinstance(written, list):
        return [_as_paths(path) for path in written]
    return str(written) if isinstance(written, int | float) else written


def _explain(error: msgspec.ValidationError, within: str, keys: Iterable[str]) -> str:
    problem, _, place = str(error).partition(" - at `$.")
    place = ".".join(filter(None, [within, place.rstrip("`")])) or "the top"
    if unknown := re.search(r"unknown field `(.*)`", problem):
        return f"at {place}: there is no key '{unknown[1]}'. {suggestion(unknown[1], keys)}"
    return f"at {place}: {problem[0].lower()}{problem[1:]}. {_SEE}"


def _instead_of(op: str) -> str:
    import difflib

    name = op.lower()
    if advice := _OTHER_NAMES.get(re.sub(r"_|[12]d$", "", name)):
        return advice
    if name not in vocabulary.words() and activations.lookup(op):
        return f"Write `activation: {op}` on the layer before it."
    if near := difflib.get_close_matches(name, vocabulary.words(), n=1, cutoff=_MISSPELT):
        return f"Did you mean '{near[0]}'?"
    return "Compose it from the ops in docs/spec.md, or give the model's code with --model."


def render(written: Spec, as_json: bool) -> bytes:
    """A spec with `written_by` gets its digest."""
    data = msgspec.to_builtins(replace(written, layers=[]))
    data["layers"] = list(map(as_data, written.layers))
    data = {key: value for key, value in data.items() if value or (key == "digest" and written.written_by)}
    text = json.dumps(data, indent=2, ensure_ascii=False) if as_json else "\n".join(_yaml_lines(data))
    return _sealed(f"{text}\n".encode())


def as_data(entry: Entry) -> dict[str, Data]:
    """An entry as a file has it."""
    first = {"name": entry.name, "op": entry.op, "weights": entry.weights, "from": entry.sources}
    data = {**first, **entry.settings, "activation": entry.activation}
    return {key: value for key, value in data.items() if value is not None}


def _yaml_lines(data: Data) -> Iterator[str]:
    import yaml

    def flow(value: Data) -> str:
        # PyYAML takes U+0085 and its like for line breaks, unless it has to escape them.
        is_plain = json.dumps(value, ensure_ascii=False).isprintable()
        style = {"default_flow_style": True, "sort_keys": False, "allow_unicode": is_plain, "width": 1 << 30}
        return str(yaml.safe_dump(value, **style)).strip()  # type: ignore[call-overload]

    for key, value in data.items():
        if key == "layers":
            yield "layers:"
            yield from (f"  - {flow(layer)}" for layer in value)
        elif key in _TRACED:
            yield f"{key}:"
            yield from (f"  {flow({path: item})[1:-1]}" for path, item in value.items())
        elif key == "guessed":
            yield f"guessed: true  {_IS_A_GUESS}"
        else:
            yield "digest: " if key == "digest" else flow({key: value})[1:-1]
