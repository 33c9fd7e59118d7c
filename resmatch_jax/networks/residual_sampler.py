"""The velocity network of `fast`, which transports Gaussian noise to the residual x1 - μ on the spherical path.

The noise already has the residual's local power in every octave, as the encoder predicts it. A velocity of zero
therefore gives samples with the right variance at all scales, and the network learns only what is not Gaussian.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from resmatch_jax.networks import multiscale
from resmatch_jax.networks.convolution import conv1x1, conv3x3
from resmatch_jax.networks.equivariant_encoder import CELL_SIZE, Encoding
from resmatch_jax.networks.layers import depth_to_space, space_to_depth
from resmatch_jax.networks.local_unet import LocalUNet, apply_mask

_GATED_BAND_COUNT = 3
_INPUT_LIMIT = 10.0  # beside a much brighter region, the state is many times its local standard deviation
_ZEROS = nn.initializers.zeros


class Guidance(NamedTuple):
    """What the velocity needs from an `Encoding`. It is computed once for all steps and samples."""

    band_stds: list[Array]  # of white noise that has the residual's power in that band of the Laplacian pyramid
    residual_scale: Float[Array, "n H W"]
    features: Float[Array, "n h w c"]


def compute_band_stds(encoding: Encoding, scale: int, valid_mask: Array | None = None) -> list[Array]:
    """Resample the encoder's band standard deviations to the grids of the result's Laplacian pyramid."""
    band_count = 5 if scale % 2 else 6  # the coarsest pixel must divide the alignment of windows
    return [
        jnp.exp(multiscale.resize_map(log_std, CELL_SIZE * scale, 2**level, valid_mask))
        for level, log_std in enumerate(encoding.log_band_stds[:band_count])
    ]


class ResidualSampler(nn.Module):
    """The velocity v(t, x_t) of the residual, equivariant to its scale.

    Attributes:
        scale: The ratio of the result's size to the input's.
        width: The channel count of the finest level.
        dtype: The arithmetic of the convolutions.
    """

    scale: int
    width: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.cell_size = CELL_SIZE * self.scale
        self.feature_projection = conv1x1(self.width, dtype=self.dtype)
        self.shape_projection = conv3x3(self.width, use_bias=False, dtype=self.dtype)
        self.stem = conv3x3(self.width, use_bias=False, dtype=self.dtype)
        self.time_projection = nn.Dense(64)
        self.step_embedding = self.param("step_embedding", _ZEROS, (64,))
        self.time_gain = nn.Dense(self.width, kernel_init=_ZEROS)
        widths = (self.width, self.width * 5 // 4, self.width * 3 // 2)
        self.trunk = LocalUNet(widths, (1, 1, 2), (1, 1, 0), self.dtype)
        self.head = conv3x3(self.cell_size**2, kernel_init=_ZEROS, dtype=jnp.float32)
        self.band_gain_head = conv1x1(_GATED_BAND_COUNT, kernel_init=_ZEROS, dtype=jnp.float32)

    def compute_guidance(self, encoding: Encoding, valid_mask: Array | None = None) -> Guidance:
        """Compute the part of the velocity's input that does not depend on the time or the sample."""

        def upsample_cells(x: Array) -> Array:
            return multiscale.upsample_linear(multiscale.smooth_binomial(x, valid_mask), self.cell_size, valid_mask)

        cell_std = multiscale.pool_average(encoding.std, self.cell_size)
        residual_scale = upsample_cells(cell_std)
        # With μ and x_t in one unit, the shapes of a sample are a sum of the network's inputs.
        high_pass = encoding.mean - upsample_cells(multiscale.pool_average(encoding.mean, self.cell_size))
        shapes = space_to_depth(2 * jnp.arcsinh(high_pass / (4 * residual_scale))[..., None], self.cell_size)
        spectrum = jnp.moveaxis(encoding.log_band_stds - jnp.log(cell_std), 0, -1)
        features = self.feature_projection(jnp.concatenate([encoding.features, spectrum], axis=-1))
        features += self.shape_projection(apply_mask(shapes, valid_mask))
        return Guidance(compute_band_stds(encoding, self.scale, valid_mask), residual_scale, features)

    def compute_velocity(
        self,
        t: Float[Array, " n"],
        x_t: Float[Array, "n H W"],
        guidance: Guidance,
        step_size: Float[Array, " n"],
        valid_mask: Array | None = None,
    ) -> Float[Array, "n H W"]:
        """Return the mean velocity over the next `step_size` of time; for 0, the instantaneous velocity."""
        angles = jnp.pi / 2 * t[:, None] * jnp.arange(1, 7)
        time_features = self.time_projection(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1))
        embedding = nn.silu(time_features + 30 * step_size[:, None] * self.step_embedding)

        band_stds = guidance.band_stds
        bands = multiscale.build_laplacian_pyramid(x_t, len(band_stds), valid_mask)
        whitened = multiscale.collapse_laplacian_pyramid(
            [band / std for band, std in zip(bands, band_stds, strict=True)], valid_mask
        )
        cells = jnp.concatenate(
            [space_to_depth(x[..., None], self.cell_size) for x in (x_t / guidance.residual_scale, whitened)], axis=-1
        )
        cells *= jax.lax.rsqrt(1 + jnp.square(cells / _INPUT_LIMIT))
        hidden = self.trunk(self.stem(apply_mask(cells, valid_mask)) + guidance.features, valid_mask, embedding)
        hidden *= (1 + self.time_gain(embedding)[:, None, None]).astype(hidden.dtype)

        output = depth_to_space(self.head(apply_mask(hidden, valid_mask)), self.cell_size)[..., 0]
        output_bands = multiscale.build_laplacian_pyramid(output, len(band_stds), valid_mask)
        velocity_bands = [band * std for band, std in zip(output_bands, band_stds, strict=True)]
        for level, gain in enumerate(jnp.unstack(self.band_gain_head(hidden), axis=-1)):
            gain_map = multiscale.resize_map(jnp.tanh(gain), self.cell_size, 2**level, valid_mask)
            velocity_bands[level] += gain_map * bands[level]
        # Where the residual has no power, the exact velocity is -(π/2)·tan(πt/2)·x_t. This factor keeps the network's
        # output of order 1 there, and is 0 at t = 0, as it must be for a residual of zero mean.
        angle = jnp.pi / 2 * t[:, None, None]
        factor = jnp.pi / 2 * jnp.sin(angle) / (jnp.cos(angle) + 0.1)
        return factor * multiscale.collapse_laplacian_pyramid(velocity_bands, valid_mask)

    def __call__(self, encoding: Encoding) -> Array:
        """Use every parameter, for `init`."""
        zeros = jnp.zeros(len(encoding.mean))
        return self.compute_velocity(zeros, encoding.mean, self.compute_guidance(encoding), zeros)
