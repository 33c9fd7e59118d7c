"""Lanczos resampling of a plane on a flipped, shifted or scaled grid."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from resmatch_jax.inference.tiling import read_window

_LANCZOS_LOBES = 4


class Grid(NamedTuple):
    """The positions start + i·step along one axis, in pixels. The step may be negative."""

    start: float
    step: float
    size: int

    @property
    def positions(self) -> np.ndarray:
        """The positions in pixels, of shape (size,)."""
        return self.start + self.step * np.arange(self.size)

    def get_valid_mask(self, length: Any) -> np.ndarray:
        """Return the mask of the positions that lie on an axis of `length` pixels."""
        positions = self.positions
        return (positions > -0.5) & (positions < length - 0.5)


def resample_plane(plane: np.ndarray, rows: Grid, columns: Grid) -> np.ndarray:
    """Sample `plane`, reflected at its borders. Integer positions are copied, and others are interpolated.

    Args:
        plane: the pixels, of shape (h, w). Only the required window is read.
        rows: the y positions, in pixels.
        columns: the x positions, in pixels.

    Returns:
        The samples, of shape (`rows.size`, `columns.size`).
    """
    (row_span, row_weights), (column_span, column_weights) = _get_axis_weights(rows), _get_axis_weights(columns)
    window = read_window(plane.__getitem__, plane.shape, (row_span, column_span))
    window = window[:: int(rows.step)] if row_weights is None else row_weights @ window
    return window[:, :: int(columns.step)] if column_weights is None else window @ column_weights.T


def _get_axis_weights(grid: Grid) -> tuple[slice, np.ndarray | None]:
    low, high = sorted((grid.start, grid.start + grid.step * (grid.size - 1)))
    if abs(grid.step) == 1 and float(grid.start).is_integer():
        return slice(int(low), int(high) + 1), None
    integer_start = math.floor(grid.start)
    first, weights = _build_lanczos_matrix(grid._replace(start=round(grid.start - integer_start, 9)))
    return slice(integer_start + first, integer_start + first + weights.shape[1]), weights


@functools.lru_cache(maxsize=16)  # Training crops of pairs have few distinct fractional shifts.
def _build_lanczos_matrix(grid: Grid) -> tuple[int, np.ndarray]:
    """Return the index of the first pixel that is read, and the matrix from the pixels read to `grid`."""
    taps, kernel = compute_lanczos_taps(grid, get_lanczos_radius(grid.step))
    first = int(taps.min())
    weights = np.zeros((grid.size, taps.max() + 1 - first), np.float32)
    np.put_along_axis(weights, taps - first, kernel, axis=1)
    return first, weights


def get_lanczos_radius(step: float) -> int:
    """Return the kernel's radius, in source pixels, for a grid whose positions are `step` pixels apart."""
    return math.ceil(_LANCZOS_LOBES * max(abs(step), 1))


def compute_lanczos_taps(grid: Grid, radius: int) -> tuple[Any, Any]:
    """Compute the Lanczos kernel of each position of `grid`.

    Args:
        grid: the positions. Its `start` and `step` may be JAX arrays, and the results then are too.
        radius: at least `get_lanczos_radius(grid.step)`.

    Returns:
        The source pixel indices and their weights, each of shape (`grid.size`, 2·`radius`).
    """
    positions = grid.positions[:, None]
    xp: Any = positions.__array_namespace__()
    taps = xp.floor(positions).astype(int) + np.arange(1 - radius, radius + 1)
    stretch = xp.maximum(abs(grid.step), 1)  # A wider kernel prevents aliasing on a coarser grid.
    distance = ((taps - positions) / stretch).astype(np.float32)
    kernel = xp.sinc(distance) * xp.sinc(distance / _LANCZOS_LOBES) * (abs(distance) < _LANCZOS_LOBES)
    return taps, kernel / kernel.sum(1, keepdims=True)
