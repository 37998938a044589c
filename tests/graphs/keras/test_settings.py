"""Seeded random settings, against Keras."""

import keras
from hypothesis import given, settings, strategies as st
from keras import layers as L, ops

from tests.graphs.keras.examples import MASK, example

few = settings(max_examples=3)
small, padding = st.integers(1, 3), st.sampled_from(["valid", "same"])
layout = st.sampled_from(["channels_first", "channels_last"])


def several(strategy):
    """Many layers share one model, since each model costs a compilation."""
    return st.lists(strategy, min_size=5, max_size=5)


@st.composite
def window(draw):
    kind = draw(st.sampled_from([L.Conv2DTranspose, L.DepthwiseConv2D, L.SeparableConv2D]))
    stride = draw(small)
    chosen = {
        "kernel_size": (draw(st.integers(1, 4)), draw(small)),
        "strides": stride,
        "dilation_rate": draw(st.integers(1, 2)) if stride == 1 else 1,
        "padding": draw(padding),
        "data_format": draw(layout),
        "use_bias": draw(st.booleans()),
    }
    if kind is L.Conv2DTranspose:
        return kind(2, output_padding=draw(st.none() | st.integers(0, stride - 1)), **chosen)
    return kind(*([] if kind is L.DepthwiseConv2D else [2]), depth_multiplier=draw(small), **chosen)


@few
@given(several(window()))
def test_convolutions(check, layers):
    check(*example([(7, 7, 7)], lambda x: [layer(x) for layer in layers]))


@st.composite
def recurrent(draw):
    flags = ("go_backwards", "return_sequences", "return_state", "use_bias", "zero_output_for_mask")
    kind = draw(st.sampled_from([L.LSTM, L.GRU, L.SimpleRNN]))
    layer = kind(
        2, draw(st.sampled_from(["tanh", "softsign"])), **{flag: draw(st.booleans()) for flag in flags}
    )
    if layer.go_backwards or draw(st.booleans()):
        return layer
    return L.Bidirectional(layer, draw(st.sampled_from(["concat", "sum", "ave", "mul", None])))


@settings(max_examples=2)
@given(several(recurrent()))
def test_masked_recurrent_layers(check, layers):
    check(
        *example([(5, 3), MASK], lambda x, mask: keras.tree.flatten([each(x, mask=mask) for each in layers]))
    )


@few
@given(small, small, st.booleans(), st.booleans(), st.sampled_from([0, 0.1]), st.none() | small)
def test_attention(check, heads, width, has_bias, is_causal, dropout, window):
    layer = L.MultiHeadAttention(heads, width, dropout=dropout, use_bias=has_bias, sliding_window=window)

    def forward(x, y, mask):
        return layer(x, y, attention_mask=mask[:, None], use_causal_mask=is_causal)

    check(*example([(4, 3), (5, 2), MASK], forward))


bound = st.none() | st.sampled_from([-7, -4, 1])
cut = st.builds(slice, bound, st.none() | st.sampled_from([-1, 3, 9]), st.none() | small)
backwards = st.builds(slice, st.none() | st.sampled_from([-1, 3, 9]), bound, st.integers(-3, -1))
index = st.integers(-5, 4) | cut | backwards


@few
@given(several(st.tuples(index, st.sampled_from([None, ...]), index)))
def test_indexing(check, keys):
    check(*example([(5, 5, 5)], lambda x: [ops.negative(x)[:, *key] for key in keys]))
