"""Detection of padding: borders, deskewed wedges, dropped frames, masks and scale bars.

Padding is a flat region that ends abruptly at noisy data. Clipped noise, photon-counting zeros and saturation are flat
too, but the data beside them approach the flat value gradually or return to it. The detector therefore samples
intensity profiles across the boundary of each flat region, and classifies the region's value from those.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

MAX_EDGE_WIDTH = 4
_DETECTION_RUN_LENGTH = 16  # Noise does not produce this many equal pixels in a row or column.
_MASK_RUN_LENGTH = 11
MASK_RADIUS = _MASK_RUN_LENGTH - 1 + MAX_EDGE_WIDTH  # `Padding.compute_mask` depends on pixels up to this distance.
_PROFILE_LENGTH = 10
_PROFILE_COUNT = 64
_MAX_VALUES_PER_STRIP = 4  # The most frequent flat values are tested, as well as the minimum and the maximum.


@dataclass(frozen=True)
class Padding:
    """The parameters that identify a channel's padding.

    Attributes:
        distinct_values: fill values outside the range of the measured data. Every pixel with such a value is invalid.
        ambiguous_values: fill values that measured pixels also take. Only long runs of them are padding.
        zero_tolerance: the amplitude of the ringing that a spline or Fourier shift leaves in zero padding.
        edge_width: the width, in pixels, of the band in which interpolation has blended padding and data.
        min_border_level: pixels of the outermost rows and columns below this level are blended with padding that lies
            outside the image, as at the tip of a rotated image's corner.
    """

    distinct_values: tuple[float, ...] = ()
    ambiguous_values: tuple[float, ...] = ()
    zero_tolerance: float = 0.0
    edge_width: int = 0
    min_border_level: float = -math.inf

    @property
    def values(self) -> tuple[float, ...]:
        """All fill values, in ascending order."""
        return tuple(sorted(self.distinct_values + self.ambiguous_values))

    def match_distinct_values(self, pixels: np.ndarray) -> np.ndarray:
        """Return a mask, of the shape of `pixels`, of the pixels that have one of `distinct_values`."""
        mask = np.isin(pixels, np.float32(self.distinct_values))
        return mask | (abs(pixels) <= self.zero_tolerance) if self.zero_tolerance else mask

    def compute_mask(self, pixels: Float[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
        """Return the mask of the padding in `pixels`, including its interpolated edge."""
        from scipy import ndimage  # slow to import, and only images with padding need it

        mask = remove_isolated_pixels(self.match_distinct_values(pixels))
        if self.ambiguous_values:
            matches = np.isin(pixels, np.float32(self.ambiguous_values))
            for size in ((1, _MASK_RUN_LENGTH), (_MASK_RUN_LENGTH, 1)):
                lowest, highest = ndimage.minimum_filter(pixels, size), ndimage.maximum_filter(pixels, size)
                mask |= ndimage.maximum_filter(matches & (lowest == highest), size)
        if self.edge_width and mask.any():
            mask = ndimage.maximum_filter(mask, 2 * self.edge_width + 1)
        for border in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
            mask[border] |= pixels[border] < self.min_border_level
        return mask


class _Boundary(NamedTuple):
    """The classification of one flat value in one strip."""

    is_padding: bool
    has_gap: bool = False  # The adjacent data lie many noise standard deviations from the value.
    edge_width: int = 0
    ringing_amplitude: float = 0.0
    min_data_level: float = -math.inf


class _Profiles(NamedTuple):
    """Intensity profiles that start at the boundary of a flat region and point away from it."""

    outside: Float[np.ndarray, "profiles length"]
    inside: Float[np.ndarray, "profiles 2"]  # The region's last two pixels.
    touches_border: bool


class PaddingDetector:
    """Accumulates the evidence for padding over the strips of one channel."""

    def __init__(self) -> None:
        self._boundaries: dict[float, list[_Boundary]] = defaultdict(list)
        self._constant_strip_values: set[float] = set()

    def add_strip(self, strip: Float[np.ndarray, "h w"], minimum: float, maximum: float, retest: bool) -> None:
        """Classify the flat regions of `strip`, whose range is `minimum` to `maximum`.

        A value that an earlier strip has classified is tested again only if `retest` is true.
        """
        if minimum == maximum:
            self._constant_strip_values.add(minimum)
            return
        seeds = _sample_flat_regions(strip, [] if retest else list(self._boundaries))
        if minimum < 0 and retest and 0 not in seeds and (ringing := _sample_border_ringing(strip)).size:
            seeds[0.0] = ringing
        profiles = {value: _extract_profiles(strip, value, positions) for value, positions in seeds.items()}
        boundaries = {
            value: _classify_boundary(value, value_profiles)
            for value, value_profiles in profiles.items()
            if len(value_profiles.outside)
        }
        confirmed = [value for value, boundary in boundaries.items() if boundary.is_padding]
        for value, boundary in boundaries.items():
            # An outer border of one value may touch nothing but an inner border of another.
            is_nested = not boundary.is_padding and np.isin(profiles[value].outside[:, 1], confirmed).mean() > 0.75
            self._boundaries[value].append(_Boundary(True, True) if is_nested else boundary)

    def find_padding(self, values: np.ndarray, neighbors: np.ndarray) -> Padding:
        """Return the channel's padding, given a sample of its pixel `values` and the left `neighbors` of those."""
        accepted = {
            value: [boundary for boundary in boundaries if boundary.is_padding]
            for value, boundaries in self._boundaries.items()
            if np.mean([boundary.is_padding for boundary in boundaries]) > 0.5
        }
        frame_values = list(self._constant_strip_values - set(self._boundaries))
        if frame_values and _has_noise(values, neighbors, [*frame_values, *accepted]):
            accepted |= {value: [_Boundary(True, True)] for value in frame_values}
        if not accepted:
            return Padding()
        zero_tolerance = max((boundary.ringing_amplitude for boundary in accepted.get(0, [])), default=0.0)
        measured = values[~Padding(tuple(accepted), zero_tolerance=zero_tolerance).match_distinct_values(values)]
        low, high = np.percentile(measured, [1, 99]) if len(measured) else (np.inf, -np.inf)
        distinct = {
            value
            for value, boundaries in accepted.items()
            if any(boundary.has_gap for boundary in boundaries) and not low <= value <= high
        }
        boundaries = [boundary for value_boundaries in accepted.values() for boundary in value_boundaries]
        edge_width = int(np.percentile([boundary.edge_width for boundary in boundaries], 90, method="higher"))
        data_levels = [boundary.min_data_level for boundary in boundaries if boundary.min_data_level > -math.inf]
        return Padding(
            tuple(sorted(distinct)),
            tuple(sorted(set(accepted) - distinct)),
            zero_tolerance if 0 in distinct else 0.0,
            edge_width,
            min(data_levels) if data_levels and edge_width else -math.inf,
        )


