"""An implicit neural field: a specimen's density as a function of position."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class ImplicitField(nn.Module):
    """An MLP on a sinusoidal encoding of each coordinate.

    Attributes:
        extent: the volume's largest size, in voxels. The encoding's periods range from 4 voxels to twice this.
        width: the width of the hidden layers.
        layer_count: the number of hidden layers.
        frequency_count: the number of periods in the encoding.
    """

    extent: int
    width: int = 64
    layer_count: int = 3
    frequency_count: int = 16

    @nn.compact
    def __call__(self, z: Float[Array, " z"], y: Float[Array, " y"], x: Float[Array, " x"]) -> Float[Array, "z y x"]:
        """Return the non-negative density on the grid of the coordinates `z`, `y` and `x`, in voxels."""
        frequencies = 2 * np.pi / np.geomspace(4, 2 * self.extent, self.frequency_count, dtype=np.float32)

        def encode_positions(positions: Array) -> Array:
            angles = positions[:, None] * frequencies
            return nn.Dense(self.width)(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1))

        # On a grid the first layer is a sum over the axes, so it is computed once per row and not once per voxel.
        h = encode_positions(z)[:, None, None] + encode_positions(y)[:, None] + encode_positions(x)
        for _ in range(self.layer_count - 1):
            h = nn.Dense(self.width)(nn.relu(h))
        return nn.softplus(nn.Dense(1)(nn.relu(h))[..., 0] - 3)
