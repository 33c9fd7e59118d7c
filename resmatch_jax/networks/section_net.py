"""The default network of the 3D workflow: a small U-Net over one axial section and its context."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from resmatch_jax.networks.convolution import conv3x3
from resmatch_jax.networks.layers import depth_to_space, space_to_depth
from resmatch_jax.networks.local_unet import LocalUNet

_CELL_SIZE = 2


class SectionNet(nn.Module):
    """A U-Net on cells of 2×2 pixels. It computes no spatial statistics, so its receptive field is finite.

    Attributes:
        widths: the number of channels at each resolution.
        output_count: the number of output channels.
    """

    widths: tuple[int, ...] = (32, 64)
    output_count: int = 1

    requires_time: ClassVar[bool] = False

    @property
    def size_multiple(self) -> int:
        """The input's height and width must be multiples of this."""
        return _CELL_SIZE * 2 ** (len(self.widths) - 1)

    @nn.compact
    def __call__(self, t: Float[Array, " n"] | None, x: Float[Array, "n h w c"]) -> Float[Array, "n h w outputs"]:
        """Map the features `x` at the times `t`, in [0, 1] or None for a regression, to the output channels."""
        embedding = None
        if t is not None:
            angles = jnp.pi / 2 * t[:, None] * jnp.arange(1, 5)
            embedding = nn.silu(nn.Dense(32)(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], axis=-1)))
        block_counts = (1,) * (len(self.widths) - 1)
        h = conv3x3(self.widths[0])(space_to_depth(x, _CELL_SIZE))
        h = LocalUNet(self.widths, (*block_counts, 2), (*block_counts, 0))(h, None, embedding)
        return depth_to_space(
            conv3x3(self.output_count * _CELL_SIZE**2, kernel_init=nn.initializers.zeros)(h), _CELL_SIZE
        )
