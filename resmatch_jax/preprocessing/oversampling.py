"""Detection of an image whose PSF is wider than a given number of pixels, from its power spectrum."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from resmatch_jax.data.image import Image
from resmatch_jax.preprocessing.intensity import ChannelStatistics

_MAX_REGION_SIZE = 1024
_MIN_CYCLE_COUNT = 5.5  # per region; uneven illumination dominates lower frequencies
_BLOCK_SIZE = 96
_MAX_PLANE_COUNT = 16
# Frequencies are in units of 1 / max_fwhm. An Airy PSF of that width passes none above 1.03.
_OCTAVE_FREQUENCIES = (0.09, 0.125, 0.18, 0.25, 0.35)  # each is compared with twice its value
_DETAIL_BAND = (1.05, 1.6)
_NOISE_BAND = (1.6, 2.5)
_MAX_SPECIMEN_SLOPE = 3.5  # of log power against log frequency; objects with sharp edges give 3
_MIN_DETAIL_RATIO = 4.0  # of the detail band's power to the noise band's; correlated noise gives up to 2.3
_DYNAMIC_RANGE = 1e-7  # of powers; below it, leakage and rounding dominate


class _Spectrum(NamedTuple):
    power: Float[np.ndarray, "... h w"]
    frequency: Float[np.ndarray, "h w"]

    def get_band(self, low: float, high: float) -> Float[np.ndarray, "... modes"]:
        return self.power[..., (self.frequency >= low) & (self.frequency < high)]


def is_oversampled(image: Image, channels: list[ChannelStatistics], max_fwhm: float) -> bool:
    """Return whether the spectrum of `image` shows a PSF that is wider than `max_fwhm` pixels.

    The power must fall faster than any usual specimen's does under such a PSF, and no block of any tested plane may
    contain finer detail. So neither a bright smooth object nor a defocused plane is enough. A noisy image gives no
    evidence, but there the noise limits the result, and not the PSF.
    """
    if min(image.plane_shape) < _BLOCK_SIZE:
        return False
    planes = image.planes()
    region = tuple(
        slice(max(size - _MAX_REGION_SIZE, 0) // 2, (size + _MAX_REGION_SIZE) // 2) for size in image.plane_shape
    )

    def read_plane(index: int) -> np.ndarray:
        return channels[planes[index].get("C", 0)].read_block(image, planes[index], region).filled

    if measure_excess_slope(read_plane(len(planes) // 2), max_fwhm) <= _MAX_SPECIMEN_SLOPE:
        return False
    indices = {len(planes) // 2, *np.linspace(0, len(planes) - 1, _MAX_PLANE_COUNT).round().astype(int)}
    return not any(has_fine_detail(read_plane(index), max_fwhm) for index in indices)


def measure_excess_slope(plane: Float[np.ndarray, "h w"], max_fwhm: float) -> float:
    """Return a lower bound on the steepest spectral slope, less that of a Gaussian PSF of `max_fwhm` pixels."""
    spectrum = _compute_spectrum(plane, max_fwhm)
    noise_power, slopes = spectrum.get_band(*_DETAIL_BAND).mean(), [0.0]
    for frequency in _OCTAVE_FREQUENCIES:
        if frequency / max_fwhm * min(plane.shape) < _MIN_CYCLE_COUNT:
            continue
        coarse, fine = (spectrum.get_band(center / 1.19, center * 1.19) for center in (frequency, 2 * frequency))
        coarse_power = coarse.mean() / (1 + 4 / np.sqrt(coarse.size)) - noise_power
        fine_power = max(fine.mean() - noise_power, 0) + 4 / np.sqrt(fine.size) * fine.mean()
        if coarse_power > 0 and fine_power > 0:
            psf_attenuation = 3 * (np.pi * frequency) ** 2 / (2 * np.log(2))
            slopes.append((np.log(coarse_power / fine_power) - psf_attenuation) / np.log(2))
    return float(max(slopes))


def has_fine_detail(plane: Float[np.ndarray, "h w"], max_fwhm: float) -> bool:
    """Return whether any block of `plane` has signal at frequencies that a PSF of `max_fwhm` pixels removes."""
    blocks = np.lib.stride_tricks.sliding_window_view(plane, (_BLOCK_SIZE,) * 2)[
        :: _BLOCK_SIZE // 2, :: _BLOCK_SIZE // 2
    ]
    spectrum = _compute_spectrum(blocks, max_fwhm)
    detail_power, noise_power = (spectrum.get_band(*band).mean(-1) for band in (_DETAIL_BAND, _NOISE_BAND))
    floor = _DYNAMIC_RANGE * spectrum.power.max((-2, -1))
    return bool((detail_power > _MIN_DETAIL_RATIO * (noise_power + floor)).any())


def _compute_spectrum(planes: Float[np.ndarray, "... h w"], max_fwhm: float) -> _Spectrum:
    height, width = planes.shape[-2:]
    window = np.outer(np.blackman(height), np.blackman(width)).astype(np.float32)
    transform = np.fft.rfft(window * (planes - planes.mean((-2, -1), keepdims=True)))
    columns = np.fft.rfftfreq(width) * max_fwhm
    columns = columns[columns < _NOISE_BAND[1]]
    power = abs(np.fft.fft(transform[..., : len(columns)], axis=-2)).astype(float) ** 2
    return _Spectrum(power, np.hypot(np.fft.fftfreq(height)[:, None] * max_fwhm, columns))
