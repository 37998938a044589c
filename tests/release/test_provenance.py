import hashlib
import json

import pytest
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement

import exporter
from tests.release.support import BUILDER, checkpoint, edit


def hashes(paths):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


@pytest.fixture
def statement(home, tmp_path):
    (home / "config.yaml").write_text("activation: tanh")
    source = checkpoint(home / "m.safetensors")
    exporter.export(source, tmp_path / "out/p.onnx", provenance=BUILDER, external_data=True, opset=15)
    return tmp_path / "out/p.intoto.json"


def test_in_totos_own_types_find_the_hashes_of_what_was_read_and_written(statement, home):
    parsed = json_format.Parse(statement.read_text(), statement_pb2.Statement())
    Statement.copy_from_pb(parsed).validate()
    assert parsed.predicate_type == "https://slsa.dev/provenance/v1"
    provenance = json_format.ParseDict(json.loads(statement.read_text())["predicate"], Provenance())
    definition = provenance.build_definition
    assert {x.name: x.digest["sha256"] for x in parsed.subject} == hashes(
        set(statement.parent.iterdir()) - {statement}
    )
    assert {x.name: x.digest["sha256"] for x in definition.resolved_dependencies} == hashes(home.iterdir())
    assert definition.external_parameters["options"]["opset"] == 15
    assert provenance.run_details.builder.id == BUILDER
    assert str(home.parent) not in statement.read_text()


def test_verify_holds_it_against_the_manifest(statement):
    manifest = statement.with_name("p.json")
    assert statement.name in exporter.verify(manifest)["files"]
    edit(statement, lambda data: data["predicate"]["runDetails"]["builder"].update(id="urn:other"))
    with pytest.raises(exporter.CheckError, match="not the provenance of this manifest"):
        exporter.verify(manifest)
    statement.unlink()
    with pytest.raises(exporter.CheckError, match=r"p\.intoto\.json is missing"):
        exporter.verify(manifest)


@pytest.mark.parametrize("name", ["m.onnx", "policy.onnx", "config.onnx"])
def test_it_is_never_taken_for_the_checkpoints_config(name, home, export):
    source = checkpoint(home / "m.safetensors")
    exporter.export(source, home / name, provenance=BUILDER, activation="tanh")
    assert export(source).manifest["source_config"] is None


def test_the_builder_must_be_a_uri_without_a_password(home, refused):
    source = checkpoint(home / "m.safetensors")
    refused(source, "takes a URI", provenance="our laptop")
    for rest in (
        "me:sesame@ci.example.com/",
        "sesame@ci.example.com/",
        "ci.example.com/?a=1&job_token=sesame",
        "ci.example.com/job?jwt=sesame",
        "ci.example.com/job#sesame",
    ):
        assert "sesame" not in str(refused(source, "token", provenance=f"https://{rest}"))
    for uri in ("git+ssh://git@example.com/a.git", "https://example.com/a.yml@refs/tags/v1"):
        assert (
            exporter.export(source, home / "m.onnx", provenance=uri).manifest["options"]["provenance"] == uri
        )


@pytest.mark.parametrize(
    "uri",
    ["file:///home/me/x", "git+FILE:/x", "C:/Users/me", "https://c/x;token=SECRET", "https://c/x%3FSECRET"],
)
def test_a_builder_that_may_be_private_is_refused(uri, home, refused):
    error = refused(checkpoint(home / "m.safetensors"), "would be published", provenance=uri)
    assert "SECRET" not in str(error)
