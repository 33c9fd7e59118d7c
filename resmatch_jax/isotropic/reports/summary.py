"""The contents of isotropic.json: measurements of a restoration, and warnings."""

import logging
import math
from typing import Any

from resmatch_jax.evaluation.axial_resolution import measure_feature_fwhm
from resmatch_jax.evaluation.quality import NiqeModel
from resmatch_jax.evaluation.tracks import score_axial_track
from resmatch_jax.isotropic.model import ChannelModel, IsotropicModel
from resmatch_jax.isotropic.reports.preview import VolumePreview
from resmatch_jax.isotropic.stack.statistics import ChannelSample
from resmatch_jax.optics.kernels import measure_fwhm

log = logging.getLogger(__name__)


def summarize_restoration(
    samples: list[ChannelSample],
    model: IsotropicModel,
    previews: list[VolumePreview],
    niqe: NiqeModel | None,
    clipped_fraction: float,
) -> dict[str, Any]:
    """Measure a restoration, and log its warnings.

    Args:
        samples: the sample of each channel.
        model: the model that restored the stack.
        previews: the block of each channel on which resolution is measured.
        niqe: adds NIQE to the axial track.
        clipped_fraction: the fraction of the voxels that the output type clipped.

    Returns:
        The contents of isotropic.json.
    """
    stack, channels, warnings = samples[0].channel.stack, [], []
    for index, (sample, channel_model, preview) in enumerate(zip(samples, model.channels, previews, strict=True)):
        channels.append(_summarize_channel(sample, channel_model, preview, niqe))
        warnings += [f"Channel {index}: {warning}" for warning in _collect_warnings(sample, channel_model)]
    if clipped_fraction:
        warnings.append(f"{100 * clipped_fraction:.2g}% of the voxels were clipped to the range of --dtype.")
    if niqe and not all("niqe" in channel["axial_track"]["after"] for channel in channels):
        warnings.append(
            "NIQE is omitted: it requires sections that contain two blocks of 96 × 96 pixels with contrast."
        )
    for warning in warnings:
        log.warning(warning)
    return {
        "stack": stack.image.source,
        "z_ratio": stack.z_ratio,
        "voxel_um": stack.pixel_size,
        "clipped_share": clipped_fraction,
        "channels": channels,
        "warnings": warnings,
    }


def format_psf_summary(psf_summary: dict[str, Any]) -> str:
    """Return the FWHMs and the origin in a channel's PSF summary as a phrase."""
    return "FWHM {fwhm_axial_um:.3g} µm axial and {fwhm_lateral_um:.3g} µm lateral ({origin})".format_map(psf_summary)


def _summarize_channel(
    sample: ChannelSample, model: ChannelModel, preview: VolumePreview, niqe: NiqeModel | None
) -> dict[str, Any]:
    axial_fwhm, lateral_fwhm = measure_fwhm(model.psf)
    camera, pixel_size = sample.camera, sample.channel.stack.pixel_size
    sections = {
        "before": preview.extract_axial_sections(preview.interpolated),
        "after": preview.extract_axial_sections(preview.restored),
    }
    return {
        "psf": {
            "origin": model.metadata.psf_origin,
            "fwhm_axial_um": axial_fwhm * pixel_size,
            "fwhm_lateral_um": lateral_fwhm * pixel_size,
        },
        "camera": {
            "background": camera.offset,
            "counts_per_photon": camera.gain * camera.scale,
            "background_noise": camera.read_noise * camera.scale,
        },
        "invalid_fractions": sample.channel.invalid_fractions,
        "iterations": model.metadata.iterations,
        "feature_fwhm_um": {
            name: {axis: fwhm * pixel_size for axis, fwhm in zip("zx", measure_feature_fwhm(planes), strict=True)}
            for name, planes in sections.items()
        },
        "lateral_track": model.metadata.lateral_track,
        "axial_track": {name: score_axial_track(planes, niqe) for name, planes in sections.items()},
    }


def _collect_warnings(sample: ChannelSample, model: ChannelModel) -> list[str]:
    warnings = []
    if saturated_fraction := sample.channel.statistics.saturated_fraction:
        warnings.append(
            f"{100 * saturated_fraction:.2g}% of the voxels are saturated. They were fitted as lower bounds, and their "
            "σ is at least their height above the background. If most objects are clipped, a blind PSF is too wide: "
            "pass --psf."
        )
    if "assumed" in model.metadata.psf_origin:
        warnings.append("the stack has too little structure to determine its PSF, so one was assumed. Pass --psf.")
    if measure_fwhm(model.psf)[0] < sample.z_ratio:
        warnings.append("the plane spacing exceeds the PSF's axial FWHM, so the voxels between planes are inferred.")
    if sample.has_gain_jumps:
        warnings.append(
            "the brightness jumps between some planes, as in serial sections. The jumps are preserved, and the slabs "
            "between large ones are fitted separately. The depth of an object that crosses a cut is undetermined."
        )
    noise_std, trained_noise_std = (
        math.sqrt(camera.compute_variance(0.3)) + 1e-3 for camera in (sample.camera, model.metadata.camera)
    )
    if not 0.5 < (noise_ratio := noise_std / trained_noise_std) < 2:
        warnings.append(
            f"relative to the signal, the noise is {noise_ratio:.2g} times that of the model's training stack, so σ "
            "is not calibrated. Omit --model to train on this stack."
        )
    return warnings
