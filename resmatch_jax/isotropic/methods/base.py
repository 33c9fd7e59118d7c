"""The flow that restores one axial section. A subclass supplies the objective and the number of Euler steps."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from resmatch_jax.flow.integrator import integrate_ode
from resmatch_jax.flow.paths import broadcast_time, interpolate_linear_path
from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.methods.initial_state import Batch, InitialState

INPUT_GAIN = 4.0  # Most of a normalized stack is far below its peak of 1, so the network's inputs are amplified.
_STD_LOSS_WEIGHT = 0.02

# The channels are `prior.slices` + 1 adjacent sections of the prior, and then the interpolated observation.
Sections = Float[Array, "n channels h w"]


class TrainingBatch(NamedTuple):
    """Patches of sections. `weights` is 1 where `target` is valid and 0 elsewhere."""

    sections: Any  # (n, channels, h, w); NumPy arrays on the host, and JAX arrays in the loss
    target: Any  # (n, h, w)
    weights: Any  # (n, h, w)


class PathSample(NamedTuple):
    """A point on the linear path from x0 to x1, and the network's predictions there."""

    t: Float[Array, " n"]
    x0: Batch
    x1: Batch
    velocity: Batch
    endpoint_error: Batch


@dataclass(frozen=True)
class SectionMethod(abc.ABC):
    """The loss and the sampler of the section network.

    Attributes:
        config: the workflow's settings.
        network: a module with two outputs, for the velocity and σ.
        initial_state: the choice of x0.
    """

    config: IsotropicConfig
    network: nn.Module
    initial_state: InitialState

    is_time_dependent: ClassVar[bool]

    @property
    @abc.abstractmethod
    def step_count(self) -> int:
        """The number of Euler steps."""

    @abc.abstractmethod
    def compute_objective(
        self, path: PathSample, weights: Batch, compute_velocity: Callable[[Array, Array], Array]
    ) -> Array:
        """Return the loss of the velocity, on the scale of a squared error. `weights` have a mean of 1."""

    @property
    def size_multiple(self) -> int:
        """The height and width of a section must be multiples of this."""
        return self.network.size_multiple

    def init(self, key: PRNGKeyArray) -> PyTree:
        """Return the network's initial parameters."""
        sections = jnp.zeros((1, self.config.prior.slices + 2, self.size_multiple, self.size_multiple))
        x0, context = self.compute_initial_state(key, sections)
        return self.network.init(key, *self._build_inputs(jnp.zeros(1), x0, context))

    def compute_loss(
        self, params: PyTree, key: PRNGKeyArray, batch: TrainingBatch, error_scale: float
    ) -> tuple[Array, dict[str, Array]]:
        """Return the scalar loss of `params` on `batch`, and its metrics. `error_scale` is the prior's RMS error."""
        state_key, time_key = jax.random.split(key)
        (x0, context), x1 = self.compute_initial_state(state_key, batch.sections), batch.target
        weights = batch.weights / jnp.maximum(batch.weights.mean(), 1e-3)
        t = jax.random.uniform(time_key, (len(x1),)) if self.is_time_dependent else jnp.zeros(len(x1))
        x_t = interpolate_linear_path(t, x0, x1)[0]
        velocity, std = self._apply_network(params, context, t, x_t)
        error = x_t + broadcast_time(1 - t, x0) * velocity - x1
        objective = self.compute_objective(
            PathSample(t, x0, x1, velocity, error), weights, functools.partial(self._compute_velocity, params, context)
        )
        # The Gaussian likelihood uses the detached error, so that σ does not affect the mean.
        std_loss = jnp.mean(weights * (jnp.log(std / error_scale) + (jax.lax.stop_gradient(error) / std) ** 2 / 2))
        metrics = {"relative_error": jnp.mean(weights * error**2) / error_scale**2}
        return objective / error_scale**2 + _STD_LOSS_WEIGHT * std_loss, metrics

    def restore_sections(self, params: PyTree, key: PRNGKeyArray, sections: Sections) -> tuple[Batch, Batch]:
        """Return the restored sections, and the uncalibrated standard deviation of their error."""
        x0, context = self.compute_initial_state(key, sections)
        velocity, std = self._apply_network(params, context, jnp.zeros(len(x0)), x0)
        x = x0 + velocity / self.step_count  # The first step is separate, because its network call also gives σ.
        if self.step_count > 1:
            times = np.linspace(0, 1, self.step_count + 1)[1:]
            x = integrate_ode(
                lambda t, x_t: self._compute_velocity(params, context, jnp.full(len(x0), t), x_t), x, times
            )
        return x, std

    def compute_initial_state(self, key: PRNGKeyArray, sections: Sections) -> tuple[Batch, Sections]:
        """Return x0, and the channels on which the velocity is conditioned."""
        slices, observed, radius = sections[:, :-1], sections[:, -1], self.config.prior.slices // 2
        prior = slices[:, radius]
        if self.config.prior.merged and radius:
            offsets = np.arange(-radius, radius + 1)
            weights = np.exp(-2 * (offsets / radius) ** 2) * (offsets != 0)
            prior = jnp.tensordot(slices, weights / weights.sum(), (1, 0), precision="highest")
        anchor = observed + self.config.flow.prior_weight * (prior - observed)  # (1 - β)·y + β·M
        context = anchor[:, None]
        if not self.config.prior.merged:
            others = jnp.concatenate([sections[:, :radius], sections[:, radius + 1 :]], axis=1)
            context = jnp.concatenate([prior[:, None], others - prior[:, None]], axis=1)
        return self.initial_state.sample_state(key, anchor), context

    def _build_inputs(self, t: Array, x_t: Array, context: Sections) -> tuple[Array | None, Array]:
        if self.is_time_dependent or self.initial_state.is_random:  # Otherwise x_t is a function of the context.
            context = jnp.concatenate([context, (x_t - context[:, 0])[:, None]], axis=1)
        uses_time = self.is_time_dependent or self.network.requires_time
        return t if uses_time else None, INPUT_GAIN * jnp.moveaxis(context, 1, -1)

    def _apply_network(self, params: PyTree, context: Sections, t: Array, x_t: Array) -> tuple[Array, Array]:
        outputs = jnp.asarray(self.network.apply(params, *self._build_inputs(t, x_t, context)))
        velocity = self.initial_state.compute_velocity(outputs[..., 0] / INPUT_GAIN, t, x_t, context[:, 0])
        return velocity, 1e-4 + 0.02 * jnp.exp(5 * jnp.tanh(outputs[..., 1] / 5))

    def _compute_velocity(self, params: PyTree, context: Sections, t: Array, x_t: Array) -> Array:
        return self._apply_network(params, context, t, x_t)[0]
