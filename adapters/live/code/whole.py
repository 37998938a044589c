"""Runs a whole file, as `--reference` needs: its function loads the weights by itself."""

import sys
from pathlib import Path
from types import ModuleType

from ...errors import RefusedError
from ...lifting import files, harm, names
from . import origins, process
from .sources import Source, Sources


def load(where: str) -> ModuleType:
    """The user's file, or a module that can be imported from the current folder."""
    if not where.endswith(".py"):
        return origins.import_module(where)
    path = Path(where).resolve()
    process.make_importable(files.folders(path))
    sources = Sources(path)
    _refuse_harm(sources)
    package = sources.first.package
    # A name of its own keeps it from replacing a module that is in use.
    module = ModuleType(f"{package}._{path.stem}_" if package else f"_{path.stem}_")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _refuse_harm(sources: Sources) -> None:
    imported = [sources.first]
    for source in imported:
        imported += [x for x in dict.fromkeys(_imports(source, sources)) if x not in imported]
    for source in imported:
        for statement in (each for each in source.script.statements if not each.is_main):
            if found := harm.first_harm(statement.node, source.script, sources.program):
                raise RefusedError(
                    f"{statement.place} runs {found} as it is imported. That could overwrite your "
                    "checkpoint, so nothing was run. Put such lines under `if __name__ == '__main__':`, or "
                    "use --model, which runs only what the model needs."
                )


def _imports(source: Source, sources: Sources) -> list[Source]:
    modules = []
    for node in names.nodes_run([x.node for x in source.script.statements if not x.is_main]):
        if isinstance(node, names.Import):
            start = source.absolute(getattr(node, "module", None) or "", getattr(node, "level", 0))
            modules += [f"{start}.{alias.name}".strip(".").split(".") for alias in node.names]
    found = (sources.find(".".join(x[:depth])) for x in modules for depth in range(1, len(x) + 1))
    return [each for each in found if each]
