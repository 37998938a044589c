"""The process in awkward surroundings: signals, closed folders and streams, odd names."""

import os
import sys

import numpy as np
import pytest

import exporter
from exporter.cli.main import main
from tests.release.support import BUILDER, checkpoint, key_pair
from tests.support import CARTPOLE, command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals, modes and names are Linux's")

EXPORT = ["--checkpoint", "m.safetensors", "--output", "out/p.onnx", "--activation", "tanh"]
# Runs the command with its check replaced by `check`, which each test defines.
PATCHED = """
import signal, time
from exporter import making
from exporter.adapters import errors
real = making.check
{}
making.check = check
from exporter.__main__ import run
run()
"""
SWALLOWED = """
def check(*arguments):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        pass
    return real(*arguments)
"""
DISGUISED = """
def check(*arguments):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        pass
    raise errors.CheckError("onnxruntime rejects the model")
"""
SWALLOWED_BEFORE_ENDLESS_WORK = """
def check(*arguments):
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        pass
    while True:
        time.sleep(0.01)
"""
# The handler gets the frame of importlib that asks the finder, and that frame holds the import lock.
WHILE_THE_IMPORT_LOCK_IS_HELD = """
import sys
class Finder:
    def find_spec(*arguments):
        sys.meta_path.remove(Finder)
        try:
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, sys._getframe(1))
        except KeyboardInterrupt:
            print("raised inside importlib", flush=True)
            raise
def check(*arguments):
    sys.meta_path.insert(0, Finder)
    import colorsys
    return real(*arguments)
"""
# A native module imports others while it sets itself up.
DURING_A_NATIVE_IMPORT = """
import builtins, sys
check, real_import = real, builtins.__import__
def importing(*arguments, **keywords):
    caller = sys._getframe(1)
    is_native = caller.f_code.co_name == "_call_with_frames_removed"
    if is_native and "{library}" in str(caller.f_locals["args"]):
        builtins.__import__ = real_import
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            print("raised inside the import", flush=True)
            raise
    return real_import(*arguments, **keywords)
builtins.__import__ = importing
"""


@pytest.fixture(autouse=True)
def source(home, monkeypatch):
    monkeypatch.chdir(home)
    return checkpoint(home / "m.safetensors")


@pytest.mark.parametrize(
    "patch",
    [
        SWALLOWED,
        DISGUISED,
        SWALLOWED_BEFORE_ENDLESS_WORK,
        DURING_A_NATIVE_IMPORT.format(library="_tensorstore"),
        WHILE_THE_IMPORT_LOCK_IS_HELD,
    ],
    ids=["swallowed", "disguised", "endless", "import", "import lock"],
)
def test_a_signal_is_an_interruption_whatever_a_library_makes_of_it(patch, home):
    done = command(*EXPORT, "--checkpoint", CARTPOLE, python=[sys.executable, "-c", PATCHED.format(patch)])
    assert (done.returncode, done.stdout, done.stderr.partition(";")[0]) == (130, "", "interrupted")
    assert not (home / "out").exists()


def test_a_caller_of_the_api_gets_its_interrupt_out_of_onnxruntimes_import():
    code = f"""
import signal, exporter
signal.signal(signal.SIGTERM, signal.default_int_handler)
real = None
{DURING_A_NATIVE_IMPORT.format(library="onnxruntime_pybind11_state")}
try:
    exporter.export("m.safetensors", "p.onnx")
except KeyboardInterrupt:
    print("caught")
"""
    assert command("-c", code, python=[sys.executable]).stdout == "caught\n"


@pytest.mark.parametrize(
    ("redirect", "status", "words"),
    [(">&-", 0, ""), ("2>&-", 0, ""), ("2>/dev/full", 0, ""), (">/dev/full", 2, "No space left")],
)
def test_a_closed_or_full_stream_costs_no_export(redirect, status, words):
    shell = ["bash", "-c", f'exec "$@" {redirect}', "-", sys.executable, "-m", "exporter"]
    done = command(*EXPORT[:4], python=shell)
    assert (done.returncode, words in done.stderr, "warning" in done.stdout) == (status, True, False)
    assert exporter.verify("out/p.json")


def test_a_pipe_that_nobody_reads_ends_it_quietly():
    code = "import os; reader, writer = os.pipe(); os.dup2(writer, 1); os.close(reader)\n"
    done = command(*EXPORT, python=[sys.executable, "-c", f"{code}from exporter.__main__ import run; run()"])
    assert (done.returncode, "error" in done.stderr.lower()) == (141, False)


