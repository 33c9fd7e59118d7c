"""Layers that several networks share. Images are NHWC."""

import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def space_to_depth(x: Float[Array, "n h w c"], factor: int) -> Array:
    """Move each block of `factor` × `factor` pixels into the channels."""
    n, h, w, c = x.shape
    cells = x.reshape(n, h // factor, factor, w // factor, factor, c)
    return cells.swapaxes(2, 3).reshape(n, h // factor, w // factor, factor * factor * c)


def depth_to_space(x: Float[Array, "n h w c"], factor: int) -> Array:
    """Invert `space_to_depth`."""
    n, h, w, c = x.shape
    cells = x.reshape(n, h, w, factor, factor, c // factor**2)
    return cells.swapaxes(2, 3).reshape(n, h * factor, w * factor, c // factor**2)


def repeat_pixels(x: Float[Array, "n h w ..."], factor: int) -> Array:
    """Upsample by nearest-neighbor interpolation."""
    return x.repeat(factor, axis=1).repeat(factor, axis=2)


def compute_local_mean(
    x: Float[Array, "n H W"], cell: int, valid_mask: Float[Array, "n h w 1"]
) -> Float[Array, "n H W"]:
    """Return a quadratic B-spline over the means of the cells in `valid_mask`. It reads one cell to each side."""
    position = (np.arange(cell, dtype=np.float32) + 0.5) / cell
    taps = (1 - position) ** 2 / 2, 0.5 + position * (1 - position), position**2 / 2

    def evaluate_spline(knots: Array) -> Array:
        _, rows, columns, _ = knots.shape
        padded = jnp.pad(knots, ((0, 0), (1, 1), (1, 1), (0, 0)))
        terms = [
            padded[:, i : i + rows, j : j + columns] * np.outer(taps[i], taps[j]).ravel() for i, j in np.ndindex(3, 3)
        ]
        return sum(terms[1:], terms[0])

    means = space_to_depth(x[..., None], cell).mean(-1, keepdims=True)
    return depth_to_space(evaluate_spline(means * valid_mask) / jnp.maximum(evaluate_spline(valid_mask), 1e-6), cell)[
        ..., 0
    ]


def embed_time(t: Float[Array, " n"], size: int) -> Float[Array, "n size"]:
    """Return cosines, then sines, at frequencies that fall geometrically from 1 to 1/10,000."""
    frequencies = jnp.exp(-jnp.log(10_000.0) * jnp.arange(size // 2) / (size // 2))
    angles = t[:, None] * frequencies
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)


class GroupNorm(nn.Module):
    """Group normalization as per-channel sums and one affine map, which is faster than reshaping to groups."""

    groups: int = 32
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
        n, channels = x.shape[0], x.shape[-1]
        groups = math.gcd(self.groups, channels)

        def compute_group_mean(values: Array) -> Array:
            per_group = values.mean((1, 2)).reshape(n, groups, -1).mean(-1)
            return per_group.repeat(channels // groups, axis=1)[:, None, None]

        exact = x.astype(jnp.float32)
        mean = compute_group_mean(exact)
        variance = jnp.maximum(compute_group_mean(exact**2) - mean**2, 0)
        gain = self.param("scale", nn.initializers.ones, (channels,)) / jnp.sqrt(variance + self.epsilon)
        shift = self.param("bias", nn.initializers.zeros, (channels,)) - mean * gain
        return (exact * gain + shift).astype(x.dtype)
