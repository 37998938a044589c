"""Layers that reshape, pad or crop each row."""

import numpy as np

from ...formats.containers.checkpoint import Data
from ...ir import Value
from ...ir.formulas import views
from .call import Call, Table, channels, image_axes


def flatten(call: Call, inputs: Value, data_format: str | None = None) -> Value:
    """Keras flattens with the channels last, whatever the layout."""
    is_moved = channels(data_format) == "first" and inputs.rank > 2
    return views.flatten(views.move_axis(inputs, 1, -1) if is_moved else inputs)


def reshape(call: Call, inputs: Value, target_shape: list[int]) -> Value:
    return views.reshape(inputs, [inputs.size(0), *target_shape])


def permute(call: Call, inputs: Value, dims: list[int]) -> Value:
    return views.permute(inputs, [0, *dims])


def repeat_vector(call: Call, inputs: Value, n: int) -> Value:
    return views.repeat(views.unsqueeze(inputs, 1), 1, n)


def zero_padding(call: Call, inputs: Value, padding: Data, data_format: str | None = None) -> Value:
    pairs = np.reshape(padding, (-1, 2)).tolist()
    return views.pad(inputs, dict(zip(image_axes(inputs, data_format), pairs, strict=True)))


def cropping(call: Call, inputs: Value, cropping: Data, data_format: str | None = None) -> Value:
    return zero_padding(call, inputs, np.negative(cropping), data_format)


LAYERS: Table = {
    **{f"Cropping{rank}D": cropping for rank in (1, 2, 3)},
    **{f"ZeroPadding{rank}D": zero_padding for rank in (1, 2, 3)},
    "Flatten": flatten,
    "Permute": permute,
    "RepeatVector": repeat_vector,
    "Reshape": reshape,
}
