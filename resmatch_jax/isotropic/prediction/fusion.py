"""Restoration of a volume's XZ and YZ sections, and their fusion."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy import ndimage

from resmatch_jax.inference.tiling import Region, Tile, round_up
from resmatch_jax.isotropic.methods.base import SectionMethod
from resmatch_jax.optics.kernels import measure_fwhm
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.device_map import DeviceMap

_CPU_PIXELS_PER_CALL = 2**17  # Convolutions are fastest while their activations fit in the CPU's cache.
_ACCELERATOR_PIXELS_PER_CALL = 2**22

Volume = Float[np.ndarray, "z y x"]


def get_psf_box_shape(psf: Volume) -> list[int]:
    """Return the odd ZYX shape of a box that extends one FWHM, and at least 2 voxels, to each side of a voxel."""
    axial_fwhm, lateral_fwhm = measure_fwhm(psf)
    return [2 * max(round(fwhm), 2) + 1 for fwhm in (axial_fwhm, lateral_fwhm, lateral_fwhm)]


class SectionFusion:
    """Applies a trained section network to volumes.

    Args:
        method: the network and its sampler.
        params: the network's parameters.
        psf: the microscope's PSF, on cubic voxels.
        prior_conserves_intensity: whether the prior's local sums are those of the stack, so that the setting
            `flow.conserve_light` can apply.
    """

    def __init__(self, method: SectionMethod, params: PyTree, psf: Volume, prior_conserves_intensity: bool) -> None:
        self._method = method
        self._neighbor_count = method.config.prior.slices
        self._device_map = DeviceMap(self._restore_slab, params)
        matches_intensity = method.config.flow.conserve_light and prior_conserves_intensity
        self._box_shape = get_psf_box_shape(psf) if matches_intensity else [1, 1, 1]

    def restore_volume(self, prior: Volume, observed: Volume, core: Region | None = None) -> tuple[Volume, Volume]:
        """Restore the XZ and the YZ sections of a normalized volume, and average the two results.

        Args:
            prior: the fitted prior.
            observed: the interpolated stack, of the same shape.
            core: the region to restore. The default is the whole volume.

        Returns:
            The mean in `core`, and an uncalibrated standard deviation that includes the two results' disagreement.
        """
        core = core or tuple(slice(0, size) for size in prior.shape)
        z, y, x = window = tuple(
            slice(max(span.start - box_size + 1, 0), min(span.stop + box_size - 1, size))
            for span, box_size, size in zip(core, self._box_shape, prior.shape, strict=True)
        )
        mean, std = self._restore_sections(prior, observed, 1, y, (z, x)).transpose(0, 2, 1, 3)
        yz_mean, yz_std = self._restore_sections(prior, observed, 2, x, (z, y)).transpose(0, 2, 3, 1)
        half_difference = (yz_mean - mean) / 2
        mean = np.maximum(mean + half_difference, 0, order="C")
        std = np.sqrt((std**2 + yz_std**2) / 2 + half_difference**2)
        if max(self._box_shape) > 1:
            # The stack determines the total intensity of regions larger than the PSF. The network may only
            # redistribute it, because it is biased for objects that are brighter than its training data.
            mean *= self._compute_local_intensity(prior[window]) / self._compute_local_intensity(mean)
        inner = Tile(window, core).core_in_window
        return mean[inner], std[inner]

    def _compute_local_intensity(self, volume: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(ndimage.uniform_filter(volume, self._box_shape), self._box_shape) + 0.01

    def _restore_sections(
        self, prior: np.ndarray, observed: np.ndarray, axis: int, indices: slice, crop: Region
    ) -> Float[np.ndarray, "2 sections z lateral"]:
        """Return the mean and σ in `crop` of the sections at `indices` along `axis`."""
        prior, observed = np.moveaxis(prior, axis, 0), np.moveaxis(observed, axis, 0)
        section_count, height, width = prior.shape
        pixels_per_call = _CPU_PIXELS_PER_CALL if backend.is_cpu() else _ACCELERATOR_PIXELS_PER_CALL
        batch_size = int(np.clip(pixels_per_call // (height * width), 1, section_count))
        radius = self._neighbor_count // 2
        padding = [(0, round_up(size, self._method.size_multiple) - size) for size in (height, width)]
        prior = np.pad(prior, [(radius, radius + batch_size), *padding], "edge")
        observed = np.pad(observed, [(0, batch_size), *padding], "edge")
        slabs = (
            (
                start - indices.start,
                (
                    prior[start : start + batch_size + 2 * radius],
                    observed[start : start + batch_size],
                    axis * section_count + start,
                ),
            )
            for start in range(indices.start, indices.stop, batch_size)
        )
        result = np.empty((2, *(span.stop - span.start for span in (indices, *crop))), np.float32)
        for start, restored in self._device_map(slabs):
            result[:, start : start + batch_size] = restored[:, : result.shape[1] - start, crop[0], crop[1]]
        return result

    def _restore_slab(self, params: PyTree, slab: tuple[Array, Array, Array]) -> Array:
        prior, observed, slab_index = slab
        neighbors = (prior[offset : offset + len(observed)] for offset in range(self._neighbor_count + 1))
        key = jax.random.fold_in(jax.random.key(self._method.config.training.seed), slab_index)
        return jnp.stack(self._method.restore_sections(params, key, jnp.stack([*neighbors, observed], axis=1)))
