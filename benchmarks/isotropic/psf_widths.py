"""Measures the error of the blind PSF's FWHMs on simulated 32×160×160 stacks at z ratio 4 and 300 photons.

    python benchmarks/isotropic/psf_widths.py [sfe]

With `sfe`, only one stack of each family is used, and SFE-Net is also trained on it, for about a minute.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from stacks import Z_RATIO, simulate_stack_and_truth

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.psf.blind import estimate_blind_psf
from resmatch_jax.isotropic.stack.statistics import sample_channels
from resmatch_jax.isotropic.stack.validation import open_validated_stack
from resmatch_jax.optics.kernels import measure_fwhm
from resmatch_jax.optics.phantoms import ObjectDensities
from resmatch_jax.optics.pupil import Microscope, make_gaussian_psf, make_psf_with_fwhm, sample_aberrations

# SFE-Net trains on the first three. The spectral fit has a template for the first four, without aberrations.
FAMILIES = ("two_photon", "confocal", "widefield", "gaussian", "light_sheet", "exponential")
ELONGATIONS = (2.5, 4, 6)
SPECIMENS = (ObjectDensities(), ObjectDensities(fibers=6, vesicles=20, puncta=20, cells=25))


def sample_psf(rng: np.random.Generator, family: str, axial: float, lateral: float) -> np.ndarray:
    if family == "gaussian":
        return make_gaussian_psf([axial, lateral, lateral])
    if family == "exponential":
        depths = np.arange(-round(3 * axial), round(3 * axial) + 1)
        psf = np.exp2(-2 * np.abs(depths) / axial)[:, None, None] * make_gaussian_psf([lateral, lateral])
        return psf / psf.sum()
    aperture, pinhole = rng.uniform(0.7, 1.2), rng.uniform(0.6, 1.5)
    microscope = Microscope(family, aperture, aberrations=sample_aberrations(rng, 0.04), pinhole=pinhole)
    return make_psf_with_fwhm(microscope, axial, lateral)


def main(with_sfe: bool) -> None:
    rng = np.random.default_rng(11)
    for row, family in enumerate(FAMILIES):
        for column, elongation in enumerate(ELONGATIONS):
            lateral = rng.uniform(2, 3)
            psf = sample_psf(rng, family, elongation * lateral, lateral)
            if with_sfe and column != row % 3:
                continue
            pixels = simulate_stack_and_truth(
                300 + 3 * row + column, psf, SPECIMENS[(row + column) % 2], (32, 160, 160)
            )[0]
            sample = sample_channels(open_validated_stack(pixels, "ZYX", (Z_RATIO, 1, 1)))[0]
            with tempfile.TemporaryDirectory() as run_directory:
                estimate = estimate_blind_psf(sample, IsotropicConfig(), Path(run_directory), with_sfe)
            expected, actual = measure_fwhm(psf), measure_fwhm(estimate.psf)
            sfe_text = (
                f", by SFE-Net {estimate.sfe_axial_fwhm / expected[0] - 1:+.0%}" if estimate.sfe_axial_fwhm else ""
            )
            print(
                f"{family} ×{elongation}: axial {actual[0] / expected[0] - 1:+.0%}{sfe_text}; "
                f"lateral {actual[1] / expected[1] - 1:+.0%}; fitted as {estimate.spectral_fit.family}",
                flush=True,
            )


if __name__ == "__main__":
    main("sfe" in sys.argv)
