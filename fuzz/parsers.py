"""Coverage-guided fuzzing of the parsers that we wrote: `python -m fuzz.parsers TARGET SEEDS CORPUS [flags]`.

It needs atheris, and is run by hand. SEEDS is a folder of checkpoints, specs and code. Anything but an
ExportError is a finding, as is a timeout. A finding's file in place of CORPUS replays it.
"""

import contextlib
import io
import os
import random
import re
import sys
import tempfile
import warnings
import zipfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["exporter"]):
    import exporter
    from exporter.adapters import errors, standalone  # noqa: F401
    from exporter.adapters.environments import columns  # noqa: F401
    from exporter.adapters.formats.containers import flax_msgpack, hdf5, npz, torch_file  # noqa: F401
    from exporter.adapters.graphs.keras import model as keras_model  # noqa: F401
    from exporter.adapters.graphs.torch import holders, pt2  # noqa: F401
    from exporter.adapters.graphs.torch.script import model as script_model  # noqa: F401
    from exporter.adapters.guessing import signs, uses  # noqa: F401
    from exporter.adapters.lifting import ambient, harm, names
    from exporter.adapters.live.code.sources import Sources
    from exporter.adapters.spec import code_digests
    from exporter.commands import inspection  # noqa: F401
    from exporter.resolve import guesses  # noqa: F401

from . import seeds

WORK = tempfile.TemporaryDirectory()
HERE = Path(WORK.name, "a", "b", "run")  # so that no stray file is near
TOKENS = re.compile(rb"-?\d+(?:\.\d+)?|\w+")
NUMBERS = (
    b"0 1 -1 2 3 -2 7 64 1000 65536 1000000 2147483648 9223372036854775807 0.5 1e30 null true [] {}".split()
)


def put(name, content):
    path = HERE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def export(source, data, **options):
    """The checks take most of the time, so only some inputs get that far."""
    with contextlib.suppress(errors.ExportError):
        if not exporter.inspect(source, **options)["problem"] and zlib.crc32(data) % 4 == 0:
            exporter.export(source, Path(WORK.name, "out", "m.onnx"), guess=True, force=True, **options)


def checkpoint(host, data):
    """Any single-file checkpoint."""
    export(put(f"model{host.suffix}", data), data)


def member(host, data):
    """The graph inside a zip, which its checksums would otherwise protect."""
    rebuilt = io.BytesIO()
    with zipfile.ZipFile(host) as original, zipfile.ZipFile(rebuilt, "w") as archive:
        graph = seeds.graph_in(original)
        for name in original.namelist():
            archive.writestr(zipfile.ZipInfo(name), data if name == graph else original.read(name))
    checkpoint(host, rebuilt.getvalue())


def spec(host, data):
    export(host, data, spec=put("spec.yaml", data))


def settings(host, data):
    """A run's env.yaml, its IO descriptors or its config, beside the others as they were."""
    for path in host.parents[1].glob("**/*.*"):
        put(path.relative_to(host.parents[1]), data if path == host else path.read_bytes())
    export(HERE, data)
    for path in list(HERE.glob("**/*.*")):
        path.unlink()


def code(host, data):
    """All that reads a user's code without running it: the finder, the lifting and the digests."""
    path = put(f"model{host.suffix}", data)
    for weights in seeds.weights_beside(host):
        export(put(f"weights{weights.suffix}", weights.read_bytes()), b"")
    with contextlib.suppress(errors.ExportError):
        sources = Sources(path)
        script = sources.first.script
        for statement in script.statements:
            node, changes = statement.node, sources.changes(statement, sources.first)
            harm.first_harm(node, script, sources.program)
            ambient.sets_the_process(node, changes), ambient.extends_the_path(node), ambient.may_draw(node)
            ambient.is_seeding(node, script), ambient.variables_set([node]), names.surely_binds(node)
        ambient.variables_read(sources.program.scripts)
        code_digests.of_definitions({path.name: path}, " + ".join(names.bound(script.nodes)) or "0")
        uses.image_sides(path)
    path.unlink()


TARGETS = {
    "checkpoint": checkpoint, "pt2": member, "torchscript": member, "keras": member, "spec": spec,
    "settings": settings, "code": code,
}  # fmt: skip


def mutated(data, most, seed):
    """Changed bytes rarely parse, so most changes are to a number, a word or a line. The host stays."""
    host, _, content = data.partition(b"\n")
    draw, tokens, lines = random.Random(seed), list(TOKENS.finditer(content)), content.split(b"\n")
    kind = draw.random()
    if kind < 0.2 or not tokens or b"\0" in content:
        return (
            host
            + b"\n"
            + atheris.Mutate(content, max(most - len(host) - 1, len(content)))[: most - len(host) - 1]
        )
    if kind < 0.4 and len(lines) > 1:
        place = draw.randrange(len(lines))
        lines[place : place + draw.randrange(2)] = draw.choices(lines, k=draw.randrange(2))
        return (host + b"\n" + b"\n".join(lines))[:most]
    numbers = [token for token in tokens if token[0].lstrip(b"-")[:1].isdigit()]
    old = draw.choice(numbers if numbers and kind < 0.75 else tokens)
    new = draw.choice(NUMBERS) if old in numbers or draw.random() < 0.1 else draw.choice(tokens)[0]
    return (host + b"\n" + content[: old.start()] + new + content[old.end() :])[:most]


def main():
    """An input is the path of the seed that it comes from, a line end, and the content."""
    name, folder, corpus = sys.argv.pop(1), Path(sys.argv.pop(1)).absolute(), Path(sys.argv[1])
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for index, (host, content) in enumerate(seeds.of(name, folder)):
            (corpus / str(index)).write_bytes(os.fsencode(host.relative_to(folder)) + b"\n" + content)

    def run(data):
        host, _, content = data.partition(b"\n")
        if host and b"\0" not in host and os.path.isfile(folder / os.fsdecode(host)):  # noqa: PTH113
            TARGETS[name](folder / os.fsdecode(host), content)

    warnings.simplefilter("ignore")
    atheris.Setup(sys.argv, run, custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
