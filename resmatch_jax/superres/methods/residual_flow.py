"""What all revisions of `fast` share: an encoder that runs once per window, and a flow on the residual x1 - μ."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from resmatch_jax.flow.integrator import Solver, step_euler
from resmatch_jax.flow.noise import sample_positional_noise
from resmatch_jax.inference.tiling import round_up
from resmatch_jax.runtime import backend
from resmatch_jax.superres.methods.base import Window


class ResidualFlowMethod:
    """The parts of `Method` that do not depend on the networks."""

    has_moments: ClassVar = True
    is_iterative: ClassVar = True
    mean_needs_sampler: ClassVar = False
    centers_on_mean: ClassVar = False
    expects_upsampled_input: ClassVar = False
    cpu_batch_pixels: ClassVar[int | None] = 512**2

    @property
    def scale(self) -> int:
        raise NotImplementedError

    @property
    def alignment(self) -> int:
        """Sizes and positions of windows are multiples of this many input pixels."""
        raise NotImplementedError

    def get_calibration_crop_limits(self) -> tuple[int, int]:
        return 32, 256

    def get_patch_size(self, requested_size: int | None) -> int:
        return round_up(requested_size or 64, self.alignment)

    @staticmethod
    def _plan_steps(solver: Solver, step_count: int) -> tuple[Array, float]:
        """Return the time grid, and the step size on which the velocity is conditioned.

        Euler's method uses the mean velocity over a step, and skips the first interval, since the velocity is 0 at
        t = 0. Any other solver gets the instantaneous velocity.
        """
        if solver is step_euler:
            return jnp.linspace(0, 1, step_count + 2)[1:], 1 / (step_count + 1)
        return jnp.linspace(0, 1, step_count + 1), 0.0

    def _compute_valid_mask(self, window: Window) -> Bool[Array, "1 h w 1"]:
        """Return the pixels of the window's aligned blocks that overlap the image."""
        rows, columns = (
            jnp.arange(size) // self.alignment * self.alignment < extent
            for size, extent in zip(window.observed.shape, window.extent, strict=True)
        )
        return (rows[:, None] & columns)[None, ..., None]

    def _draw_samples(self, window: Window, transport_noise: Callable[[Array], Array]) -> Float[Array, "k H W"]:
        """Apply `transport_noise` to each sample's white noise, of shape (1, H, W), which depends on its position."""
        shape = tuple(self.scale * size for size in window.observed.shape)

        def draw_sample(index: Array) -> Array:
            key = jax.random.fold_in(window.key, index)
            noise = sample_positional_noise(key, self.scale * window.origin, shape, self.scale * self.alignment)
            return transport_noise(noise[None])[0]

        if not len(window.sample_indices):
            return jnp.zeros((0, *shape))
        batch_size = None if backend.is_cpu() else len(window.sample_indices)
        return jax.lax.map(draw_sample, window.sample_indices, batch_size=batch_size)

    def _pad_to_alignment(self, observed: Array, x_t: Array) -> tuple[Array, Array]:
        """Return `observed` on the input's grid and `x_t`, both reflected at the bottom and right to aligned sizes."""
        if observed.shape == x_t.shape:
            observed = observed[:, :: self.scale, :: self.scale]
        padding = [0, *(-size % self.alignment for size in observed.shape[1:])]
        return jnp.pad(observed, [(0, after) for after in padding], "reflect"), jnp.pad(
            x_t, [(0, self.scale * after) for after in padding], "reflect"
        )
