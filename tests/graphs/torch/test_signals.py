"""Long transforms, the inverse spectrogram, and quantisation-aware modules."""

import pytest
import torch
from torch import nn
from torch.ao import quantization

from tests.graphs.torch import routes
from tests.graphs.torch.cases import code
from tests.support import assert_close
from tests.torch_models import lively

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def test_a_second_of_sound_is_transformed_in_a_small_graph(home, export):
    case = code(lambda m, x: torch.fft.irfft(torch.fft.rfft(x) * m.gain.tanh()), (16_000,), gain=(8001,))
    assert routes.check(case, routes.exported, home, export).manifest["model_size_bytes"] < 1 << 20


def test_a_spectrogram_of_any_length(export):
    module = lively(
        code(lambda m, x: torch.stft(x, 16, 4, window=m.w, return_complex=True).abs(), w=(16,)).make()
    )
    model = export(module, input="obs=samples")
    for x in (torch.randn(2, 19), torch.randn(1, 64)):
        assert_close(model(x.numpy()), module(x))


def test_a_complex_result_is_refused_with_its_remedy(home, refused):
    case = code(lambda m, x: torch.fft.rfft(x * m.w), (6,), w=(6,))
    routes.exported(lively(case.make()), case, home / "m.pt2")
    refused(home / "m.pt2", "torch.view_as_real")


def test_a_write_through_the_real_part_is_not_lost(home, refused):
    def forward(m, x):
        z = torch.fft.rfft(x * m.w)
        z.real.zero_()
        return z.abs()

    case = code(forward, (6,), w=(6,))
    routes.traced(lively(case.make()), case, home / "m.pt")
    refused(home / "m.pt", "changed in place")


@pytest.mark.parametrize("row", [(64,), (3, 64)])
def test_quantised_weights_alone_leave_the_inputs_as_they_are(row, home, export):
    def forward(m, x):
        weight = torch.fake_quantize_per_tensor_affine(m.fc.weight, 0.01, 0, -128, 127)
        return nn.functional.linear(x, weight, m.fc.bias)

    model = routes.check(code(forward, row, fc=lambda: nn.Linear(64, 32)), routes.traced, home, export)
    assert model.operators.count("DequantizeLinear") == 1


def trained_for_quantisation():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3)]
    module = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    module.qconfig = quantization.get_default_qat_qconfig("x86")
    module = quantization.prepare_qat(module.train())
    module(torch.randn(64, 2, 4, 4))
    return module.eval()


@pytest.mark.parametrize("is_live", [False, True])
def test_a_quantisation_aware_module_keeps_its_integers(is_live, home, export, refused):
    module, x = trained_for_quantisation(), torch.randn(9, 2, 4, 4)

    def source():
        torch.jit.trace(module, x, check_trace=False).save(home / "m.pt")
        return module if is_live else home / "m.pt"

    refused(source(), "disable_observer", input="obs=2,4,4")
    module.apply(quantization.disable_observer)
    model = export(source(), input="obs=2,4,4")
    assert_close(model(x.numpy()), module(x))
    assert (model.operators.count("QuantizeLinear"), model.operators.count("DequantizeLinear")) == (4, 7)
