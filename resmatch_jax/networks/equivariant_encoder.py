"""The encoder of `fast`: the posterior mean and standard deviation, equivariant to the input's gain and offset.

encoder(a·y + b) has the mean a·μ + b and the standard deviation a·σ for every a > 0. The encoder therefore needs no
intensity statistics, and a bright region or frame cannot change the result outside the receptive field.

- The trunk is a U-Net of bias-free convolutions and ReLUs on band-pass images, which is homogeneous of degree 1.
- The context network sees only logarithms of ratios of the trunk's amplitudes, which are invariant. It averages them
  over a wide window, where they identify the PSF, the noise and the kind of specimen, and gates the trunk's channels.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.layers import depth_to_space, space_to_depth
from resmatch_jax.networks.local_unet import apply_mask
from resmatch_jax.networks.multiscale import (
    map_over_stack,
    pool_average,
    smooth_binomial,
    smooth_repeatedly,
    upsample_linear,
)

CELL_SIZE = 2  # input pixels along each side of one pixel of the trunk's finest level
MAX_BAND_COUNT = 6
_SMOOTHING_DILATIONS = (1, 2, 4, 8, 16)
_INITIAL_LOGITS = np.array([0, 1, 0, -1, -2, -3], np.float32)[:, None, None, None]  # of the smoothed images
_CONTEXT_DILATIONS = (1, 2, 3)
_CONTEXT_WIDTH = 96
_HEAD_WIDTH = 32
_EPSILON = 1e-9  # an amplitude far below the float32 rounding error of a standardized image
_ZEROS = nn.initializers.zeros


class Encoding(NamedTuple):
    """The posterior's moments on the result's grid, and the sampler's conditioning on the grid of cells."""

    mean: Float[Array, "n H W"]
    std: Float[Array, "n H W"]
    log_band_stds: Float[Array, "bands n h w"]  # of white noise that has the residual's power in each octave
    features: Float[Array, "n h w c"]  # invariant


class GatedBlock(nn.Module):
    """A bias-free residual block, whose hidden channels are multiplied by `gate`."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array, valid_mask: Array | None, gate: Array | None = None) -> Array:
        hidden = nn.relu(conv3x3(x.shape[-1], use_bias=False, dtype=self.dtype)(apply_mask(x, valid_mask)))
        projection = conv3x3(x.shape[-1], use_bias=False, kernel_init=_ZEROS, dtype=self.dtype)
        return x + projection(apply_mask(hidden if gate is None else hidden * gate, valid_mask))


class ContextNetwork(nn.Module):
    """Maps the trunk's mean amplitudes in each context cell to invariant features of the cell and its surroundings."""

    @nn.compact
    def __call__(self, amplitudes: Array, conditions: Array, valid_mask: Array | None) -> Array:
        ratios = amplitudes / (amplitudes.mean(-1, keepdims=True) + _EPSILON)
        local = nn.gelu(conv1x1(_CONTEXT_WIDTH)(jnp.log(ratios + 1e-3)))
        local = nn.gelu(conv1x1(_CONTEXT_WIDTH)(local))
        wide = smooth_repeatedly(local, _CONTEXT_DILATIONS, valid_mask)[-1]
        hidden = conv1x1(_CONTEXT_WIDTH)(jnp.concatenate([local, wide], axis=-1))
        hidden = nn.gelu(hidden + conv1x1(_CONTEXT_WIDTH, use_bias=False, kernel_init=_ZEROS)(conditions))
        return nn.RMSNorm(use_scale=False)(hidden + nn.gelu(conv1x1(_CONTEXT_WIDTH)(hidden)))


