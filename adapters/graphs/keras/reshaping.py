"""Layers that reshape, pad, crop or resize each row."""

from collections.abc import Callable

import numpy as np

from ... import limits
from ...formats.containers.checkpoint import Data
from ...ir.tensor import Array
from ...spec import spec
from ..flow import products, views
from ..flow.flow import Flow
from .call import Call, Table, channels


def flatten(call: Call, inputs: Flow, data_format: str | None = None) -> Flow:
    if channels(data_format) and inputs.rank > 2:  # Keras flattens in channel-last order whatever the layout
        inputs = views.move_axis(call.g, inputs, 1, -1)
    return call.each_row(spec.Flatten(), inputs)


def reshape(call: Call, inputs: Flow, target_shape: list[int]) -> Flow:
    return call.each_row(spec.Reshape(shape=target_shape), inputs)


def permute(call: Call, inputs: Flow, dims: list[int]) -> Flow:
    return call.each_row(spec.Transpose(axes=[dim - 1 for dim in dims]), inputs)


def repeat_vector(call: Call, inputs: Flow, n: int) -> Flow:
    return views.expand(call.g, views.unsqueeze(call.g, inputs, 1), [None, n, None])


def _padded(call: Call, x: Flow, pairs: Data, data_format: str | None, fill: float = 0) -> Flow:
    """A pair for each spatial axis. Negative numbers crop."""
    return call.each_row(spec.Pad(pads=pairs if channels(data_format) else [*pairs, [0, 0]], fill=fill), x)


def zero_padding(call: Call, inputs: Flow, padding: Data, data_format: str | None = None) -> Flow:
    return _padded(call, inputs, np.reshape(padding, (-1, 2)).tolist(), data_format)


def cropping(call: Call, inputs: Flow, cropping: Data, data_format: str | None = None) -> Flow:
    return _padded(call, inputs, (-np.reshape(cropping, (-1, 2))).tolist(), data_format)


def _image_dims(data_format: str | None) -> tuple[int, int]:
    return (2, 3) if channels(data_format) else (1, 2)


def _image_size(x: Flow, data_format: str | None) -> list[int]:
    return [x.size(dim) for dim in _image_dims(data_format)]


def _centre(call: Call, x: Flow, size: list[int], data_format: str | None) -> Flow:
    for dim, kept in zip(_image_dims(data_format), size, strict=True):
        start = (x.size(dim) - kept) // 2
        x = views.cut(call.g, x, dim, start, start + kept)
    return x


def up_sampling_1d(call: Call, inputs: Flow, size: int) -> Flow:
    return call.each_row(spec.Resize(factor=float(size)), inputs)


def up_sampling_2d(
    call: Call, inputs: Flow, size: list[int], data_format: str | None = None, interpolation: str = "nearest"
) -> Flow:
    if interpolation == "nearest":
        return call.each_row(
            spec.Resize(factor=list(map(float, size)), channels=channels(data_format)), inputs
        )
    if call.release < (2, 4):
        raise call.refusal(f"has {interpolation} interpolation from before Keras 2.4, which is not supported")
    height, width = _image_size(inputs, data_format)
    return resizing(call, inputs, height * size[0], width * size[1], interpolation, data_format=data_format)


def resizing(
    call: Call,
    data: Flow,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    antialias: bool = False,
    data_format: str | None = None,
) -> Flow:
    old = _image_size(data, data_format)
    in_proportion = [old[1] * height // width, old[0] * width // height]
    if crop_to_aspect_ratio:
        data = _centre(call, data, np.clip(in_proportion, 1, old).tolist(), data_format)
    elif pad_to_aspect_ratio:
        if fill_mode != "constant":
            raise call.refusal(f"sets fill_mode to {fill_mode}, which is not supported")
        margins = [[max(wanted - n, 0) // 2] * 2 for wanted, n in zip(in_proportion, old, strict=True)]
        data = _padded(call, data, margins, data_format, fill_value)
    if interpolation == "nearest" or (interpolation == "bilinear" and not antialias):
        mode: Data = "nearest_exact" if interpolation == "nearest" else "linear"
        return call.each_row(
            spec.Resize(size=[height, width], mode=mode, channels=channels(data_format)), data
        )
    if interpolation not in _KERNELS:
        raise call.refusal(f"has {interpolation} interpolation, which is not supported")
    if interpolation == "bicubic":
        call.note("expect bicubic resizing as Keras does it on JAX; its other back ends differ a little")
    for dim, new in zip(_image_dims(data_format), (height, width), strict=True):
        if new != data.size(dim):
            shares = call.tensor(_shares(data.size(dim), new, _KERNELS[interpolation], antialias))
            mixed = products.matmul(call.g, views.move_axis(call.g, data, dim, -1), shares)
            data = views.move_axis(call.g, mixed, -1, dim)
    return data


def _cubic(distance: Array) -> Array:
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.asarray(np.select([distance < 1, distance < 2], [near, far]))


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda distance: np.where(distance < radius, np.sinc(distance) * np.sinc(distance / radius), 0)


_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda distance: np.maximum(1 - distance, 0),
    "bicubic": _cubic,
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _shares(old: int, new: int, kernel: Callable[[Array], Array], antialias: bool) -> Array:
    """[old, new]: how much of each old entry goes into each new one. The shares inside the image sum to 1."""
    limits.VALUE_SIZE.check(old * new, "a resizing")
    places = (np.arange(new) + 0.5) * old / new - 0.5
    spread = max(old / new, 1) if antialias else 1
    shares = kernel(np.abs(np.arange(old)[:, None] - places) / spread)
    return np.asarray(shares / shares.sum(0))


def center_crop(call: Call, data: Flow, height: int, width: int, data_format: str | None = None) -> Flow:
    old = _image_size(data, data_format)
    if old[0] >= height and old[1] >= width:
        return _centre(call, data, [height, width], data_format)
    return resizing(call, data, height, width, crop_to_aspect_ratio=True, data_format=data_format)


def random_crop(call: Call, data: Flow, height: int, width: int, data_format: str | None = None) -> Flow:
    """Unlike the other augmentations, it can do something at inference."""
    if call.release >= (3, 16) or _image_size(data, data_format) == [height, width]:
        return data
    if not call.is_keras2:
        raise call.refusal("changes the image's size, which Keras 3's releases do differently at inference")
    return resizing(call, data, height, width, crop_to_aspect_ratio=True)


LAYERS: Table = {
    "CenterCrop": center_crop,
    "Cropping1D": cropping,
    "Cropping2D": cropping,
    "Flatten": flatten,
    "Permute": permute,
    "RandomCrop": random_crop,
    "RepeatVector": repeat_vector,
    "Reshape": reshape,
    "Resizing": resizing,
    "UpSampling1D": up_sampling_1d,
    "UpSampling2D": up_sampling_2d,
    "ZeroPadding1D": zero_padding,
    "ZeroPadding2D": zero_padding,
}
