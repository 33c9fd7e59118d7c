"""Detection and interpolation of hot and dead pixels.

Light that passes through a PSF also reaches a pixel's neighbors. A pixel that differs from them by far more than they
differ from each other is therefore a sensor defect or a cosmic ray.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from resmatch_jax.inference.tiling import reflect_indices

Position = tuple[int, int]

_ISOLATION_RATIO = 9.0  # The ratio of excess to neighbor range that a Gaussian spot with a FWHM of 1.1 pixels has.
_SHARP_PEAK_RATIO = 2.0
_THRESHOLD_FACTOR = 10.0
_STATIONARY_THRESHOLD_FRACTION = 0.4  # A pixel that is an outlier in most planes needs less evidence in each.
_MIN_STATIONARY_PLANE_COUNT = 8
_STATIONARY_TEST_PLANE_COUNT = 5
_SAMPLE_SIZE = 2**14
_MAX_PEAK_COUNT = 2**14
_NEIGHBOR_OFFSETS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T


@dataclass(frozen=True)
class HotPixels:
    """The parameters that identify a channel's hot and dead pixels.

    Attributes:
        min_excess: an isolated pixel is defective if it differs from its neighbors by more than this intensity.
        positions: the (row, column) of each pixel that is defective in every plane.
    """

    min_excess: float = math.inf
    positions: tuple[Position, ...] = ()

    def compute_mask(self, pixels: Float[np.ndarray, "h w"], origin: Position | None) -> Bool[np.ndarray, "h w"]:
        """Return the mask of the defective `pixels`. `positions` apply only if the block's `origin` is given."""
        mask = np.zeros(pixels.shape, bool)
        if self.min_excess < math.inf:
            peaks = _find_peaks(pixels, self.min_excess)
            mask.flat[peaks.indices[peaks.is_isolated]] = True
        if self.positions and origin is not None:
            positions = np.subtract(self.positions, origin)
            mask[tuple(positions[((positions >= 0) & (positions < pixels.shape)).all(axis=1)].T)] = True
        return mask


class _Peaks(NamedTuple):
    indices: np.ndarray  # into the flattened plane
    excesses: np.ndarray
    is_isolated: np.ndarray


class HotPixelDetector:
    """Accumulates the evidence for hot and dead pixels over the strips of one channel.

    Args:
        plane_count: the number of planes in the channel, over all time points.
        depth: the number of planes along Z.
    """

    def __init__(self, plane_count: int, depth: int) -> None:
        test_count = _STATIONARY_TEST_PLANE_COUNT if plane_count >= _MIN_STATIONARY_PLANE_COUNT else 0
        self._test_planes = set(np.linspace(0, plane_count - 1, test_count).astype(int).tolist())
        self._is_z_stack = depth >= _MIN_STATIONARY_PLANE_COUNT
        self._thresholds: list[float] = []
        self._position_counts: Counter[Position] = Counter()
        self._max_isolated_excess = 0.0
        self._isolated_positions: set[Position] = set()
        self._sharp_excesses: dict[Position, float] = {}  # Peaks that are not isolated.

    def add_strip(self, strip: Float[np.ndarray, "h w"], plane_index: int, first_row: int, retest: bool) -> None:
        """Find the sharp peaks of `strip`. If `retest` is true, also measure the threshold on it."""
        if (retest or not self._thresholds) and (threshold := _estimate_threshold(strip)):
            self._thresholds.append(threshold)
        if not self._thresholds:
            return
        threshold = min(self._thresholds)
        is_test_plane = plane_index in self._test_planes
        stationary_threshold = _STATIONARY_THRESHOLD_FRACTION * self._thresholds[-1] if is_test_plane else math.inf
        peaks = _find_peaks(strip, min(threshold, stationary_threshold))
        for index, excess, is_isolated in zip(*(array.tolist() for array in peaks), strict=True):
            position = first_row + index // strip.shape[1], index % strip.shape[1]
            if is_isolated:
                self._max_isolated_excess = max(self._max_isolated_excess, excess)
                if excess > stationary_threshold:
                    self._position_counts[position] += 1
            if excess > threshold and len(self._isolated_positions) + len(self._sharp_excesses) < _MAX_PEAK_COUNT:
                if is_isolated:
                    self._isolated_positions.add(position)
                else:
                    self._sharp_excesses[position] = max(self._sharp_excesses.get(position, 0.0), excess)

    def find_hot_pixels(self) -> HotPixels:
        """Return the channel's hot pixels. The result equals `HotPixels()` if it has none."""
        threshold = float(np.percentile(self._thresholds, 75)) if self._thresholds else math.inf
        positions = sorted(key for key, count in self._position_counts.items() if 2 * count > len(self._test_planes))
        # In an undersampled image, the spots that are centered on a pixel are isolated and the others are nearly so.
        spots = [excess for key, excess in self._sharp_excesses.items() if key not in self._isolated_positions]
        if len(spots) >= max(3, len(self._isolated_positions) / 5):
            threshold, positions = max(threshold, 3 * max(spots)), positions if self._is_z_stack else []
        return HotPixels(threshold if self._max_isolated_excess > threshold else math.inf, tuple(positions))


