"""Revisions 1 and 2 of `fast`, for stored models and runs: flow matching on z = (x1 - μ) / residual_scale."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import Solver, integrate_ode, step_euler
from resmatch_jax.flow.noise import sample_time_and_noise
from resmatch_jax.flow.paths import broadcast_time, interpolate_spherical_path
from resmatch_jax.inference.tiling import round_up
from resmatch_jax.networks.fast_v2 import CELL_SIZE, ENCODER_PARAMETER_NAMES, EncodingV2, FastNetworkV2
from resmatch_jax.networks.layers import space_to_depth
from resmatch_jax.superres.methods.base import Objective, Posterior, TilingSpec, Window, compute_weighted_mean
from resmatch_jax.superres.methods.fast_v2_scores import (
    compute_pattern_score,
    compute_pixel_weights,
    compute_sample_score,
)
from resmatch_jax.superres.methods.residual_flow import ResidualFlowMethod

# The residual's power lies in a small part of the spectrum. Divided by this, it is there about as strong as the noise,
# which is where the spherical path needs the fewest steps.
_RESIDUAL_GAIN = 3.0
_MAX_TRAINING_TIME = 0.97
_FLOW_WEIGHT = 0.3
_MAX_SCORED_STEP_COUNT = 3
_SCORE_WEIGHT = 1.2
_PATTERN_WEIGHT = 20
_SCORE_GRID_PERIOD = 16


def _roll_randomly(keys: PRNGKeyArray, *images: Array) -> list[Array]:
    """Roll each example, so that the sampler cannot learn the positions of the score's blocks."""
    shifts = jax.vmap(lambda key: jax.random.randint(jax.random.fold_in(key, 1), (2,), 0, _SCORE_GRID_PERIOD))(keys)
    roll_examples = jax.vmap(lambda image, shift: jnp.roll(image, shift, (-2, -1)), (-3, 0), -3)
    return [roll_examples(image, shifts) for image in images]


