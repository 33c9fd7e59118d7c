"""Linear filters and Laplacian pyramids whose result does not depend on the padding of a window.

Arrays have shape (n, h, w) or (n, h, w, c). `valid_mask`, of shape (1, H, W, 1) at any resolution, is true on the
top-left rectangle that belongs to the image. A neighbor outside that rectangle is replaced by the center pixel.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_SPATIAL_AXES = (1, 2)


def _get_valid_size(x: Array, axis: int, valid_mask: Array | None) -> int | Array:
    if valid_mask is None:
        return x.shape[axis]
    line = valid_mask[0, :, 0, 0] if axis == 1 else valid_mask[0, 0, :, 0]
    return line.sum() * x.shape[axis] // len(line)


def _compute_neighbor_differences(
    x: Array, axis: int, valid_mask: Array | None, distance: int | Array, max_distance: int
) -> tuple[Array, Array]:
    """Return x[i - distance] - x[i] and x[i + distance] - x[i], or 0 where that neighbor is outside the image."""
    size = x.shape[axis]
    index = jax.lax.broadcasted_iota(int, (size, *(1,) * (x.ndim - 1 - axis)), 0)
    # Without the barrier, XLA fuses a cascade of filters and recomputes each stage for every tap of the next.
    padding = [(max_distance * (i == axis), max_distance * (i == axis), 0) for i in range(x.ndim)]
    padded = jax.lax.optimization_barrier(jax.lax.pad(x, np.zeros((), x.dtype), padding))
    previous, center, following = (
        jax.lax.slice_in_dim(padded, start, start + size, axis=axis)
        if isinstance(start, int)
        else jax.lax.dynamic_slice_in_dim(padded, start, size, axis, allow_negative_indices=False)
        for start in (max_distance - distance, max_distance, max_distance + distance)
    )
    has_following = index + distance < _get_valid_size(x, axis, valid_mask)
    return jnp.where(index >= distance, previous - center, 0), jnp.where(has_following, following - center, 0)


def _smooth_dilated(x: Array, valid_mask: Array | None, dilation: int | Array, max_dilation: int) -> Array:
    for axis in _SPATIAL_AXES:
        previous, following = _compute_neighbor_differences(x, axis, valid_mask, dilation, max_dilation)
        x = x + (previous + following) / 4
    return x


@jax.jit  # here and below, so that calls with equal shapes are traced once
def smooth_binomial(x: Array, valid_mask: Array | None) -> Array:
    """Filter both spatial axes with the kernel [1, 2, 1] / 4."""
    return _smooth_dilated(x, valid_mask, 1, 1)


def smooth_repeatedly(x: Array, dilations: Sequence[int], valid_mask: Array | None) -> Array:
    """Apply `smooth_binomial` with each dilation in turn, and stack the results along a new first axis."""

    def smooth_once(x: Array, dilation: Array) -> tuple[Array, Array]:
        x = _smooth_dilated(x, valid_mask, dilation, max(dilations))
        return x, x

    return jax.lax.scan(smooth_once, x, jnp.array(dilations))[1]


def compute_local_std(x: Array, dilations: Sequence[int], valid_mask: Array | None) -> Array:
    """Return the local RMS of the deviation from the local mean, both under the filter of `smooth_repeatedly`."""
    deviation = x - smooth_repeatedly(x, dilations, valid_mask)[-1]
    return jnp.sqrt(jnp.maximum(smooth_repeatedly(deviation**2, dilations, valid_mask)[-1], 1e-18))


@functools.partial(jax.jit, static_argnames="factor")
def pool_average(x: Array, factor: int) -> Array:
    """Return the means of non-overlapping blocks of `factor` × `factor` pixels."""
    if factor > 4:  # a reduction compiles faster, and for small blocks it runs slower
        count, height, width, *channels = x.shape
        return x.reshape(count, height // factor, factor, width // factor, factor, *channels).mean((2, 4))
    for axis in _SPATIAL_AXES if factor > 1 else ():
        x = jax.lax.optimization_barrier(x) if x.ndim == 3 else x  # or the producer is not vectorized
        first, *others = jnp.unstack(x.reshape(*x.shape[:axis], -1, factor, *x.shape[axis + 1 :]), axis=axis + 1)
        x = sum(others, first) / factor
    return x


def _interpolate_blocks(
    x: Array, positions: np.ndarray, kernel: Callable[[np.ndarray], np.ndarray], radius: int, valid_mask: Array | None
) -> Array:
    """Replace each pixel by a block of its interpolant's values at `positions`, relative to its center."""
    for axis in _SPATIAL_AXES[::-1]:
        phases = positions.reshape(-1, *(1,) * (x.ndim - 1 - axis))
        blocks = jnp.expand_dims(x, axis + 1)
        for distance in range(1, radius + math.ceil(abs(positions).max())):
            differences = _compute_neighbor_differences(x, axis, valid_mask, distance, distance)
            for offset, difference in zip((-distance, distance), differences, strict=True):
                blocks += jnp.expand_dims(difference, axis + 1) * kernel(abs(phases - offset)).astype(x.dtype)
        blocks = jax.lax.optimization_barrier(blocks) if x.ndim == 3 else blocks  # or the consumer is not vectorized
        x = blocks.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


