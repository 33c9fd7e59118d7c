"""A microscope and linear estimators in NumPy, independent of the package's own simulation."""

import numpy as np
from scipy import fft, ndimage

READ_NOISE = 1.5  # photons
SMOOTHING_SIGMAS = (0, 0.5, 0.7, 1, 1.4, 2, 2.8, 4)  # result pixels


def compute_frequencies(shape: tuple[int, ...]) -> np.ndarray:
    return np.hypot(fft.fftfreq(shape[0])[:, None], fft.fftfreq(shape[1]))


def compute_transfer(shape: tuple[int, ...], fwhm: float, psf: str) -> np.ndarray:
    """Return the transfer function of an "Airy" or "Gaussian" PSF whose width is `fwhm` pixels."""
    frequency = fwhm * compute_frequencies(shape)
    if psf == "Gaussian":
        return np.exp(-((np.pi * frequency) ** 2) / (4 * np.log(2)))
    rho = np.minimum(frequency / 1.029, 1)
    return 2 / np.pi * (np.arccos(rho) - rho * np.sqrt(1 - rho**2))


def apply_filter(image: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    return fft.ifft2(fft.fft2(image) * transfer).real


def simulate_pair(
    photons: np.ndarray, fwhm: float, psf: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the noisy input of a periodic specimen, with a PSF of `fwhm` input pixels, and the half-width target."""
    light, target = (apply_filter(photons, compute_transfer(photons.shape, width, psf)) for width in (2 * fwhm, fwhm))
    light = light[::2, ::2]
    return (rng.poisson(np.maximum(light, 0)) + rng.normal(0, READ_NOISE, light.shape)).astype(np.float32), target


def apply_wiener_filter(observed: np.ndarray, spectrum: np.ndarray, mean: float, fwhm: float, psf: str) -> np.ndarray:
    """Return the posterior mean of the target for a Gaussian specimen of known `spectrum` and `mean`, with aliasing."""
    size = len(spectrum)
    input_transfer, target_transfer = (compute_transfer(spectrum.shape, width, psf) for width in (2 * fwhm, fwhm))
    aliased_power = (spectrum * input_transfer**2).reshape(2, size // 2, 2, size // 2).sum((0, 2)) / 4
    gain = target_transfer * spectrum * input_transfer / np.tile(aliased_power + mean + READ_NOISE**2, (2, 2))
    return mean + fft.ifft2(gain * np.tile(fft.fft2(observed - mean), (2, 2))).real


def compute_min_smoothing_error(interpolated: np.ndarray, target: np.ndarray) -> float:
    """Return the mean squared error of the Gaussian smoothing that is best for this target."""
    return min(np.mean((ndimage.gaussian_filter(interpolated, sigma) - target) ** 2) for sigma in SMOOTHING_SIGMAS)


def apply_high_pass(image: np.ndarray, sigma: float = 16) -> np.ndarray:
    return image - ndimage.gaussian_filter(image.astype(float), sigma)


def compute_radially_filtered_error(image: np.ndarray, target: np.ndarray, ring_count: int = 100) -> float:
    """Return the mean squared error of the high-passed images, after the radial linear filter that is best for them."""
    spectrum, target_spectrum = (fft.dctn(apply_high_pass(x), norm="ortho").ravel() for x in (image, target))
    radius = np.hypot(*(np.indices(image.shape) / np.reshape(image.shape, (2, 1, 1))))
    rings = (ring_count * radius.ravel()).astype(int)
    gains = np.bincount(rings, spectrum * target_spectrum) / (np.bincount(rings, spectrum**2) + 1e-12)
    return float(np.mean((gains[rings] * spectrum - target_spectrum) ** 2))
