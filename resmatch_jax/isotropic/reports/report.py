"""The HTML report of a 3D restoration."""

from typing import Any

import numpy as np

from resmatch_jax.isotropic.model import IsotropicModel
from resmatch_jax.isotropic.reports import figures
from resmatch_jax.isotropic.reports.preview import VolumePreview
from resmatch_jax.isotropic.reports.summary import format_psf_summary
from resmatch_jax.reporting import html
from resmatch_jax.reporting.html import Section

_STAGE_NAMES = {"before": "interpolated", "after": "restored"}


def render_restoration_report(summary: dict[str, Any], model: IsotropicModel, previews: list[VolumePreview]) -> bytes:
    """Return the HTML page, given the contents of isotropic.json, the model and each channel's preview."""
    overview = (
        f"The planes of {summary['stack']} are {summary['z_ratio']:.4g} pixels apart. The result has cubic voxels of "
        f"{summary['voxel_um']:.4g} µm. Figures and scores are of each channel's block with the highest contrast."
    )
    invalid_rows = [
        {"channel": index} | {f"{name} (%)": 100 * value for name, value in channel["invalid_fractions"].items()}
        for index, channel in enumerate(summary["channels"])
    ]
    sections = [Section("Stack", overview, invalid_rows), *(Section("Warning", text) for text in summary["warnings"])]
    for index, (channel, preview) in enumerate(zip(summary["channels"], previews, strict=True)):
        prefix = f"Channel {index}: " if len(previews) > 1 else ""
        sections += _build_channel_sections(prefix, channel, model.channels[index].psf, preview, summary["voxel_um"])
    return html.render_report("Isotropic restoration", sections)


def _build_channel_sections(
    prefix: str, channel: dict[str, Any], psf: np.ndarray, preview: VolumePreview, pixel_size: float
) -> list[Section]:
    return [
        Section(
            f"{prefix}Sections",
            "Both volumes have the same gray scale, so an object whose intensity is concentrated looks brighter. σ is "
            "the expected error of each voxel for this PSF, calibrated on held-out lateral slices.",
            figure=figures.plot_orthogonal_views(preview, pixel_size),
        ),
        Section(
            f"{prefix}Maximum projections",
            figure=figures.plot_orthogonal_views(preview, pixel_size, max_projection=True),
        ),
        Section(
            f"{prefix}Resolution",
            "The width of the finest structures, from the autocorrelation of XZ sections. It includes the size of the "
            "objects, so compare z with x: they are equal in an isotropic volume of an unoriented specimen.",
            [
                {"": _STAGE_NAMES[name], "FWHM along z (µm)": fwhms["z"], "FWHM along x (µm)": fwhms["x"]}
                for name, fwhms in channel["feature_fwhm_um"].items()
            ],
            figures.plot_spectra(preview, pixel_size),
        ),
        Section(f"{prefix}PSF", f"{format_psf_summary(channel['psf'])}.", figure=figures.plot_psf(psf, pixel_size)),
        Section(
            f"{prefix}Lateral track",
            "Scores on held-out lateral slices of the model's training stack, degraded as z is and then restored. "
            "They test the network, not the PSF. --lpips-backbone adds LPIPS.",
            [_format_score_row(name, scores) for name, scores in channel["lateral_track"].items()],
        ),
        Section(
            f"{prefix}Axial track",
            "Lower is better. These no-reference metrics were designed for photographs. They penalize a smooth dark "
            "background, so they often favor the noisy input.",
            [_format_score_row(_STAGE_NAMES[name], scores) for name, scores in channel["axial_track"].items()],
        ),
    ]


def _format_score_row(name: str, scores: dict[str, float]) -> dict[str, Any]:
    return {"": name} | {metric.upper(): value for metric, value in scores.items()}
