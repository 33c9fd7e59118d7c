"""Comparison of a channel's PSF estimates, and the axial FWHM as a function of depth."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.psf.blind import estimate_blind_psf
from resmatch_jax.isotropic.psf.edge_spread import estimate_edge_spread_kernel
from resmatch_jax.isotropic.psf.imputation import prepare_blur_sample
from resmatch_jax.isotropic.psf.sfe import KERNEL_SIZE, SectionKernels, compute_section_kernel, fit_axial_fwhm
from resmatch_jax.isotropic.psf.spectral_fit import SpectralFit, compute_power_spectrum, fit_spectrum
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.optics.kernels import fit_gaussian_kernel, measure_fwhm, rescale_kernel
from resmatch_jax.optics.pupil import measure_profile_fwhm

log = logging.getLogger(__name__)

_SLAB_FWHM_COUNT = 6  # The thickness of a slab, in axial FWHMs.
_MAX_SLAB_COUNT = 8


@dataclass(frozen=True, eq=False)
class ChannelPsf:
    """One channel's PSF, and the estimates that cross-check it.

    Attributes:
        psf: the microscope's whole PSF, on cubic voxels of the stack's pixel size.
        section_kernels: SFE-Net's kernels.
        kernels: ZX kernels by the name of their estimator, on the pixels of `section_kernels`.
        summary: the channel's entry in psf.json.
    """

    psf: Float[np.ndarray, "z y x"]
    section_kernels: SectionKernels
    kernels: dict[str, np.ndarray]
    summary: dict[str, Any]


def analyze_channel_psf(
    sample: ChannelSample, measured_psf: np.ndarray | None, config: IsotropicConfig, run_directory: Path
) -> ChannelPsf:
    """Run every PSF estimator on one channel.

    Args:
        sample: the channel's sample blocks.
        measured_psf: a PSF on cubic voxels to report in place of the blind estimate, or None.
        config: the workflow's settings.
        run_directory: where SFE-Net's checkpoints are stored.

    Returns:
        The PSF and the comparison of the estimates.
    """
    stack, estimate = sample.channel.stack, estimate_blind_psf(sample, config, run_directory, run_sfe=True)
    section_kernels, fit = estimate.section_kernels, estimate.spectral_fit
    assert section_kernels is not None and estimate.sfe_axial_fwhm is not None
    psf, pitch = estimate.psf if measured_psf is None else measured_psf, section_kernels.pitch
    if not fit.is_significant:
        log.warning("%s has too little structure above its noise to determine its PSF.", stack.image.source)

    mean_kernel = section_kernels.all_kernels.mean(axis=0)
    kernels = {
        "SFE-Net": mean_kernel,
        "matched Gaussian": fit_gaussian_kernel(mean_kernel),
        "3D PSF": compute_section_kernel(psf, pitch),
    }
    volume = sample.blocks[0].interpolate_volume(prepare_blur_sample(sample.blocks[0], psf, sample.camera))
    edge_kernel = estimate_edge_spread_kernel(
        volume[..., ::2].transpose(2, 0, 1), 2 * round(KERNEL_SIZE * pitch / 2) + 1
    )
    if edge_kernel is not None:
        kernels["edge spread"] = rescale_kernel(edge_kernel, pitch, (KERNEL_SIZE, KERNEL_SIZE))

    def measure_kernel_fwhms(kernel: np.ndarray) -> list[float]:
        z, x = np.unravel_index(kernel.argmax(), kernel.shape)
        return [measure_profile_fwhm(profile) * pitch * stack.pixel_size for profile in (kernel[:, x], kernel[z])]

    block_depth = sample.region[0].start * sample.z_ratio
    fwhms_by_depth = {
        "spectrum": _fit_slab_fwhms(sample, fit, psf),
        "sfe": [
            (block_depth + z, fit_axial_fwhm(kernel, pitch, fit)) for z, kernel in section_kernels.by_depth.items()
        ],
    }
    axial_fwhm, lateral_fwhm = measure_fwhm(psf)
    summary = {
        "fwhm_axial_um": axial_fwhm * stack.pixel_size,
        "fwhm_lateral_um": lateral_fwhm * stack.pixel_size,
        "origin": estimate.origin if measured_psf is None else "measured",
        "family": fit.family,
        "invalid_fractions": sample.channel.invalid_fractions,
        "axial_um_by_method": {
            "spectrum": fit.axial_fwhm * stack.pixel_size,
            "sfe": estimate.sfe_axial_fwhm * stack.pixel_size,
        },
        "kernel_pixel_um": pitch * stack.pixel_size,
        "kernel_fwhm_zx_um": {name: measure_kernel_fwhms(kernel) for name, kernel in kernels.items()},
        "section_fwhm_zx_um": {
            name: [measure_kernel_fwhms(kernel) for kernel in library]
            for name, library in (("xz", section_kernels.xz), ("yz", section_kernels.yz))
        },
        "axial_um_by_depth": {
            name: (stack.pixel_size * np.array(rows)).tolist() for name, rows in fwhms_by_depth.items()
        },
    }
    return ChannelPsf(psf, section_kernels, kernels, summary)


def _fit_slab_fwhms(sample: ChannelSample, global_fit: SpectralFit, psf: np.ndarray) -> list[tuple[float, float]]:
    """Return (depth, axial FWHM) in pixels for overlapping slabs of the first sample block's rows and columns."""
    depth, z_ratio = sample.channel.stack.image.get_size("Z"), sample.z_ratio
    plane_count = min(depth, max(12, round(_SLAB_FWHM_COUNT * global_fit.axial_fwhm / z_ratio)))
    starts = np.linspace(0, depth - plane_count, min(2 * depth // plane_count - 1, _MAX_SLAB_COUNT))
    rows = []
    for start in np.unique(starts.astype(int)).tolist():
        slab = sample.read_planes(slice(start, start + plane_count))
        spectrum = compute_power_spectrum([prepare_blur_sample(slab, psf, sample.camera)], z_ratio)
        if slab.valid_mask.any() and (fit := fit_spectrum(spectrum, [global_fit.family])).is_significant:
            rows.append(((start + (plane_count - 1) / 2) * z_ratio, fit.axial_fwhm))
    return rows
