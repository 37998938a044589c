"""A batch that is told to stop, or killed. Signals go only to the process group that each test starts."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import exporter
from exporter.commands import batch_index

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the signals are Linux's")

# Runs the command. Its workers import this file again, and hang in the check of `slow`, with files staged.
STALLING = """
import pathlib, signal, sys, time
from exporter import making
check = making.check
def stalling(model, *rest):
    if "slow" in model.path.parent.parent.name:
        if "deaf" in sys.argv[0]:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path("stalled").touch()
        time.sleep(600)
    return check(model, *rest)
making.check = stalling
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner may ignore it
    from exporter.__main__ import run
    from exporter.commands import workers
    workers._GRACE_SECONDS = 1
    run()
"""


@pytest.fixture
def stalled(home):
    """Gives a function that starts a batch over an earlier one, and returns once it hangs half way."""
    started = []

    def start(script="stalling.py"):
        for name in ("quick", "slow"):
            np.savez(home / f"{name}.npz", **{"fc/kernel": np.eye(3)})
        exporter.export_many([home / "quick.npz", home / "slow.npz"], home / "out", opset=13)
        (home / script).write_text(STALLING)
        flags = ["batch", "quick.npz", "slow.npz", "--output-dir", "out", "--jobs", "1"]
        process = subprocess.Popen(
            [sys.executable, script, *flags], cwd=home, stderr=subprocess.PIPE, text=True, process_group=0
        )
        started.append(process)
        while process.poll() is None and not (home / "stalled").exists():
            time.sleep(0.01)
        assert list(home.glob("out/slow/.ckpt2onnx-*"))
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def ending(process):
    """The workers hold stderr too, so this returns only when all of them have ended."""
    lines = process.communicate(timeout=120)[1].splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("warning")), process.returncode


def assert_tidy(out):
    assert sorted(path.name for path in out.rglob("*")) == [
        "index.json.earlier",
        *["model.json"] * 2,
        *["model.onnx"] * 2,
        "quick",
        "slow",
    ]
    for name, opset in (("quick", 17), ("slow", 13)):
        assert exporter.verify(out / name / "model.json")
        assert json.loads((out / name / "model.json").read_text())["opset"] == opset


@pytest.mark.parametrize(
    ("send", "signals"),
    [
        (os.killpg, [signal.SIGINT]),
        (os.killpg, [signal.SIGINT] * 5),
        (os.killpg, [signal.SIGTERM]),
        (os.kill, [signal.SIGTERM]),
    ],
)
def test_a_signal_ends_the_batch_and_its_workers(send, signals, stalled, home):
    process = stalled()
    for number in signals:
        send(process.pid, number)
        time.sleep(0.002)
    assert ending(process) == ("interrupted; nothing was left half written\n", 130)
    assert_tidy(home / "out")


def test_a_worker_that_will_not_stop_is_killed_and_cleaned_up_after(stalled, home):
    process = stalled("deaf.py")
    process.terminate()
    assert ending(process)[1] == 130
    assert_tidy(home / "out")


def test_workers_clean_up_and_die_with_a_killed_batch(stalled, home):
    process = stalled()
    process.kill()
    assert ending(process) == ("", -signal.SIGKILL)
    with batch_index.taking_turns(home / "out", lambda: pytest.fail("the lock outlived its batch")):
        pass
    assert_tidy(home / "out")
