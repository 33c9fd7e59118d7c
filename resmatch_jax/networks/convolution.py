"""Convolution layers. On a CPU they bypass XLA's convolution, which is 3 times slower, and more so for gradients."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from resmatch_jax.networks import winograd

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_MIN_WINOGRAD_CHANNELS = 16  # with fewer channels, the transforms cost more than they save


def conv3x3(width: int, **options: Any) -> nn.Conv:
    """Return an equivalent of `nn.Conv(width, (3, 3), **options)`, at stride 1 with zero padding."""
    return nn.Conv(width, (3, 3), conv_general_dilated=lambda x, kernel, *_, **__: convolve(x, kernel), **options)


def conv1x1(width: int, **options: Any) -> nn.Dense:
    """Return an equivalent of `nn.Dense(width, **options)`, which acts on the channels of every pixel."""
    return nn.Dense(width, dot_general=lambda x, kernel, *_, **__: _multiply_channels(x, kernel), **options)


def _multiply_channels(x: Float[Array, "... i"], kernel: Float[Array, "i o"]) -> Array:
    """Compute `x @ kernel` in 2D. With more axes, XLA would transpose `x` to compute the kernel's gradient."""
    return (x.reshape(-1, x.shape[-1]) @ kernel).reshape(*x.shape[:-1], -1)


def convolve_padded(x: Float[Array, "n h w i"], kernel: Float[Array, "k k i o"], stride: int = 1) -> Array:
    """Cross-correlate `x`, padded with one zero pixel on each side, with a square `kernel` at `stride`."""

    def convolve_with_xla(x: Array, kernel: Array) -> Array:
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, [(1, 1)] * 2, dimension_numbers=_LAYOUT)

    def convolve_im2col(x: Array, kernel: Array) -> Array:
        n, taps = len(x), np.ndindex(kernel.shape[:2])
        rows, columns = ((size + 2 - len(kernel)) // stride + 1 for size in x.shape[1:3])
        x = jnp.pad(x, [(0, 0), *((1, 1 + -(size + 2) % stride) for size in x.shape[1:3]), (0, 0)])
        # The gradient of a strided slice is not vectorized.
        x = x.reshape(n, -1, stride, x.shape[2] // stride, stride, x.shape[3])
        phases = {(i, j): x[:, :, i, :, j] for i, j in np.ndindex(stride, stride)}
        if stride > 1:  # without the barrier, the gradient of each pixel would read all nine patches
            phases = jax.lax.optimization_barrier(phases)
        patches = [phases[i % stride, j % stride][:, i // stride :, j // stride :][:, :rows, :columns] for i, j in taps]
        return _multiply_channels(jnp.concatenate(patches, axis=-1), kernel.reshape(-1, kernel.shape[-1]))

    return jax.lax.platform_dependent(x, kernel, cpu=convolve_im2col, default=convolve_with_xla)


def _convolve_native(x: Array, kernel: Array) -> Array:
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=_LAYOUT)


def _compute_native_gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    return jax.vjp(_convolve_native, x, kernel)[1](cotangent)


def _has_few_channels(kernel: Array) -> bool:
    return min(kernel.shape[2:]) < _MIN_WINOGRAD_CHANNELS


def _compute_few_channel_gradients(x: Array, kernel: Array, cotangent: Array) -> tuple[Array, Array]:
    x_gradient = _convolve_native(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    return x_gradient, winograd.compute_gradients(x, kernel, cotangent)[1]


@jax.jit  # layers of equal shape are then traced only once
def _convolve_forward(x: Float[Array, "n h w i"], kernel: Float[Array, "3 3 i o"]) -> Array:
    if _has_few_channels(kernel):
        return _convolve_native(x, kernel)
    return jax.lax.platform_dependent(x, kernel, cpu=winograd.convolve, default=_convolve_native)


@jax.jit
def _convolve_backward(inputs: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    cpu_implementation = _compute_few_channel_gradients if _has_few_channels(inputs[1]) else winograd.compute_gradients
    return jax.lax.platform_dependent(*inputs, cotangent, cpu=cpu_implementation, default=_compute_native_gradients)


# Cross-correlates x (n, h, w, i) with a kernel (3, 3, i, o), at stride 1 with zero padding.
convolve = jax.custom_vjp(_convolve_forward)
convolve.defvjp(lambda x, kernel: (_convolve_forward(x, kernel), (x, kernel)), _convolve_backward)
