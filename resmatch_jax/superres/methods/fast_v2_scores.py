"""Scores of two samples against the target, with which revisions 1 and 2 of `fast` finish their training.

Flow matching alone leaves a few steps of a small network with speckle, and with the wrong variance.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

TargetAndSamples = Float[Array, "3 n h w"]  # the target and two samples

_OCTAVE_COUNT = 5
_OCTAVE_POWER_FLOOR = 0.005  # of an example's variance
_DEGREES_OF_FREEDOM = 64
# For each octave, in its own pixels: the block_size of a block, and of a region. And the weight of its blocks.
_TEXTURE_OCTAVES = ((4, 16, 2.0), (2, 8, 3.0), (2, 4, 1.0))
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_DECIMATION_TAPS = np.array([1, 3, 3, 1]) / 8
_TEXTURE_POWER_FLOOR = 2e-4  # relative to an example's variance
_RESIDUAL_RANGE = (-4, 8)  # in σ


def crps(images: Float[Array, "3 ..."]) -> Array:
    """Return the continuous ranked probability score E|x - y| - E|x - x'|/2, averaged over the values.

    It is proper: lowest, on average, for samples of the target's own distribution.
    """
    return _compute_mean_absolute_error(images) - abs(images[1] - images[2]).mean() / 2


def _compute_mean_absolute_error(images: Float[Array, "3 ..."]) -> Array:
    return abs(images[1:] - images[0]).mean()


def compute_sample_score(images: TargetAndSamples, mean: Float[Array, "n h w"], std: Float[Array, "n h w"]) -> Array:
    """Return a score that is lowest for samples with the target's variance, spectrum, texture and range."""
    rms_std = _compute_rms(std)
    whitened, residuals = (images - mean) / std, (images - mean) / rms_std
    # An outlier in one of two samples leaves their CRPS unchanged, so the sampler would diverge without this term.
    outlier_penalty = jnp.square(whitened[1:] - whitened[1:].clip(*_RESIDUAL_RANGE)).mean()
    # Penalize values below the target's minimum. They occur next to bright structures, where `std` is large.
    undershoot_penalty = (jnp.maximum(images[0].min((1, 2), keepdims=True) - images[1:], 0) / rms_std).mean()
    # Penalize a residual that both samples share: the texture score alone would brighten spots.
    bias = (residuals[1] * residuals[2]).mean()

    pixels = (
        crps(whitened * compute_pixel_weights(std)) / 3
        + sum(crps(detail) for detail in _compute_octave_details(whitened)[1:]) / 2
    )
    texture = sum(
        _compute_texture_score(_compute_curvatures(level, _DIRECTIONS), *settings)
        for level, settings in zip(_build_gaussian_pyramid(images / rms_std), _TEXTURE_OCTAVES, strict=False)
    )
    # In a sparse example the other terms depend on few pixels, so this term determines the variance.
    spectrum = (compute_spectrum_score(residuals) * _compute_rms((std / rms_std) ** 2).ravel()).mean()
    return pixels / 3 + spectrum / 8 + texture / 14 + bias / 2 + 5 * (outlier_penalty + undershoot_penalty)


def compute_pixel_weights(std: Float[Array, "n h w"]) -> Float[Array, "n h w"]:
    """Return weights of mean 1 that emphasize the pixels with a large σ, for a loss in units of σ."""
    return (1 + jnp.square(std / _compute_rms(std))) / 2


def compute_spectrum_score(residuals: TargetAndSamples) -> Float[Array, " n"]:
    """Return Whittle's likelihood of the target's power in each octave, given that of the samples' difference.

    It is lowest where the two agree on average. A CRPS would match their medians, and so miss the rare large errors.
    """
    target, sample_power = (
        _compute_octave_powers(jnp.stack([residuals[0], (residuals[1] - residuals[2]) / 2**0.5])) + _OCTAVE_POWER_FLOOR
    )
    # Student's t tails keep one example from dominating an update.
    return (
        jnp.log(sample_power) + (1 + _DEGREES_OF_FREEDOM) * jnp.log1p(target / sample_power / _DEGREES_OF_FREEDOM)
    ).sum(-1)


