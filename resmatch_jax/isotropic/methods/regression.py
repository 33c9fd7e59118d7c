"""The default objective: squared error."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from resmatch_jax.isotropic.methods.base import PathSample, SectionMethod


class RegressionMethod(SectionMethod):
    """A flow of one Euler step, trained at t = 0 only."""

    is_time_dependent = False

    @property
    def step_count(self) -> int:
        return 1

    def compute_objective(
        self, path: PathSample, weights: Array, compute_velocity: Callable[[Array, Array], Array]
    ) -> Array:
        return jnp.mean(weights * path.endpoint_error**2)
