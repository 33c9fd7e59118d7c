"""Inputs that are stored at their target's size, with every pixel repeated 2×2."""

from typing import Any

import numpy as np

from resmatch_jax.inference.tiling import Region, scale_region
from resmatch_jax.preprocessing.intensity import compute_block_means

BINNING_FACTOR = 2


class BinnedPlane:
    """A plane of repeated pixels, indexed as the float32 means of its 2×2 blocks.

    A network that works on repeated pixels reads `unbinned` instead. The two differ if noise was added after the
    repetition, in which case the mean of each block is its best estimate.

    Args:
        stored: the plane as it is stored, of shape (2h, 2w).
    """

    def __init__(self, stored: np.ndarray) -> None:
        self.unbinned = stored
        self._binned = compute_block_means(stored, BINNING_FACTOR).astype(np.float32)
        self.shape, self.dtype = self._binned.shape, self._binned.dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._binned[key]

    def crop(self, region: Region) -> "BinnedPlane":
        """Return the `region` of the binned grid."""
        return BinnedPlane(self.unbinned[scale_region(region, BINNING_FACTOR)])


def find_block_aligned_region(plane: np.ndarray) -> Region:
    """Return the largest region of `plane` that splits no 2×2 block. With noise, it has the more likely alignment."""
    region = []
    for lines in (plane, plane.T):
        steps = np.square(np.diff(lines.astype(float), axis=0)).mean(1)
        start = int(steps[1::BINNING_FACTOR].mean() < steps[::BINNING_FACTOR].mean())
        region.append(slice(start, len(lines) - (len(lines) - start) % BINNING_FACTOR))
    return tuple(region)


def is_repeated(plane: np.ndarray) -> bool:
    """Return whether `plane` consists of constant 2×2 blocks, and adjacent blocks usually differ."""
    if min(plane.shape) < 16:
        return False
    blocks = plane[find_block_aligned_region(plane)]
    corners = blocks[::BINNING_FACTOR, ::BINNING_FACTOR]
    has_variation = min(np.mean(np.diff(corners, axis=axis) != 0) for axis in (0, 1)) > 0.25
    return bool(has_variation) and np.array_equal(blocks, corners.repeat(BINNING_FACTOR, 0).repeat(BINNING_FACTOR, 1))
