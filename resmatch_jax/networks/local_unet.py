"""A residual U-Net that takes no statistics over space, so that a tile with its halo equals the whole image."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import depth_to_space, space_to_depth


def apply_mask(x: Float[Array, "n h w c"], valid_mask: Float[Array, "n H W 1"] | None) -> Array:
    """Zero `x` outside the image, as a convolution's own padding would."""
    if valid_mask is None:
        return x
    stride = valid_mask.shape[1] // x.shape[1]
    return x * valid_mask[:, ::stride, ::stride].astype(x.dtype)


class ResidualBlock(nn.Module):
    """Two convolutions, whose hidden channels are modulated by `embedding`."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, valid_mask: Array | None, embedding: Array | None) -> Array:
        width = x.shape[-1]
        h = conv3x3(width, dtype=self.dtype)(apply_mask(x, valid_mask))
        if embedding is not None:
            modulation = nn.Dense(2 * width, kernel_init=nn.initializers.zeros, dtype=self.dtype)(embedding)
            gain, shift = jnp.split(modulation[:, None, None], 2, axis=-1)
            h = h * (1 + gain) + shift
        projection = conv3x3(width, use_bias=False, kernel_init=nn.initializers.zeros, dtype=self.dtype)
        return x + projection(apply_mask(nn.relu(h), valid_mask))


class LocalUNet(nn.Module):
    """Maps `widths[0]` channels to as many. Each level has `down[level]` blocks, then `up[level]` after its skip."""

    widths: tuple[int, ...]
    down: tuple[int, ...]
    up: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    @property
    def receptive_radius(self) -> int:
        """The radius of the receptive field, in pixels."""
        convolutions = sum(2 * (a + b) * 2**level for level, (a, b) in enumerate(zip(self.down, self.up, strict=True)))
        return convolutions + 2 ** (len(self.widths) - 1) - 1

    @nn.compact
    def __call__(self, x: Array, valid_mask: Array | None = None, embedding: Array | None = None) -> Array:
        def apply_blocks(x: Array, count: int) -> Array:
            for _ in range(count):
                x = ResidualBlock(self.dtype)(x, valid_mask, embedding)
            return x

        def apply_level(x: Array, depth: int) -> Array:
            x = apply_blocks(x, self.down[depth])
            if depth + 1 < len(self.widths):
                coarse = conv1x1(self.widths[depth + 1], dtype=self.dtype)(space_to_depth(x, 2))
                expand = conv1x1(
                    4 * self.widths[depth], use_bias=False, kernel_init=nn.initializers.zeros, dtype=self.dtype
                )
                x = x + depth_to_space(expand(apply_level(coarse, depth + 1)), 2)
            return apply_blocks(x, self.up[depth])

        return apply_level(x, 0)