class EquivariantEncoder(nn.Module):
    """Computes an `Encoding` from an observed image.

    Attributes:
        scale: The ratio of the result's size to the input's.
        widths: The trunk's channel count at each level.
        blocks: The number of gated blocks at each level. Each level has one ungated block too.
        absolute_intensity: Whether the encoder also sees the standardized intensity itself. Pairs need that, since
            their targets have units of their own. It breaks the equivariance, and keeps the receptive field.
        dtype: The trunk's arithmetic.
    """

    scale: int
    widths: tuple[int, ...] = (64, 80, 96)
    blocks: int = 1
    absolute_intensity: bool = False
    dtype: DTypeLike = jnp.float32

    @property
    def alignment(self) -> int:
        """Sizes and positions of windows are multiples of this many input pixels."""
        return CELL_SIZE * 2 ** max(len(self.widths), 3)

    @property
    def halo(self) -> int:
        """The distance in input pixels beyond which the input changes the result by less than 1e-4 of its range."""
        context_cell_size = CELL_SIZE * 2 ** len(self.widths)
        return max((sum(_CONTEXT_DILATIONS) + 1 + self.blocks) * context_cell_size, 64)

    @nn.compact
    def __call__(
        self, observed: Float[Array, "n h w"], psf_fwhm: Float[Array, " n"], valid_mask: Array | None = None
    ) -> Encoding:
        """`psf_fwhm` is in input pixels, and 0 where it is unknown. `valid_mask` is as in `multiscale`."""
        smoothed = jnp.concatenate([observed[None], smooth_repeatedly(observed, _SMOOTHING_DILATIONS, valid_mask)])
        skips = self._run_contracting_path(smoothed, valid_mask)
        context = self._compute_context(skips, smoothed, psf_fwhm, valid_mask)

        def upsample_context(x: Array, size: int) -> Array:
            return upsample_linear(x, size // context.shape[1], valid_mask)

        trunk = skips[-1]
        for level in reversed(range(len(self.widths))):
            width, size = self.widths[level], skips[level].shape[1]
            if level < len(self.widths) - 1:
                expand = conv1x1(width, use_bias=False, kernel_init=_ZEROS, dtype=self.dtype, name=f"up_{level}")
                trunk = skips[level] + upsample_linear(expand(trunk), 2, valid_mask)
            gate = 2 * nn.sigmoid(conv1x1(width, kernel_init=_ZEROS, name=f"gate_{level}")(context))
            gate = upsample_context(gate.astype(self.dtype), size)
            for index in range(self.blocks):
                trunk = GatedBlock(self.dtype, name=f"up_block_{level}_{index}")(trunk, valid_mask, gate)

        # The heads stay in float32: bfloat16 would round the result to 8 bits.
        trunk = trunk.astype(jnp.float32)
        amplitude = jnp.sqrt(jnp.square(trunk).mean(-1, keepdims=True) + _EPSILON**2)
        hidden = conv1x1(_HEAD_WIDTH, use_bias=False, name="head_hidden")(trunk) / amplitude
        bias = conv1x1(_HEAD_WIDTH, kernel_init=_ZEROS, name="head_context")(context)
        hidden = nn.relu(hidden + upsample_context(bias, trunk.shape[1]))
        outputs = conv1x1(CELL_SIZE**2 + MAX_BAND_COUNT + len(smoothed), kernel_init=_ZEROS, name="head")(hidden)
        log_stds = outputs[..., : -len(smoothed)] + jnp.log(amplitude)

        # A convex combination of the smoothed images is the estimate, which the trunk corrects.
        mixture_weights = nn.softmax(jnp.moveaxis(outputs[..., -len(smoothed) :], -1, 0) + _INITIAL_LOGITS, axis=0)
        mixture_weights = map_over_stack(lambda x: upsample_linear(x, CELL_SIZE, valid_mask), mixture_weights[:-1])
        mixture = sum(jnp.unstack(mixture_weights * (smoothed[:-1] - smoothed[-1])), smoothed[-1])
        detail_head = conv3x3((CELL_SIZE * self.scale) ** 2, use_bias=False, kernel_init=_ZEROS, name="detail_head")
        detail = depth_to_space(detail_head(apply_mask(trunk, valid_mask)), CELL_SIZE * self.scale)[..., 0]

        unit_head = conv1x1(3, kernel_init=_ZEROS, name="unit_head")(context)
        if self.absolute_intensity:
            log_gain, background_gain, offset = map_over_stack(
                lambda x: upsample_context(x, observed.shape[1]), 0.1 * jnp.moveaxis(unit_head, -1, 0)
            )
            gain = jnp.exp(log_gain)
            mixture = gain * mixture + background_gain * smoothed[-1] + offset / 3
            detail *= upsample_linear(gain, self.scale, valid_mask)
        mean = upsample_linear(mixture, self.scale, valid_mask, centered=False) + detail

        # The binomial filter removes every pattern that has the period of the cells.
        log_std = smooth_binomial(depth_to_space(log_stds[..., : CELL_SIZE**2], CELL_SIZE)[..., 0], valid_mask)
        std = jnp.exp(upsample_linear(log_std, self.scale, valid_mask, centered=False))
        features = jnp.concatenate([trunk / amplitude, hidden], axis=-1)
        return Encoding(mean, std, jnp.moveaxis(log_stds[..., CELL_SIZE**2 :], -1, 0), features)

    def _run_contracting_path(self, smoothed: Array, valid_mask: Array | None) -> list[Array]:
        """Return the trunk's features at each level. Each level also reads a band-pass image at its resolution."""
        skips: list[Array] = []
        for level, width in enumerate(self.widths):
            band = smoothed[level] - smoothed[min(2 * level + 2, level + 3, len(smoothed) - 1)]
            cells = space_to_depth(2**level * pool_average(band, 2**level)[..., None], CELL_SIZE)
            x = conv3x3(width, use_bias=False, dtype=self.dtype, name=f"stem_{level}")(apply_mask(cells, valid_mask))
            if skips:
                x += conv1x1(width, use_bias=False, dtype=self.dtype, name=f"down_{level}")(
                    space_to_depth(skips[-1], 2)
                )
            skips.append(GatedBlock(self.dtype, name=f"down_block_{level}")(x, valid_mask))
        return skips

    def _compute_context(self, skips: list[Array], smoothed: Array, psf_fwhm: Array, valid_mask: Array | None) -> Array:
        """Return the context's features, on cells of 2×2 pixels of the trunk's coarsest level."""
        size = skips[-1].shape[1] // 2

        def pool_to_context(x: Array) -> Array:
            return pool_average(x, x.shape[1] // size).astype(jnp.float32)

        bands = map_over_stack(pool_to_context, abs(jnp.diff(smoothed, axis=0)))
        amplitudes = jnp.concatenate([*(pool_to_context(abs(x)) for x in skips), jnp.moveaxis(bands, 0, -1)], axis=-1)
        is_known = (psf_fwhm > 0)[:, None, None]
        log_width = jnp.log(jnp.where(is_known, psf_fwhm[:, None, None] / 3, 1))
        amplitude = bands.sum(0) + _EPSILON
        intensity = [jnp.log(amplitude + 1e-3) / 2, jnp.arcsinh(pool_to_context(smoothed[-1]) / (amplitude + 1e-3))]
        conditions = [3.0 * is_known, 6 * log_width, *(self.absolute_intensity * term for term in intensity)]
        stacked = jnp.stack(jnp.broadcast_arrays(*conditions), axis=-1)
        return ContextNetwork(name="context")(amplitudes, stacked, valid_mask)