def interpolate_pixels(
    pixels: Float[np.ndarray, "h w"], mask: Bool[np.ndarray, "h w"], usable_mask: Bool[np.ndarray, "h w"]
) -> Float[np.ndarray, " masked"]:
    """Return, for each pixel of `mask`, the median of its neighbors in `usable_mask`, or NaN if it has none."""
    neighbors = _get_neighbor_positions(np.flatnonzero(mask), pixels.shape)
    return np.ma.median(np.ma.masked_array(pixels[neighbors], ~usable_mask[neighbors]), axis=1).filled(np.nan)


def _get_neighbor_positions(indices: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Return the (n, 8) rows and columns of the neighbors of flat `indices`, reflected at the borders."""
    return tuple(
        reflect_indices(position[:, None] + offsets, size)
        for position, offsets, size in zip(np.divmod(indices, shape[1]), _NEIGHBOR_OFFSETS, shape, strict=True)
    )


def _estimate_threshold(strip: np.ndarray) -> float:
    """Return an excess that neither the noise nor the structure of `strip` reaches, or 0 if the strip is flat."""
    rows = strip[:: max(strip.size // _SAMPLE_SIZE, 1)]
    steps = np.diff(rows)
    peak_heights = np.minimum(steps[:, :-1], -steps[:, 1:])
    # Zeros are excluded, so that sparse photon counts give a threshold of many photons.
    peak_heights, steps = peak_heights[peak_heights > 0], abs(steps[steps != 0])
    if len(peak_heights) < 16:
        return 0.0
    return _THRESHOLD_FACTOR * max(_select_quantile(peak_heights, 0.99), _select_quantile(steps, 0.9))


def _select_quantile(values: np.ndarray, quantile: float) -> float:
    index = int(quantile * (len(values) - 1))
    return float(np.partition(values, index)[index])


def _find_peaks(pixels: np.ndarray, min_excess: float) -> _Peaks:
    """Return the sharp maxima and minima that differ from seven of their eight neighbors by more than `min_excess`.

    One neighbor is exempt, so that two adjacent defective pixels are found.
    """
    flat = pixels.ravel()
    steps = flat[1:] - flat[:-1]
    large_steps = np.flatnonzero(np.abs(steps, out=steps) > min_excess)
    if not len(large_steps):
        return _Peaks(large_steps, np.empty(0), np.empty(0, bool))
    indices = np.union1d(large_steps, large_steps + 1)
    neighbors = np.sort(pixels[_get_neighbor_positions(indices, pixels.shape)], axis=1)
    above, below = flat[indices] - neighbors[:, 6], neighbors[:, 1] - flat[indices]
    excesses = np.maximum(above, below)
    ranges = np.where(above > below, neighbors[:, 6] - neighbors[:, 2], neighbors[:, 5] - neighbors[:, 1])
    is_sharp = excesses > np.maximum(min_excess, _SHARP_PEAK_RATIO * ranges)
    return _Peaks(indices[is_sharp], excesses[is_sharp], (excesses > _ISOLATION_RATIO * ranges)[is_sharp])
