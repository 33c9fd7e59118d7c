"""The initial state x0 of the flow, by the value of the setting `flow.start`."""

from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from resmatch_jax.flow.paths import broadcast_time

_NOISE_STD = 0.1  # About the standard deviation of a normalized stack.

Batch = Float[Array, "n h w"]


class InitialState(Protocol):
    """A choice of x0, and the matching interpretation of the network's output."""

    is_random: bool

    def sample_state(self, key: PRNGKeyArray, anchor: Batch) -> Batch:
        """Return x0, given the `anchor` (1 - β)·observation + β·prior."""

    def compute_velocity(self, output: Batch, t: Float[Array, " n"], x_t: Batch, reference: Batch) -> Batch:
        """Convert the network's `output` to a velocity. `reference` is the network's first input channel."""


class AnchoredState:
    """MicroFM's deterministic start. The network predicts the velocity."""

    is_random = False

    def sample_state(self, key: PRNGKeyArray, anchor: Batch) -> Batch:
        return anchor

    def compute_velocity(self, output: Batch, t: Array, x_t: Batch, reference: Batch) -> Batch:
        return output


class NoiseState:
    """Gaussian noise. The network predicts x1 - reference, so it need not learn to cancel the noise."""

    is_random = True

    def sample_state(self, key: PRNGKeyArray, anchor: Batch) -> Batch:
        return _NOISE_STD * jax.random.normal(key, anchor.shape)

    def compute_velocity(self, output: Batch, t: Array, x_t: Batch, reference: Batch) -> Batch:
        return (reference + output - x_t) / broadcast_time(jnp.maximum(1 - t, 0.05), x_t)


INITIAL_STATES: dict[str, InitialState] = {"anchored": AnchoredState(), "noise": NoiseState()}
