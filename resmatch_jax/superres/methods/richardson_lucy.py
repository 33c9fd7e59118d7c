"""Richardson–Lucy deconvolution, the classical baseline. Training fits its eight parameters to the pairs."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.optics import formation
from resmatch_jax.superres.methods.regression import RegressionMethod

_PADDING = 16


def deconvolve_richardson_lucy(image: Array, transfer: Array, iterations: int) -> Array:
    """Iterate x ← x·Hᵀ(y / Hx) from a constant image, with periodic boundaries.

    Args:
        image: the positive observation y, of shape (..., h, w).
        transfer: the transfer function of a symmetric PSF, in the layout of `rfft2`.
        iterations: the iteration count.

    Returns:
        The estimate x, with the shape and units of `image`.
    """

    def update_estimate(x: Array, _: None) -> tuple[Array, None]:
        return x * formation.blur_image(image / jnp.maximum(formation.blur_image(x, transfer), 1e-6), transfer), None

    return jax.lax.scan(update_estimate, jnp.ones_like(image), length=iterations)[0]


class RichardsonLucyMethod(RegressionMethod):
    """Deconvolves for `steps` iterations. Its length parameters are in target pixels."""

    is_iterative = True
    centers_on_mean = False

    def init(self, key: PRNGKeyArray) -> PyTree:
        initial = {"log_fwhm": jnp.log(3.0 * self.scale), "haze": -1.0, "log_smoothing": 0.0, "pedestal": 1.0}
        return jax.tree.map(jnp.float32, initial | {"gain": 1.0, "offset": 0.0}) | {"shift": jnp.zeros(2)}

    def predict_image(self, params: PyTree, y: Array, steps: int) -> Array:
        padded = jnp.pad(y, [(0, 0), (_PADDING, _PADDING), (_PADDING, _PADDING)], "reflect")
        rows, columns = padded.shape[1:]
        frequency, fwhm = formation.compute_radial_frequencies((rows, columns)), jnp.exp(params["log_fwhm"])
        phase = params["shift"][0] * jnp.fft.fftfreq(rows)[:, None] + params["shift"][1] * jnp.fft.rfftfreq(columns)
        smoothing = jnp.exp(-2 * (jnp.pi * jnp.exp(params["log_smoothing"]) * frequency) ** 2 + 2j * jnp.pi * phase)
        # The core is Gaussian, because a pupil's transfer function is not differentiable at the cutoff frequency.
        haze = jax.nn.sigmoid(params["haze"])
        transfer = jnp.exp(-3.56 * (fwhm * frequency) ** 2) * (1 - haze + haze * jnp.exp(-4.6 * fwhm * frequency))
        intensity = jnp.maximum(formation.blur_image(padded, smoothing) + params["pedestal"], 1e-2)
        deconvolved = deconvolve_richardson_lucy(intensity, transfer, steps)[:, _PADDING:-_PADDING, _PADDING:-_PADDING]
        return params["gain"] * (deconvolved - params["pedestal"]) + params["offset"]
