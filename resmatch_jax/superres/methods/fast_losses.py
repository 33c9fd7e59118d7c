"""The losses of `fast`. Every term is relative to an example's own error, so dim and bright examples count equally."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from resmatch_jax.networks import multiscale
from resmatch_jax.networks.equivariant_encoder import Encoding
from resmatch_jax.networks.residual_sampler import Guidance, compute_band_stds
from resmatch_jax.superres.methods.base import compute_weighted_mean

Images = Float[Array, "n H W"]

_BAND_WEIGHTS = (0.15, 0.25, 0.25, 0.15, 0.1, 0.1)  # from fine to coarse
_LIKELIHOOD_WEIGHT = 0.3


def _compute_huber_square(z: Array, threshold: float = 5.0) -> Array:
    """Return z², continued linearly beyond `threshold` so that one outlier cannot dominate an update."""
    clipped = jnp.minimum(abs(z), threshold)
    return clipped * (2 * abs(z) - clipped)


def _compute_rms(images: Images, weight: Images) -> Float[Array, "n 1 1"]:
    return jax.lax.stop_gradient(jnp.sqrt(compute_weighted_mean(images**2, weight) + 1e-10))[:, None, None]


def _split_into_bands(images: Images, weight: Images, band_count: int) -> list[tuple[Array, Array]]:
    """Return each band of the Laplacian pyramid, scaled so that white noise keeps its variance, and its weights."""
    bands = multiscale.build_laplacian_pyramid(images * weight, band_count, None)
    white_noise_stds = multiscale.compute_white_noise_band_stds(band_count)
    return [
        (band / white_noise_std, multiscale.pool_average(weight, 2**level) ** 4)
        for level, (band, white_noise_std) in enumerate(zip(bands, white_noise_stds, strict=True))
    ]


def compute_encoder_loss(
    encoding: Encoding, observed: Float[Array, "n h w"], target: Images, weight: Images
) -> tuple[Array, dict[str, Array]]:
    """Return the logarithm of the mean's error, plus the Gaussian negative log-likelihoods of pixels and of bands."""
    scale, error = target.shape[1] // observed.shape[1], target - encoding.mean
    squared_error = compute_weighted_mean(error**2, weight)
    # Without a floor near a tenth of the noise, empty crops would reward an ever smaller error.
    input_detail = observed - multiscale.smooth_binomial(observed, None)
    error_floor = 0.1 * compute_weighted_mean(abs(input_detail), weight[:, ::scale, ::scale])
    log_error = jnp.log(squared_error + error_floor**2 + 1e-9) / 2
    std_floor = 0.02 * _compute_rms(error, weight) + 0.2 * error_floor[:, None, None]

    def compute_nll(error: Array, std: Array, weight: Array) -> Array:
        std = jnp.hypot(std, std_floor)
        return compute_weighted_mean(jnp.log(std) + _compute_huber_square(error / std) / 2, weight).mean()

    band_stds = compute_band_stds(encoding, scale)
    bands = zip(_split_into_bands(error, weight, len(band_stds)), band_stds, _BAND_WEIGHTS, strict=False)
    band_nlls = jnp.stack([factor * compute_nll(band, std, mask) for (band, mask), std, factor in bands])
    metrics = {
        "mse": squared_error.mean(),
        "nll": compute_nll(error, encoding.std, weight),
        "band_nll": band_nlls.sum(),
    }
    return log_error.mean() + _LIKELIHOOD_WEIGHT * (metrics["nll"] + metrics["band_nll"]), metrics


def compute_velocity_loss(error: Images, guidance: Guidance, weight: Images) -> Array:
    """Return a velocity's squared error: half relative to each band's local σ, and half to the example's σ."""
    rms_std = _compute_rms(guidance.residual_scale, weight)
    bands = _split_into_bands(error, weight, len(guidance.band_stds))
    band_loss = sum(
        factor * compute_weighted_mean(_compute_huber_square(band / jnp.hypot(std, 0.05 * rms_std)), mask)
        for (band, mask), std, factor in zip(bands, guidance.band_stds, _BAND_WEIGHTS, strict=False)
    )
    pixel_loss = _compute_huber_square(error / jnp.hypot(rms_std, guidance.residual_scale / 3), threshold=10)
    return (band_loss + compute_weighted_mean(pixel_loss, weight)).mean() / 2
