"""The command line's flags and help."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from .. import options
from ..adapters import errors
from ..version import __version__

_EPILOG = """\
other commands (each has its own --help):
  inspect X                       show a checkpoint's layers, or write its spec
  verify MANIFEST                 check an export's files against its manifest
  compare OLD.onnx NEW.onnx       show how two ONNX models differ
  batch X... --output-dir DIR     export many checkpoints, or a whole run

examples:
  a trainer's checkpoint, or a file with its graph (.pt2, TorchScript, .keras):
    ckpt2onnx --checkpoint ppo.zip --output policy.onnx
  a state_dict, traced through your model's class:
    ckpt2onnx --checkpoint actor.pth --model model.py --output actor.onnx
  the same, with the class's arguments and a dynamic sequence length:
    ckpt2onnx --checkpoint tagger.pt --model 'model.py:Tagger(..., heads=4)' \\
      --input ids=seq:int64 --output tagger.onnx
  a state_dict without its code, proved by recorded inputs and outputs:
    ckpt2onnx --checkpoint model.pt --expect samples.npz --require samples \\
      --output policy.onnx

exit status: 0 done; 1 a check failed; 2 the input or the call was refused
"""
_DESCRIPTIONS = {
    "export": "Turn a JAX/Flax, PyTorch or Keras checkpoint into a checked ONNX file.",
    "inspect": "Show a checkpoint's layers, and what an export of it would have to assume.",
    "verify": "Check an export's files against its manifest.",
    "compare": "Run two ONNX models on the same inputs, and show how they differ.",
    "batch": "Export many checkpoints, or every step of a run, each to DIR/<name>/model.onnx.",
}
_USAGES = {
    "export": "--checkpoint X --output Y",
    "inspect": "X",
    "verify": "MANIFEST",
    "compare": "OLD.onnx NEW.onnx",
    "batch": "X [X ...] --output-dir DIR",
}
_GROUPS: Mapping[str, tuple[options.Group, ...]] = {
    "export": ("reading", "writing", "replacing", "printing"),
    "inspect": ("reading", "replacing", "printing"),
    "verify": ("printing",),
    "compare": ("printing",),
    "batch": ("reading", "writing", "replacing", "printing"),
}
# The sections of --help, in their order. argparse leaves an empty one out.
_TITLES: Mapping[options.Topic, str] = {
    "common": "main options",
    "source": "choosing what to export",
    "network": "stating what the checkpoint does not record",
    "interface": "the graph's inputs and outputs",
    "format": "opset, precision and storage",
    "release": "metadata and release files",
    "general": "general",
}
_CHECKPOINT = "a checkpoint's file or folder, or a training run's folder"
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
        usage=f"%(prog)s {_USAGES[command]} [options]",
        description=_DESCRIPTIONS[command],
        epilog=_EPILOG if command == "export" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # or a new flag could break a script's abbreviation
        add_help=False,  # argparse would list it first
    )
    sections = {topic: parser.add_argument_group(title) for topic, title in _TITLES.items()}
    _add_own_arguments(sections["common"].add_argument, command)
    for name, option in options.DECLARED.items():
        if option.group in _GROUPS[command]:
            takes = {"action": "store_true"} if option.metavar is None else {"metavar": option.metavar}
            add: Callable[..., object] = sections[option.topic].add_argument
            add(options.flag(name), help=option.help, **{**takes, **_FORMS[option.form]})
    sections["general"].add_argument("-h", "--help", action="help", help="show this help and exit")
    if command == "export":
        sections["general"].add_argument(
            "--version",
            action="version",
            version=f"ckpt2onnx {__version__}",
            help="show the version and exit",
        )
    return command, vars(parser.parse_args(flags))


def _add_own_arguments(add: Callable[..., object], command: str) -> None:
    """The arguments of one command that are not fields of `Options`."""
    match command:
        case "export":
            add("--checkpoint", metavar="X", required=True, help=_CHECKPOINT)
            add(
                "--output",
                metavar="Y",
                required=True,
                help="a .onnx file, or a folder for <policy id>/model.onnx; a JSON manifest goes beside it",
            )
        case "inspect":
            add("checkpoint", metavar="X", help=_CHECKPOINT)
            add("--write-spec", metavar="FILE", help="write the network as a spec, or a draft to fill in")
            add("--mermaid", action="store_true", help="print only a drawing of the network, as Markdown")
        case "verify":
            add("manifest", metavar="MANIFEST", help="the .json file beside the model")
            add("--checkpoint", metavar="X", help="also check that the export was made from this checkpoint")
            add(
                "--source",
                metavar="FILE",
                action="append",
                dest="sources",
                help="also check this config, normaliser or other file that the export read; repeatable",
            )
            add("--key", metavar="PUBLIC.pem", help="require a valid signature by this key")
            add("--signature", metavar="FILE", help="the signature, if it has another name or place")
            add("--ignore-unsigned-files", action="store_true", help="allow other files in a signed folder")
            add("--require", metavar="|".join(options.REQUIRABLE), help="exit 1 if the evidence is weaker")
            add("--run", action="store_true", help="replay the test vectors in onnxruntime")
        case "compare":
            add("old", metavar="OLD.onnx", help="the baseline, from any exporter")
            add("new", metavar="NEW.onnx", help="exit 1 if its inputs, outputs or metadata are not the same")
            add("--samples", metavar="FILE.npz", help="the inputs to run (default: seeded random ones)")
            add("--tolerance", metavar="T", type=float, help="exit 1 if any output differs by more than T")
            for flag, what in (
                ("--max-changed", "more than this share of the actions changed"),
                ("--max-mean", "an output column's mean change is over this share of its range"),
                ("--max-p99", "the 99th percentile of a column's change is over this share of its range"),
                ("--max-largest", "a column's largest change is over this share of its range"),
            ):
                add(flag, metavar="PERCENT", type=float, help=f"exit 1 if {what}")
            add("--ignore-metadata", metavar="A,B", help="keys that are meant to change, such as a version")
        case "batch":
            add("checkpoints", metavar="X", nargs="+", help=_CHECKPOINT)
            add("--output-dir", metavar="DIR", required=True, help="the folder for the models and index.json")
            add("--jobs", metavar="N", type=int, help="worker processes (default: one per core, at most 8)")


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