@functools.partial(jax.jit, static_argnames=("factor", "centered"))
def upsample_linear(x: Array, factor: int, valid_mask: Array | None, centered: bool = True) -> Array:
    """Interpolate linearly. Pixel i is at the center of its block, or at result pixel factor·i if not `centered`."""
    positions = (np.arange(factor) - centered * (factor - 1) / 2) / factor
    return (
        _interpolate_blocks(x, positions, lambda distance: np.maximum(1 - distance, 0), 1, valid_mask)
        if factor > 1
        else x
    )


def upsample_cubic(x: Array, factor: int, origin: float, valid_mask: Array | None) -> Array:
    """Interpolate with the Catmull-Rom kernel. Pixel i is centered on result pixel factor·i + `origin`."""

    def evaluate_kernel(distance: np.ndarray) -> np.ndarray:
        d = np.minimum(distance, 2)
        return np.where(d < 1, (1.5 * d - 2.5) * d**2 + 1, -0.5 * (d - 1) * (d - 2) ** 2)

    return _interpolate_blocks(x, (np.arange(factor) - origin) / factor, evaluate_kernel, 2, valid_mask)


def map_over_stack(function: Callable[[Array], Array], stack: Array) -> Array:
    """Apply a function of (n, h, w) arrays to each element of `stack`, (k, n, h, w), in one compiled operation."""
    result = function(stack.reshape(-1, *stack.shape[2:]))
    return result.reshape(*stack.shape[:2], *result.shape[1:])


def resize_map(x: Array, pixel_size: int, new_pixel_size: int, valid_mask: Array | None) -> Array:
    """Resample a smooth map whose pixels are `pixel_size` units wide to pixels of `new_pixel_size` units."""
    divisor = math.gcd(pixel_size, new_pixel_size)
    return pool_average(upsample_linear(x, pixel_size // divisor, valid_mask), new_pixel_size // divisor)


def build_laplacian_pyramid(x: Array, band_count: int, valid_mask: Array | None) -> list[Array]:
    """Split `x` into octaves, from fine to coarse. Band l has pixels of size 2**l, and the last is the low-pass."""
    bands = []
    for _ in range(band_count - 1):
        coarse = pool_average(smooth_binomial(x, valid_mask), 2)
        bands.append(x - upsample_linear(coarse, 2, valid_mask))
        x = coarse
    return [*bands, x]


def collapse_laplacian_pyramid(bands: Sequence[Array], valid_mask: Array | None) -> Array:
    """Invert `build_laplacian_pyramid`."""
    x = bands[-1]
    for band in bands[-2::-1]:
        x = band + upsample_linear(x, 2, valid_mask)
    return x


def scale_bands(x: Array, gains: Sequence[Array], valid_mask: Array | None) -> Array:
    """Multiply each band of the Laplacian pyramid of `x` by its map of gains, and return the resulting image."""
    bands = build_laplacian_pyramid(x, len(gains), valid_mask)
    return collapse_laplacian_pyramid([band * gain for band, gain in zip(bands, gains, strict=True)], valid_mask)


def compute_white_noise_band_stds(band_count: int) -> list[float]:
    """Return the standard deviation of each band of the Laplacian pyramid of unit white noise."""

    def build_decimation_matrix(size: int) -> np.ndarray:
        taps = zip((-1, 0, 1, 2), (1 / 8, 3 / 8, 3 / 8, 1 / 8), strict=True)
        return np.sum([weight * np.roll(np.eye(size), shift, 1)[::2] for shift, weight in taps], axis=0)

    covariance, stds = np.eye(2 ** (band_count + 2)), []  # along one axis: the filters are separable
    for level in range(band_count):
        decimation = build_decimation_matrix(len(covariance))
        low_pass = 2 * decimation.T @ decimation * (level < band_count - 1)
        total, cross, smooth = (
            np.diag(matrix).mean() ** 2
            for matrix in (covariance, low_pass @ covariance, low_pass @ covariance @ low_pass.T)
        )
        stds.append(math.sqrt(total - 2 * cross + smooth))
        covariance = decimation @ covariance @ decimation.T
    return stds
