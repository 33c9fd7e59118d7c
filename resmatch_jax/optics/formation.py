"""The image-formation model: blur, sampling and camera noise, over an array's last axes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from resmatch_jax.optics.shot_noise import sample_poisson


def compute_radial_frequencies(shape: Sequence[int]) -> Array:
    """Return |k| in cycles per pixel, on the grid of a real FFT of that shape."""
    axes = [*(jnp.fft.fftfreq(n) for n in shape[:-1]), jnp.fft.rfftfreq(shape[-1])]
    return jnp.sqrt(sum(k**2 for k in jnp.meshgrid(*axes, indexing="ij", sparse=True)))


def compute_psf_transfer(frequency: Array, fwhm: ArrayLike, confocality: ArrayLike = 0.0) -> Array:
    """Return the transfer function of a PSF of width `fwhm`, in the reciprocal unit of `frequency`.

    The PSF is a mixture of an Airy pattern and, with the weight `confocality`, a Gaussian of the same FWHM.
    """
    rho = jnp.minimum(frequency * fwhm / 1.029, 1)
    airy = 2 / jnp.pi * (jnp.arccos(rho) - rho * jnp.sqrt(1 - rho**2))
    gaussian = jnp.exp(-jnp.minimum((jnp.pi * fwhm * frequency) ** 2 / (4 * jnp.log(2)), 30))
    return (1 - confocality) * airy + confocality * gaussian


def compute_haze_transfer(frequency: Array, haze: ArrayLike, haze_width: ArrayLike) -> Array:
    """Return the transfer function that spreads the fraction `haze` of the light with the spectrum exp(-k·width)."""
    return 1 + jnp.expm1(-frequency * haze_width) * haze


def compute_kernel_transfer(kernel: Array, shape: Sequence[int]) -> Array:
    """Return the transfer function, on images of `shape`, of a kernel whose center is at index size // 2."""
    padded = jnp.pad(kernel, [(0, n - k) for n, k in zip(shape, kernel.shape, strict=True)])
    return jnp.fft.rfftn(jnp.roll(padded, [-(k // 2) for k in kernel.shape], tuple(range(kernel.ndim))))


def blur_image(image: Array, transfer: Array) -> Array:
    """Convolve circularly over the last `transfer.ndim` axes. Pad first where the edges matter."""
    axes = tuple(range(-transfer.ndim, 0))
    return jnp.fft.irfftn(jnp.fft.rfftn(image, axes=axes) * transfer, image.shape[-transfer.ndim :], axes)


def sample_along_axis(image: Array, axis: int, ratio: float, count: int, offset: float = 0.0) -> Array:
    """Return `count` linearly interpolated samples along an axis, with sample i at position offset + i·ratio."""
    if float(ratio).is_integer() and float(offset).is_integer() and offset >= 0:
        stop = int(offset + (count - 1) * ratio) + 1
        if stop <= image.shape[axis]:
            return jax.lax.slice_in_dim(image, int(offset), stop, int(ratio), axis)
    positions = jnp.clip(offset + ratio * jnp.arange(count), 0, image.shape[axis] - 1)
    weights = jnp.maximum(1 - jnp.abs(positions[:, None] - jnp.arange(image.shape[axis])), 0)
    return jnp.moveaxis(jnp.tensordot(weights, image, (1, axis), precision="highest"), 0, axis)


def add_camera_noise(key: PRNGKeyArray, photons: Array, read_noise: ArrayLike) -> Array:
    """Return Poisson counts of the expected `photons`, plus Gaussian read noise."""
    shot_key, read_key = jax.random.split(key)
    counts = sample_poisson(shot_key, jnp.maximum(photons, 0))
    return counts + read_noise * jax.random.normal(read_key, photons.shape)


def sample_stripe_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "h w"]:
    """Return the sum of an N(0, 1) offset for each row and one for each column, as in a CMOS camera."""
    offsets = jax.random.normal(key, (sum(shape),))
    return offsets[: shape[0], None] + offsets[shape[0] :]
