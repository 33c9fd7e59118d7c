"""A block of acquired planes, with their depths and the class of each voxel."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from resmatch_jax.optics.forward_operator import count_isotropic_planes, interpolate_planes
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_EXTRAPOLATION_SIGMAS = (0.7, 2.0, 2.0)  # in planes, rows and columns
_TAPER_RADII = (4, 2, 1)  # in pixels; the first one that leaves enough data is used
_MIN_TAPERED_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Planes:
    """Acquired planes, and their position in a volume of cubic voxels.

    Attributes:
        values: the intensities.
        classes: the `PixelClass` of each voxel.
        depths: the z coordinate of each plane in the volume, in pixels.
        volume_depth: the number of planes in the volume.
    """

    values: Float[np.ndarray, "z y x"]
    classes: UInt8[np.ndarray, "z y x"]
    depths: Float[np.ndarray, " z"]
    volume_depth: int

    @classmethod
    def from_spacing(cls, values: np.ndarray, z_ratio: float, classes: np.ndarray | None = None) -> Self:
        """Return planes `z_ratio` pixels apart that span their volume. By default every voxel is valid."""
        classes = np.zeros(values.shape, np.uint8) if classes is None else classes
        return cls(values, classes, z_ratio * np.arange(len(values)), count_isotropic_planes(len(values), z_ratio))

    @property
    def volume_shape(self) -> tuple[int, ...]:
        """The ZYX shape of the volume of cubic voxels."""
        return (self.volume_depth, *self.values.shape[1:])

    @property
    def has_invalid_voxels(self) -> bool:
        """Whether any voxel is padding, hot or saturated."""
        return bool(self.classes.any())

    @property
    def valid_mask(self) -> Bool[np.ndarray, "z y x"]:
        """The mask of the voxels of class `PixelClass.VALID`."""
        return self.get_class_mask(PixelClass.VALID)

    def get_class_mask(self, pixel_class: PixelClass) -> Bool[np.ndarray, "z y x"]:
        """Return the mask of the voxels of `pixel_class`."""
        return self.classes == np.uint8(pixel_class)

    def replace_values(self, values: Float[np.ndarray, "z y x"]) -> Self:
        """Return the same planes with other `values`."""
        return dataclasses.replace(self, values=values)

    def crop_laterally(self, rows: slice, columns: slice) -> Self:
        """Return a view of `rows` and `columns` of every plane."""
        region = np.s_[:, rows, columns]
        return dataclasses.replace(self, values=self.values[region], classes=self.classes[region])

    def select_slab(self, planes: slice, volume_planes: slice) -> Self:
        """Return a view of the acquired `planes`, in the part `volume_planes` of the volume."""
        depths, volume_depth = self.depths[planes] - volume_planes.start, volume_planes.stop - volume_planes.start
        return type(self)(self.values[planes], self.classes[planes], depths, volume_depth)

    def interpolate_volume(self, array: np.ndarray | None = None, order: int = 3) -> np.ndarray:
        """Interpolate `array`, by default `values`, from the acquired planes to the volume's with a spline."""
        return interpolate_planes(self.values if array is None else array, self.depths, self.volume_depth, order)

    def repeat_nearest_planes(self, array: np.ndarray) -> np.ndarray:
        """Return, for each plane of the volume, the plane of `array` that was acquired nearest to it."""
        return array[abs(np.arange(self.volume_depth)[:, None] - self.depths).argmin(axis=1)]

    def extrapolate_into_padding(self) -> Self:
        """Replace the padding by a smooth continuation of the data, so that its boundary has no step."""
        is_padding = self.get_class_mask(PixelClass.PADDING)
        if not is_padding.any():
            return self
        has_data = (~is_padding).astype(np.float32)
        background = np.float32(0 if is_padding.all() else np.median(self.values[~is_padding]))
        sums, weights = (
            ndimage.gaussian_filter(array, _EXTRAPOLATION_SIGMAS, truncate=3)
            for array in ((self.values - background) * has_data, has_data)
        )
        return self.replace_values(np.where(is_padding, background + sums / np.maximum(weights, 0.2), self.values))

    def compute_taper_weights(self) -> Float[np.ndarray, "z y x"] | None:
        """Return weights that fall smoothly from 1 to 0 towards padding, or None if there is no padding.

        The boundary of padding is sharper than the PSF, and would bias any measurement of resolution.
        """
        is_usable = ~self.get_class_mask(PixelClass.PADDING)
        if is_usable.all():
            return None
        for radius in _TAPER_RADII:
            radii = np.array([max(round(radius / (self.depths[1] - self.depths[0])), 1), radius, radius])
            weights = ndimage.minimum_filter(is_usable, 4 * radii + 1).astype(np.float32)
            weights = ndimage.uniform_filter(ndimage.uniform_filter(weights, 2 * radii + 1), 2 * radii + 1)
            if np.mean(weights**2) > _MIN_TAPERED_FRACTION * is_usable.mean():
                break
        return weights.clip(0) * is_usable


def fade_to_plane_means(
    planes: Float[np.ndarray, "n h w"], weights: Float[np.ndarray, "n h w"] | None
) -> Float[np.ndarray, "n h w"]:
    """Blend each of `planes` with its weighted mean, in proportion to 1 - `weights`. None means weights of 1."""
    if weights is None:
        return planes
    sums, weight_sums = (array.sum((1, 2), keepdims=True) for array in (weights * planes, weights))
    means = (sums + 1e-3 * planes.mean()) / (weight_sums + 1e-3)
    return means + weights * (planes - means)
