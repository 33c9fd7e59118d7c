"""A measured PSF from a stack of beads or from a PSF file: centered, resampled and normalized."""

import math
import os

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from resmatch_jax.data.files import Source, VoxelSize, open_stack
from resmatch_jax.data.image import Image
from resmatch_jax.errors import UserError
from resmatch_jax.isotropic.stack.channel import StackChannel
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.isotropic.stack.validation import Stack, get_voxel_size
from resmatch_jax.optics.pupil import measure_profile_fwhm
from resmatch_jax.preprocessing.intensity import measure_channels
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_CROP_RADII = np.array([3.0, 6.0, 6.0])  # in FWHMs along z, y and x
_MAX_BEAD_COUNT = 32

Volume = Float[np.ndarray, "z y x"]


def read_psfs(source: Source, voxel: VoxelSize | None, stack: Stack) -> list[Volume]:
    """Read the measured PSF of each channel of `stack`.

    Args:
        source: a z stack of beads, or a PSF. It has one channel for all of the stack's, or one for each.
        voxel: its (z, y, x) voxel size in µm, in place of the file's.
        stack: the stack that the PSFs apply to.

    Returns:
        One PSF per channel, on cubic voxels of the stack's pixel size, each with a sum of 1.
    """
    image = _open_beads(source, voxel)
    spacing, pixel_size = get_voxel_size(image, "--psf-voxel")
    channel_count = stack.image.get_size("C")
    if image.get_size("C") not in (1, channel_count):
        raise UserError(
            f"{image.source} has {image.get_size('C')} channels and {stack.image.source} has {channel_count}. "
            "Pass a --psf file with one channel, or with one for each of the stack's."
        )
    bead_stack = Stack(image, pixel_size, spacing / pixel_size)
    pitch = stack.pixel_size / np.array([spacing, pixel_size, pixel_size])
    channels = (StackChannel(bead_stack, *item) for item in enumerate(measure_channels(image)))
    psfs = [_average_beads(_read_beads(channel), pitch, image.source) for channel in channels]
    return psfs * (channel_count // len(psfs))


def _open_beads(source: Source, voxel: VoxelSize | None) -> Image:
    try:
        return open_stack(source, voxel=voxel)
    except UserError as error:
        # A PSF may be only a few pixels wide, and such an axis is read as channels by default.
        try:
            return open_stack(source, voxel=voxel, axes="ZYX")
        except UserError:
            if "--axes" not in str(error):
                raise error from None
            # That remedy would not work, because --axes describes the stack.
            raise UserError(
                f"--psf {source if isinstance(source, str | os.PathLike) else 'array'} is not a z stack with known "
                "axes. Pass a 3D ZYX image, or a file that labels its C and Z axes, or omit --psf."
            ) from None


def _read_beads(channel: StackChannel) -> Planes:
    stored = channel.stack.image.read(T=0, C=channel.index)
    if abs(stored.sum() - 1) < 0.01:  # The zeros around a normalized PSF are not padding.
        return Planes.from_spacing(stored, channel.stack.z_ratio)
    return channel.read_planes(0, (slice(None),) * 3)


def _average_beads(planes: Planes, pitch: np.ndarray, source_name: str) -> Volume:
    """Return the mean of the isolated beads, sampled every `pitch` voxels of the bead stack along each axis."""
    beads, valid_mask = planes.values, planes.valid_mask
    noise_std = _estimate_noise_std(beads, valid_mask)
    smoothed = ndimage.gaussian_filter(beads, (0.5, 1, 1)) if noise_std else beads
    # A normalized, noise-free PSF has no camera offset, and its haze must not be taken for one.
    noise_free_background = min(beads.min(), 0.0) if beads.sum() < 2 else beads.min()
    background = float(np.median(smoothed[valid_mask]) if noise_std else noise_free_background)
    beads, smoothed = beads - background, smoothed - background
    if smoothed.max() <= 3 * noise_std:
        raise UserError(f"{source_name} shows no bead above its background. Pass a z stack of beads, or omit --psf.")

    is_saturated = planes.get_class_mask(PixelClass.SATURATED) if noise_std else np.zeros(beads.shape, bool)
    unsaturated = _remove_saturated_beads(smoothed, is_saturated)
    if unsaturated.max() <= 3 * noise_std:
        raise UserError(
            f"Every bead in {source_name} is saturated, which would widen the PSF. Acquire the beads with a shorter "
            "exposure, or omit --psf."
        )
    z, y, x = np.unravel_index(unsaturated.argmax(), beads.shape)
    fwhms = np.array([measure_profile_fwhm(p) for p in (unsaturated[:, y, x], unsaturated[z, :, x], unsaturated[z, y])])
    centers = _find_isolated_beads(unsaturated, fwhms, is_saturated | planes.get_class_mask(PixelClass.PADDING))
    radii = np.minimum(_CROP_RADII * fwhms, np.maximum(centers, np.subtract(beads.shape, 1) - centers).max(axis=0))
    grid = np.stack(np.meshgrid(*(np.arange(-n, n + 1) for n in np.floor(radii / pitch + 0.01)), indexing="ij"))
    # A coarser pixel integrates the light over its area.
    beads = ndimage.gaussian_filter(beads, np.sqrt(np.maximum(pitch**2 - 1, 0) / 12), mode="constant")
    spline = ndimage.spline_filter(np.pad(beads, 4), mode="constant")
    offsets = grid * pitch[:, None, None, None] + 4
    psf = np.mean(
        [ndimage.map_coordinates(spline, offsets + center[:, None, None, None], prefilter=False) for center in centers],
        axis=0,
    )
    if noise_std:
        psf = psf * _compute_support_mask(psf)
    psf = _trim_empty_borders(np.maximum(psf, 0))
    return psf / psf.sum()


def _estimate_noise_std(beads: Volume, valid_mask: Bool[np.ndarray, "z y x"]) -> float:
    """Return the standard deviation of the background noise, or 0 for a computed PSF."""
    if min(beads.shape[1:]) < 16:  # too small to contain background
        return 0.0
    residuals = np.abs(np.diff(np.diff(beads, 2, axis=1), 2, axis=2))[valid_mask[:, 1:-1, 1:-1]] / 6
    # The upper quartile is used, because the background of a photon counter is mostly exact zeros.
    std = float(np.quantile(residuals, 0.75)) / 1.15
    return std if std > 1e-3 * np.ptp(beads) or (std and np.array_equal(beads, np.rint(beads))) else 0.0


def _remove_saturated_beads(beads: Volume, is_saturated: Bool[np.ndarray, "z y x"]) -> Volume:
    """Return `beads` with 0 wherever they exceed 5% of the clip level in connection with a saturated voxel."""
    if not is_saturated.any():
        return beads
    level = 0.05 * beads.max()
    remaining = np.where(ndimage.binary_propagation(is_saturated, mask=beads > level), 0, beads)
    return remaining * (remaining.max() > 2 * level)


def _find_isolated_beads(
    beads: Volume, fwhms: np.ndarray, is_invalid: Bool[np.ndarray, "z y x"]
) -> Float[np.ndarray, "beads 3"]:
    """Return the centroids of the bright beads that are clear of each other, the faces and `is_invalid` voxels.

    If there are none, return the centroid of the brightest bead.
    """
    level = 0.4 * beads.max()
    labels, count = ndimage.label(beads > level)
    indices = np.arange(1, count + 1)
    order = np.argsort(-ndimage.sum_labels(beads, labels, indices))[: 8 * _MAX_BEAD_COUNT]
    weights = np.maximum(beads - level, 0).astype(float)
    centers = np.array(ndimage.center_of_mass(weights, labels, indices[order]))
    distances = np.abs((centers[:, None] - centers) / fwhms).max(axis=-1) + np.diag(np.full(len(centers), math.inf))
    is_clear = np.all((centers >= fwhms) & (centers <= np.subtract(beads.shape, 1) - fwhms), axis=1)
    if is_invalid.any():
        is_near_invalid = ndimage.maximum_filter(is_invalid, 2 * np.ceil(_CROP_RADII / 2 * fwhms).astype(int) + 1)
        is_clear &= ~is_near_invalid[tuple(centers.round().astype(int).T)]
    isolated = centers[is_clear & (distances.min(axis=1) > 4)][:_MAX_BEAD_COUNT]
    return (
        isolated if len(isolated) else np.array(ndimage.center_of_mass(weights, labels, [labels.flat[beads.argmax()]]))
    )


def _compute_support_mask(psf: Volume) -> Bool[np.ndarray, "z y x"]:
    """Return where the central bead exceeds the noise. Elsewhere, the clipped noise would outweigh the bead."""
    smoothed = ndimage.gaussian_filter(psf, 1.5)
    noise_level = 3 * 1.48 * np.median(np.abs(smoothed - np.median(smoothed)))
    labels = ndimage.label(smoothed > min(noise_level, 0.1 * smoothed.max()))[0]
    return labels == labels[tuple(size // 2 for size in psf.shape)]


def _trim_empty_borders(psf: Volume) -> Volume:
    """Remove the outer planes along each axis that contain negligible intensity, symmetrically about the center."""
    for axis in range(3):
        sums = np.moveaxis(psf, axis, 0).sum(axis=(1, 2))
        margin = min(int(np.searchsorted(np.cumsum(sums + sums[::-1]), 1e-4 * sums.sum())), len(sums) // 2)
        psf = psf.take(np.arange(margin, len(sums) - margin), axis)
    return psf
