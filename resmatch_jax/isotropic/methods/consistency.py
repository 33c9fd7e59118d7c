"""The objective of the MicroFM paper: consistency flow matching."""

from collections.abc import Callable

from jaxtyping import Array

from resmatch_jax.flow.consistency import compute_consistency_loss
from resmatch_jax.isotropic.methods.base import PathSample, SectionMethod


class ConsistencyMethod(SectionMethod):
    """A flow that is straight on each of `flow.segments` time intervals."""

    is_time_dependent = True

    @property
    def step_count(self) -> int:
        return self.config.flow.euler_steps

    def compute_objective(
        self, path: PathSample, weights: Array, compute_velocity: Callable[[Array, Array], Array]
    ) -> Array:
        flow = self.config.flow
        loss = compute_consistency_loss(
            compute_velocity,
            path.velocity,
            path.t,
            path.x0,
            path.x1,
            segment_count=flow.segments,
            delta=flow.delta,
            velocity_weight=flow.velocity_weight,
            boundary=flow.boundary,
            weights=weights,
        )
        return loss / (2 * flow.delta / flow.segments)  # The ratio of its gradient to that of a squared error.
