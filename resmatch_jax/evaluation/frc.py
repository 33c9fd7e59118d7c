"""Fourier ring correlation (FRC) against the ground truth. Detail that is absent from the truth does not raise it."""

import numpy as np
from scipy import fft
from scipy.signal.windows import tukey

from resmatch_jax.evaluation.local_filters import iterate_row_strips

CORRELATION_THRESHOLD = 1 / 7


def compute_ring_correlation(prediction: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlate the spectra of two planes of shape (h, w), in rings of one frequency step.

    Returns:
        The rings' frequencies in cycles per pixel, up to 0.5, and the correlation in each ring.
    """
    height, width = truth.shape
    prediction_spectrum, truth_spectrum = _compute_tapered_spectrum(prediction), _compute_tapered_spectrum(truth)
    size, row_frequencies, column_frequencies = min(height, width), fft.fftfreq(height), fft.rfftfreq(width)
    multiplicity = np.where(2 * np.arange(len(column_frequencies)) % width, 2, 1)  # of a column in the full spectrum
    sums = np.zeros((3, size + 1))
    for rows in iterate_row_strips(truth_spectrum.shape):
        radius = np.sqrt(row_frequencies[rows, None] ** 2 + column_frequencies**2)
        ring_indices = np.rint(size * radius).astype(int).ravel()
        a, b = prediction_spectrum[rows], truth_spectrum[rows]
        for total, (x, y) in zip(sums, ((a, b), (a, a), (b, b)), strict=True):
            total += np.bincount(ring_indices, (multiplicity * (x * y.conj()).real).ravel(), size + 1)
    rings = np.arange(1, size // 2 + 1)
    cross_power, prediction_power, truth_power = sums[:, rings]
    return rings / size, cross_power / np.maximum(np.sqrt(prediction_power * truth_power), np.finfo(float).tiny)


def compute_frc_resolution(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Return the period, in pixels, at which the ring correlation first falls below 1/7, or 2 if it never does."""
    frequencies, correlation = compute_ring_correlation(prediction, truth)
    rings_below = np.flatnonzero(correlation < CORRELATION_THRESHOLD)
    return float(1 / frequencies[rings_below[0]]) if rings_below.size else 2.0


def _compute_tapered_spectrum(plane: np.ndarray) -> np.ndarray:
    tapered = np.subtract(plane, float(plane.mean(dtype=float)), dtype=np.float32)
    tapered *= tukey(plane.shape[0], 0.25).astype(np.float32)[:, None]
    tapered *= tukey(plane.shape[1], 0.25).astype(np.float32)
    return fft.rfft2(tapered, norm="ortho")
