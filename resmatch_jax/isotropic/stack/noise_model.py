"""The background, intensity scale and noise of one channel, estimated from its voxels."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import ndimage, optimize

from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.formation import add_camera_noise
from resmatch_jax.preprocessing.invalid_pixels import PixelClass

_WINDOW_SIZE = 7  # of the local mean, in pixels
_SAMPLED_VOXELS = np.s_[1:-1, 1:-1:2, 1:-1:2]

_add_camera_noise = jax.jit(add_camera_noise)


@dataclasses.dataclass(frozen=True)
class Camera:
    """A channel's normalization and noise. Every stage works on the signal (value - offset) / scale.

    Attributes:
        offset: the background, in the file's units.
        scale: the height of the bright structures above the background, in the file's units.
        gain: the normalized signal of one photon.
        read_noise: the normalized standard deviation of the background.
    """

    offset: float
    scale: float
    gain: float
    read_noise: float

    def normalize(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` of any shape from the file's units to a float32 signal."""
        return ((values - self.offset) / self.scale).astype(np.float32)

    def compute_variance(self, signal: np.ndarray | float) -> np.ndarray:
        """Return the noise variance, read_noise² + gain·signal, of a normalized `signal`."""
        return self.read_noise**2 + self.gain * np.maximum(signal, 0)

    def add_noise(self, key: PRNGKeyArray, signal: Array) -> Array:
        """Return a normalized `signal` with Poisson and read noise added (MicroFM's Eq. 2)."""
        gain = max(self.gain, 1e-5)  # At a lower gain, the Poisson counts lose precision in float32.
        return gain * _add_camera_noise(key, signal / gain, self.read_noise / gain)

    def estimate_negative_offset(self, signal: Float[np.ndarray, "z y x"]) -> Float[np.ndarray, "z y x"]:
        """Return how far the local mean of `signal` lies below 0 beyond the noise, which no specimen can explain."""
        return np.minimum(_compute_local_mean(signal) + 5 * self.read_noise / _WINDOW_SIZE, 0)


def estimate_camera(blocks: Sequence[Planes]) -> Camera:
    """Fit the noise variance as a linear function of the local mean.

    Args:
        blocks: blocks of one channel, in the file's units. The noise is fitted to their valid voxels.

    Returns:
        The channel's normalization and noise.
    """
    means, values, residuals, is_varying = map(np.concatenate, zip(*map(_sample_noise, blocks), strict=True))
    # Flat regions carry no information on the noise. If they are most of the stack, they are its background.
    if is_varying.mean() > 0.5:
        means, values, residuals = means[is_varying], values[is_varying], residuals[is_varying]

    low, high = np.quantile(means, [0.001, 0.999])
    bin_edges = np.unique([*np.quantile(means, np.linspace(0.1, 0.9, 9)), *np.linspace(low, high, 12)[1:]])
    bins = np.searchsorted(bin_edges, means)
    counts = np.bincount(bins)
    is_used = counts >= min(50, int(counts.max()))
    # The local means only assign the bins. As levels they would be too high next to bright structures.
    levels = np.bincount(bins, values)[is_used] / counts[is_used]
    variances = np.bincount(bins, residuals.astype(float) ** 2)[is_used] / counts[is_used]
    # The 0.1% quantile of the local means lies 3.1 of their standard deviations below the background.
    offset = min(float(low + 3.1 * np.sqrt(variances[0] / 2) / _WINDOW_SIZE), float(np.median(means)))
    weights = np.sqrt(np.minimum(counts[is_used], 2000)) / (variances + 1e-3 * variances.mean() + 1e-20)
    design_matrix = np.stack([np.ones_like(levels), np.maximum(levels - offset, 0)], axis=1)
    dark_variance, gain = optimize.nnls(design_matrix * weights[:, None], variances * weights)[0]

    # Saturated voxels count at their clip level here, because omitting the brightest voxels would lower the quantile.
    data_masks = [~block.get_class_mask(PixelClass.PADDING) for block in blocks]
    subsamples = (block.values[:, ::2, ::2][mask[:, ::2, ::2]] for block, mask in zip(blocks, data_masks, strict=True))
    peak = max((float(np.quantile(sample, 0.999)) for sample in subsamples if len(sample)), default=offset)
    maximum = max(
        float(block.values.max(where=mask, initial=offset)) for block, mask in zip(blocks, data_masks, strict=True)
    )
    scale = max(peak - offset, (maximum - offset) / 20, 6 * float(np.sqrt(dark_variance))) or 1.0
    return Camera(offset, scale, float(gain / scale), float(np.sqrt(dark_variance) / scale))


def _sample_noise(block: Planes) -> tuple[np.ndarray, ...]:
    """Return, for every fourth voxel, the local mean, the value, a noise residual, and whether the data vary there.

    The residual is the second difference along all three axes, which passes little but noise even if the pixels are
    coarser than the PSF. The squares of its weights along each axis are 1, 4 and 1.
    """
    lateral = np.diff(np.diff(block.values, 2, axis=1)[:, ::2], 2, axis=2)[:, :, ::2]
    is_varying = ndimage.minimum_filter1d(ndimage.maximum_filter(lateral != 0, (1, 3, 3)), 3, axis=0)[1:-1]
    means, values = (
        ndimage.correlate1d(volume[:, 1:-1:2, 1:-1:2], np.array([1, 4, 1]) / 6, axis=0)[1:-1]
        for volume in (_compute_local_mean(block.values), block.values)
    )
    samples = (means, values, np.diff(lateral, 2, axis=0) / 6**1.5, is_varying)
    if block.has_invalid_voxels:
        is_valid = ndimage.minimum_filter(block.valid_mask, (3, _WINDOW_SIZE, _WINDOW_SIZE))[_SAMPLED_VOXELS]
        if is_valid.any():
            return tuple(array[is_valid] for array in samples)
    return tuple(array.ravel() for array in samples)


def _compute_local_mean(block: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter(block, (1, _WINDOW_SIZE, _WINDOW_SIZE))
