"""`verify` against the model itself, and against every file that was read."""

import shutil

import pytest

import exporter
from exporter.cli.main import main
from tests.release.support import checkpoint, edit, flip
from tests.support import case


def manifest_of(model):
    return model.path.with_suffix(".json")


def drop_data(data):
    data["files"] = [file for file in data["files"] if file["role"] != "data"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data["inputs"][0].update(shape=["batch", 99]), r"inputs: .*\[batch, 99\]"),
        (lambda data: data["inputs"][0].update(dtype="bool"), "inputs: .*bool"),
        (lambda data: data["outputs"].pop(), "outputs: "),
        (lambda data: data["state"][0].update(output="other"), "state: .*'other'"),
        (lambda data: data.update(opset=11), "opset: model.onnx has 17, but the manifest says 11"),
        (lambda data: data.update(ir_version=3), "IR version"),
        (lambda data: data["metadata"].update(robot="b"), "metadata 'robot'"),
        (drop_data, "data files: .* says none"),
        (lambda data: data.update(files=[]), "lacks the model"),
    ],
)
def test_the_manifest_is_held_against_the_model(change, words, export):
    manifest = manifest_of(export(case("rslrl-v3-lstm")[0], external_data=True, metadata={"robot": "a"}))
    edit(manifest, change)
    with pytest.raises(exporter.CheckError, match=words):
        exporter.verify(manifest)


@pytest.mark.parametrize("place", ["config.yaml", "../config.yaml", "params/agent.yaml"])
def test_a_config_that_the_export_found_is_found_again(place, home, export):
    source, config = checkpoint(home / "m.safetensors"), home / place
    config.parent.mkdir(exist_ok=True)
    config.write_text("activation: tanh")
    manifest = manifest_of(export(source))
    assert exporter.verify(manifest, checkpoint=source)["also_checked"] == [
        {"role": "config", "name": config.name}
    ]
    flip(config)
    with pytest.raises(exporter.CheckError, match=f"the config {config.name} has sha256"):
        exporter.verify(manifest, checkpoint=source)


def test_a_file_that_cannot_be_found_is_named_until_it_is_given(home, export, capsys):
    source = checkpoint(home / "m.safetensors")
    (home / "config.yaml").write_text("activation: tanh")
    line = ["verify", str(manifest_of(export(source))), "--checkpoint", str(source)]
    moved = (home / "config.yaml").rename(home / "archived.txt")
    assert main(line) == 0
    out = capsys.readouterr().out
    assert ("the config config.yaml was not checked" in out, "the source matches" in out) == (True, False)
    assert main([*line, "--source", str(moved)]) == 0
    assert "the source matches\nthe config config.yaml matches" in capsys.readouterr().out
    flip(moved)
    assert main([*line, "--source", str(moved)]) == 1
    assert main([*line, "--source", str(home / "none")]) == 2


def test_a_namesake_of_a_file_from_elsewhere_fails_until_the_file_is_given(home, tmp_path, export):
    source, config = checkpoint(home / "m.safetensors"), tmp_path / "elsewhere/config.yaml"
    config.parent.mkdir()
    config.write_text("activation: tanh")
    (home / "config.yaml").write_text("activation: relu")
    manifest = manifest_of(export(source, config=config))
    with pytest.raises(exporter.CheckError, match=r"config\.yaml has sha256.*--source"):
        exporter.verify(manifest, checkpoint=source)
    assert exporter.verify(manifest, checkpoint=source, sources=config)["not_checked"] == []
    with pytest.raises(exporter.CheckError, match=r"the config config\.yaml has sha256"):
        exporter.verify(manifest, sources=[home / "config.yaml"])


def test_a_spec_in_a_folder_beside_the_checkpoint_is_checked_too(home, export):
    source, spec = checkpoint(home / "m.safetensors"), home / "specs/wiring.yaml"
    exporter.inspect(source, write_spec=spec, activation="tanh")
    found = exporter.verify(manifest_of(export(source, spec=spec)), checkpoint=source)
    assert found["also_checked"] == [{"role": "spec", "name": "wiring.yaml"}]


def test_a_steps_folder_verifies_under_any_name(export, tmp_path):
    run = case("brax-ppo-run-folder")[0]
    manifest = manifest_of(export(run))
    archived = shutil.copytree(run / "000000163840", tmp_path / "archived")
    assert exporter.verify(manifest, checkpoint=archived)["source_checked"]
    (archived / "extra").touch()
    with pytest.raises(exporter.CheckError, match="extra file, extra"):
        exporter.verify(manifest, checkpoint=archived)
    with pytest.raises(exporter.CheckError):
        exporter.verify(manifest, checkpoint=run / "000000081920")


def test_a_step_that_holds_one_file_verifies_as_run_folder_or_file(home, export):
    file = checkpoint(home / "checkpoint-20/model.safetensors")
    manifest = manifest_of(export(home))
    for place in (home, file.parent, file):
        assert exporter.verify(manifest, checkpoint=place)["source_checked"]
