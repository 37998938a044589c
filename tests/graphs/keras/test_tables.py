"""Every entry of the reader's tables, against Keras, and the page that lists them."""

import re
from functools import cache

import h5py
import pytest

import exporter
from exporter.adapters.formats.weights.keras_config import MODELS
from exporter.adapters.graphs.keras import activations, layers, operations, recurrent, tensorflow
from exporter.adapters.graphs.keras.call import Call
from tests.graphs.keras.examples import LAYERS, OPERATIONS, example
from tests.graphs.reaching import Settings
from tests.keras_models import saved
from tests.support import CASES, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")
EXAMPLES = LAYERS | OPERATIONS
REFUSED = {
    "conv_transpose(groups)",
    "depthwise_conv(groups)",
    "layer_normalization(rms_scaling)",
    "resizing(fill_mode)",
}
SET_ELSEWHERE = {"rnn(stateful)", "_functional(mask)", "_sequential(mask)"}
# Only files of Keras 1 and 2 have these, and the stored ones do not. `<lambda>` is tf.nn's softmax or gelu.
OF_OLDER_KERAS = {
    "_dense_cell(inner_activation)", "attention(causal)", "_gather(batch_dims)", "_l2_normalize(epsilon)",
    "_matmul(transpose_a)", "_norm(keepdims)", "_norm(ord)", "<lambda>(axis)", "<lambda>(approximate)",
}  # fmt: skip


@cache
def built(name):
    return example(*EXAMPLES[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_file_gives_kerass_answers(name, check):
    check(*built(name))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "augmentations"])
def test_an_h5_file_gives_kerass_answers(name, check):
    """Keras cannot write some of the augmentations to one."""
    check(*built(name), "model.h5")


@pytest.mark.parametrize("name", ["attention", "encodings", "low-rank updates", "pairs", "time distributed"])
def test_a_live_model_is_reproduced(name, export):
    assert export(built(name)[0]).manifest["evidence"] == "model"


def test_the_examples_reach_every_entry():
    """Keras 2's own layers and functions are reached by its stored cases."""
    configs = [built(name)[0].to_json() for name in EXAMPLES]
    for path in CASES.glob("keras-2-*/model.h5"):
        with h5py.File(path) as file:
            configs.append(file.attrs.get("model_config", ""))
    text = " ".join(map(str, configs))
    classes = set(re.findall(r'"class_name": "(\w+)"', text))
    called = set(re.findall(r'"module": "keras.src.ops.\w+", "class_name": "(\w+)"', text))
    functions = {tensorflow.function_name(x) for x in re.findall(r'"function": "([\w.]+)"', text)}
    assert {*layers.LAYERS, *recurrent.CELLS} - classes == set()
    # Keras has a second class for some operations, which its functions no longer record.
    readers = {operations.OPERATIONS[name] for name in called}
    readers |= {tensorflow.FUNCTIONS.get(name) for name in functions}
    assert {name for name, reader in operations.OPERATIONS.items() if reader not in readers} == set()
    assert set(tensorflow.FUNCTIONS) - functions == set()


def test_the_examples_reach_every_setting(home, monkeypatch):
    settings, apply = Settings(), Call.apply
    monkeypatch.setattr(
        Call, "apply", lambda call, function, *given: apply(call, settings.noting(function), *given)
    )
    for name in EXAMPLES:
        exporter.inspect(saved(built(name)[0], home, "model.keras"))
    for path in CASES.glob("keras-[12]-*/model.h5"):
        exporter.inspect(path)
    assert set(settings.left_at_default()) <= REFUSED | SET_ELSEWHERE | OF_OLDER_KERAS


def test_the_docs_list_the_tables():
    section = (ROOT / "docs" / "keras.md").read_text()
    table = [line.split("|")[1:3] for line in section.partition("\n## ")[0].splitlines() if line[:1] == "|"]
    rows = {title.strip(): set(re.findall(r"`([^`]+)`", names)) for title, names in table}
    assert rows.pop("Activations by name") == {*activations.PLAIN, *activations.COMPOSED}
    assert rows.pop("Operations of keras.ops") == set(operations.OPERATIONS)
    assert rows.pop("TensorFlow functions, in Keras 2") == set(tensorflow.FUNCTIONS)
    assert set().union(*rows.values()) == {*layers.LAYERS, *recurrent.CELLS, "StackedRNNCells", *MODELS}
