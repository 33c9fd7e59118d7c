import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.flow.consistency import compute_consistency_loss

X0, X1 = jnp.zeros((3, 2)), jnp.ones((3, 2))


def evaluate_loss(velocity, t, **settings):
    settings = {"segment_count": 2, "delta": 0.1, "velocity_weight": 0.5, "boundary": 0.9} | settings
    t = jnp.full(3, t)
    return compute_consistency_loss(velocity, velocity(t, t[:, None] * X1), t, X0, X1, **settings)


def make_constant_velocity(speed):
    return lambda t, x: speed * jnp.ones_like(x)


@pytest.mark.parametrize("t", [0.0, 0.2, 0.45, 0.5, 0.85, 0.99])
def test_true_velocity_has_zero_loss(t):
    assert evaluate_loss(make_constant_velocity(1.0), t) == pytest.approx(0, abs=1e-12)


def test_loss_matches_analytic_values():
    # v = 3 at t = 0.2: f_t = 0.2 + 0.3·3 and f_r = 0.3 + 0.2·3.
    assert evaluate_loss(make_constant_velocity(3.0), 0.2) == pytest.approx(0.2**2, rel=1e-4)
    # With b = 0 it is flow matching weighted by (s - t)².
    assert evaluate_loss(make_constant_velocity(3.0), 0.2, boundary=0.0) == pytest.approx(0.3**2 * 2**2, rel=1e-4)
    # v = 10·t: f_t = 0.2 + 0.3·2, f_r = 0.3 + 0.2·3, and the velocities differ by 1.
    assert evaluate_loss(lambda t, x: 10 * t[:, None] + 0 * x, 0.2) == pytest.approx(0.1**2 + 0.5, rel=1e-4)


def test_later_point_has_no_gradient():
    gradient = jax.grad(lambda speed: evaluate_loss(make_constant_velocity(speed), 0.2))(3.0)
    np.testing.assert_allclose(gradient, 2 * 0.2 * 0.3, rtol=1e-4)
