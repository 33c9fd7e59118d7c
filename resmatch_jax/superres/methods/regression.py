"""Deterministic baselines that are trained with the L1 loss: a U-Net (CARE) and RCAN."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import repeat_pixels
from resmatch_jax.superres.methods.base import Posterior, Window, compute_weighted_mean
from resmatch_jax.superres.methods.tiled import TiledMethod, make_dummy_input


def add_residual(y: Float[Array, "n h w"], features: Array) -> Float[Array, "n h w"]:
    """Add a zero-initialized 1×1 projection of `features` (n, h, w, c) to `y`. Call it inside a compact module."""
    return y + conv1x1(1, kernel_init=nn.initializers.zeros, dtype=jnp.float32)(features)[..., 0]


class CareUNet(nn.Module):
    """CARE's residual U-Net: two convolutions per level, max pooling, nearest-neighbor upsampling, no normalization.

    Attributes:
        widths: the channel count of each level, from fine to coarse.
        dtype: the dtype of the activations.
    """

    widths: tuple[int, ...] = (32, 64, 128)
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, y: Float[Array, "n h w"]) -> Float[Array, "n h w"]:
        def apply_convolutions(h: Array, width: int) -> Array:
            for _ in range(2):
                h = nn.relu(conv3x3(width, kernel_init=nn.initializers.he_normal(), dtype=self.dtype)(h))
            return h

        h, skips = y[..., None], []
        for width in self.widths[:-1]:
            skips.append(apply_convolutions(h, width))
            n, rows, columns, _ = h.shape
            h = skips[-1].reshape(n, rows // 2, 2, columns // 2, 2, width).max((2, 4))
        h = apply_convolutions(h, self.widths[-1])
        for skip in reversed(skips):
            h = apply_convolutions(jnp.concatenate([repeat_pixels(h, 2), skip], axis=-1), skip.shape[-1])
        return add_residual(y, h)


class Rcan(nn.Module):
    """The residual channel attention network (Zhang et al. 2018), without its upsampling layers.

    Attributes:
        widths: one entry per residual group. The first entry is the channel count of all groups.
        blocks: the number of channel attention blocks per group.
        dtype: the dtype of the activations.
    """

    widths: tuple[int, ...] = (32,) * 5
    blocks: int = 3
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, y: Float[Array, "n h w"]) -> Float[Array, "n h w"]:
        width = self.widths[0]

        def apply_convolution(h: Array) -> Array:
            return conv3x3(width, dtype=self.dtype)(h)

        def apply_block(h: Array) -> Array:
            u = apply_convolution(nn.relu(apply_convolution(h)))
            squeezed = nn.relu(nn.Dense(max(width // 8, 2), dtype=self.dtype)(u.mean((1, 2), keepdims=True)))
            return h + u * nn.sigmoid(nn.Dense(width, dtype=self.dtype)(squeezed))

        h = stem = apply_convolution(y[..., None])
        for _ in self.widths:
            group_output = h
            for _ in range(self.blocks):
                group_output = apply_block(group_output)
            h += 0.2 * apply_convolution(group_output)
        return add_residual(y, stem + apply_convolution(h))


class RegressionMethod(TiledMethod):
    """A point estimator. Every sample equals the prediction, and σ is a constant that calibration sets."""

    has_moments = True

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.network.init(key, make_dummy_input())["params"]

    def predict_image(self, params: PyTree, y: Array, steps: int) -> Array:
        return self.apply_network(params, y)

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        prediction = self.predict_image(params, self.upsample_nearest(observed), self.trained_steps)
        return compute_weighted_mean(jnp.abs(prediction - target), weight).mean(), {}

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        return self.predict_image(params, self.upsample_nearest(observed), self.trained_steps)

    def sample_posterior(self, params: PyTree, window: Window, steps: int) -> Posterior:
        prediction = self.predict_image(params, window.observed[None], steps)
        samples = prediction.repeat(len(window.sample_indices), axis=0)
        return Posterior(samples, prediction[0], jnp.ones_like(prediction[0]))
