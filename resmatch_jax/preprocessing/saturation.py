"""Detection of saturation: a maximum that far more pixels take than any of the values just below it."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Bool, Float

from resmatch_jax.preprocessing.padding import remove_isolated_pixels

_MIN_PIXEL_COUNT = 4
_COMPARED_LEVEL_COUNT = 8
_COUNT_RATIO = 3
_FULL_SCALE_VALUES = {2**bits - 1 for bits in range(8, 17)}  # A smaller spike is evidence enough at these.


def is_clipped_at_maximum(strip: Float[np.ndarray, "h w"], maximum: float) -> bool:
    """Return whether the histogram of `strip` has a spike at its `maximum`."""
    clipped_count = np.count_nonzero(strip == maximum)
    if clipped_count < _MIN_PIXEL_COUNT:
        return False
    levels, counts = np.unique(strip, return_counts=True)
    # A mask, a label image or a few photon counts has too few levels to show a spike.
    if len(levels) <= 2 * _COMPARED_LEVEL_COUNT:
        return False
    ratio = 1 if maximum in _FULL_SCALE_VALUES else _COUNT_RATIO
    return bool(clipped_count > ratio * counts[-1 - _COMPARED_LEVEL_COUNT : -1].max())


def compute_saturation_mask(pixels: Float[np.ndarray, "h w"], levels: Collection[float]) -> Bool[np.ndarray, "h w"]:
    """Return the mask of the `pixels` that are clipped at one of `levels`.

    Planes that were rescaled separately have different levels. A level other than the highest is an ordinary value in
    some planes, so it counts only where adjacent pixels share it.
    """
    mask = pixels == max(levels)
    return mask | remove_isolated_pixels(np.isin(pixels, np.float32(list(levels)))) if len(levels) > 1 else mask
