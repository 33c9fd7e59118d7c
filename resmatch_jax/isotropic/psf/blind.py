"""Blind estimation of a channel's PSF."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.psf.imputation import prepare_blur_sample, requires_imputation
from resmatch_jax.isotropic.psf.sfe import SectionKernels, estimate_section_kernels, fit_axial_fwhm
from resmatch_jax.isotropic.psf.spectral_fit import (
    PSF_FAMILIES,
    SpectralFit,
    compute_power_spectrum,
    fit_spectrum,
    make_family_psf,
)
from resmatch_jax.isotropic.stack.statistics import ChannelSample

log = logging.getLogger(__name__)

_IMPUTATION_ROUND_COUNT = 2
_NYQUIST_FWHM = 2.0  # in samples along each axis; assumed if the stack does not determine its PSF


@dataclass(frozen=True)
class BlindPsfEstimate:
    """The result of `estimate_blind_psf`.

    Attributes:
        psf: the PSF on cubic voxels, with a sum of 1.
        origin: a description of how it was obtained.
        spectral_fit: the fit to the power spectrum.
        section_kernels: SFE-Net's kernels, if it was run.
        sfe_axial_fwhm: the PSF's axial FWHM according to SFE-Net, in pixels, if it was run.
    """

    psf: Float[np.ndarray, "z y x"]
    origin: str
    spectral_fit: SpectralFit
    section_kernels: SectionKernels | None
    sfe_axial_fwhm: float | None


def estimate_blind_psf(
    sample: ChannelSample, config: IsotropicConfig, run_directory: Path, run_sfe: bool
) -> BlindPsfEstimate:
    """Estimate the PSF from the valid voxels of a channel.

    Args:
        sample: the channel's sample blocks.
        config: the workflow's settings.
        run_directory: where SFE-Net's checkpoints are stored.
        run_sfe: whether to train and apply SFE-Net. It sets the axial FWHM only if `psf.estimator` is "sfe".

    Returns:
        The PSF and the estimates that it derives from.
    """
    fit, blocks = _fit_blocks(sample, ["gaussian"] if config.psf.kernels == "gaussian" else list(PSF_FAMILIES))
    origin = "fitted to the power spectrum"
    if not fit.is_significant:
        fit = dataclasses.replace(
            fit, family="gaussian", axial_fwhm=_NYQUIST_FWHM * sample.z_ratio, lateral_fwhm=_NYQUIST_FWHM
        )
        origin = "assumed, since the stack has too little structure above its noise"
    axial_fwhm, kernels, sfe_axial_fwhm = fit.axial_fwhm, None, None
    if run_sfe:
        log.info("Training SFE-Net on the lateral slices")
        kernels = estimate_section_kernels(blocks, sample.z_ratio, sample.camera, fit, config, run_directory)
        sfe_axial_fwhm = fit_axial_fwhm(kernels.all_kernels.mean(axis=0), kernels.pitch, fit)
        if config.psf.estimator == "sfe" and fit.is_significant:
            axial_fwhm, origin = sfe_axial_fwhm, "axial width from SFE-Net"
    psf = make_family_psf(fit.family, axial_fwhm, fit.lateral_fwhm)
    return BlindPsfEstimate(psf, origin, fit, kernels, sfe_axial_fwhm)


def _fit_blocks(sample: ChannelSample, families: list[str]) -> tuple[SpectralFit, list[np.ndarray]]:
    """Return the spectral fit and the blocks that it was fitted to. The fit and the imputation alternate."""
    round_count, psf = _IMPUTATION_ROUND_COUNT if any(map(requires_imputation, sample.blocks)) else 0, None
    for _ in range(1 + round_count):
        blocks = [prepare_blur_sample(block, psf, sample.camera) for block in sample.blocks]
        fit = fit_spectrum(compute_power_spectrum(blocks, sample.z_ratio), families)
        psf = make_family_psf(fit.family, fit.axial_fwhm, fit.lateral_fwhm)
    return fit, blocks
