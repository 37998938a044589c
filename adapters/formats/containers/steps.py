"""Finding the saved steps of a training run."""

import filecmp
import json
import re
from pathlib import Path

from msgspec import Struct

from ...errors import RefusedError, listing
from ...files.folders import entries
from .blob import Blob

_UNFINISHED = r"\.orbax-checkpoint-tmp|\.partial_save"
_STEP = r"(?:.*?[_-]|.*step=)??(\d{1,18})(?:_steps)?(?:\.[A-Za-z][\w.-]*)?"
_NO_STEP = r"(?i)vecnormalize|replay_buffer|tfevents|\d-of-\d"
_SIDE_FILES = (
    *(".json", ".yaml", ".yml", ".toml", ".txt", ".log", ".csv", ".onnx", ".png", ".mp4", ".tmp"),
    *(".gif", ".sig", ".dvc", ".index", ".meta", ".distcp", ".part", ".partial", ".crdownload"),
    *(".filepart", ".download", ".bak"),
)
# A date, with its time of day, counts as one number: its day may fall while it grows.
_NUMBER = r"20\d\d([-_]?\d\d){2}([-_T ]\d\d([-_:]?\d\d){1,2})?(?!\d)|\d{1,18}"

# rl_games puts the reward after the epoch, as in last_Ant_ep_100_rew_99.5.pth.
_REWARD = r"(_(?:ep|frame)_\d+)_rew_.*\.pth$"
_NEWEST = r"(?i)(?<![a-z])(final|last|latest|best)(?![a-z])"
# skrl and Sample Factory keep their best policy beside the steps of every run. It is not the run's end.
_TRAINERS_BEST = r"best_agent\.pt|best_\d+_\d+_\w+_[-\d.]+\.pth"
_TORCH_SUFFIXES = {".pt", ".pth", ".ckpt"}
# A file with one of these is taken for a model under any name. A .pkl or an .npz is as often data.
_MODEL_SUFFIXES = {*_TORCH_SUFFIXES, ".zip", ".safetensors", ".keras", ".msgpack", ".eqx"}
_NO_MODEL = (
    r"(?i)optim|schedul|scaler|replay|buffer|normali[sz]|statistic|trajector|rollout|dataset|(?<![a-z])"
    r"(opt|adamw?|rng|rms|stats?|norm|mean|std|memory|args|config|metrics|samples|demos?|data|obs)(?![a-z])"
)
# Where rl_games, skrl and Sample Factory keep the checkpoints of a run.
_INNER_FOLDER = r"nn|checkpoints|checkpoint_p\d+"


class Step(Struct, frozen=True):
    """A finished checkpoint of a run, with the last number in its name."""

    number: int
    path: Path


class Run(Struct, frozen=True):
    """A folder's finished steps in ascending order, and the same by number. `series` has one of each."""

    folder: Path
    steps: list[Step]
    by_number: dict[int, list[Step]]
    series: list[Step]


def is_orbax_tree(folder: Path) -> bool:
    if (folder / "_METADATA").is_file():
        return True
    # TensorFlow writes a text file of the same name; Orbax's begins with a msgpack map.
    aggregate = folder / "checkpoint"
    return aggregate.is_file() and Blob.of(aggregate.name, aggregate).head(1) >= b"\x80"


def inner_folder(run: Path) -> Path | None:
    """The one folder in which a trainer keeps this run's checkpoints, if there is one."""
    found = [path for path in entries(run) if re.fullmatch(_INNER_FOLDER, path.name) and path.is_dir()]
    return found[0] if len(found) == 1 else None


def _without_reward(path: Path) -> str:
    return re.sub(_REWARD, r"\1.pth", path.name)


def step_of(path: Path) -> int | None:
    """The number in a name such as 100, step_000040, checkpoint_9 or model_500.pt."""
    match = re.fullmatch(_STEP, re.split(_UNFINISHED, _without_reward(path))[0])
    is_hidden = path.name.startswith(".")  # as rsync's and iCloud's stand-ins are
    return int(match[1]) if match and path.suffix not in _SIDE_FILES and not is_hidden else None


def is_unfinished(path: Path) -> bool:
    """Whether Orbax never committed this save. Such a folder can read without any error."""
    if re.search(_UNFINISHED, f"{path.parent.name}/{path.name}"):
        return True
    record = path / "_CHECKPOINT_METADATA"
    if not record.is_file():
        return False
    return json.loads(Blob.of(record.name, record).small_bytes()).get("commit_timestamp_nsecs", 0) is None


def find_steps(folder: Path) -> list[Step]:
    """The finished steps of a run, in ascending order. Empty if the folder is no run."""
    numbered = [
        Step(number, path)
        for path in entries(folder)
        if (number := step_of(path)) is not None and not re.search(_NO_STEP, path.name)
    ]
    finished = [step for step in numbered if not is_unfinished(step.path)]
    if numbered and not finished:
        raise RefusedError(
            f"{folder.name} has no finished step: the save of {_names(numbered)} "
            "was interrupted or is still running. Wait for it, or use an earlier checkpoint."
        )
    # rl_games saves its last epoch twice, with the reward written in two ways.
    distinct = {_without_reward(step.path): step for step in finished}
    return sorted(distinct.values(), key=lambda step: step.number)


