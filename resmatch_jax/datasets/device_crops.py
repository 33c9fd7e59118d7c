"""Crops of targets, resampled on the accelerator, which would otherwise wait for the host."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from resmatch_jax.datasets.crops import CropSpec, Example, TargetCropSampler
from resmatch_jax.inference.tiling import reflect_indices
from resmatch_jax.preprocessing.resampling import compute_lanczos_taps, get_lanczos_radius
from resmatch_jax.runtime import backend

_MAX_MEMORY_FRACTION = 0.2


def fits_in_device_memory(planes: Sequence[np.ndarray]) -> bool:
    """Return whether the planes, padded to one shape, fit in a fraction of an accelerator's memory."""
    return 4 * len(planes) * np.prod(_get_max_shape(planes)) <= _MAX_MEMORY_FRACTION * (
        backend.get_device_memory() or 0
    )


def _get_max_shape(planes: Sequence[np.ndarray]) -> np.ndarray:
    return np.max([plane.shape for plane in planes], axis=0)


class DeviceCropExtractor:
    """Computes `sampler.extract_crop` for a batch of `CropSpec` rows, whose zoom is at most `max_zoom`."""

    def __init__(self, sampler: TargetCropSampler, max_zoom: float) -> None:
        padded = np.zeros((len(sampler.targets), *_get_max_shape(sampler.targets)), np.float32)
        for slot, plane in zip(padded, sampler.targets, strict=True):
            slot[: plane.shape[0], : plane.shape[1]] = plane
        self._planes = jnp.asarray(padded), jnp.array([plane.shape for plane in sampler.targets])
        self._extract_crop = jax.jit(jax.vmap(functools.partial(_extract_crop, sampler, max_zoom), (None, None, 0)))

    def __call__(self, crop_specs: Float[np.ndarray, "n spec"]) -> Example:
        return self._extract_crop(*self._planes, crop_specs)


def _extract_crop(
    sampler: TargetCropSampler, max_zoom: float, planes: Array, shapes: Array, spec_values: Array
) -> Example:
    spec = CropSpec(*spec_values)
    index, radius = jnp.int32(spec.plane_index), get_lanczos_radius(max_zoom)
    window_size = int(sampler.padded_size * max_zoom) + 2 * radius + 1
    window_shape, window_starts, matrices, valid_masks = np.minimum(window_size, planes.shape[1:]), [], [], []
    for axis, (input_grid, target_grid) in enumerate(sampler.get_grids(spec)):
        size = shapes[index, axis]
        taps, kernel = compute_lanczos_taps(target_grid, radius)
        taps = reflect_indices(taps, size)
        window_starts.append(jnp.minimum(taps.min(), planes.shape[1 + axis] - window_shape[axis]))
        matrices.append((kernel[..., None] * jax.nn.one_hot(taps - window_starts[-1], window_shape[axis])).sum(1))
        valid_masks.append(input_grid.get_valid_mask(size))
    window = jax.lax.dynamic_slice(planes, (index, *window_starts), (1, *window_shape))[0]
    specimen = jnp.einsum("ih,hw,jw->ij", matrices[0], window, matrices[1], precision="highest")
    example = {"specimen": specimen, "weight": jnp.float32(valid_masks[0][:, None] & valid_masks[1])}
    return {name: jnp.where(spec.transpose, crop.T, crop) for name, crop in example.items()}
