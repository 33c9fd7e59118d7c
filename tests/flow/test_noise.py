import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.flow.noise import sample_positional_noise


def test_noise_depends_only_on_position():
    key = jax.random.key(3)
    full = sample_positional_noise(key, jnp.array([-16, 0]), (256, 256), 16)
    np.testing.assert_array_equal(sample_positional_noise(key, jnp.array([16, 48]), (32, 64), 16), full[32:64, 48:112])
    assert full.std() == pytest.approx(1, abs=0.02)
    for shift in [(16, 0), (0, 16), (16, -16)]:
        assert abs((full * jnp.roll(full, shift, (0, 1))).mean()) < 0.02
