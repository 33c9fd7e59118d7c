"""MicroMS-SSIM (Ashesh, Deschamps and Jug 2024), with the three scales that ResMatching uses."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from resmatch_jax.evaluation.local_filters import SSIM_RADIUS, SSIM_TAPS, apply_separable_filter, iterate_row_strips

SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001)  # the first three of MS-SSIM's five, not renormalized
MIN_IMAGE_SIZE = len(SSIM_TAPS) * 2 ** (len(SCALE_WEIGHTS) - 1)
_BACKGROUND_PERCENTILE = 3
_UNIFORM_TAPS = [1 / 7] * 7  # the window in which the gain is fitted
_MAX_CACHED_PIXELS = 2**20
_LOG_GAIN_STEP = 0.02


class _LocalMoments(NamedTuple):
    """Windowed statistics of the truth g and the prediction p: μg², μp², μg·μp, the variances and the covariance."""

    gg: np.ndarray
    pp: np.ndarray
    gp: np.ndarray
    var_g: np.ndarray
    var_p: np.ndarray
    cov: np.ndarray
    valid_mask: np.ndarray  # of the windows' centers

    def sum_similarity(self, gain: float, data_range: float, include_luminance: bool = True) -> float:
        """Sum SSIM, or only its contrast-structure term, over the valid windows."""
        c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        similarity = (2 * gain * self.cov + c2) / (self.var_g + gain**2 * self.var_p + c2)
        if include_luminance:
            similarity *= (2 * gain * self.gp + c1) / (self.gg + gain**2 * self.pp + c1)
        return float((similarity * self.valid_mask).sum(dtype=float))


class _PlanePair(NamedTuple):
    prediction: np.ndarray
    truth: np.ndarray
    valid_mask: np.ndarray

    def compute_moments(self, taps: list[float], rows: slice, variance_factor: float = 1) -> _LocalMoments:
        p, g, radius = self.prediction[rows], self.truth[rows], len(taps) // 2
        mean_g, mean_p, *second_moments = (apply_separable_filter(x, taps) for x in (g, p, g * g, p * p, g * p))
        products = mean_g * mean_g, mean_p * mean_p, mean_g * mean_p
        var_g, var_p, cov = (variance_factor * (x - y) for x, y in zip(second_moments, products, strict=True))
        return _LocalMoments(*products, var_g, var_p, cov, self.valid_mask[rows][radius:-radius, radius:-radius])


def micro_ms_ssim(
    predictions: Sequence[np.ndarray], truths: Sequence[np.ndarray], valid_masks: Sequence[np.ndarray] | None = None
) -> list[float]:
    """Score a set of planes, after fitting two background levels and one gain to the entire set.

    Args:
        predictions: planes of at least `MIN_IMAGE_SIZE` pixels per axis, in any units.
        truths: one reference plane per prediction, of the same shape.
        valid_masks: one boolean plane per prediction. Only windows with a valid center are averaged.

    Returns:
        One score per plane, from 0 to 1.
    """
    valid_masks = valid_masks or [np.broadcast_to(True, truth.shape) for truth in truths]
    truths, predictions = _subtract_background(truths, valid_masks), _subtract_background(predictions, valid_masks)
    peak = max(truth.max() for truth in truths)
    for plane in (*truths, *predictions):
        plane /= peak
    pairs = list(map(_PlanePair, predictions, truths, valid_masks))
    gain = _fit_gain(pairs)
    return [_compute_ms_ssim(pair, gain) for pair in pairs]


def _subtract_background(planes: Sequence[np.ndarray], valid_masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    pixels = np.concatenate(
        [plane.ravel() if mask.all() else plane[mask] for plane, mask in zip(planes, valid_masks, strict=True)],
        dtype=np.float32,
    )
    background = np.percentile(pixels, _BACKGROUND_PERCENTILE, overwrite_input=True)
    del pixels
    return [np.subtract(plane, background, dtype=np.float32) for plane in planes]


def _fit_gain(pairs: Sequence[_PlanePair]) -> float:
    """Maximize SSIM in a uniform window. As in the reference code, the last plane determines the data range."""
    data_range, window_area = float(np.ptp(pairs[-1].truth)), len(_UNIFORM_TAPS) ** 2
    strips = [(pair, rows) for pair in pairs for rows in iterate_row_strips(pair.truth.shape, len(_UNIFORM_TAPS) - 1)]

    def iterate_moments(stride: int) -> Iterator[_LocalMoments]:
        bessel_correction = window_area / (window_area - 1)
        return (pair.compute_moments(_UNIFORM_TAPS, rows, bessel_correction) for pair, rows in strips[::stride])

    # The search uses a subset of the strips, which bounds the memory for their moments.
    stride = -(-sum(pair.truth.size for pair in pairs) // _MAX_CACHED_PIXELS)
    cached_moments = list(iterate_moments(stride))
    powers = [sum(float(np.sum(getattr(moments, name))) for moments in cached_moments) for name in ("gg", "pp")]
    initial = np.log(powers[0] / powers[1]) / 2 if all(powers) else 0.0
    log_gain = optimize.minimize_scalar(
        lambda x: -sum(moments.sum_similarity(float(np.exp(x)), data_range) for moments in cached_moments),
        bounds=(initial - 3, initial + 3),
        options={"xatol": 1e-4},
    ).x
    if stride > 1:  # one Newton step on all strips removes the subset's error
        gains = np.exp(log_gain + _LOG_GAIN_STEP * np.array([-1, 0, 1])).tolist()
        sums = [[moments.sum_similarity(gain, data_range) for gain in gains] for moments in iterate_moments(1)]
        left, center, right = np.sum(sums, axis=0)
        if (curvature := left - 2 * center + right) < 0:
            log_gain += np.clip(_LOG_GAIN_STEP * (left - right) / (2 * curvature), -0.5, 0.5)
    return float(np.exp(log_gain))


def _compute_ms_ssim(pair: _PlanePair, gain: float) -> float:
    data_range, terms = float(np.ptp(pair.truth)), []
    for scale in range(len(SCALE_WEIGHTS)):
        if scale:
            pair = _PlanePair(
                _downsample_plane(pair.prediction), _downsample_plane(pair.truth), pair.valid_mask[:-1:2, :-1:2]
            )
        if is_coarsest := scale == len(SCALE_WEIGHTS) - 1:  # the reference code includes the border only here
            pair = _PlanePair(*(np.pad(plane, SSIM_RADIUS, "reflect") for plane in pair))
        total = count = 0.0
        for rows in iterate_row_strips(pair.truth.shape, 2 * SSIM_RADIUS):
            moments = pair.compute_moments(SSIM_TAPS, rows)
            total += moments.sum_similarity(gain, data_range, include_luminance=is_coarsest)
            count += np.count_nonzero(moments.valid_mask)
        terms.append(total / max(count, 1))
    return float(np.prod(np.maximum(terms, 0) ** np.array(SCALE_WEIGHTS)))


def _downsample_plane(plane: np.ndarray) -> np.ndarray:
    rows = plane[:-1:2] + plane[1::2]
    return (rows[:, :-1:2] + rows[:, 1::2]) / 4
