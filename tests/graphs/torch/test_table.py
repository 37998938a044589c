"""One table of models, through every route, against torch. It must reach every entry of the aten table."""

import re
from functools import cache

import pytest

import exporter
from exporter.adapters.graphs.torch import modules
from exporter.adapters.graphs.torch.aten import TABLE
from exporter.adapters.graphs.torch.aten.creation import SAMPLERS
from tests.graphs.reaching import Settings
from tests.graphs.torch import routes
from tests.graphs.torch.forward_cases import FORWARDS
from tests.graphs.torch.layer_cases import LAYERS, ONLY_SCRIPTED
from tests.graphs.torch.operator_cases import OPERATORS
from tests.support import ROOT, Model
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")

CASES = LAYERS | FORWARDS | OPERATORS
SETTINGS = Settings()
FOR_LAYERS = [routes.pickled, routes.scripted]
FOR_ALL = [
    routes.traced,
    routes.traced_on_one_row,
    routes.exported,
    routes.exported_at_three,
    routes.exported_at_one,
    routes.decomposed,
    routes.live,
]
NOT_RUN = {
    ("subclasses", routes.scripted),  # torch cannot script SyncBatchNorm
    ("embedding", routes.scripted),  # scripting itself drops max_norm
}
# torch cannot export these with a dynamic batch.
FIXED_BATCH = ("products at a fixed batch", "running totals", "matrices", "fake quantisation")
NOT_RUN |= {(name, route) for name in FIXED_BATCH for route in (routes.exported, routes.decomposed)}
# The least opset of the cases that ONNX's oldest lacks an operator for.
OPSETS = {
    "unfold and fold": 16,
    "more arrangements": 16,
    "scatters": 18,
    "inverse spectrograms": 16,
    "grids": 16,
    "fake quantisation": 13,
}
# Settings that are refused, and the mask of a packed sequence.
SET_ELSEWHERE = {
    "istft(return_complex)",
    "rrelu(training)",
    "scaled_dot_product_attention(dropout_p)",
    "stacked(mask)",
}
RUNS = [
    (name, route)
    for name, case in CASES.items()
    for route in (FOR_LAYERS + FOR_ALL if case.is_layer else FOR_ALL)
    if (name, route) not in NOT_RUN
]
RUNS += [(name, routes.scripted) for name in ONLY_SCRIPTED]


@pytest.fixture(scope="module")
def reached(tmp_path_factory):
    """Checks a case on a route, once, and gives the entries of the two tables that this called."""

    def noting(names, name, function):
        noted = SETTINGS.noting(function) if name in TABLE else function
        return lambda *arguments, **settings: names.add(name) or noted(*arguments, **settings)

    @cache
    def run(name, route):
        folder, names = tmp_path_factory.mktemp("table"), set()
        with pytest.MonkeyPatch.context() as patch:
            for table in (TABLE, modules.FORWARDS):
                for key, function in table.items():
                    patch.setitem(table, key, noting(names, key, function))
            case = (CASES | ONLY_SCRIPTED)[name]
            routes.check(
                case, route, folder, lambda x, **o: Model(exporter.export(x, folder / "m.onnx", **o))
            )
        return names

    return run


@pytest.mark.parametrize(("name", "route"), RUNS, ids=lambda x: getattr(x, "__name__", x))
def test_it_matches_torch(name, route, reached):
    assert reached(name, route)


def test_every_entry_and_setting_is_reached(reached):
    """Samplers are in test_pt2.py, and the recurrent modules of a pickle in test_modules.py."""
    called = set().union(*(reached(*run) for run in RUNS))
    elsewhere = {*SAMPLERS, "LSTM", "LSTMCell", "GRU", "GRUCell"}
    elsewhere |= {"embedding_bag", "max_unpool2d", "max_unpool3d"}  # test_unpooling_and_bags.py
    elsewhere |= {"_pack_padded_sequence", "fused_moving_avg_obs_fake_quant"}  # and in files of their own
    unreached = sorted({*TABLE, *modules.FORWARDS} - called - elsewhere)
    assert not unreached, f"no case calls {', '.join(unreached)}"
    assert set(SETTINGS.left_at_default()) <= SET_ELSEWHERE


@pytest.mark.parametrize("name", CASES)
def test_a_spec_from_one_checkpoint_is_right_for_another_at_any_opset(name, home, export):
    case, opset = CASES[name], max(11 + list(CASES).index(name) % 13, OPSETS.get(name, 0))
    first, second = lively(case.make()), lively(case.make(), seed=1)
    routes.traced(first, case, home / "first.pt")
    routes.traced(second, case, home / "second.pt")
    exporter.inspect(home / "first.pt", write_spec=home / "spec.yaml")
    model = export(home / "second.pt", spec=home / "spec.yaml", opset=opset)
    routes.assert_matches(model, second, case)
    assert model.sha256 == export(home / "second.pt", opset=opset).sha256


@pytest.mark.parametrize("is_oldest", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_the_oldest_and_the_newest_opset(name, is_oldest, home, export):
    opset = OPSETS.get(name, 11) if is_oldest else 23
    model = routes.check(CASES[name], routes.traced, home, export, opset=opset)
    assert model.manifest["opset"] == opset


@pytest.mark.parametrize("name", OPSETS)
def test_an_opset_that_is_too_old_is_refused_and_the_default_is_raised(name, home, export, refused):
    routes.traced(lively(CASES[name].make()), CASES[name], home / "m.pt")
    refused(home / "m.pt", f"--opset {OPSETS[name]} or newer", opset=OPSETS[name] - 1)
    assert export(home / "m.pt").manifest["opset"] == max(OPSETS[name], 17)


def test_the_manual_lists_just_what_is_read():
    page = (ROOT / "docs/operations.md").read_text(encoding="utf-8")
    section = page.partition("## torch\n")[2].partition("\n## ")[0]
    listed = {
        name for row in re.findall(r"^\|.*", section, re.MULTILINE) for name in re.findall(r"`(\w+)`", row)
    }
    public = {name for name in TABLE if not name.startswith("_")} - set(SAMPLERS)
    assert listed == public
