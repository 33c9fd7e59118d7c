"""Revisions 1 and 2 of the `fast` network, for stored models: an encoder, and a velocity network for the residual.

Both work on cells of 2×2 input pixels, where wide convolutions run near the processor's peak.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import compute_local_mean, depth_to_space, repeat_pixels, space_to_depth
from resmatch_jax.networks.local_unet import LocalUNet, apply_mask

CELL_SIZE = 2
_MIN_STD = 2e-3
ENCODER_PARAMETER_NAMES = ("stem", "encoder", "mean_head", "spread_hidden", "std_head")  # all that μ and σ depend on


class EncodingV2(NamedTuple):
    mean: Float[Array, "n H W"]
    std: Float[Array, "n H W"]
    residual_scale: Float[Array, "n H W"]  # of the residual that the flow generates
    features: Float[Array, "n h w c"]


class FastNetworkV2(nn.Module):
    """`valid_mask`, where given, is 1 on the input pixels that belong to the image and 0 on a window's padding."""

    scale: int
    widths: tuple[int, ...] = (64, 80, 96)
    blocks: int = 1
    flow_width: int = 48
    guided: bool = True  # false in revision 1, whose residual is in units of σ itself
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def _build_encoder_trunk(self) -> LocalUNet:
        level_count = len(self.widths)
        up = (self.blocks,) * (level_count - 1) + (0,)
        return LocalUNet(self.widths, (self.blocks,) * level_count, up, self.dtype, parent=None)

    @nn.nowrap
    def _build_flow_trunk(self) -> LocalUNet:
        return LocalUNet((self.flow_width,) * 3, (0, 1, 1), (1, 0, 0), self.dtype, parent=None)

    @property
    def alignment(self) -> int:
        """Sizes and positions of windows are multiples of this many input pixels."""
        return CELL_SIZE * 2 ** (max(len(self.widths), 3) - 1)

    @nn.nowrap
    def get_receptive_radius(self, step_count: int) -> int:
        """Return the receptive radius in input pixels after `step_count` calls of the velocity."""
        return CELL_SIZE * (
            self._build_encoder_trunk().receptive_radius
            + 2
            + step_count * (self._build_flow_trunk().receptive_radius + 2)
        )

    def setup(self) -> None:
        outputs, zeros = (CELL_SIZE * self.scale) ** 2, nn.initializers.zeros
        self.stem = conv3x3(self.widths[0], dtype=self.dtype)
        self.encoder = self._build_encoder_trunk()
        # The heads stay in float32: bfloat16 would round the result to 8 bits.
        self.mean_head = conv3x3(outputs, kernel_init=zeros, dtype=jnp.float32)
        self.spread_hidden = conv1x1(self.widths[0], dtype=self.dtype)
        self.std_head = conv1x1(outputs, kernel_init=zeros, dtype=jnp.float32)
        self.feature_head = conv1x1(self.flow_width, dtype=self.dtype)

        self.guide = conv3x3(self.flow_width, use_bias=False, kernel_init=zeros, dtype=self.dtype)
        self.step_shift = self.param("step_shift", zeros, (32,)) if self.guided else 0
        self.time_hidden = nn.Dense(32)
        self.flow_stem = conv3x3(self.flow_width, use_bias=False, dtype=self.dtype)
        self.flow = self._build_flow_trunk()
        self.time_gains = nn.Dense(self.flow_width + 1, kernel_init=zeros)
        self.flow_head = conv3x3(outputs, kernel_init=zeros, dtype=jnp.float32)

    def encode(self, observed: Float[Array, "n h w"], valid_mask: Array | None = None) -> EncodingV2:
        """Return the posterior's mean and standard deviation, and the features that guide the flow."""
        cells = apply_mask(space_to_depth(observed[..., None], CELL_SIZE), valid_mask)
        trunk = apply_mask(self.encoder(self.stem(cells), valid_mask), valid_mask)
        detail = depth_to_space(self.mean_head(trunk), CELL_SIZE * self.scale)[..., 0]
        hidden = nn.relu(self.spread_hidden(trunk))
        std_logits = depth_to_space(self.std_head(hidden), CELL_SIZE * self.scale)[..., 0]
        mean = repeat_pixels(observed, self.scale) + detail
        std = _MIN_STD + 0.25 * nn.softplus(2 * std_logits + 1)
        features = self.feature_head(jnp.concatenate([trunk, hidden], axis=-1))
        if not self.guided:
            return EncodingV2(mean, std, std, features)
        cell_mask = apply_mask(jnp.ones_like(cells[..., :1]), valid_mask)
        residual_scale, guidance = self._compute_guidance(*jax.lax.stop_gradient((mean, std)), cell_mask)
        return EncodingV2(mean, std, residual_scale, features + guidance)

    def _compute_guidance(self, mean: Array, std: Array, cell_mask: Array) -> tuple[Array, Array]:
        """Return a smooth σ, and features of μ and σ in that unit, in which a sample is a sum of the flow's inputs."""
        cell_size = CELL_SIZE * self.scale
        residual_scale = jnp.maximum(compute_local_mean(std, cell_size, cell_mask), _MIN_STD)
        shapes = 2 * jnp.arcsinh((mean - compute_local_mean(mean, cell_size, cell_mask)) / (6 * residual_scale))
        return residual_scale, self.guide(
            cell_mask * space_to_depth(jnp.stack([shapes, jnp.log(std / residual_scale)], axis=-1), cell_size)
        )

    def compute_velocity(
        self,
        t: Float[Array, " n"],
        z_t: Float[Array, "n H W"],
        features: Array,
        valid_mask: Array | None = None,
        step_size: float = 0.0,
    ) -> Float[Array, "n H W"]:
        """Return the whitened residual's velocity on the spherical path, averaged over the next `step_size`."""
        angles = jnp.pi * t[:, None] * jnp.arange(1, 5) / 2
        time_features = jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)
        embedding = nn.silu(self.time_hidden(time_features) + 10 * step_size * self.step_shift)
        gains = self.time_gains(embedding)[:, None, None]
        cells = apply_mask(space_to_depth(z_t[..., None], CELL_SIZE * self.scale), valid_mask)
        h = self.flow(self.flow_stem(cells) + features, valid_mask, embedding)
        v = self.flow_head(apply_mask(h * (1 + gains[..., 1:]), valid_mask)) + (gains[..., :1] - 1) * cells
        # Where the residual has no power the exact velocity is -(π/2)·tan(πt/2)·z, so this factor keeps the
        # network's own output of order 1. It is 0 at t = 0, as it must be for a residual of zero mean.
        angle = jnp.pi / 2 * t[:, None, None]
        return jnp.pi / 2 * jnp.sin(angle) / (jnp.cos(angle) + 0.1) * depth_to_space(v, CELL_SIZE * self.scale)[..., 0]

    def __call__(self, observed: Float[Array, "n h w"]) -> Array:
        """Use every parameter, for `init`."""
        encoding = self.encode(observed)
        return self.compute_velocity(jnp.zeros(len(observed)), encoding.mean, encoding.features)
