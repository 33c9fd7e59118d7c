"""`paper`: Algorithms 1 and 2 of ResMatching, with the authors' network and inner tiling."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import integrate_ode
from resmatch_jax.flow.noise import sample_time_and_noise
from resmatch_jax.flow.paths import interpolate_linear_path
from resmatch_jax.runtime import backend
from resmatch_jax.superres.methods.base import Posterior, Window, compute_weighted_mean
from resmatch_jax.superres.methods.tiled import (
    TILE_SIZE,
    TiledMethod,
    derive_sample_keys,
    make_dummy_input,
    sample_tile_noise,
)


class PaperMethod(TiledMethod):
    """Implements `Method` for a network that is called as (t, x_t, observed) and returns the velocity."""

    has_moments: ClassVar = False
    is_iterative: ClassVar = True
    expects_upsampled_input: ClassVar = True

    def get_calibration_crop_limits(self) -> tuple[int, int]:
        """The samples of one tile take most of a minute on a CPU."""
        return (2, TILE_SIZE // 2 // self.scale) if backend.is_cpu() else (16, 2 * TILE_SIZE // self.scale)

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.network.init(key, jnp.zeros(1), make_dummy_input(), make_dummy_input())["params"]

    def compute_initial_state(self, noise: Array, observed: Array) -> Array:
        """Return x0."""
        return noise

    def velocity(self, params: PyTree, t: Array, x_t: Array, observed: Array) -> Array:
        return self.apply_network(
            params, t, x_t, observed if observed.shape == x_t.shape else self.upsample_nearest(observed)
        )

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Algorithm 1: ‖v(t, x_t, y) - (x1 - x0)‖², with t uniform on the sampler's grid {i/T}."""
        uniform, noise = sample_time_and_noise(keys, target.shape[1:])
        t, y = jnp.floor(uniform * (self.trained_steps + 1)) / self.trained_steps, self.upsample_nearest(observed)
        x_t, velocity = interpolate_linear_path(t, self.compute_initial_state(noise, y), target)
        return compute_weighted_mean((self.apply_network(params, t, x_t, y) - velocity) ** 2, weight).mean(), {}

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        """v(0, x0, y) = E[x1 | y] - x0."""
        y = self.upsample_nearest(observed)
        x0 = self.compute_initial_state(jax.random.normal(key, y.shape), y)
        return x0 + self.apply_network(params, jnp.zeros(len(y)), x0, y)

    def sample_posterior(self, params: PyTree, window: Window, step_count: int) -> Posterior:
        """Algorithm 2."""
        y = window.observed[None]

        def draw_sample(key: PRNGKeyArray) -> Array:
            x0 = self.compute_initial_state(sample_tile_noise(key, window), y)
            times = jnp.linspace(0, 1, step_count + 1)
            return integrate_ode(lambda t, x: self.apply_network(params, jnp.full(1, t), x, y), x0, times, self.solver)[
                0
            ]

        return Posterior(jax.vmap(draw_sample)(derive_sample_keys(window)))
