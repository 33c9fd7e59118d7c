"""Measurements of a 3D PSF on cubic voxels, and the kernels that derive from it."""

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage, optimize

from resmatch_jax.optics.pupil import make_gaussian_psf, measure_profile_fwhm

_FWHM_PER_SIGMA = 2.3548


def measure_fwhm(psf: Float[np.ndarray, "z y x"]) -> tuple[float, float]:
    """Return the axial and the lateral FWHM of `psf` through its maximum, in voxels."""
    z, y, x = np.unravel_index(psf.argmax(), psf.shape)
    axial, along_y, along_x = map(_measure_continuous_fwhm, (psf[:, y, x], psf[z, :, x], psf[z, y]))
    return axial, (along_y + along_x) / 2


def _measure_continuous_fwhm(profile: np.ndarray) -> float:
    """Return the FWHM without the bias of linear interpolation, which would give a single sample a width of 1."""
    sampled_fwhm = measure_profile_fwhm(profile)
    if sampled_fwhm <= 1 + 1e-6:
        return 0.0

    def compute_residual(fwhm: float) -> float:
        return measure_profile_fwhm(make_gaussian_psf([fwhm])) - sampled_fwhm

    return float(optimize.brentq(compute_residual, 0.01, sampled_fwhm + 1))


def apply_isotropic_psf(specimen: Float[np.ndarray, "z y x"], fwhm: float) -> Float[np.ndarray, "z y x"]:
    """Blur `specimen` with the result's PSF, a Gaussian of `fwhm` voxels along all three axes."""
    return ndimage.gaussian_filter(specimen, fwhm / _FWHM_PER_SIGMA, truncate=3.5) if fwhm else specimen


def compute_residual_kernel(psf: Float[np.ndarray, "z y x"]) -> Float[np.ndarray, "z y x"]:
    """Return the kernel, with a sum of 1, that blurs an isotropic Gaussian of the lateral FWHM of `psf` into `psf`."""
    isotropic = fft.fftn(fft.ifftshift(make_gaussian_psf([measure_fwhm(psf)[1]] * 3, psf.shape))).real
    kernel = fft.ifftn(fft.fftn(psf) * isotropic / (isotropic**2 + 1e-4)).real
    # The division causes lateral ringing, which clipping would turn into a positive tail. A small blur removes it.
    kernel = np.maximum(ndimage.gaussian_filter(kernel, (0, 0.5, 0.5), mode="constant"), 0)
    kernel[kernel < 2e-3 * kernel.max()] = 0
    return kernel / kernel.sum()


def rescale_kernel(kernel: np.ndarray, pitch: float, shape: tuple[int, ...]) -> np.ndarray:
    """Resample `kernel` about its center to `shape` samples that are `pitch` of its samples apart, with a sum of 1."""
    for axis, size in enumerate(shape):
        matrix = build_pooling_matrix(kernel.shape[axis], size, pitch)
        kernel = np.moveaxis(np.tensordot(matrix, kernel, (1, axis)), 0, axis)
    return kernel / kernel.sum()


def build_pooling_matrix(input_size: int, output_size: int, pitch: float) -> Float[np.ndarray, "output input"]:
    """Return the matrix that averages `input_size` unit cells into `output_size` cells of size `pitch`, centered."""
    inputs, outputs = (np.arange(size) - (size - 1) / 2 for size in (input_size, output_size))
    distances = np.abs((outputs * pitch)[:, None] - inputs)
    return (np.clip((pitch + 1) / 2 - distances, 0, min(pitch, 1)) / pitch).astype(np.float32)


def compute_axial_mtf(
    section: Float[np.ndarray, "z x"], frequencies: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """Return the axial modulation transfer function of the kernel `section` at `frequencies` in cycles per sample."""
    profile = section.sum(axis=1) / section.sum()
    return np.abs(np.exp(-2j * np.pi * np.outer(frequencies, np.arange(len(profile)))) @ profile)


def fit_gaussian_kernel(section: Float[np.ndarray, "z x"]) -> Float[np.ndarray, "z x"]:
    """Return the Gaussian that has the half-power frequency of the kernel `section` along each axis."""
    frequencies = np.linspace(0, 0.5, 501)

    def fit_fwhm(kernel: np.ndarray) -> float:
        is_below_half = compute_axial_mtf(kernel, frequencies) ** 2 < 0.5
        return np.sqrt(2) * np.log(2) / np.pi / frequencies[is_below_half.argmax()] if is_below_half.any() else 0.0

    return make_gaussian_psf([fit_fwhm(section), fit_fwhm(section.T)], section.shape)
