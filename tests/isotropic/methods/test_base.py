import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.methods.base import INPUT_GAIN, TrainingBatch
from resmatch_jax.isotropic.methods.registry import create_method


class LinearNetwork:
    """Predicts v = x + t."""

    requires_time = True

    def apply(self, params, t, inputs):
        state = (inputs[..., 0] + inputs[..., -1]) / INPUT_GAIN
        return jnp.stack([INPUT_GAIN * (state + t[:, None, None]), jnp.zeros_like(state)], axis=-1)


def create_linear_method(objective):
    return dataclasses.replace(create_method(resolve_config(None, {"objective": objective})), network=LinearNetwork())


def test_microfm_initial_state_averages_observation_and_neighboring_prior_slices():
    sections = jnp.array([2.0, 2, 2, 100, 2, 2, 2, 6]).reshape(1, 8, 1, 1)
    x0, context = create_method(resolve_config("microfm", {})).compute_initial_state(jax.random.key(0), sections)
    np.testing.assert_allclose([x0.item(), context.item()], 0.5 * 6 + 0.5 * 2, rtol=1e-6)


def test_consistency_method_takes_two_euler_steps():
    restored, _ = create_linear_method("consistency").restore_sections(None, jax.random.key(0), jnp.ones((1, 8, 4, 4)))
    np.testing.assert_allclose(restored, 1.5 + (1.5 + 0.5) / 2)


@pytest.mark.parametrize("objective", ["regression", "consistency"])
def test_loss_ignores_invalid_voxels(objective):
    method, weights = create_linear_method(objective), np.float32([[[1, 0]]])
    compute_loss = jax.jit(lambda batch: method.compute_loss(None, jax.random.key(0), batch, 1.0)[0])
    expected, with_invalid_change, with_valid_change = (
        compute_loss(TrainingBatch(np.ones((1, 8, 1, 2), np.float32), np.float32([[target]]), weights))
        for target in ([3, 3], [3, 50], [50, 3])
    )
    assert with_invalid_change == expected != with_valid_change
