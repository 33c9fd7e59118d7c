"""Imputation of saturated voxels and dropped planes, for estimates of the blur.

Neither can be masked out: a mask around the brightest peaks or around one plane changes the power spectrum more than
the missing values do.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from resmatch_jax.isotropic.stack.deconvolution import deconvolve_planes
from resmatch_jax.isotropic.stack.noise_model import Camera
from resmatch_jax.isotropic.stack.planes import Planes, fade_to_plane_means
from resmatch_jax.optics.forward_operator import build_forward_operator, compute_noiseless_stack
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_ITERATION_COUNT = 60
_MIN_SATURATED_FRACTION = 0.02  # of the voxels above half the clip level; fewer do not affect the spectrum


def requires_imputation(planes: Planes) -> bool:
    """Return whether normalized `planes` have a dropped plane, or enough saturation to bias their spectrum."""
    is_saturated = planes.get_class_mask(PixelClass.SATURATED)
    bright_count = np.count_nonzero(planes.values > planes.values.max() / 2)
    return bool(_find_dropped_planes(planes).any() or is_saturated.sum() > _MIN_SATURATED_FRACTION * bright_count)


def _find_dropped_planes(planes: Planes) -> Bool[np.ndarray, "z 1 1"]:
    return planes.get_class_mask(PixelClass.PADDING).all(axis=(1, 2), keepdims=True)


def prepare_blur_sample(
    planes: Planes, psf: Float[np.ndarray, "z y x"] | None, camera: Camera
) -> Float[np.ndarray, "z y x"]:
    """Return the values of normalized `planes`, without the sharp edges that invalid voxels cause.

    Args:
        planes: the acquired planes.
        psf: an estimate of the PSF, through which saturated voxels and dropped planes are predicted from the valid
            voxels. With None, they keep their filled values.
        camera: the noise of `planes`.

    Returns:
        The values, faded to each plane's mean around the remaining padding.
    """
    is_saturated, values = planes.get_class_mask(PixelClass.SATURATED), planes.values
    is_imputed = is_saturated | _find_dropped_planes(planes)
    if psf is not None and requires_imputation(planes):
        specimen = deconvolve_planes(planes, psf, camera, _ITERATION_COUNT)
        predicted = compute_noiseless_stack(build_forward_operator(psf, planes.depths, specimen.shape), specimen)
        lower_bounds = np.where(is_saturated, values, -np.inf)
        values = np.where(is_imputed, np.maximum(predicted, lower_bounds), values)
    imputed = dataclasses.replace(planes, classes=np.where(is_imputed, np.uint8(PixelClass.VALID), planes.classes))
    return fade_to_plane_means(values, imputed.compute_taper_weights())
