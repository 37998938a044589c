"""Layers that bring an image to another size."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ... import ir
from ...formats.containers.checkpoint import Data
from ...ir import Size, Value, dtypes, ops, shapes, sizes
from ...ir.formulas import arithmetic, indexing, sampling, views
from ...ir.formulas.arithmetic import cast
from . import windows
from .call import Call, Table, channels, image_axes, listed


def _image(x: Value, data_format: str | None) -> list[Size]:
    return [x.shape[axis] for axis in image_axes(x, data_format)]


def _centre(x: Value, most: Sequence[Size], data_format: str | None) -> Value:
    """The middle of the image, with at least one entry on each axis, and at most these many."""
    for axis, size in zip(image_axes(x, data_format), most, strict=True):
        kept = sizes.maximum(sizes.minimum(size, x.shape[axis]), 1)
        start = (x.shape[axis] - kept) // 2
        if shapes.is_known((start, kept)):
            x = views.cut(x, axis, start, start + kept)
        else:
            x = indexing.take(x, axis, views.arange(kept) + start)
    return x


def _in_proportion(x: Value, height: Size, width: Size, data_format: str | None) -> list[Size]:
    """The height that goes with the image's width, and the width that goes with its height."""
    old_height, old_width = _image(x, data_format)
    return [old_width * height // width, old_height * width // height]


def up_sampling(
    call: Call, inputs: Value, size: Data, data_format: str | None = None, interpolation: str = "nearest"
) -> Value:
    if interpolation != "nearest":
        if call.release < (2, 4):
            raise call.refusal(
                f"has {interpolation} interpolation from before Keras 2.4, which is not supported"
            )
        height, width = _image(inputs, data_format)
        return resizing(
            call, inputs, height * size[0], width * size[1], interpolation, data_format=data_format
        )
    if inputs.dtype == "float32":
        return windows.slide(call, "resize", inputs, data_format=data_format, factor=size)
    for axis, times in zip(image_axes(inputs, data_format), listed(size), strict=True):
        inputs = views.repeat(inputs, axis, times, is_interleaved=True)
    return inputs


def resizing(
    call: Call,
    data: Value,
    height: Size,
    width: Size,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    antialias: bool = False,
    data_format: str | None = None,
) -> Value:
    x = arithmetic.as_float(data)
    if crop_to_aspect_ratio:
        x = _centre(x, _in_proportion(x, height, width, data_format), data_format)
    elif pad_to_aspect_ratio:
        if fill_mode != "constant":
            raise call.refusal(f"sets fill_mode to {fill_mode}, which is not supported")
        wanted = zip(image_axes(x, data_format), _in_proportion(x, height, width, data_format), strict=True)
        x = views.pad(
            x, {axis: [sizes.maximum(n - x.shape[axis], 0) // 2] * 2 for axis, n in wanted}, fill=fill_value
        )
    y = _interpolated(call, x, (height, width), interpolation, antialias, data_format)
    if not dtypes.is_integer(data.dtype) or call.is_keras2:
        return y
    if call.release < (3, 6) and interpolation != "nearest":  # these gave floats
        return y
    held = np.iinfo(data.dtype)
    return cast(
        arithmetic.clip(arithmetic.function("round", y), float(held.min), float(held.max)), data.dtype
    )


def _interpolated(
    call: Call,
    x: Value,
    size: tuple[Size, Size],
    interpolation: str,
    antialias: bool,
    data_format: str | None,
) -> Value:
    if list(size) == _image(x, data_format):
        return x
    if interpolation == "nearest" or (interpolation == "bilinear" and not antialias):
        mode: Data = "nearest_exact" if interpolation == "nearest" else "linear"
        return ir.apply(ops.Resize(size, mode=mode, channels=channels(data_format)), x)
    if interpolation not in _KERNELS:
        raise call.refusal(f"has {interpolation} interpolation, which is not supported")
    if interpolation == "bicubic":
        call.note("expect bicubic resizing as Keras does it on JAX; its other back ends differ a little")
    for axis, new in zip(image_axes(x, data_format), size, strict=True):
        if new != x.shape[axis]:
            ratio = cast(x.shape[axis], "float64") / cast(new, "float64")
            x = sampling.resampled(x, axis, new, ratio, _KERNELS[interpolation], antialias)
    return x


_KERNELS: dict[str, sampling.Kernel] = {
    "bilinear": sampling.triangle,
    "bicubic": sampling.cubic,
    "lanczos3": partial(sampling.lanczos, 3),
    "lanczos5": partial(sampling.lanczos, 5),
}


def center_crop(call: Call, data: Value, height: int, width: int, data_format: str | None = None) -> Value:
    """Of an image that is too small, the middle is enlarged. Only then is the proportion the lower bound."""
    most = map(sizes.minimum, (height, width), _in_proportion(data, height, width, data_format))
    middle = _centre(cast(data, call.dtype), list(most), data_format)
    return resizing(call, middle, height, width, data_format=data_format)


def random_crop(call: Call, data: Value, height: int, width: int, data_format: str | None = None) -> Value:
    """Unlike the other augmentations, it can do something at inference."""
    if call.release >= (3, 16) or _image(data, data_format) == [height, width]:
        return data
    if not call.is_keras2:
        raise call.refusal("changes the image's size, which Keras 3's releases do differently at inference")
    return resizing(call, data, height, width, crop_to_aspect_ratio=True)


LAYERS: Table = {
    **{f"UpSampling{rank}D": up_sampling for rank in (1, 2, 3)},
    "CenterCrop": center_crop,
    "RandomCrop": random_crop,
    "Resizing": resizing,
}
