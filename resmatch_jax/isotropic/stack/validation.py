"""Opening a z stack and validating its shape and voxel size."""

import itertools
import math
from dataclasses import dataclass

from resmatch_jax.data.files import Source, VoxelSize, open_stack
from resmatch_jax.data.image import SQUARE_TOLERANCE, Image
from resmatch_jax.data.metadata import ImageMetadata
from resmatch_jax.errors import UserError
from resmatch_jax.optics.forward_operator import count_isotropic_planes

MIN_PLANE_COUNT = 8
MIN_PLANE_SIZE = 48
MIN_VOLUME_DEPTH = 16
MIN_Z_RATIO, MAX_Z_RATIO = 0.5, 20.0


@dataclass(frozen=True)
class Stack:
    """A z stack that can be restored.

    Attributes:
        image: the lazily read pixels.
        pixel_size: the lateral size of a pixel in µm, which is also the size of the result's voxels.
        z_ratio: the spacing of the planes, in pixels.
    """

    image: Image
    pixel_size: float
    z_ratio: float

    @property
    def isotropic_shape(self) -> tuple[int, int, int]:
        """The ZYX shape of the result."""
        return count_isotropic_planes(self.image.get_size("Z"), self.z_ratio), *self.image.plane_shape

    @property
    def isotropic_voxel_size(self) -> dict[str, float]:
        """The result's voxel size in µm, by axis."""
        return dict.fromkeys("ZYX", self.pixel_size)

    @property
    def isotropic_metadata(self) -> ImageMetadata:
        """The result's metadata, with which it overlays the stack."""
        return self.image.metadata.resample_grid({"Z": self.z_ratio}).override_voxel_size(self.isotropic_voxel_size)


def get_voxel_size(image: Image, flag: str = "--voxel") -> tuple[float, float]:
    """Return the plane spacing and the pixel size in µm. Errors name `flag` as the remedy."""
    y, x = image.voxel_size.get("Y"), image.voxel_size.get("X")
    if y and x and not math.isclose(y, x, rel_tol=SQUARE_TOLERANCE):
        raise UserError(
            f"{image.source} has pixels of {y:.4g} × {x:.4g} µm (Y × X), but they must be square. Resample it, or "
            f"specify the correct sizes in µm with {flag} Z Y X."
        )
    if not (image.voxel_size.get("Z") and image.pixel_size):
        missing = "plane spacing" if image.pixel_size else "voxel size"
        raise UserError(f"{image.source} does not record its {missing}. Specify it in µm with {flag} Z Y X.")
    return image.voxel_size["Z"], image.pixel_size


def get_min_shape(z_ratio: float) -> tuple[int, int, int]:
    """Return the smallest ZYX shape that can be restored when the planes are `z_ratio` pixels apart."""
    counts = itertools.count(MIN_PLANE_COUNT)
    plane_count = next(count for count in counts if count_isotropic_planes(count, z_ratio) >= MIN_VOLUME_DEPTH)
    width = max(MIN_PLANE_SIZE, math.ceil(MIN_PLANE_COUNT * z_ratio))
    return plane_count, width, width


def open_validated_stack(source: Source, axes: str | None, voxel: VoxelSize | None) -> Stack:
    """Open a stack, and reject one that cannot be restored, without reading its pixels.

    Args:
        source: a file, a directory of slices or an array.
        axes: the stored axis order, in place of the file's.
        voxel: (z, y, x) in µm, in place of the file's.

    Returns:
        The stack and its sampling.
    """
    image = open_stack(source, axes=axes, voxel=voxel)
    spacing, pixel_size = get_voxel_size(image)
    z_ratio = spacing / pixel_size
    if not MIN_Z_RATIO <= z_ratio <= MAX_Z_RATIO:
        binned_axes = "Z" if z_ratio < MIN_Z_RATIO else "Y and X"
        raise UserError(
            f"{image.source} has a plane spacing of {spacing:.4g} µm and a pixel size of {pixel_size:.4g} µm. Their "
            f"ratio must be between {MIN_Z_RATIO:g} and {MAX_Z_RATIO:g}. Bin the stack along {binned_axes}, or "
            "specify the correct sizes in µm with --voxel Z Y X."
        )
    min_plane_count, min_width, _ = get_min_shape(z_ratio)
    if image.get_size("Z") < min_plane_count:
        raise UserError(
            f"{image.source} has {image.get_size('Z')} planes along Z, too few to estimate or invert an axial blur. "
            f"Acquire at least {min_plane_count} at this spacing, or pass --axes if the axes {image.axes} are wrong."
        )
    if min(image.plane_shape) < min_width:
        raise UserError(
            f"{image.source} has planes of {image.get_size('Y')} × {image.get_size('X')} pixels (Y × X), "
            f"too small to train on. Pass a stack of at least {min_width} × {min_width} pixels."
        )
    return Stack(image, pixel_size, z_ratio)
