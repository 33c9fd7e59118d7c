"""Writes stacks with a known ground truth. They are blurred with SciPy, independently of any method's forward model.

    python benchmarks/isotropic/stacks.py OUT [DATA]

writes OUT/NAME/{stack,truth,psf,extra_blur}.tif. DATA, or RESMATCH_DATA, is the directory that contains stacks/.
"""

import os
import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy import fft, interpolate, ndimage, signal

from resmatch_jax.evaluation.metrics import psnr
from resmatch_jax.optics.phantoms import ObjectDensities, generate_phantom_3d
from resmatch_jax.optics.pupil import Microscope, make_gaussian_psf, make_psf_with_fwhm

Z_RATIO = 4
PIXEL_UM = 0.15
LATERAL_FWHM = 2.5
TWO_PHOTON = Microscope("two_photon", numerical_aperture=0.95, wavelength=0.92)
DEFAULT_SPECIMEN = ObjectDensities()
ADDED_AXIAL_FWHM = 8.0  # The axial blur that is applied to the real stacks: two of the new plane spacings.


def simulate_stack_and_truth(
    seed: int,
    psf: np.ndarray,
    specimen: ObjectDensities = DEFAULT_SPECIMEN,
    shape: tuple[int, ...] = (32, 192, 192),
    photons: int = 300,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a noisy stack, and the noise-free specimen under an isotropic Gaussian PSF of the lateral FWHM."""
    rng = np.random.default_rng(seed)
    volume_shape = ((shape[0] - 1) * Z_RATIO + 1, *shape[1:])
    density = generate_phantom_3d(rng, tuple(np.add(volume_shape, psf.shape) - 1), specimen)
    blurred = signal.fftconvolve(density, psf.astype("f4"), "valid")[::Z_RATIO]
    truth = signal.fftconvolve(density, make_gaussian_psf([LATERAL_FWHM] * 3, psf.shape).astype("f4"), "valid")
    gain = photons / blurred.max()
    stack = rng.poisson((gain * blurred).clip(0)) + rng.normal(100, 2, blurred.shape)
    return stack.astype("f4"), (gain * truth + 100).astype("f4")


def degrade_volume(truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a real volume blurred and decimated along z with no added noise, the volume, and the blur."""
    truth = truth[: (len(truth) - 1) // Z_RATIO * Z_RATIO + 1].astype("f4")
    psf = make_gaussian_psf([ADDED_AXIAL_FWHM, 0, 0], (25, 5, 5))
    return ndimage.convolve1d(truth, psf[:, 2, 2], axis=0, mode="reflect")[::Z_RATIO], truth, psf


def compute_residual_section_kernel(psf: np.ndarray, lateral_fwhm: float) -> np.ndarray:
    """Return the ZX kernel from the ground truth's PSF to the microscope's, which IsotropicCARE requires."""
    section = psf.sum(axis=1)
    isotropic_transfer = fft.fft2(fft.ifftshift(make_gaussian_psf([lateral_fwhm] * 2, section.shape)))
    ratio = fft.fft2(fft.ifftshift(section)) * isotropic_transfer.conj() / (np.abs(isotropic_transfer) ** 2 + 1e-6)
    kernel = fft.fftshift(fft.ifft2(ratio).real).clip(0)
    return kernel / kernel.sum()


def interpolate_cubic(stack: np.ndarray) -> np.ndarray:
    depths = np.arange((len(stack) - 1) * Z_RATIO + 1) / Z_RATIO
    return interpolate.CubicSpline(np.arange(len(stack)), stack)(depths).astype("f4")


def save_case(directory: Path, stack: np.ndarray, truth: np.ndarray, psf: np.ndarray, lateral_fwhm: float) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, volume, spacing in (("stack", stack, Z_RATIO), ("truth", truth, 1), ("psf", psf, 1)):
        metadata = {"axes": "ZYX", "spacing": spacing * PIXEL_UM, "unit": "um"}
        resolution = (1 / PIXEL_UM, 1 / PIXEL_UM)
        tifffile.imwrite(
            directory / f"{name}.tif", volume.astype("f4"), imagej=True, resolution=resolution, metadata=metadata
        )
    tifffile.imwrite(directory / "extra_blur.tif", compute_residual_section_kernel(psf, lateral_fwhm).astype("f4"))
    print(f"{directory.name}: cubic interpolation {psnr(interpolate_cubic(stack), truth):.2f} dB")


def main(out: str, data: str | None = None) -> None:
    psf = make_psf_with_fwhm(TWO_PHOTON, 4 * LATERAL_FWHM, LATERAL_FWHM)
    # `development` is for design decisions, and `simulated` is for scoring only.
    for name, seed in (("simulated", 0), ("development", 100)):
        save_case(Path(out, name), *simulate_stack_and_truth(seed, psf), psf, LATERAL_FWHM)
    if data := data or os.environ.get("RESMATCH_DATA"):
        for name in ("cells3d_nuclei", "tribolium"):
            save_case(Path(out, name), *degrade_volume(tifffile.imread(Path(data, "stacks", f"{name}.tif"))), 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
