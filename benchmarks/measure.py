"""Times whole processes and records their peak memory."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / ".bench"
OUT = WORK / "out"


@dataclass(frozen=True)
class Result:
    seconds: list[float]
    peak_mib: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        if len(self.seconds) == 1:
            return f"{self.median:.2f} s"
        return f"{self.median:.2f} s ({min(self.seconds):.2f} to {max(self.seconds):.2f})"


def once(command: list, folder: Path = WORK) -> tuple[float, float]:
    """Wall seconds, and the largest resident size of the process or any child, in MiB."""
    # A limit on threads in the caller's shell would hold the peers back.
    settings = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")} | {
        "ORT_DISABLE_TELEMETRY": "1",
        "JAX_PLATFORMS": "cpu",
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=folder, env=settings)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            raise RuntimeError(f"{command} ended with status {status}:\n{log.read().decode()[-3000:]}")
    return seconds, usage.ru_maxrss / 1024


def in_turn(commands: dict[str, list], rounds: int, warm_up: bool = True) -> dict[str, Result]:
    """Each command once a round, so that a slow spell of the machine hits them all alike."""
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(rounds + warm_up):
        for name, command in commands.items():
            shutil.rmtree(OUT, ignore_errors=True)
            OUT.mkdir()
            os.sync()  # or one command's unwritten data would slow the next one's fsync
            runs[name].append(once(command))
    return {
        name: Result([seconds for seconds, _ in measured[warm_up:]], max(peak for _, peak in measured))
        for name, measured in runs.items()
    }


def output(*command) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def latency(
    python: Path,
    paths: dict[str, Path],
    sizes: tuple[str, ...],
    rounds: int = 21,
    inputs: Path | None = None,
) -> dict:
    """For each named graph, the quartiles of its microseconds at each size."""
    arguments = [rounds, ",".join(sizes), inputs or "", *paths.values()]
    return dict(
        zip(paths, json.loads(output(python, ROOT / "benchmarks/latency.py", *arguments)), strict=True)
    )
