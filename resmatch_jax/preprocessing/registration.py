"""Sub-pixel registration of an input to its target."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import fft, ndimage

MAX_SHIFT = 4  # input pixels
_MAX_CROP_SIZE = 1024
_NOISE_SIGMA, _BACKGROUND_SIGMA = 1.2, 5.0  # The Gaussians of the band-pass filter, in input pixels.
_TAPER_WIDTH = 8


class Registration(NamedTuple):
    """The result of `register_images`.

    Attributes:
        offset: (y, x) in target pixels. Input pixel i is centered on the target position scale·i + offset.
        correlation: the normalized cross-correlation at `offset`.
        significance_threshold: the correlation that unrelated images of this size stay below.
    """

    offset: tuple[float, float]
    correlation: float
    significance_threshold: float


def register_images(
    observed: Float[np.ndarray, "h w"],
    target: Float[np.ndarray, "H W"],
    observed_valid_mask: Bool[np.ndarray, "h w"] | None = None,
    target_valid_mask: Bool[np.ndarray, "H W"] | None = None,
) -> Registration:
    """Find the peak of the cross-correlation, in the frequency band between uneven illumination and noise.

    Args:
        observed: the input plane.
        target: the target plane, whose size is an integer multiple of the input's.
        observed_valid_mask: the pixels of `observed` to use. The default is all.
        target_valid_mask: the pixels of `target` to use. The default is all.

    Returns:
        The offset and its correlation.
    """
    scale = target.shape[0] // observed.shape[0]
    height, width = (min(size, _MAX_CROP_SIZE) for size in observed.shape)
    top, left = (observed.shape[0] - height) // 2, (observed.shape[1] - width) // 2
    ky, kx = fft.fftfreq(height), fft.fftfreq(width)
    exponent = -2 * np.pi**2 * (ky[:, None] ** 2 + kx**2)
    band_pass = np.exp(exponent * _NOISE_SIGMA**2) - np.exp(exponent * _BACKGROUND_SIGMA**2)

    def compute_spectrum(plane: np.ndarray, valid_mask: np.ndarray | None, factor: int) -> np.ndarray:
        region = np.s_[top * factor : (top + height) * factor, left * factor : (left + width) * factor]
        crop = plane[region]
        if valid_mask is not None and not valid_mask[region].all():
            crop = _subtract_masked_background(crop, valid_mask[region], factor)
        # Clipping keeps a few bright pixels from dominating the correlation.
        crop = np.minimum(crop, np.percentile(crop[::factor, ::factor], 99.95, method="lower"))
        # The taper has the same position on both grids, to within half an input pixel.
        taper = np.outer(*(_compute_taper(size, _TAPER_WIDTH * factor) for size in crop.shape))
        spectrum = fft.fft2((crop - crop.mean()) * taper.astype(np.float32))
        return spectrum[np.ix_(np.rint(ky * height).astype(int), np.rint(kx * width).astype(int))] * band_pass

    observed_spectrum = compute_spectrum(observed, observed_valid_mask, 1)
    target_spectrum = compute_spectrum(target, target_valid_mask, scale)
    norm = float(np.linalg.norm(observed_spectrum) * np.linalg.norm(target_spectrum))
    cross_power = observed_spectrum * target_spectrum.conj() / max(norm, np.finfo(float).tiny)
    peak = np.zeros(2)
    # The search extends beyond MAX_SHIFT, so that the flank of a more distant peak is not taken for the maximum.
    for radius, point_count in ((2 * MAX_SHIFT, 81), (0.2, 41)):
        dy, dx = (center + np.linspace(-radius, radius, point_count) for center in peak)
        row_phases, column_phases = np.exp(-2j * np.pi * np.outer(dy, ky)), np.exp(-2j * np.pi * np.outer(kx, dx))
        correlations = (row_phases @ cross_power @ column_phases).real
        row, column = np.unravel_index(correlations.argmax(), correlations.shape)
        peak = np.array([dy[row], dx[column]])
    threshold = float(np.clip(22 / np.sqrt(height * width), 0.2, 0.5))
    return Registration((float(scale * peak[0]), float(scale * peak[1])), float(correlations.max()), threshold)


def _subtract_masked_background(plane: np.ndarray, valid_mask: np.ndarray, factor: int) -> np.ndarray:
    """Return `plane` minus the local mean of its valid pixels, and 0 elsewhere, so the mask's edge has no step."""
    size = 4 * round(_BACKGROUND_SIGMA) * factor + 1
    sums, weights = (ndimage.uniform_filter(array, size, float) for array in (plane * valid_mask, valid_mask * 1.0))
    return np.where(valid_mask, plane - sums / np.maximum(weights, 1e-6), 0).astype(np.float32)


def _compute_taper(size: int, width: int) -> np.ndarray:
    border_distances = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
    return np.sin(np.pi / 2 * np.minimum(border_distances / width, 1)) ** 2
