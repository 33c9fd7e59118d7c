"""The figures of the 3D workflow. Lengths are in µm."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from scipy import ndimage

from resmatch_jax.evaluation.axial_resolution import compute_section_spectrum
from resmatch_jax.isotropic.reports.preview import VolumePreview
from resmatch_jax.isotropic.reports.summary import format_psf_summary
from resmatch_jax.isotropic.stack.planes import fade_to_plane_means
from resmatch_jax.optics.kernels import compute_axial_mtf

if TYPE_CHECKING:
    from resmatch_jax.isotropic.psf.analysis import ChannelPsf

_PLANE_NAMES = ("XY", "XZ", "YZ")


def plot_orthogonal_views(preview: VolumePreview, pixel_size: float, max_projection: bool = False) -> Figure:
    """Plot sections through the brightest interior region of `preview`, or its maximum projections."""
    # Exceptionally bright objects determine neither the position of the sections nor the gray scale.
    ordinary = fade_to_plane_means(preview.restored, preview.weights)
    coarse = ndimage.uniform_filter(ordinary[::2, ::2, ::2], 5)
    margins = [size // 5 for size in coarse.shape]
    interior = coarse[tuple(slice(margin, size - margin) for margin, size in zip(margins, coarse.shape, strict=True))]
    center = 2 * np.add(np.unravel_index(interior.argmax(), interior.shape), margins)
    volumes = {"interpolated": preview.interpolated, "restored": preview.restored}
    if not max_projection:
        volumes["uncertainty σ"] = preview.std
    z, y, x = preview.restored.shape
    heights = [y / x, z / x, z / y]
    figure = Figure((4 * len(volumes), min(4 * sum(heights) + 0.9, 16)), layout="constrained")
    for axis, row in enumerate(figure.subplots(3, len(volumes), height_ratios=heights)):
        reference, *planes = (
            volume.max(axis) if max_projection else volume.take(center[axis], axis)
            for volume in (ordinary, *volumes.values())
        )
        low, high = np.quantile(reference, [0.001, 0.999])  # One scale makes the volumes comparable.
        for axes, name, plane in zip(row, volumes, planes, strict=True):
            style = {"cmap": "magma", "vmin": 0} if "σ" in name else {"cmap": "gray", "vmin": low, "vmax": high}
            image = _draw_plane(axes, plane, pixel_size, f"{name}, {_PLANE_NAMES[axis]}", **style)
            if "σ" in name:
                figure.colorbar(image, ax=axes, shrink=0.8)
    return figure


def plot_spectra(preview: VolumePreview, pixel_size: float) -> Figure:
    """Plot the power spectrum of the XZ sections of `preview`, which is circular for an isotropic volume."""
    figure = Figure((12, 3.8), layout="constrained")
    *image_axes, curve_axes = figure.subplots(1, 3)
    log_powers = {
        name: np.log10(compute_section_spectrum(preview.extract_axial_sections(volume)) + 1e-20)
        for name, volume in (("interpolated", preview.interpolated), ("restored", preview.restored))
    }
    maximum, nyquist = max(power.max() for power in log_powers.values()), 0.5 / pixel_size
    for axes, color, (name, power) in zip(image_axes, ("C0", "C1"), log_powers.items(), strict=True):
        axes.imshow(power, vmin=maximum - 6, vmax=maximum, extent=(-nyquist, nyquist, -nyquist, nyquist))
        axes.set(title=name, xlabel="$k_x$ (1/µm)", ylabel="$k_z$ (1/µm)")
        for label, style, oriented in (("z", "-", power), ("x", "--", power.T)):
            height, width = oriented.shape
            profile = oriented[height // 2 + 1 :, width // 2 - 3 : width // 2 + 4].mean(axis=1)
            frequencies = np.arange(1, len(profile) + 1) / height / pixel_size
            curve_axes.plot(frequencies, profile, style, color=color, label=f"{name}, along {label}")
    curve_axes.set(xlabel="frequency (1/µm)", ylabel="log₁₀ power", ylim=(maximum - 7, maximum + 0.3))
    curve_axes.legend(fontsize=8)
    return figure


def plot_psf(psf: Float[np.ndarray, "z y x"], pixel_size: float) -> Figure:
    """Plot the XY and XZ sections and the profiles of `psf` through its maximum."""
    figure = Figure((10, 3.4), layout="constrained")
    _draw_psf(figure.subplots(1, 3), psf, pixel_size)
    return figure


def plot_psf_analysis(channels: list["ChannelPsf"], pixel_size: float) -> Figure:
    """Plot each channel's PSF, its section kernels with their FWHMs and MTFs, and the axial FWHM by depth."""
    figure = Figure((14, 6.8 * len(channels)), layout="constrained")
    subfigures = figure.subfigures(len(channels), squeeze=False)[:, 0]
    for index, (subfigure, channel) in enumerate(zip(subfigures, channels, strict=True)):
        subfigure.suptitle(f"Channel {index}: {format_psf_summary(channel.summary)}")
        _draw_channel(subfigure, channel, pixel_size)
    return figure