def run_of(folder: Path, steps: list[Step]) -> Run:
    """Each pattern of names is a series, as actor_100.pt and critic_100.pt are two."""
    by_number: dict[int, list[Step]] = {}
    for step in steps:
        by_number.setdefault(step.number, []).append(step)
    series = {re.sub(r"\d+", "", _without_reward(step.path)): step for step in steps}
    return Run(folder, steps, by_number, list(series.values()))


def choose(run: Run, number: int | None) -> Step:
    """The step of that number, or else the latest. Names that leave any doubt are refused."""
    name = run.folder.name
    remedy = "Point --checkpoint at one of them, or export them all with `ckpt2onnx batch`."
    if len(run.series) > 1:
        raise RefusedError(
            f"{name} holds several series of checkpoints, such as {_names(run.series)}. {remedy}"
        )
    wanted = run.steps[-1].number if number is None else number
    if not (found := run.by_number.get(wanted)):
        known = listing(run.by_number, 20)
        raise RefusedError(f"{name} has no finished step {number}. Give --step one of {known}.")
    if len(found) > 1:
        raise RefusedError(f"in {name}, {_names(found)} share the step {wanted}. {remedy}")
    if number is None and (rivals := [step for step in run.steps if _may_be_later(step, found[0])]):
        raise RefusedError(
            f"the names in {name} hold several numbers, which disagree on whether "
            f"'{found[0].path.name}' or '{rivals[-1].path.name}' is the later. {remedy}"
        )
    if number is None and (others := unnumbered(run.folder, found[0].path)):
        names = listing((path.relative_to(run.folder).as_posix() for path in others), 3)
        raise RefusedError(
            f"the latest step in {name} is '{found[0].path.name}', but "
            f"{names} may be later. Point --checkpoint at the one that "
            f"you mean, give --step {wanted}, or export them all with `ckpt2onnx batch`."
        )
    return found[0]


def unnumbered(run: Path, latest: Path) -> list[Path]:
    """The checkpoints of a run that have no step and may be later than `latest`, as model_final.pt may."""
    beside = [
        path
        for folder in dict.fromkeys([latest.parent, run])
        for path in entries(folder)
        if step_of(path) is None
    ]
    found = [path for path in beside if _may_be_final(path, latest)]
    if not latest.is_dir():
        folders = [path for path in beside if is_final_folder(path) and path != latest.parent]
        inside = [path for folder in folders for path in entries(folder)]
        found += [path for path in inside if path.is_file() and _may_be_final(path, latest)]
    return [path for path in found if not _is_copy(path, latest)]


def is_final_folder(path: Path) -> bool:
    """Whether it is a folder such as final/ or best_model/."""
    return re.search(_NEWEST, path.name) is not None and path.is_dir()


def _may_be_final(path: Path, latest: Path) -> bool:
    if path.is_dir() != latest.is_dir():  # transformers saves the final model beside the steps' folders
        return path.suffix == ".safetensors" and (latest / path.name).exists()
    if _is_trainers_own(path, latest) or re.search(_NO_STEP, path.name):
        return False
    start = re.split(r"\d", latest.name)[0]
    is_in_series = re.match(rf"{re.escape(start)}\d", path.name) is not None  # model_1M.pt
    is_bare = path.is_file() and path.stem == start.rstrip("_-")  # model.pt
    if not (is_in_series or is_bare) and re.search(_NO_MODEL, path.name):
        return False
    is_named = is_in_series or is_bare or re.search(_NEWEST, path.name) is not None
    if path.suffix in ("", ".zip") and path.is_file() and path.stat().st_size and _is_sb3_zip(latest):
        return _is_sb3_zip(path) or (is_named and path.suffix == ".zip")
    if path.suffix == latest.suffix or {path.suffix, latest.suffix} <= _TORCH_SUFFIXES:
        return is_named or path.suffix in _MODEL_SUFFIXES
    if is_named and path.suffix in _MODEL_SUFFIXES:
        return True
    # A file called only `latest` or `last_checkpoint` may be a text that names a step.
    return is_named and not path.suffix and path.is_file() and not _is_text(path)


def _is_trainers_own(path: Path, latest: Path) -> bool:
    """Whether a trainer keeps this file beside the steps of every run."""
    is_rl_games = re.match(rf"last_{re.escape(path.stem)}_(ep|frame)_", latest.name) is not None
    is_mlagents = path.name == "checkpoint.pt" and latest.name.startswith(f"{latest.parent.name}-")
    return is_rl_games or is_mlagents or re.fullmatch(_TRAINERS_BEST, path.name) is not None


def _is_sb3_zip(path: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return "policy.pth" in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return False


def _is_text(path: Path) -> bool:
    head = Blob.of(path.name, path).head(64)
    return head.isascii() and b"\0" not in head


def _is_copy(path: Path, latest: Path) -> bool:
    if path.resolve() == latest.resolve():
        return True
    # An object in storage that was not fetched is an empty file.
    return path.is_file() and path.stat().st_size > 0 and filecmp.cmp(path, latest, shallow=False)


def _may_be_later(step: Step, other: Step) -> bool:
    return any(a > b for a, b in zip(_numbers(step), _numbers(other), strict=False))


def _numbers(step: Step) -> list[int]:
    return [int(re.sub(r"\D", "", match[0])) for match in re.finditer(_NUMBER, _without_reward(step.path))]


def _names(steps: list[Step]) -> str:
    return listing(step.path.name for step in steps)