def remove_isolated_pixels(mask: Bool[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    """Return `mask` without the pixels that have none of their four neighbors in it."""
    padded = np.pad(mask, 1)
    return mask & (padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:])


def _has_noise(values: np.ndarray, neighbors: np.ndarray, fill_values: list[float]) -> bool:
    """Return whether the pixels other than `fill_values` form regions, and vary within them."""
    is_measured, has_measured_neighbor = (~np.isin(pixels, fill_values) for pixels in (values, neighbors))
    differs = (values != neighbors)[is_measured & has_measured_neighbor]
    return bool(len(differs) > 0.75 * is_measured.sum() and differs.mean() >= 0.25)


def _find_vertical_runs(plane: np.ndarray, excluded_values: list[float]) -> np.ndarray:
    """Return the (row, column) at which each aligned vertical run of equal pixels starts, as shape (2, runs)."""
    length = _DETECTION_RUN_LENGTH
    stop = len(plane) // length * length
    first = plane[:stop:length]
    is_flat = (first == plane[1:stop:length]) & (first == plane[length - 1 : stop : length])
    if excluded_values and is_flat.any():
        is_flat &= ~np.isin(first, np.float32(excluded_values))
    for offset in range(2, length - 1):
        if not is_flat.any():
            return np.empty((2, 0), int)
        is_flat &= first == plane[offset:stop:length]
    rows, columns = np.nonzero(is_flat)
    return np.stack([rows * length, columns])


def _sample_flat_regions(strip: np.ndarray, excluded_values: list[float]) -> dict[float, np.ndarray]:
    """Return, by flat value, (2, _PROFILE_COUNT) positions inside the runs of that value."""
    vertical, horizontal = (_find_vertical_runs(plane, excluded_values) for plane in (strip, strip.T))
    if not vertical.size and not horizontal.size:
        return {}
    starts = np.concatenate([vertical, horizontal[::-1]], axis=1)
    run_values = strip[tuple(starts)]
    values, counts = np.unique(run_values, return_counts=True)
    rng, seeds = np.random.default_rng(0), {}
    for value in {values[0], values[-1], *values[np.argsort(-counts)[:_MAX_VALUES_PER_STRIP]]}:
        runs = rng.choice(np.flatnonzero(run_values == value), _PROFILE_COUNT)
        is_vertical = runs < vertical.shape[1]
        offsets = rng.integers(_DETECTION_RUN_LENGTH, size=_PROFILE_COUNT) * np.stack([is_vertical, ~is_vertical])
        seeds[float(value)] = starts[:, runs] + offsets
    return seeds


def _sample_border_ringing(strip: np.ndarray) -> np.ndarray:
    """Return (2, n) positions on those borders of `strip` from which the sign alternates inwards in most lines."""
    seeds = [np.empty((2, 0), int)]
    for axis, plane in enumerate((strip, strip.T)):
        # In the corners, the ringing of two edges interferes.
        lines = (np.linspace(0.3, 0.7, _PROFILE_COUNT // 2) * plane.shape[1]).astype(int)
        for index, band in ((0, plane[:7, lines]), (len(plane) - 1, plane[:-8:-1, lines])):
            changes_sign = np.sign(band[1:]) * np.sign(band[:-1]) < 0
            alternates = max(changes_sign[:2].all(axis=0), changes_sign[-2:].all(axis=0), key=np.sum)
            if alternates.mean() > 0.7:
                positions = np.stack([np.full(alternates.sum(), index), lines[alternates]])
                seeds.append(positions[::-1] if axis else positions)
    return np.concatenate(seeds, axis=1)


def _extract_profiles(strip: np.ndarray, value: float, seeds: np.ndarray) -> _Profiles:
    """Follow the row and the column of each seed to the nearest boundary of the region of `value`."""
    seed_indices = np.arange(seeds.shape[1])
    offsets = np.arange(-2, _PROFILE_LENGTH)
    costs, profiles = [], []
    for lines, starts in ((strip[seeds[0]], seeds[1]), (strip[:, seeds[1]].T, seeds[0])):
        length = lines.shape[1]
        # Far from the edge, ringing is too weak to keep alternating.
        tolerance = 0.02 * abs(lines).mean() if value == 0 and lines.min() < 0 else 0.0
        for oriented, start in ((lines, starts), (lines[:, ::-1], length - 1 - starts)):
            is_ahead = np.arange(length) >= start[:, None]
            above, below = (oriented > value + tolerance) & is_ahead, (oriented < value - tolerance) & is_ahead
            # Ringing alternates about the value, so the region ends at two consecutive pixels on one side of it.
            is_end = np.zeros_like(above)
            is_end[:, :-1] = (above[:, :-1] & above[:, 1:]) | (below[:, :-1] & below[:, 1:])
            end = is_end.argmax(axis=1)
            has_end = is_end[seed_indices, end]
            profile = oriented[seed_indices[:, None], np.clip(end[:, None] + offsets, 0, length - 1)]
            is_uninformative = (np.ptp(profile[:, 3:6], axis=1) == 0) | (end + _PROFILE_LENGTH > length)
            cost = np.where(end > start, end - start + is_uninformative * sum(strip.shape), np.inf)
            costs.append(np.where(has_end, cost, np.nan))  # NaN: the region extends to the border.
            profiles.append(profile)
    touches_border = np.isnan(costs).any(axis=0).mean() > 0.75
    finite_costs = np.nan_to_num(costs, nan=np.inf, posinf=np.inf)
    nearest = np.stack(profiles)[finite_costs.argmin(axis=0), seed_indices][np.isfinite(finite_costs.min(axis=0))]
    return _Profiles(nearest[:, 2:], nearest[:, :2], bool(touches_border))


def _classify_boundary(value: float, profiles: _Profiles) -> _Boundary:
    distances = abs(profiles.outside - value)
    interior = distances[:, MAX_EDGE_WIDTH:]
    steps = abs(np.diff(profiles.outside[:, MAX_EDGE_WIDTH:]))
    varying_fraction = np.mean(steps > 0)
    if len(distances) < 4 or np.mean(interior == 0) > 0.25 or varying_fraction < 0.25:
        return _Boundary(False)
    noise = np.median(steps[steps > 0])
    floor, lower_quartile, plateau = np.percentile(interior, [10, 25, 50])

    # A position belongs to the edge if its distribution over the profiles differs from that of the interior.
    edge_floor, edge_median = np.percentile(distances[:, :MAX_EDGE_WIDTH], [10, 50], axis=0)
    ramp_width = _count_through_last(edge_median < 0.8 * plateau)
    is_abrupt_border = profiles.touches_border and ramp_width <= 1
    if floor <= 3 * max(noise, 0 if is_abrupt_border else lower_quartile - floor):
        first_level = np.median(distances[:, 1:3] if profiles.touches_border else distances[:, :1])
        # Low-noise integer data have occasional flat runs, which give few distinct profiles.
        is_region = len(np.unique(profiles.outside, axis=0)) > _DETECTION_RUN_LENGTH + 4
        is_padding = is_region and varying_fraction > 0.7 and first_level >= 0.75 * plateau
        return _Boundary(bool(is_padding), False, int(ramp_width > 0 and plateau > 1.5 * noise))
    if value > np.median(profiles.outside[:, MAX_EDGE_WIDTH:]):
        # The flank of a saturated object is steep too, so only a border may have a blended pixel, and only one.
        deviations = abs(edge_median - plateau) - 2 * noise - (plateau - lower_quartile) / 2
        is_blended_border = profiles.touches_border and deviations[1] < 0.002 * plateau
        is_padding = is_blended_border or deviations[0] < 0.05 * plateau
        return _Boundary(bool(is_padding), True, int(is_blended_border and deviations[0] > 0.002 * plateau))
    is_edge = np.maximum(abs(edge_floor - floor), abs(edge_median - plateau)) > 2 * noise
    ringing = float(min(np.percentile(abs(profiles.inside).max(axis=1), 90), floor / 2)) if value == 0 else 0.0
    edge_width = max(_count_through_last(is_edge), ramp_width, 2 * (ringing > 0))
    return _Boundary(ramp_width < MAX_EDGE_WIDTH, True, edge_width, ringing, float(value + floor - 4 * noise))


def _count_through_last(flags: np.ndarray) -> int:
    """Return the number of `flags` up to and including the last true one."""
    return int(np.max(np.flatnonzero(flags) + 1, initial=0))
