"""NCSN++ (Song et al. 2021), MicroFM's velocity network. Widths (32, 64, 64, 64) give its 2.4M parameters."""

import math
from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import GroupNorm, embed_time, repeat_pixels

_BLOCKS_PER_LEVEL = 2


def _apply_group_norm(x: Array) -> Array:
    return GroupNorm(math.gcd(x.shape[-1] // 4, 32), epsilon=1e-6)(x)


def _downsample_features(x: Array) -> Array:
    return nn.avg_pool(x, (2, 2), (2, 2))


def _upsample_features(x: Array) -> Array:
    return repeat_pixels(x, 2)


class _Block(nn.Module):
    width: int
    resample: Callable[[Array], Array] | None = None

    @nn.compact
    def __call__(self, x: Array, time: Array) -> Array:
        h = nn.silu(_apply_group_norm(x))
        if self.resample:
            h, x = self.resample(h), self.resample(x)
        h = conv3x3(self.width)(h) + nn.Dense(self.width)(nn.silu(time))[:, None, None]
        h = conv3x3(self.width, kernel_init=nn.initializers.zeros)(nn.silu(_apply_group_norm(h)))
        if self.resample or x.shape[-1] != self.width:
            x = conv1x1(self.width)(x)
        return (x + h) / math.sqrt(2)


class _Attention(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        tokens = _apply_group_norm(x).reshape(len(x), -1, x.shape[-1])
        attention = nn.MultiHeadDotProductAttention(num_heads=1, out_kernel_init=nn.initializers.zeros)
        return (x + attention(tokens).reshape(x.shape)) / math.sqrt(2)


class NCSN(nn.Module):
    """NCSN++. Its group norms and attention are global, so its output depends on the extent of its input.

    Attributes:
        widths: the number of channels at each resolution.
        output_count: the number of output channels.
    """

    widths: tuple[int, ...] = (32, 64, 64, 64)
    output_count: int = 1

    requires_time: ClassVar[bool] = True

    @property
    def size_multiple(self) -> int:
        """The input's height and width must be multiples of this."""
        return 2 ** (len(self.widths) - 1)

    @nn.compact
    def __call__(self, t: Float[Array, " n"], x: Float[Array, "n h w c"]) -> Float[Array, "n h w outputs"]:
        """Map the features `x` at the times `t`, in [0, 1], to the output channels."""
        base_width = self.widths[0]
        time = nn.Dense(4 * base_width)(nn.silu(nn.Dense(4 * base_width)(embed_time(999 * t, base_width))))
        skips = [conv3x3(base_width)(x)]
        for level, width in enumerate(self.widths):
            for _ in range(_BLOCKS_PER_LEVEL):
                skips.append(_Block(width)(skips[-1], time))
            if level + 1 < len(self.widths):
                skips.append(_Block(width, _downsample_features)(skips[-1], time))
        h = _Block(width)(_Attention()(_Block(width)(skips[-1], time)), time)
        for level, width in reversed(list(enumerate(self.widths))):
            for _ in range(_BLOCKS_PER_LEVEL + 1):
                h = _Block(width)(jnp.concatenate([h, skips.pop()], axis=-1), time)
            if level:
                h = _Block(width, _upsample_features)(h, time)
        return conv3x3(self.output_count, kernel_init=nn.initializers.zeros)(nn.silu(_apply_group_norm(h)))
