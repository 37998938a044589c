"""A Unity ML-Agents run: a folder for each behavior, with checkpoint.pt and numbered copies of it."""

from collections.abc import Callable
from pathlib import Path

from ...errors import RefusedError, listing
from ...files.folders import entries, matching, once_in_a_batch
from ...ir.tensor import Tensor
from .blob import Blob
from .checkpoint import Checkpoint, Data, Extras, Format, dig

FORMAT: Format = "ml-agents run"
_LATEST = "checkpoint.pt"


def behaviors(folder: Path) -> list[Path]:
    """The behaviors' folders of a run, or the folder itself if it is one behavior's. Otherwise none."""
    if _is_run(folder):
        return [path for path in entries(folder) if _has_checkpoint(path)]
    return [folder] if _has_checkpoint(folder) and _is_run(folder.parent) else []


def _is_run(folder: Path) -> bool:
    settings = folder / "configuration.yaml"
    return settings.is_file() and b"behaviors:" in Blob.of(settings.name, settings).head(1 << 16)


def _has_checkpoint(folder: Path) -> bool:
    return (folder / _LATEST).is_file() or bool(steps(folder))


@once_in_a_batch
def steps(behavior: Path) -> dict[int, Path]:
    """The files named <Behavior>-<step>.pt, in ascending order."""
    numbers = {path: path.stem.removeprefix(f"{behavior.name}-") for path in matching(behavior, "*-*.pt")}
    return dict(sorted((int(text), path) for path, text in numbers.items() if text.isdecimal()))


def read(root: Path, step: int | None, open_file: Callable[[Path], Checkpoint]) -> Checkpoint:
    """Each behavior's checkpoint under its name."""
    folders = behaviors(root)
    paths = {folder.name: chosen(folder, step) for folder in folders}
    trees = {name: open_file(path).tree for name, path in paths.items()}
    known: tuple[int, ...] = ()
    if len(folders) == 1:
        known = tuple(steps(folders[0]))
        step = _trained_steps(trees[folders[0].name]) if step is None else step
    return Checkpoint(
        root.name,
        FORMAT,
        trees,
        ordered=True,
        extras=Extras(behavior_files=paths),
        path=root,
        step=step,
        steps=known,
    )


def _trained_steps(tree: Data) -> int | None:
    counter = dig(tree, "global_step", "_GlobalSteps__global_step")
    return int(counter.read().item()) if isinstance(counter, Tensor) else None


def chosen(behavior: Path, step: int | None) -> Path:
    saved = steps(behavior)
    if step is None:
        # A run that was restarted with --force can leave higher numbers behind, so they come second.
        return behavior / _LATEST if (behavior / _LATEST).is_file() else saved[max(saved)]
    if step not in saved:
        remedy = f"Give --step one of {listing(saved, 20)}." if saved else "Leave --step out."
        raise RefusedError(f"the behavior {behavior.name} has no saved step {step}. {remedy}")
    return saved[step]


def trainers_export(path: Path, saved: Data) -> Path | None:
    """The trainer writes an .onnx beside each numbered file, and checkpoint.pt is a copy of one of those.

    The step that `saved` records says which. The files' dates cannot, as an upload or a clone resets them.
    """
    if path.name == _LATEST and (numbered := steps(path.parent)):
        path = numbered.get(_trained_steps(saved) or 0, numbered[max(numbered)])
    elif path.name == _LATEST:
        return None
    exported = path.with_suffix(".onnx")
    return exported if exported.is_file() else None
