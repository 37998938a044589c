"""Layers at random settings and opsets, against torch."""

import pytest
from hypothesis import assume, given, strategies as st
from torch import nn
from torch.nn import functional

from tests.graphs.torch import routes
from tests.graphs.torch.cases import code, layer, padding_mask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")

OPSETS = st.integers(11, 23)
ROUTES = st.sampled_from([routes.traced, routes.traced_on_one_row, routes.exported_at_three])


def pair(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def check(case, route, opset, home, export):
    try:
        result = case.make()(*routes.inputs(case, 2))
    except (RuntimeError, ValueError):
        result = None
    assume(result is not None and result.isfinite().all())  # torch rejects some combinations
    assert routes.check(case, route, home, export, opset=opset).manifest["opset"] == opset


@given(pair(1, 4), pair(1, 3), pair(0, 2), pair(0, 1), st.integers(1, 2), pair(1, 2), ROUTES, OPSETS)
def test_transposed_convolutions(home, export, size, stride, padding, extra, groups, dilation, route, opset):
    extra = tuple(min(n, step - 1) for n, step in zip(extra, stride, strict=True))
    case = layer(
        lambda: nn.ConvTranspose2d(4, 2, size, stride, padding, extra, groups, True, dilation), 4, 4, 5
    )
    check(case, route, opset, home, export)


@given(pair(2, 4), pair(1, 4), pair(0, 1), pair(5, 9), st.sampled_from(["max", True, False]), ROUTES, OPSETS)
def test_pools_that_round_up(home, export, size, stride, padding, image, kind, route, opset):
    def make():
        if kind == "max":
            return nn.MaxPool2d(size, stride, padding, (1, 2), ceil_mode=True)
        return nn.AvgPool2d(size, stride, padding, ceil_mode=True, count_include_pad=kind)

    check(layer(make, 2, *image), route, opset, home, export)


@given(pair(1, 9), pair(1, 9), st.sampled_from([nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d]), ROUTES, OPSETS)
def test_adaptive_pools(home, export, size, image, kind, route, opset):
    check(layer(lambda: kind(size), 2, *image), route, opset, home, export)


@given(
    st.one_of(
        pair(1, 11).map(lambda size: {"size": size}),
        st.sampled_from([0.6, 1.1, 1.5, 2, 2.3, 3]).map(lambda k: {"scale_factor": k}),
    ),
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"]),
    st.booleans(),
    pair(2, 7),
    ROUTES,
    OPSETS,
)
def test_resizing(home, export, target, mode, corners, image, route, opset):
    settings = target | {"mode": mode, "align_corners": None if "nearest" in mode else corners}
    check(code(lambda m, x: functional.interpolate(x, **settings), (2, *image)), route, opset, home, export)


@given(st.integers(1, 3), st.integers(2, 3), st.integers(2, 5), st.booleans(), st.booleans(), ROUTES, OPSETS)
def test_attention(home, export, heads, width, time, bias, need_weights, route, opset):
    def forward(m, x, mask):
        return m.attention(x, x * 2, x, key_padding_mask=mask, need_weights=need_weights)[0]

    def attention():
        return nn.MultiheadAttention(heads * width, heads, bias=bias, batch_first=True)

    check(
        code(forward, (time, heads * width), padding_mask(time), attention=attention),
        route,
        opset,
        home,
        export,
    )


@given(
    st.permutations(range(4)),
    st.integers(0, 2),
    st.lists(st.integers(1, 3), min_size=3, max_size=3),
    ROUTES,
    OPSETS,
)
def test_the_batch_is_followed_through_any_permutation_and_merge(
    home, export, order, merged, row, route, opset
):
    def forward(m, x):
        moved = x.permute(order)
        y = (moved.flatten(merged, merged + 1).tanh() * 2).reshape(moved.shape)
        dim = order.index(2)
        return y.cumsum(dim).softmax(dim).movedim(order.index(0), 0)

    check(code(forward, tuple(row)), route, opset, home, export)
