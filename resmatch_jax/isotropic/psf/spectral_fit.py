"""Estimation of the microscope's PSF from a stack's 3D power spectrum.

A specimen with no preferred direction has a spectrum S(|k|), so the stack's is Σ_aliases S(|k|)·|H(k)|² + noise. Any
faster decay along z than along x is then due to the PSF. All widths are in lateral pixels.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage, optimize, signal

from resmatch_jax.optics.pupil import Microscope, make_gaussian_psf, make_psf_with_fwhm

# Except at the highest apertures, a family's shape hardly depends on the objective, so one PSF of each is rescaled.
PSF_FAMILIES = {
    "gaussian": None,
    "two_photon": Microscope("two_photon"),
    "confocal": Microscope("confocal"),
    "widefield": Microscope("widefield"),
    "widefield_thin": Microscope("widefield"),
}
MIN_SIGNIFICANT_BIN_COUNT = 6
# The (depth, width) of the PSF for each transfer table. A thin specimen emits no light from far out of focus.
_TABLE_PSF_SHAPES = {"widefield": (65, 129), "widefield_thin": (25, 49)}
_TABLE_FWHM = 4.0
_RING_COUNT = 32
_TAPER_FRACTION = 0.5
_TAIL_UNCERTAINTY = 0.04


@dataclasses.dataclass(frozen=True)
class Spectrum:
    """A periodogram, averaged over rings of lateral frequency.

    Attributes:
        power: the mean power by axial frequency and ring.
        counts: the number of Fourier coefficients in each ring.
        frequencies: the mean lateral frequency of each ring, in cycles per pixel.
        plane_count: the number of planes in a block.
        z_ratio: the spacing of the planes, in pixels.
    """

    power: Float[np.ndarray, "kz rings"]
    counts: Float[np.ndarray, " rings"]
    frequencies: Float[np.ndarray, " rings"]
    plane_count: int
    z_ratio: float


@dataclasses.dataclass(frozen=True)
class SpectralFit:
    """The PSF that best explains a spectrum.

    Attributes:
        family: a key of `PSF_FAMILIES`.
        axial_fwhm: in pixels.
        lateral_fwhm: in pixels.
        residual: the mean squared residual, in units of the expected variance.
        significant_bin_count: the number of the spectrum's bins that are significantly above the noise.
    """

    family: str
    axial_fwhm: float
    lateral_fwhm: float
    residual: float
    significant_bin_count: float

    @property
    def is_significant(self) -> bool:
        """Whether the spectrum has enough signal to determine the widths."""
        return self.significant_bin_count >= MIN_SIGNIFICANT_BIN_COUNT


def make_family_psf(
    family: str, axial_fwhm: float, lateral_fwhm: float, shape: tuple[int, int] | None = None
) -> Float[np.ndarray, "z y x"]:
    """Return the PSF of `family` with these FWHMs in voxels, optionally on `shape` = (depth, width) voxels."""
    microscope = PSF_FAMILIES[family]
    if microscope is None:
        return make_gaussian_psf([axial_fwhm, lateral_fwhm, lateral_fwhm], shape and (shape[0], shape[1], shape[1]))
    return make_psf_with_fwhm(microscope, axial_fwhm, lateral_fwhm, shape)


def compute_power_spectrum(blocks: Iterable[Float[np.ndarray, "z y x"]], z_ratio: float) -> Spectrum:
    """Return the mean periodogram of `blocks` of equal shape, whose planes are `z_ratio` pixels apart."""
    powers = []
    for block in blocks:
        z, y, x = (_make_window(size).astype(np.float32) for size in block.shape)
        # Subtracting each plane's mean removes bleaching and attenuation with depth.
        tapered = (block - block.mean((1, 2), keepdims=True)) * z[:, None, None] * y[:, None] * x
        powers.append(np.abs(fft.rfftn(tapered, axes=(1, 2, 0))) ** 2 / block.size)
    plane_count, height, width = block.shape
    radii = np.hypot(fft.fftfreq(height)[:, None], fft.fftfreq(width)).ravel()
    # The rings are narrowest at low frequencies, where the power changes fastest.
    edges = np.linspace(math.sqrt(2.5 / min(height, width)), math.sqrt(0.65), _RING_COUNT + 1) ** 2
    counts = np.histogram(radii, edges)[0]
    is_used = counts > 0

    def compute_ring_means(values: np.ndarray) -> np.ndarray:
        return np.histogram(radii, edges, weights=values.ravel().astype(float))[0][is_used] / counts[is_used]

    power = np.stack([compute_ring_means(plane) for plane in np.mean(powers, axis=0)])
    return Spectrum(power, counts[is_used] * len(powers), compute_ring_means(radii), plane_count, z_ratio)


def fit_spectrum(spectrum: Spectrum, families: Iterable[str] = PSF_FAMILIES) -> SpectralFit:
    """Fit the FWHMs of each of `families` to `spectrum`, and return the fit with the smallest residual."""
    return min((_fit_family(spectrum, family) for family in families), key=lambda fit: fit.residual)


def _fit_family(spectrum: Spectrum, family: str) -> SpectralFit:
    z_ratio, plane_count = spectrum.z_ratio, spectrum.plane_count
    # Axial frequencies in cycles per plane, up to the third alias, and their leakage into the periodogram's rows.
    axial_frequencies = (np.arange(4 * plane_count) + 0.5) / (2 * plane_count)
    row_frequencies = np.arange(len(spectrum.power))[:, None] / plane_count
    leakage = _compute_window_power(plane_count, row_frequencies - axial_frequencies)
    leakage += _compute_window_power(plane_count, row_frequencies + axial_frequencies)
    leakage /= leakage.sum(axis=1, keepdims=True) / 4
    fixed_pattern_power = _compute_window_power(plane_count, row_frequencies) / plane_count**2
    kz, kr = np.broadcast_arrays(axial_frequencies[:, None] / z_ratio, spectrum.frequencies)
    k = np.hypot(kz, kr)
    table, table_step = _compute_transfer_table(family)

    noise_floor = max(float(np.median(spectrum.power[:, -3:])), 1e-9 * spectrum.power.max(), 1e-30)
    observed = np.maximum(spectrum.power / noise_floor, 1e-3)
    signal_fraction = np.clip(1 - 1 / observed, 0, 1)
    # A specimen of few objects is only approximately isotropic, and least so at low frequencies.
    model_error = 0.1 + 0.01 / np.hypot(row_frequencies / z_ratio, spectrum.frequencies)
    # Aberrations change the transfer function's tail far more than the PSF's width, so the tail has less weight.
    model_error = model_error + _TAIL_UNCERTAINTY * np.log(observed.max() / observed)
    log_power_std = np.sqrt(4 / spectrum.counts + (model_error * signal_fraction) ** 2 + 0.02**2)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        axial_fwhm, lateral_fwhm, noise, pattern, flicker, knee, *amplitudes = np.exp(parameters[:-1])
        anisotropy = parameters[-1]
        coordinates = [kz * axial_fwhm / table_step, kr * lateral_fwhm / table_step]
        transfer = ndimage.map_coordinates(table, coordinates, order=1)
        # Points, lines, sheets and solids have the exponents 0, -1, -2 and -4. None decays as fast as a PSF.
        decay = 0.1 / np.hypot(k, knee)
        specimen = sum(amplitude * decay**power for amplitude, power in zip(amplitudes, (0, 1, 2, 4), strict=True))
        # A preferred direction of the specimen, unlike blur, is independent of frequency.
        specimen = specimen * np.exp(anisotropy * (kz / k) ** 2)
        image = leakage @ (specimen * transfer)
        # Drift and flicker between planes spread a fraction of the power over all axial frequencies.
        expected = image + flicker * image.mean(axis=0) + noise + pattern * fixed_pattern_power
        residuals = np.log(expected / observed) / log_power_std
        return np.concatenate([residuals.ravel(), [anisotropy / 0.05, (parameters[1] - math.log(2.5)) / 0.5]])

    amplitude = max(np.interp(0.1, spectrum.frequencies, observed[0]) / 4, 1e-3)
    lower = [*np.log([0.7, 0.7, 1e-3, 1e-4, 1e-7, 1e-3]), *[-25] * 4, -3]
    upper = [*np.log([max(plane_count * z_ratio / 2, 4), 24, 3, 100, 0.1, 0.1]), *[30] * 4, 3]
    initial = [*np.log([2.5 * z_ratio, 2.5, 1, 0.1, 1e-3, 0.02, *[amplitude] * 4]), 0]
    solution = optimize.least_squares(
        compute_residuals,
        np.clip(initial, np.add(lower, 0.01), np.add(upper, -0.01)),
        bounds=(lower, upper),
        loss="soft_l1",
        f_scale=2,
        ftol=1e-4,
    )
    axial_fwhm, lateral_fwhm = np.exp(solution.x[:2]).tolist()
    bin_count = np.count_nonzero(np.log(observed) > np.maximum(10 / np.sqrt(spectrum.counts), 0.7))
    return SpectralFit(family, axial_fwhm, lateral_fwhm, 2 * float(solution.cost) / observed.size, float(bin_count))


def _make_window(size: int) -> np.ndarray:
    window = signal.windows.tukey(size + 2, _TAPER_FRACTION)[1:-1]
    return window / np.sqrt(np.mean(window**2))


def _compute_window_power(size: int, frequencies: np.ndarray) -> np.ndarray:
    power = np.abs(fft.fft(_make_window(size), 16 * size)) ** 2
    return np.interp(frequencies, np.arange(power.size) / power.size, power, period=1)


@functools.cache
def _compute_transfer_table(family: str) -> tuple[np.ndarray, float]:
    """Return |H|² over (k_z, k_r) for a PSF with FWHMs of 1, and the table's frequency step."""
    section = make_family_psf(family, _TABLE_FWHM, _TABLE_FWHM, _TABLE_PSF_SHAPES.get(family, (49, 41))).sum(axis=1)
    size = 512
    return np.abs(fft.rfft2(section, (size, size))[: size // 2]) ** 2, _TABLE_FWHM / size
