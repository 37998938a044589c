"""A stored tensor as a weight, which must hold real and finite numbers."""

import re

import numpy as np

from ...errors import REAL_WEIGHTS, RefusedError
from ...ir.tensor import Array, Tensor


def as_weight(tensor: Tensor, name: str) -> Tensor:
    """The tensor under the name that reports give it, refusing NaN and infinity when first read."""
    is_checked = not tensor.is_float

    def load() -> Array:
        nonlocal is_checked
        if tensor.is_complex:
            raise RefusedError(f"weight '{name}' holds complex numbers. {REAL_WEIGHTS}")
        array = tensor.load()
        if not is_checked and not np.isfinite(array).all() and not _is_mask_or_bound(name, array):
            raise RefusedError(
                f"weight '{name}' holds NaN or infinite values, so training diverged or the file is "
                "damaged. Export an earlier checkpoint."
            )
        is_checked = True
        return array

    return Tensor(tensor.shape, tensor.dtype, load, (name,))


def _is_mask_or_bound(name: str, array: Array) -> bool:
    """Whether its infinities are meant."""
    if re.search(r"(^|[/_])(low|high|min|max|bounds?|limits?|clip)(_|$)", name.rpartition("/")[2]):
        return not np.isnan(array).any()
    return bool(((array == 0) | (array == -np.inf)).all())
