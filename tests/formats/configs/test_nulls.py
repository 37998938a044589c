"""A null, an empty item and an absent key are three different things."""

import pytest

from exporter.adapters.decisions import Basis
from exporter.adapters.formats.configs.config import Config
from exporter.adapters.formats.containers.checkpoint import dig, stated
from tests.release.support import checkpoint

TREE = {
    "net": {"Activation": None, "activations": ["elu", "", None], "block": {"a": 1}, "link": "${net.gone}"}
}
CONFIG = Config("agent.yaml", Basis.CONFIG, TREE)


def test_a_stored_null_is_not_the_default():
    assert stated(TREE, "net", "Activation", default="tanh") is None
    assert stated(TREE, "net", "absent", default="tanh") == "tanh"
    assert dig(TREE, "net", "Activation", default="tanh") == "tanh"


def test_a_config_tells_null_from_absent():
    assert CONFIG.has("net.activation")
    assert not CONFIG.has("net.absent")
    assert CONFIG.stated("net.activation", "tanh") is None
    assert CONFIG.get("net.activation", "tanh") == "tanh"
    assert [CONFIG.stated(f"net.{key}", "tanh") for key in ("absent", "block", "link")] == ["tanh"] * 3


def test_empty_items_keep_their_places():
    assert CONFIG.get("net.activations") == ["elu", None, None]
    kinds = [CONFIG.activation("activation", "torch", (i, 3), False)[0].value.kind for i in range(3)]
    assert kinds == ["elu", "identity", "identity"]


@pytest.mark.parametrize("text", ["activation:", "activation: ''", "policy: {activation_fn: null}"])
@pytest.mark.parametrize("is_given", [False, True])
def test_an_empty_activation_is_not_relu(text, is_given, home, export, refused):
    source, config = checkpoint(home / "m.safetensors"), home / "config.yaml"
    config.write_text(text)
    options = {"config": config} if is_given else {}
    refused(source, "is empty", "--activation", **options)
    assert "tanh" in export(source, activation="tanh", **options).manifest["network"]


@pytest.mark.parametrize(("name", "text"), [("c.toml", ""), ("c.toml", "# soon"), ("c.json", "{}")])
def test_an_empty_config_is_refused(name, text, home, refused):
    (home / name).write_text(text)
    refused(checkpoint(home / "m.safetensors"), "holds no settings", config=home / name)