def compute_pattern_score(residuals: Float[Array, "2 n h w"], period: int) -> Array:
    """Return the power of a pattern that repeats every `period` pixels in both samples, unbiased by noise."""
    sample_count, n, height, width = residuals.shape
    phases = residuals.reshape(sample_count, n, height // period, period, width // period, period).mean((2, 4))
    first, second = phases - phases.mean((2, 3), keepdims=True)
    return (first * second).mean()


def _compute_octave_powers(x: Float[Array, "... h w"]) -> Float[Array, "... octaves"]:
    """Use the cosine transform, in which a crop's edges add no power. The last octave includes all lower ones."""

    def build_cosine_basis(size: int) -> np.ndarray:
        basis = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
        return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32)

    height, width = x.shape[-2:]
    frequency = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width)  # 1 is the highest
    octave = np.digitize(frequency, 0.5 ** np.arange(1, _OCTAVE_COUNT + 1))
    octave_matrix = np.eye(_OCTAVE_COUNT + 1, dtype=np.float32)[octave.ravel()] / frequency.size
    return (
        jnp.square(build_cosine_basis(height) @ x @ build_cosine_basis(width).T).reshape(*x.shape[:-2], -1)
        @ octave_matrix
    )


def _compute_rms(std: Float[Array, "n h w"]) -> Float[Array, "n 1 1"]:
    return jnp.sqrt((std**2).mean((1, 2), keepdims=True))


def _build_gaussian_pyramid(images: TargetAndSamples) -> list[TargetAndSamples]:
    levels = [images]
    while len(levels) < _OCTAVE_COUNT:
        levels.append(_filter_and_decimate(levels[-1], _DECIMATION_TAPS, 2))
    return levels


def _compute_octave_details(images: TargetAndSamples) -> list[TargetAndSamples]:
    """Return the Laplacian of each octave, from fine to coarse."""
    return [_compute_curvatures(level, _DIRECTIONS[:2]).mean(1) for level in _build_gaussian_pyramid(images)]


def _compute_texture_score(
    curvatures: Float[Array, "3 directions n h w"], block: int, region: int, weight: float
) -> Array:
    power = _compute_block_means(curvatures**2, block)
    energy = jnp.log(power + _TEXTURE_POWER_FLOOR)
    direction = energy - energy.mean(1, keepdims=True)
    # The input determines a region's statistics, so they reveal a wrong texture even where positions are uncertain.
    blocks, laplacian = region // block, curvatures[:, 0] + curvatures[:, 1]
    sparsity = _compute_block_means(energy, blocks) - jnp.log(
        _compute_block_means(power, blocks) + _TEXTURE_POWER_FLOOR
    )
    skew = _compute_block_means(laplacian * abs(laplacian), region) / (
        _compute_block_means(laplacian**2, region) + _TEXTURE_POWER_FLOOR
    )
    regional = (
        sparsity,
        skew,
        _compute_block_means(direction, blocks),
        2 * _compute_block_means(abs(direction), blocks),
    )
    local = _compute_mean_absolute_error(energy) / 2 + _compute_mean_absolute_error(
        direction
    )  # the full CRPS would bend filaments
    return weight * local + sum(map(crps, regional))


def _compute_block_means(x: Float[Array, "... h w"], block_size: int) -> Array:
    return _filter_and_decimate(x, np.full(block_size, 1 / block_size), block_size)


def _compute_curvatures(
    images: TargetAndSamples, directions: tuple[tuple[int, int], ...]
) -> Float[Array, "3 directions n h w"]:
    """Return second differences, which are 0 at the edge."""
    height, width = images.shape[2:]
    padded, interior_mask = jnp.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)]), np.zeros((height, width), np.float32)
    interior_mask[1:-1, 1:-1] = 1

    def shift_images(i: int, j: int) -> TargetAndSamples:
        return padded[:, :, 1 + i : 1 + i + height, 1 + j : 1 + j + width]

    return jnp.stack(
        [interior_mask * (shift_images(i, j) + shift_images(-i, -j) - 2 * images) for i, j in directions], 1
    )


def _filter_and_decimate(x: Float[Array, "... h w"], taps: np.ndarray, stride: int) -> Array:
    """Filter and subsample both axes. Matrix products compile in half the time of strided slices."""

    def build_matrix(size: int) -> np.ndarray:
        first = (stride - len(taps)) // 2
        shifts = [np.eye(size, k=first + index)[::stride] for index in range(len(taps))]
        return np.tensordot(taps, shifts, 1).astype(np.float32)

    with jax.default_matmul_precision("highest"):  # second differences would magnify an accelerator's rounding
        return build_matrix(x.shape[-2]) @ (x @ build_matrix(x.shape[-1]).T)