def _draw_channel(figure: SubFigure, channel: "ChannelPsf", pixel_size: float) -> None:
    upper, lower = figure.subfigures(2, squeeze=False)[:, 0]
    image_axes, (profile_axes, fwhm_axes, mtf_axes, depth_axes) = upper.subplots(1, 6), lower.subplots(1, 4)
    _draw_psf([*image_axes[:2], profile_axes], channel.psf, pixel_size)
    summary, kernel_pixel_size = channel.summary, channel.summary["kernel_pixel_um"]
    frequencies = np.linspace(0, 0.5, 100)
    for axes in image_axes[2 + len(channel.kernels) :]:
        axes.set_axis_off()
    for axes, (name, kernel) in zip(image_axes[2:], channel.kernels.items(), strict=False):
        # An edge is blurred by the whole PSF. The other kernels are the blur beyond the lateral one.
        kind = "whole blur" if name == "edge spread" else "residual blur"
        _draw_plane(axes, kernel, kernel_pixel_size, f"{name}\n{kind}, XZ", cmap="inferno")
        mtf_axes.plot(frequencies / kernel_pixel_size, compute_axial_mtf(kernel, frequencies), label=name)
        fwhm_axes.plot([1.5, 3.5], summary["kernel_fwhm_zx_um"][name], "D", label=name)
    mtf_axes.set(title="axial MTF", xlabel="frequency (1/µm)")
    mtf_axes.legend(fontsize=8)

    fwhms = summary["section_fwhm_zx_um"]
    labels = [f"{plane.upper()}, {direction}" for direction in ("axial", "lateral") for plane in fwhms]
    fwhm_axes.boxplot([np.array(fwhms[plane])[:, axis] for axis in (0, 1) for plane in fwhms], tick_labels=labels)
    fwhm_axes.set(title="SFE-Net's kernels by section", ylabel="FWHM (µm)", ylim=(0, None))
    fwhm_axes.tick_params(axis="x", labelsize=8)

    for name, label in (("spectrum", "power spectrum"), ("sfe", "SFE-Net")):
        depth_axes.plot(*np.reshape(summary["axial_um_by_depth"][name], (-1, 2)).T, "o-", label=label)
    depth_axes.set(title="whole PSF by depth", xlabel="depth (µm)", ylabel="axial FWHM (µm)")
    depth_axes.set_ylim(0, 1.3 * depth_axes.get_ylim()[1])
    depth_axes.legend(fontsize=8)


def _draw_psf(axes: Sequence[Axes], psf: np.ndarray, pixel_size: float) -> None:
    xy_axes, xz_axes, profile_axes = axes
    z, y, x = np.unravel_index(psf.argmax(), psf.shape)
    _draw_plane(xy_axes, np.sqrt(psf[z]), pixel_size, "whole PSF, XY\n(square root)", cmap="inferno")
    _draw_plane(xz_axes, np.sqrt(psf[:, y]), pixel_size, "whole PSF, XZ\n(square root)", cmap="inferno")
    for name, profile, center in (("z", psf[:, y, x], z), ("x", psf[z, y], x)):
        positions = (np.arange(len(profile)) - center) * pixel_size
        profile_axes.plot(positions, profile / psf.max(), ".-", label=f"along {name}")
    profile_axes.set(title="whole PSF through its center", xlabel="µm")
    profile_axes.legend(fontsize=8)


def _draw_plane(axes: Axes, plane: np.ndarray, pixel_size: float, title: str, **style: Any) -> AxesImage:
    axes.set_title(title, fontsize=10)
    axes.tick_params(labelsize=7)
    axes.locator_params(nbins=4)
    axes.set_xlabel("µm", fontsize=7, labelpad=0)
    return axes.imshow(plane, extent=(0, plane.shape[1] * pixel_size, len(plane) * pixel_size, 0), **style)
