"""Separable window filters, and row strips that keep their temporary arrays in the CPU cache."""

from collections.abc import Iterator

import numpy as np

_STRIP_PIXELS = 2**16
_MIN_STRIP_ROWS = 24

# The window of SSIM (Wang et al. 2004): a Gaussian with σ = 1.5 pixels, truncated to 11 taps.
SSIM_RADIUS = 5
_GAUSSIAN = np.exp(-(np.arange(-SSIM_RADIUS, SSIM_RADIUS + 1) ** 2) / (2 * 1.5**2))
SSIM_TAPS: list[float] = (_GAUSSIAN / _GAUSSIAN.sum()).tolist()


def iterate_row_strips(shape: tuple[int, ...], overlap: int = 0) -> Iterator[slice]:
    """Split the first axis of an array of `shape` into strips.

    Consecutive strips share `overlap` rows, so a filter of `overlap + 1` taps yields each output row exactly once.
    """
    row_count = max(_STRIP_PIXELS // max(int(np.prod(shape[1:])), 1), _MIN_STRIP_ROWS)
    return (slice(start, start + row_count + overlap) for start in range(0, shape[0] - overlap, row_count))


def apply_separable_filter(values: np.ndarray, taps: list[float]) -> np.ndarray:
    """Filter every axis of the floating-point array `values` with an odd number of symmetric `taps`.

    Only complete windows are kept, so each axis shrinks by `len(taps) - 1`. The dtype is preserved.
    """
    radius = len(taps) // 2
    for axis in range(values.ndim):
        length = max(values.shape[axis] - 2 * radius, 0)
        shifted = [values[(slice(None),) * axis + (slice(start, start + length),)] for start in range(len(taps))]
        values = taps[radius] * shifted[radius]
        buffer = np.empty_like(values)
        for index in range(radius):
            np.add(shifted[index], shifted[-1 - index], out=buffer)
            buffer *= taps[index]
            values += buffer
    return values
