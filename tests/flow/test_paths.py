import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.flow.integrator import integrate_ode
from resmatch_jax.flow.paths import interpolate_linear_path, interpolate_spherical_path


@pytest.mark.parametrize("path", [interpolate_linear_path, interpolate_spherical_path])
def test_path_has_the_endpoints_and_velocity_that_it_returns(path):
    x0, x1 = jax.random.normal(jax.random.key(0), (2, 3, 5))
    t = jnp.array([0, 0.3, 1])
    (x_t, velocity), (derivative, _) = jax.jvp(lambda t: path(t, x0, x1), (t,), (jnp.ones(3),))
    chex.assert_trees_all_close((x_t[0], x_t[2], velocity), (x0[0], x1[2], derivative), atol=1e-6)


@pytest.mark.parametrize("std", [0.5, 1.0, 1.5])
def test_five_spherical_steps_preserve_a_gaussian_std(std):
    def compute_exact_velocity(t, x):
        cos, sin = jnp.cos(jnp.pi * t / 2), jnp.sin(jnp.pi * t / 2)
        return jnp.pi / 2 * (std**2 - 1) * sin * cos / (cos**2 + std**2 * sin**2) * x

    assert integrate_ode(compute_exact_velocity, jnp.ones(()), np.linspace(0, 1, 6)) == pytest.approx(std, rel=0.05)
