"""SFE-Net (Qiao et al. 2024) at a size that trains on a CPU: one patch in, one blur kernel out.

It has the original's spatial and Fourier branches. A Fourier transform aggregates evidence over the patch, in place of
the original's 125M-parameter U-Net.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import signal

from resmatch_jax.networks.layers import depth_to_space
from resmatch_jax.networks.local_unet import ResidualBlock

_POOL_SIZE = 4


class SFENet(nn.Module):
    """Predicts the blur kernel of a patch.

    Attributes:
        kernel_size: the kernel's height and width.
        width: the number of convolutional channels.
        hidden_width: the width of the dense layers.
        source_map_count: the number of maps that the spatial branch predicts.
    """

    kernel_size: int = 21
    width: int = 32
    hidden_width: int = 128
    source_map_count: int = 3

    @nn.compact
    def __call__(self, patch: Float[Array, "n h w"]) -> Float[Array, "n size size"]:
        """Return a positive kernel with a sum of 1 for each patch, whose height and width are multiples of 4."""
        patch = patch - patch.mean((1, 2), keepdims=True)
        patch = patch / jnp.sqrt(jnp.mean(patch**2, (1, 2), keepdims=True) + 1e-12)

        # The spatial branch estimates the positions of the sources. The cross-spectrum of the patch and those maps has
        # the kernel's phase, which distinguishes a kernel from its rotation by 180°.
        sources = nn.relu(nn.Conv(self.width // 2, (6, 6), 2)(patch[..., None]))
        sources = nn.Conv(4 * self.source_map_count, (3, 3))(sources)
        sources = nn.relu(depth_to_space(sources, 2)) ** 2
        spectrum, source_spectra = _compute_spectra(patch[:, None]), _compute_spectra(jnp.moveaxis(sources, -1, 1))
        power, source_powers = (_pool_frequencies(s.real**2 + s.imag**2) + 1e-6 for s in (spectrum, source_spectra))
        coherence = _pool_frequencies(spectrum * source_spectra.conj()) / jnp.sqrt(power * source_powers)
        # The Fourier branch has the kernel's magnitude.
        magnitudes = jnp.log(jnp.concatenate([power, source_powers], axis=1)) / 3
        h = jnp.moveaxis(jnp.concatenate([magnitudes, 2 * coherence.real, 4 * coherence.imag], axis=1), 1, -1)

        h = nn.Conv(self.width, (3, 3), 2)(h)
        h = h + self.param("frequency_code", nn.initializers.zeros, (h[0].size,)).reshape(h.shape[1:])
        h = nn.Conv(self.width, (3, 3), 2)(ResidualBlock()(h, None, None))
        h = nn.Dense(self.hidden_width)(nn.gelu(h).reshape(len(h), -1))
        for _ in range(2):
            h = h + nn.Dense(self.hidden_width)(nn.gelu(nn.Dense(self.hidden_width)(nn.LayerNorm()(h))))
        logits = nn.Dense(self.kernel_size**2, kernel_init=nn.initializers.zeros)(nn.LayerNorm()(h))
        offsets = np.linspace(-2, 2, self.kernel_size) ** 2
        return nn.softmax(logits - (offsets[:, None] + offsets).ravel()).reshape(-1, self.kernel_size, self.kernel_size)


def compute_kernel_loss(predicted: Float[Array, "n size size"], target: Float[Array, "n size size"]) -> Array:
    """Return the mean squared error (MicroFM's Eq. 3) of kernels scaled so that each `target` has a maximum of 1."""
    return jnp.mean(((predicted - target) / target.max((1, 2), keepdims=True)) ** 2)


def _compute_spectra(images: Float[Array, "n c h w"]) -> Array:
    rows, columns = (signal.windows.tukey(size, 0.25).astype(np.float32) for size in images.shape[2:])
    centered = images - images.mean((2, 3), keepdims=True)
    return jnp.fft.fftshift(jnp.fft.rfft2(centered * rows[:, None] * columns, norm="ortho")[..., :-1], axes=2)


def _pool_frequencies(spectrum: Array) -> Array:
    n, c, h, w = spectrum.shape
    return (
        spectrum[..., : w // _POOL_SIZE * _POOL_SIZE]
        .reshape(n, c, h // _POOL_SIZE, _POOL_SIZE, w // _POOL_SIZE, _POOL_SIZE)
        .mean((3, 5))
    )
