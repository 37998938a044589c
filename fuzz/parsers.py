"""Coverage-guided fuzzing of the parsers that we wrote: `python fuzz/parsers.py TARGET CORPUS [flags]`.

It needs atheris, and is run by hand. Anything but an ExportError is a finding: put the input, as a whole
checkpoint, into tests/data/fuzz.
"""

import contextlib
import io
import sys
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["exporter"]):
    from exporter.adapters import errors, files, reading, recognise
    from exporter.adapters.formats.configs.config import Config
    from exporter.adapters.formats.containers import detect, text
    from exporter.adapters.formats.containers.blob import Blob
    from exporter.adapters.graphs.torch import holders, pt2  # noqa: F401
    from exporter.adapters.graphs.torch.script import model  # noqa: F401
    from exporter.builder.model import build
    from exporter.resolve.choices import build_candidate
    from exporter.targets import shaping


def checkpoint(data):
    """Any single-file checkpoint, as far as a built graph with its tensors read."""
    with errors.parsing("input"):
        opened = detect.open_blob(Blob.of("input", data))
    draft = build_candidate(recognise.read(opened, reading.Request(files.Files())), (), {})
    network = shaping.shape(draft.as_read.network, shaping.Interface())
    for node in network.nodes():
        for tensor in node.op.tensors():
            tensor.read()
    build(network, 17, "fp32", None, {})


def member(data):
    """One member of a zip, so that mutations get past its CRC. Give --zip=FILE and --member=SUFFIX."""
    flags = dict(flag.split("=", 1) for flag in sys.argv if flag.startswith("--"))
    rebuilt = io.BytesIO()
    with zipfile.ZipFile(Path(flags["--zip"])) as original, zipfile.ZipFile(rebuilt, "w") as archive:
        for name in original.namelist():
            archive.writestr(name, data if name.endswith(flags["--member"]) else original.read(name))
    checkpoint(rebuilt.getvalue())


def config(data):
    with errors.parsing("input"):
        Config("input", 0, text.parse(data, "input")).setting("activation")


def main():
    target = {"checkpoint": checkpoint, "member": member, "config": config}[sys.argv.pop(1)]

    def run(data):
        with contextlib.suppress(errors.ExportError):
            target(data)

    atheris.Setup(sys.argv, run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
