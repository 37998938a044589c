"""The command line's flags and help."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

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
  ckpt2onnx --checkpoint model.pt --expect samples.npz --strict --output policy.onnx
  ckpt2onnx --checkpoint logs/model_1500.pt --target isaac --output policy.onnx

exit status: 0 done; 1 a check failed; 2 the input or the call was refused
"""
_DESCRIPTIONS = {
    "export": "Turn a JAX, PyTorch or Keras checkpoint into a checked ONNX file with a manifest.",
    "inspect": "Show what a checkpoint holds and how it would be read.",
    "verify": "Check an export's files against its manifest.",
    "compare": "Show how the ports and the answers of two ONNX files differ.",
    "batch": "Export many checkpoints, or every step of a run, each to DIR/<name>/model.onnx.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise errors.RefusedError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> tuple[str, dict[str, object]]:
    """The command, and the flags that were given, under their keyword names."""
    is_named = bool(argv) and argv[0] in _DESCRIPTIONS
    command = argv[0] if is_named else "export"
    parser = _Parser(
        prog="ckpt2onnx" + f" {command}" * (command != "export"),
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
        case "verify":
            add("manifest", metavar="MANIFEST")
            add("--checkpoint", metavar="X", help="check the source too")
            add("--run", action="store_true", help="replay the test vectors in onnxruntime")
        case "compare":
            add("old", metavar="OLD.onnx")
            add("new", metavar="NEW.onnx")
            add("--samples", metavar="FILE.npz", help="inputs to use in place of seeded ones")
            add("--tolerance", metavar="T", type=float, help="exit 1 if any output differs by more")
        case "batch":
            add("checkpoints", metavar="X", nargs="+")
            add("--output-dir", metavar="DIR", required=True)
            add("--jobs", metavar="N", type=int, help="worker processes (default: one a core, at most 8)")
    if command in ("export", "inspect", "batch"):
        _add_reading(parser)
    if command in ("export", "batch"):
        _add_writing(parser)
    add("--json", action="store_true", help="print the result as JSON on stdout")
    add("--quiet", action="store_true", help="print errors and warnings only")
    return command, vars(parser.parse_args(argv[is_named:]))


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--config", metavar="FILE", help="the run's YAML, JSON or TOML (default: look beside the checkpoint)")
    add("--no-config", action="store_true", help="do not look for a config")
    add(
        "--activation",
        metavar="A[,B,...]",
        help="one for all hidden layers, or one each: identity, relu, tanh, elu, selu, gelu, gelu_tanh, "
        "silu, leaky_relu, sigmoid, softplus, mish",
    )
    add("--spec", metavar="FILE", help="the wiring, written out")
    add("--weights", metavar="KEY", help="which model, where the checkpoint holds several")
    add("--step", metavar="N", type=int, help="which step of a run (default: the latest finished one)")
    add("--policy", metavar="ID", help="which policy of a multi-agent checkpoint")
    add("--normalizer", metavar="FILE|none", help="VecNormalize statistics, or a word that there are none")
    add("--expect", metavar="FILE.npz", help="recorded inputs and outputs, which settle what is unknown")
    add(
        "--reference", metavar="MODULE:FUNCTION", help="your own model: FUNCTION(checkpoint) gives a callable"
    )
    add("--loader", metavar="builtin|framework", help="`framework` opens the file with torch, Orbax or Keras")


def _add_writing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add("--outputs", metavar="A,B", help="any of action, logits, value, or the model's own output names")
    add("--action-mask", action="store_true", help="add an input that says which discrete actions are legal")
    add("--target", metavar="NAME", help="a consumer's interface: rllib, schola or isaac")
    add("--rename", metavar="OLD=NEW", action="append", help="rename a port; repeatable")
    add("--batch-size", metavar="N", type=int, help="a fixed batch in place of a dynamic one")
    add("--opset", metavar="N", type=int, help="11 to 23 (default: 17)")
    add("--precision", metavar="fp32|fp16|int8", help="how the weights are stored (default: fp32)")
    add(
        "--external-data",
        action=argparse.BooleanOptionalAction,
        help="weights in a file of their own (default: above 256 MiB)",
    )
    add("--metadata", metavar="KEY=VALUE", action="append", help="for the model and the manifest; repeatable")
    add("--checksums", action="store_true", help="also write SHA256SUMS")
    add("--test-vectors", action="store_true", help="also write inputs with their expected outputs")
    add("--strict", action="store_true", help="refuse to export with an unconfirmed assumption")
