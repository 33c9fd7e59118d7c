"""Paths from noise x0 at t = 0 to data x1 at t = 1. Each returns x_t and its velocity, for one t per example."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def broadcast_time(t: Float[Array, " n"], x: Array) -> Array:
    """Reshape one value per example so that it broadcasts against `x`."""
    return t.reshape(-1, *(1,) * (x.ndim - 1))


def interpolate_linear_path(t: Float[Array, " n"], x0: Array, x1: Array) -> tuple[Array, Array]:
    """Return x_t = (1 - t)·x0 + t·x1 and dx_t/dt. `x0`, `x1` and both results have the shape (n, ...)."""
    t = broadcast_time(t, x0)
    return (1 - t) * x0 + t * x1, x1 - x0


def interpolate_spherical_path(t: Float[Array, " n"], x0: Array, x1: Array) -> tuple[Array, Array]:
    """Return x_t = cos(πt/2)·x0 + sin(πt/2)·x1 and dx_t/dt. `x0`, `x1` and both results have the shape (n, ...).

    On the linear path, the variance of x_t falls and then rises, and a few Euler steps underestimate it. On this path,
    the marginal velocity is zero if x1 has the distribution of x0, so a few steps suffice.
    """
    angle = jnp.pi / 2 * broadcast_time(t, x0)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x0 + sin * x1, jnp.pi / 2 * (cos * x1 - sin * x0)