@dataclass(frozen=True)
class FastMethodV2(ResidualFlowMethod):
    """Implements `Method` for a network that depends on its channel's standardization."""

    network: FastNetworkV2
    sampling_steps: int
    solver: Solver = step_euler
    is_equivariant: ClassVar = False

    @property
    def scale(self) -> int:
        return self.network.scale

    @property
    def alignment(self) -> int:
        return self.network.alignment

    def get_tiling_spec(self, step_count: int) -> TilingSpec:
        # Beyond the radius of one call of the velocity, a sample changes by less than 1e-4 of its range.
        halo = round_up(self.network.get_receptive_radius(min(step_count, 1)), self.alignment)
        return TilingSpec(repeat_factor=1, halo=halo, alignment=self.alignment)

    def get_objective(self, sampler_only: bool, sampler_fraction: float) -> Objective:
        if sampler_only:
            return Objective(self.compute_loss, self.compute_sample_loss, 1.0, ENCODER_PARAMETER_NAMES)
        return Objective(self.compute_loss, self.compute_sample_loss, sampler_fraction)

    def init(self, key: PRNGKeyArray) -> PyTree:
        return self.network.init(key, jnp.zeros((1, self.alignment, self.alignment)))["params"]

    def _encode(self, params: PyTree, observed: Array, valid_mask: Array | None = None) -> EncodingV2:
        return self.network.apply({"params": params}, observed, valid_mask, method="encode")  # type: ignore[return-value]

    def _compute_velocity(self, params: PyTree, *arguments: Any) -> Array:
        return self.network.apply({"params": params}, *arguments, method="compute_velocity")  # type: ignore[return-value]

    def compute_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        mean, std, residual_scale, features = self._encode(params, observed)
        residual, detached_std, residual_scale = jax.lax.stop_gradient((target - mean, std, residual_scale))
        squared_error = compute_weighted_mean((target - mean) ** 2, weight)
        # Relative to a crop's expected error; otherwise only the noisiest crops would count.
        expected_error = compute_weighted_mean(detached_std**2, weight) + 0.03
        nll = compute_weighted_mean(jnp.log(std) + (residual / std) ** 2 / 2, weight)

        t, z0 = sample_time_and_noise(keys, target.shape[1:])
        t *= _MAX_TRAINING_TIME
        z1 = jnp.clip(residual / residual_scale, -10, 10) * weight / _RESIDUAL_GAIN
        z_t, velocity = interpolate_spherical_path(t, z0, z1)
        # Where σ is small, the flow's gradient would outweigh the mean's and add a pattern to the mean.
        cell_variance = space_to_depth(detached_std[..., None] ** 2, CELL_SIZE * self.scale).mean(-1, keepdims=True)
        gradient_gate = jnp.minimum(cell_variance / broadcast_time(expected_error, cell_variance), 1)
        features = gradient_gate * features + (1 - gradient_gate) * jax.lax.stop_gradient(features)
        velocity_error = self._compute_velocity(params, t, z_t, features) - velocity
        flow_loss = compute_weighted_mean(compute_pixel_weights(residual_scale) * velocity_error**2, weight)

        metrics = {"mse": squared_error.mean(), "nll": nll.mean(), "flow": flow_loss.mean()}
        return (squared_error / expected_error + 0.1 * nll + _FLOW_WEIGHT * flow_loss).mean(), metrics

    def compute_sample_loss(
        self, params: PyTree, keys: PRNGKeyArray, observed: Array, target: Array, weight: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Return the score of two samples of each example, whose gradient reaches only the velocity network."""
        params = params | jax.lax.stop_gradient({name: params[name] for name in ENCODER_PARAMETER_NAMES})
        mean, std, residual_scale, _ = encoding = self._encode(params, observed)
        repeated = jax.tree.map(lambda array: array.repeat(2, axis=0), encoding)
        z0 = jax.vmap(lambda key: jax.random.normal(key, (2, *target.shape[1:])))(keys)
        step_count = min(self.sampling_steps, _MAX_SCORED_STEP_COUNT)
        samples = self._transport_noise(params, repeated, z0.reshape(repeated.mean.shape), step_count).reshape(z0.shape)
        images = jnp.where(weight > 0, jnp.concatenate([target[None], samples.swapaxes(0, 1)]), mean)
        pattern_score = compute_pattern_score((images[1:] - mean) / residual_scale, CELL_SIZE * self.scale)
        score = compute_sample_score(*_roll_randomly(keys, images, mean, std)) + _PATTERN_WEIGHT * pattern_score
        return _SCORE_WEIGHT * score, {"sample_score": score}

    def _transport_noise(
        self, params: PyTree, encoding: EncodingV2, z0: Array, step_count: int, valid_mask: Array | None = None
    ) -> Array:
        times, step_size = self._plan_steps(self.solver, step_count)

        def compute_velocity(t: Array, z: Array) -> Array:
            return self._compute_velocity(params, jnp.full(1, t), z, encoding.features, valid_mask, step_size)

        z1 = integrate_ode(compute_velocity, z0, times, self.solver)
        return encoding.mean + _RESIDUAL_GAIN * encoding.residual_scale * z1

    def predict_mean(self, params: PyTree, key: PRNGKeyArray, observed: Array) -> Array:
        return self._encode(params, observed).mean

    def sample_posterior(self, params: PyTree, window: Window, step_count: int) -> Posterior:
        valid_mask = self._compute_valid_mask(window)
        encoding = self._encode(params, window.observed[None], valid_mask)
        samples = self._draw_samples(
            window, lambda z0: self._transport_noise(params, encoding, z0, step_count, valid_mask)
        )
        return Posterior(samples, encoding.mean[0], encoding.std[0])

    def velocity(self, params: PyTree, t: Array, x_t: Array, observed: Array) -> Array:
        """Return the residual's flow in image space: x_t = t·μ + a_t·z_t, with a_t = 1 - t + t²·gain·residual_scale.

        So v(0, x0, y) = μ - x0, as on the linear path.
        """
        observed, padded = self._pad_to_alignment(observed, x_t)
        mean, _, residual_scale, features = self._encode(params, observed)
        time = broadcast_time(t, x_t)
        amplitude = 1 - time + time**2 * _RESIDUAL_GAIN * residual_scale
        z_t = (padded - time * mean) / amplitude
        velocity = mean + (2 * time * _RESIDUAL_GAIN * residual_scale - 1) * z_t
        velocity += amplitude * self._compute_velocity(params, t, z_t, features)
        return velocity[:, : x_t.shape[1], : x_t.shape[2]]
