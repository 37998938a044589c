"""The command line's flags and help."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from .. import options
from ..adapters import errors
from ..version import __version__

_EXAMPLES = """\
other commands (each has its own --help):
  inspect X [--write-spec FILE]    show what a checkpoint holds and how it would be read
  verify MANIFEST                  check an export's files against its manifest
  compare OLD.onnx NEW.onnx        show how two models' ports and answers differ
  batch X... --output-dir DIR      export many checkpoints, or every step of a run

examples:
  ckpt2onnx --checkpoint run/checkpoints --output policy.onnx
  ckpt2onnx --checkpoint model.pt --activation tanh --outputs logits,value --output policy.onnx
  ckpt2onnx --checkpoint model.pt --expect samples.npz --require samples --output policy.onnx
  ckpt2onnx --checkpoint logs/model_1500.pt --target isaac --output policy.onnx

exit status: 0 done; 1 a check failed; 2 the input or the call was refused
"""
_DESCRIPTIONS = {
    "export": "Turn a JAX, PyTorch or Keras checkpoint into a checked ONNX file with a manifest.",
    "inspect": "Show what a checkpoint holds and how it would be read.",
    "verify": "Check an export's files against its manifest.",
    "compare": "Show how the ports, the metadata and the answers of two ONNX files differ.",
    "batch": "Export many checkpoints, or every step of a run, each to DIR/<name>/model.onnx.",
}
_FORMS: Mapping[str, Mapping[str, object]] = {
    "plain": {},
    "number": {"type": int},
    "repeated": {"action": "append"},
    "negatable": {"action": argparse.BooleanOptionalAction},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise errors.RefusedError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, object]]:
    """The command, and the flags that were given, under their keyword names."""
    command, flags = _split(argv)
    parser = _Parser(
        prog="ckpt2onnx" if command == "export" else f"ckpt2onnx {command}",
        usage="%(prog)s --checkpoint X --output Y [options]" if command == "export" else None,
        description=_DESCRIPTIONS[command],
        epilog=_EXAMPLES if command == "export" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # or a new flag could break a script's abbreviation
    )
    add = parser.add_argument
    match command:
        case "export":
            add(
                "--checkpoint",
                metavar="X",
                required=True,
                help="a checkpoint's file or folder, or a run's folder",
            )
            add(
                "--output",
                metavar="Y",
                required=True,
                help="a .onnx file, or a folder for <policy id>/model.onnx",
            )
            add("--version", action="version", version=f"ckpt2onnx {__version__}")
        case "inspect":
            add("checkpoint", metavar="X")
            add("--write-spec", metavar="FILE", help="write the reading as a spec, or a draft to fill in")
            add("--mermaid", action="store_true", help="print only a drawing of the network, as Markdown")
        case "verify":
            add("manifest", metavar="MANIFEST")
            add("--checkpoint", metavar="X", help="check the source too")
            add(
                "--source",
                metavar="FILE",
                action="append",
                dest="sources",
                help="a config, normaliser or other file that was read, wherever it is now; repeatable",
            )
            add("--key", metavar="PUBLIC.pem", help="demand a valid signature by this key")
            add("--signature", metavar="FILE", help="the signature, if it has another name or place")
            add("--ignore-unsigned-files", action="store_true", help="allow other files in a signed folder")
            add("--require", metavar="|".join(options.REQUIRABLE), help="exit 1 if the evidence is less")
            add("--run", action="store_true", help="replay the test vectors in onnxruntime")
        case "compare":
            add("old", metavar="OLD.onnx")
            add("new", metavar="NEW.onnx")
            add("--samples", metavar="FILE.npz", help="inputs to use in place of seeded ones")
            add("--tolerance", metavar="T", type=float, help="exit 1 if any output differs by more")
            for flag, what in (
                ("--max-changed", "more of the actions changed"),
                ("--max-mean", "a column's mean change is more of its range"),
                ("--max-p99", "the 99th percentile of a column's change is more of its range"),
                ("--max-largest", "a column's largest change is more of its range"),
            ):
                add(flag, metavar="PERCENT", type=float, help=f"exit 1 if {what}")
            add("--ignore-metadata", metavar="A,B", help="keys that are meant to change, such as a version")
        case "batch":
            add("checkpoints", metavar="X", nargs="+")
            add("--output-dir", metavar="DIR", required=True)
            add("--jobs", metavar="N", type=int, help="worker processes (default: one a core, at most 8)")
    if command in ("export", "inspect", "batch"):
        _add_options(parser.add_argument_group("reading").add_argument, "reading")
    if command in ("export", "batch"):
        _add_options(parser.add_argument_group("writing").add_argument, "writing")
    if command in ("export", "inspect", "batch"):
        _add_options(add, "replacing")
    _add_options(add, "printing")
    return command, vars(parser.parse_args(flags))


def _split(argv: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The command and what follows it. An export needs no name."""
    if not argv or argv[0].startswith("-"):
        return "export", argv
    if argv[0] not in _DESCRIPTIONS:
        raise errors.RefusedError(
            f"there is no command '{argv[0]}'. {errors.suggestion(argv[0], _DESCRIPTIONS)} "
            "To export a checkpoint, run `ckpt2onnx --checkpoint X --output Y`."
        )
    return argv[0], argv[1:]


def _add_options(add: Callable[..., object], group: options.Group) -> None:
    for name, option in options.DECLARED.items():
        if option.group == group:
            takes = {"action": "store_true"} if option.metavar is None else {"metavar": option.metavar}
            add(options.flag(name), help=option.help, **{**takes, **_FORMS[option.form]})
