"""The commands: each calls the Python API and prints what came of it."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

from ..adapters import errors
from . import arguments, progress

INTERRUPTED = 130


def main(argv: Sequence[str]) -> int:
    """Run a command line and give its exit status."""
    try:
        command, flags = arguments.parse(argv)
        return _COMMANDS[command](
            flags, _Output(bool(flags.pop("json", False)), bool(flags.pop("quiet", False)))
        )
    except errors.ExportError as error:
        _complain(f"error: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        _complain("interrupted; nothing was left half written")
        return INTERRUPTED


def _printable(text: str) -> str:
    """Names come from strangers' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _complain(text: str) -> None:
    print(_printable(text), file=sys.stderr)


class _Output:
    """With --json, stdout holds the JSON and nothing else."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet

    def result(self, data: object, text: str) -> None:
        if self.as_json:
            print(json.dumps(data, indent=2))
        elif not self.quiet:
            print(_printable(text))


def _export(flags: dict[str, Any], out: _Output) -> int:
    from .. import api, options
    from ..release import report

    source, output = flags.pop("checkpoint"), flags.pop("output")
    # A reference is the user's code, and may print.
    with progress.status(not out.quiet) as update, redirect_stdout(sys.stderr):
        result = api.run(source, output, options.parse(flags), update)
    results = list(result.values()) if isinstance(result, dict) else [result]
    out.result(report.manifests(result), "\n".join(report.summary(x.manifest, x.model_path) for x in results))
    sys.stdout.flush()
    for text in dict.fromkeys(text for each in results for text in report.warnings_of(each.manifest)):
        _complain(f"warning: {text}")
    return 0


def _inspect(flags: dict[str, Any], out: _Output) -> int:
    from ..commands import inspection

    with redirect_stdout(sys.stderr):
        found = inspection.inspect(flags.pop("checkpoint"), **flags)
    written = ""
    if "write_spec" in flags:
        written = f"\n\nwrote {flags['write_spec']}" + ", a draft to complete from the model's code" * bool(
            found["problem"]
        )
    out.result(found, inspection.render(found) + written)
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
    from ..release import report

    sources, folder = flags.pop("checkpoints"), options.as_path(flags.pop("output_dir"), "--output-dir")
    jobs = flags.pop("jobs", min(os.cpu_count() or 1, 8))
    planned = batch.plan(sources, folder, options.parse(flags))
    counts: Counter[str] = Counter()
    status = 0
    with progress.bar(len(planned), not out.quiet) as advance:
        for outcome in batch.run(planned, folder, jobs, None, advance):
            if isinstance(outcome.result, errors.ExportError):
                _complain(f"error: {outcome.name}: {outcome.result}")
                status = max(status, outcome.result.exit_status)
            else:
                for text in report.warnings_of(outcome.result.manifest):
                    _complain(f"warning: {outcome.name}: {text}")
            counts[outcome.status] += 1
    index = folder / batch.INDEX
    tally = ", ".join(f"{counts[word]} {word}" for word in ("exported", "skipped", "failed"))
    out.result(json.loads(index.read_bytes()) if out.as_json else None, f"{tally}; see {index}")
    return status


_COMMANDS: Mapping[str, Callable[[dict[str, Any], _Output], int]] = {
    "export": _export,
    "inspect": _inspect,
    "verify": _verify,
    "compare": _compare,
    "batch": _batch,
}