def test_a_closed_folder_is_a_refusal_in_every_function(home):
    code = """if True:
        import exporter
        for call in (
            lambda: exporter.export("shut/m.pt", "p.onnx"),
            lambda: exporter.export("m.safetensors", "shut/out"),
            lambda: exporter.export("m.safetensors", "shut/p.onnx"),
            lambda: exporter.export("m.safetensors", "p.onnx", config="shut/c.yaml"),
            lambda: exporter.export("m.safetensors", "p.onnx", sign="shut/key.pem"),
            lambda: exporter.inspect("shut/m.pt"),
            lambda: exporter.inspect("m.safetensors", write_spec="shut/s.yaml"),
            lambda: exporter.verify("shut/p.json"),
            lambda: exporter.verify("out/p.json", checkpoint="shut/m.pt"),
            lambda: exporter.verify("out/closed.json"),
            lambda: exporter.compare("shut/a.onnx", "shut/b.onnx"),
            lambda: exporter.export_many(["m.safetensors"], "shut/out"),
        ):
            try:
                print(call())
            except exporter.RefusedError as error:
                print(error)
        results = exporter.export_many(["shut/x.pt", "m.safetensors"], "many")
        print(results["x"])
        assert isinstance(results["m"], exporter.Export)
    """
    exporter.export("m.safetensors", "out/p.onnx")
    (home / "out/closed.json").touch(0)
    (home / "shut").mkdir(0)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    lines = command("-c", code, python=[*as_user, sys.executable]).stdout.splitlines()
    (home / "shut").chmod(0o700)
    assert len(lines) == 13
    assert [line for line in lines if "permission denied" not in line.lower()] == []


@pytest.mark.parametrize(
    "name", ["a b", "é\u2028", "a\nb", "a\\b", "-a", "a.b", "a..b", "[a]*", "\x1b[31m", "a:b"]
)
def test_odd_names_export_and_verify(name, source, home, capsys):
    private, public = key_pair(home.parent)
    source = source.rename(home / f"{name}.safetensors")
    model = home / name / f"{name}.onnx"
    flags = ["--sign", private, "--provenance", BUILDER, "--checksums", "--test-vectors", "--external-data"]
    for line in (
        ["--checkpoint", source, "--output", model, *flags],
        ["--checkpoint", source, "--output", model, *flags],
        ["verify", model.with_suffix(".json"), "--checkpoint", source, "--key", public, "--run"],
        ["compare", model, model],
    ):
        assert main(list(map(str, line))) == 0, capsys.readouterr().err
    assert (model.parent / "SHA256SUMS").read_bytes().count(b"\n") == 6
    assert all(line.isprintable() for line in "".join(capsys.readouterr()).split("\n"))


def test_a_name_that_is_not_utf8_can_be_read_but_not_written(source, home):
    source = source.rename(home / os.fsdecode(b"caf\xe9.safetensors"))
    result = exporter.export(source, "p.onnx", sign=key_pair(home.parent)[0], provenance=BUILDER)
    assert exporter.verify(result.manifest_path, checkpoint=source)["source_checked"]
    odd = source.with_suffix(".onnx")
    with pytest.raises(exporter.RefusedError, match="not valid UTF-8"):
        exporter.export(source, odd)
    result.model_path.rename(odd)
    with pytest.raises(exporter.RefusedError, match="not valid UTF-8"):
        exporter.compare(odd, odd)


@pytest.mark.parametrize("flag", ["--checkpoint", "--output", "--config"])
def test_a_name_that_is_too_long_is_refused(flag, capsys):
    assert main([*EXPORT, flag, "x" * 300 + ".onnx"]) == 2
    assert "too long" in capsys.readouterr().err


FORGERY = "\x1b[31m\nerror: forged"


def assert_is_text(output):
    assert "forged" in output
    assert "\x1b" not in output
    assert "\nerror: forged" not in output


@pytest.mark.parametrize("line", [[*EXPORT, "--guess"], ["inspect", "m.safetensors"]])
def test_a_layers_name_stays_text(line, source, capsys):
    checkpoint(source, **{f"critic{FORGERY}.weight": np.ones((1, 4), np.float32)})
    assert main(line) == 0
    assert_is_text("".join(capsys.readouterr()))
    exporter.export(source, "p.onnx", guess=True, quiet=False)
    assert_is_text(capsys.readouterr().out)


def test_names_stay_text_in_errors_and_warnings(source, home, capsys):
    odd = source.rename(home / f"m{FORGERY}.safetensors")
    with pytest.warns(exporter.ExportWarning) as caught:
        exporter.export(odd, "p.onnx")
    assert_is_text(str(caught[0].message))
    with pytest.raises(exporter.RefusedError) as error:
        exporter.export(odd, "p.onnx", strict=True)
    assert_is_text(str(error.value))
    odd.write_bytes(b"")
    for line in (
        ["--checkpoint", str(odd), "--output", "p.onnx"],
        ["verify", "p.json", "--checkpoint", str(odd)],
        ["batch", str(odd), "--output-dir", "out", "--jobs", "1"],
    ):
        assert main(line) != 0
        assert_is_text(capsys.readouterr().err)
