"""InDI (Delbracio and Milanfar, arXiv 2303.11435): iterative restoration from the observation (t = 1) to the target."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import integrate_ode
from resmatch_jax.flow.noise import sample_time_and_noise
from resmatch_jax.flow.paths import interpolate_linear_path
from resmatch_jax.superres.methods.base import compute_weighted_mean
from resmatch_jax.superres.methods.regression import RegressionMethod
from resmatch_jax.superres.methods.tiled import make_dummy_input


class IndiMethod(RegressionMethod):
    """InDI without added noise. A trained model supports any step count."""

    is_iterative = True

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.network.init(key, jnp.zeros(1), make_dummy_input(), None)["params"]

    def _predict_target(self, params: PyTree, t: Array, z_t: Array) -> Array:
        return z_t + self.apply_network(params, t, z_t, None)

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Return ‖F(z_t, t) - x1‖₁ with z_t = (1 - t)·x1 + t·y. 20% of the examples have t = 1, the initial time."""
        t = jnp.minimum(1.25 * sample_time_and_noise(keys, ())[0], 1)
        z_t, _ = interpolate_linear_path(t, target, self.upsample_nearest(observed))
        return compute_weighted_mean(jnp.abs(self._predict_target(params, t, z_t) - target), weight).mean(), {}

    def predict_image(self, params: PyTree, y: Array, steps: int) -> Array:
        """Iterate z ← (δ/t)·F(z, t) + (1 - δ/t)·z, which is Euler's method for dz/dt = (z - F)/t."""

        def compute_velocity(t: Array, z: Array) -> Array:
            return (z - self._predict_target(params, jnp.full(len(z), t), z)) / t

        return integrate_ode(compute_velocity, y, jnp.linspace(1, 0, steps + 1))

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        return self.predict_image(params, self.upsample_nearest(observed), 1)
