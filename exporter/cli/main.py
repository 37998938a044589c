"""The commands: each calls the Python API and prints what came of it."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Any

from ..adapters import errors, printing
from ..system import interrupts, os_errors, patterns, urls
from . import arguments, progress

_INPUT_PATHS = {"checkpoint", "manifest", "old", "new", "config", "spec", "expect", "normalizer", "samples"}


def main(argv: Sequence[str]) -> int:
    """Run a command line and give its exit status."""
    try:
        with os_errors.refused():
            return _run(argv)
    except errors.ExportError as error:
        interrupts.check()  # the error may be what a library made of a signal
        _complain(f"error: {error}")
        return error.exit_status


def _run(argv: Sequence[str]) -> int:
    try:
        command, flags = arguments.parse(argv)
    except SystemExit:  # argparse has printed the help or the version
        _print("", end="")
        return 0
    for name in _INPUT_PATHS & flags.keys():
        flags[name] = patterns.only(str(flags[name]))
    out = _Output(bool(flags.pop("json", False)), bool(flags.pop("quiet", False)))
    with urls.shown_by(lambda: progress.status(not out.quiet)):
        return _COMMANDS[command](flags, out)


def _print(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise errors.RefusedError(
            f"the work is done, but its result cannot be written to stdout: {error.strerror}. "
            "Send stdout elsewhere."
        ) from error


def _complain(text: str) -> None:
    with suppress(OSError):  # there is nowhere left to say it, and the exit status still tells
        print(printing.as_text(text.split("\n")), file=sys.stderr, flush=True)


def _warn(text: str) -> None:
    _complain(f"warning: {printing.printable(text)}")


class _Output:
    """With --json, stdout holds the JSON and nothing else."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet

    def result(self, data: object, text: str) -> None:
        if self.as_json:
            _print(json.dumps(data, indent=2))
        elif not self.quiet:
            _print(printing.as_text(text.split("\n")))


def _export(flags: dict[str, Any], out: _Output) -> int:
    from .. import api, options
    from ..describing import report

    source, output = flags.pop("checkpoint"), flags.pop("output")
    # A reference is the user's code, and may print.
    with (
        progress.status(not out.quiet) as update,
        urls.shown_by(lambda: nullcontext(update)),
        redirect_stdout(sys.stderr),
    ):
        result = api.run(source, output, options.parse(flags), update)
    results = list(result.values()) if isinstance(result, dict) else [result]
    summaries = [report.summary(each.record, each.model_path) for each in results]
    try:
        out.result(api.manifests(result), "\n".join(summaries))
    finally:
        for text in dict.fromkeys(text for each in results for text in each.warnings):
            _warn(text)
    return 0


def _inspect(flags: dict[str, Any], out: _Output) -> int:
    from ..commands import inspection

    with redirect_stdout(sys.stderr):
        found = inspection.inspect(flags.pop("checkpoint"), **flags)
    if "mermaid" in flags and not out.as_json:
        if found["problem"]:
            raise errors.RefusedError(f"there is no network to draw: {found['problem']}")
        out.result(found, found["mermaid"] or "")
        for warning in inspection.warnings_of(found):
            _warn(warning)
        return 0
    text = inspection.render(found)
    if "write_spec" in flags:
        text += f"\n\nwrote {printing.printable(flags['write_spec'])}"
        if found["problem"]:
            text += ", a draft to complete from the model's code"
    out.result(found, text)
    return 0


def _verify(flags: dict[str, Any], out: _Output) -> int:
    from ..commands import verification

    found = verification.verify(**flags)
    out.result(found, verification.render(found))
    return 0


def _compare(flags: dict[str, Any], out: _Output) -> int:
    from ..commands import comparison

    found = comparison.compare(**flags)
    out.result(found, comparison.render(found))
    if not found["passed"] and out.quiet:
        _complain(comparison.render(found))
    return 0 if found["passed"] else errors.CheckError.exit_status


def _batch(flags: dict[str, Any], out: _Output) -> int:
    from .. import options
    from ..commands import batch
    from ..options import command_line

    def tell(outcome: batch.Outcome) -> None:
        if isinstance(outcome.result, errors.ExportError):
            _complain(f"error: {printing.printable(outcome.name)}: {outcome.result}")
        else:
            for text in outcome.result.warnings:
                _warn(f"{outcome.name}: {text}")

    sources, folder = flags.pop("checkpoints"), flags.pop("output_dir")
    jobs = flags.pop("jobs", min(os.cpu_count() or 1, 8))
    parsed = options.parse(flags)
    with progress.bar(not out.quiet) as show:
        done = batch.run(sources, folder, parsed, jobs, None, tell, show, _warn)
    counts = Counter(outcome.status for outcome in done.outcomes)
    tally = ", ".join(f"{counts[word]} {word}" for word in ("exported", "skipped", "failed"))
    out.result(done.index, printing.printable(f"{tally}; see {done.index_path}"))
    failures = [each.result for each in done.outcomes if isinstance(each.result, errors.ExportError)]
    remedies = {error.flags for error in failures if isinstance(error, errors.UnsettledError)}
    if len(remedies) == 1:
        start = ["batch", *sources, "--output-dir", folder]
        _complain(printing.printable(command_line.show(start, parsed, remedies.pop())))
    return max((error.exit_status for error in failures), default=0)


_COMMANDS: Mapping[str, Callable[[dict[str, Any], _Output], int]] = {
    "export": _export,
    "inspect": _inspect,
    "verify": _verify,
    "compare": _compare,
    "batch": _batch,
}
