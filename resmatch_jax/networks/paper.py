"""The ResMatching authors' velocity network: a U-Net of 3,704,097 parameters with attention.

Layers have the names of the authors' PyTorch state dict, with `.` replaced by `_`.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv1x1, conv3x3, convolve_padded
from resmatch_jax.networks.layers import GroupNorm, depth_to_space, embed_time

# PyTorch's default: uniform within ±1/√fan_in.
_TORCH_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_ZEROS = nn.initializers.zeros


def _make_conv(width: int, name: str, dtype: DTypeLike, init: nn.initializers.Initializer = _TORCH_INIT) -> nn.Conv:
    return conv3x3(width, kernel_init=init, dtype=dtype, name=name)


def _make_downsampling_conv(width: int, name: str, dtype: DTypeLike) -> nn.Conv:
    return nn.Conv(
        width,
        (3, 3),
        kernel_init=_TORCH_INIT,
        dtype=dtype,
        name=name,
        conv_general_dilated=lambda x, kernel, *_, **__: convolve_padded(x, kernel, stride=2),
    )


class TimeBlock(nn.Module):
    """A residual block of `width` channels that adds a projection of the time embedding between its convolutions."""

    width: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array, embedding: Array) -> Array:
        h = _make_conv(self.width, "in_layers_2", self.dtype)(nn.silu(GroupNorm(name="in_layers_0")(x)))
        shift = nn.Dense(self.width, kernel_init=_TORCH_INIT, dtype=self.dtype, name="emb_layers_1")(embedding)
        h = nn.silu(GroupNorm(name="out_layers_0")(h + shift[:, None, None]))
        if x.shape[-1] != self.width:
            x = conv1x1(self.width, kernel_init=_TORCH_INIT, dtype=self.dtype, name="skip_connection")(x)
        return x + _make_conv(self.width, "out_layers_3", self.dtype, init=_ZEROS)(h)


class Attention(nn.Module):
    """Residual single-head self-attention over all pixels."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        n, width = x.shape[0], x.shape[-1]
        qkv = conv1x1(3 * width, kernel_init=_TORCH_INIT, dtype=self.dtype, name="qkv")(GroupNorm(name="norm")(x))
        query, key, value = jnp.split(qkv.reshape(n, -1, 1, 3 * width), 3, axis=-1)
        attended = jax.nn.dot_product_attention(query, key, value).reshape(x.shape)
        return x + conv1x1(width, kernel_init=_ZEROS, dtype=self.dtype, name="proj_out")(attended)


class UpsampledConv(nn.Module):
    """Nearest-neighbor 2× upsampling and a 3×3 convolution, computed as four 2×2 convolutions (4/9 of the FLOPs)."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        kernel = self.param("kernel", _TORCH_INIT, (3, 3, width, width))
        bias = self.param("bias", _ZEROS, (width,))
        # Output pixels 2m - 1 and 2m depend on input pixels m - 1 and m. The axes are (output, input, kernel tap).
        taps = jnp.array([[[1.0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]])
        folded = jnp.einsum("pai,qbj,ijco->abcpqo", taps, taps, kernel, precision="highest")
        folded = folded.reshape(2, 2, width, 4 * width).astype(self.dtype)
        upsampled = depth_to_space(convolve_padded(x, folded), 2)[:, 1:-1, 1:-1] + bias.astype(self.dtype)
        # The barrier prevents XLA from fusing the next layer's gradient into a loop that is not vectorized.
        return jax.lax.optimization_barrier(upsampled)


class PaperUNet(nn.Module):
    """Maps (t, x_t, observed) to a velocity with the shape of `x_t`. `observed=None` omits the conditioning channel.

    Attributes:
        dtype: the dtype of the activations. The output is always float32.
        widths: the channel count of each level, from fine to coarse.
        attention_level: the index of the level that has attention layers.
    """

    dtype: DTypeLike = jnp.float32
    widths: tuple[int, ...] = (32, 32, 64, 96, 128)
    attention_level: int = 3

    @nn.compact
    def __call__(
        self, t: Float[Array, " n"], x_t: Float[Array, "n h w"], observed: Float[Array, "n h w"] | None
    ) -> Float[Array, "n h w"]:
        embedding = embed_time(t, self.widths[0])
        for name in ("time_embed_0", "time_embed_2"):
            embedding = nn.silu(nn.Dense(4 * self.widths[0], kernel_init=_TORCH_INIT, name=name)(embedding))

        def apply_stage(h: Array, level: int, name: str) -> Array:
            h = TimeBlock(self.widths[level], self.dtype, name=f"{name}_0")(h, embedding)
            return Attention(self.dtype, name=f"{name}_1")(h) if level == self.attention_level else h

        last_level = len(self.widths) - 1
        inputs = jnp.stack([x_t] if observed is None else [x_t, observed], axis=-1)
        h = _make_conv(self.widths[0], "input_blocks_0_0", self.dtype)(inputs)
        skips = [h]
        for level in range(last_level + 1):
            h = apply_stage(h, level, f"input_blocks_{len(skips)}")
            skips.append(h)
            if level < last_level:
                h = _make_downsampling_conv(h.shape[-1], f"input_blocks_{len(skips)}_0_op", self.dtype)(h)
                skips.append(h)

        h = TimeBlock(h.shape[-1], self.dtype, name="middle_block_0")(h, embedding)
        h = Attention(self.dtype, name="middle_block_1")(h)
        h = TimeBlock(h.shape[-1], self.dtype, name="middle_block_2")(h, embedding)

        for index, skip in enumerate(reversed(skips)):
            level = last_level - index // 2
            h = apply_stage(jnp.concatenate([h, skip], axis=-1), level, f"output_blocks_{index}")
            if level and index % 2:
                position = 2 if level == self.attention_level else 1
                h = UpsampledConv(self.dtype, name=f"output_blocks_{index}_{position}_conv")(h)

        h = nn.silu(GroupNorm(name="out_0")(h))
        return _make_conv(1, "out_2", jnp.float32, init=_ZEROS)(h)[..., 0]
