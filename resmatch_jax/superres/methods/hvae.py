"""A hierarchical VAE (after Prakash et al., HDN): latents inferred from the observation decode to the target."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import depth_to_space, space_to_depth
from resmatch_jax.networks.local_unet import ResidualBlock
from resmatch_jax.superres.methods.base import Posterior, Window, compute_weighted_mean
from resmatch_jax.superres.methods.tiled import TiledMethod, derive_sample_keys, make_dummy_input

FREE_NATS = 0.02  # the free-bits threshold: a lower mean KL divergence per latent has no gradient


def compute_gaussian_kl(mean_q: Array, log_std_q: Array, mean_p: Array, log_std_p: Array) -> Array:
    """Return the elementwise KL(q ‖ p), in nats, of two Gaussians given by their means and log standard deviations."""
    second_moment = jnp.exp(2 * log_std_q) + (mean_q - mean_p) ** 2
    return log_std_p - log_std_q + second_moment / (2 * jnp.exp(2 * log_std_p)) - 0.5


class LadderVae(nn.Module):
    """A ladder VAE whose encoder reads the observation.

    Attributes:
        widths: the channel count of each level. A level halves the resolution and has `width // 4` latent channels.
        blocks: the number of residual blocks per level, in each direction.
        dtype: the dtype of the activations.
    """

    widths: tuple[int, ...] = (64,) * 4
    blocks: int = 2
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, keys: PRNGKeyArray, y: Float[Array, "n h w"]) -> tuple[Array, Array, Array]:
        """Return one decoded image per key, the likelihood's log standard deviation, and the KL per pixel."""

        def apply_blocks(h: Array) -> Array:
            for _ in range(self.blocks):
                h = ResidualBlock(self.dtype)(h, None, None)
            return h

        def predict_gaussian(h: Array, latent_count: int) -> tuple[Array, Array]:
            mean, log_std = jnp.split(conv1x1(2 * latent_count, dtype=jnp.float32)(h), 2, axis=-1)
            return mean, 4 * jnp.tanh(log_std / 8)

        h, bottom_up = y[..., None], []
        for width in self.widths:
            h = apply_blocks(conv3x3(width, dtype=self.dtype)(space_to_depth(h, 2)))
            bottom_up.append(h)

        h, divergence = jnp.zeros_like(h), jnp.zeros(())
        for level in reversed(range(len(self.widths))):
            latent_count = self.widths[level] // 4
            prior = predict_gaussian(h, latent_count)
            mean, log_std = predict_gaussian(jnp.concatenate([h, bottom_up[level]], -1), latent_count)
            nats = compute_gaussian_kl(mean, log_std, *prior)
            divergence += jnp.maximum(nats.mean(), FREE_NATS) * nats.size / y.size
            z = mean + jnp.exp(log_std) * _sample_latent_noise(keys, level, mean.shape[1:])
            h = apply_blocks(h + conv1x1(self.widths[level], dtype=self.dtype)(z))
            h = depth_to_space(conv3x3(4 * (self.widths[level - 1] if level else 1), dtype=self.dtype)(h), 2)
        return h[..., 0].astype(jnp.float32), self.param("log_noise", nn.initializers.constant(-1.0), ()), divergence


def _sample_latent_noise(keys: PRNGKeyArray, level: int, shape: tuple[int, ...]) -> Array:
    return jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, level), shape))(keys)


class HvaeMethod(TiledMethod):
    """Trains `LadderVae` on the negative ELBO. Each decoded latent is a posterior sample."""

    has_moments = False

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.network.init(key, key[None], jnp.tile(make_dummy_input(), (1, 2, 2)))["params"]

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        decoded, log_noise, divergence = self.apply_network(params, keys, self.upsample_nearest(observed))
        nll = compute_weighted_mean(log_noise + ((target - decoded) * jnp.exp(-log_noise)) ** 2 / 2, weight).mean()
        return nll + divergence, {"nll": nll, "divergence": divergence}

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        return self.apply_network(params, jax.random.split(key, len(observed)), self.upsample_nearest(observed))[0]

    def sample_posterior(self, params: PyTree, window: Window, steps: int) -> Posterior:
        tile_hash = (window.origin[0] * 65_599 + window.origin[1]).astype(jnp.uint32)
        keys = jax.vmap(jax.random.fold_in, (0, None))(derive_sample_keys(window), tile_hash)
        return Posterior(self.apply_network(params, keys, window.observed[None].repeat(len(keys), axis=0))[0])
