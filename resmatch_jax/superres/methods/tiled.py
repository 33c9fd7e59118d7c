"""What the paper's network and its baselines share: nearest-neighbor upsampling, and tiles of a fixed size."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from resmatch_jax.errors import UserError
from resmatch_jax.flow.integrator import Solver, step_euler
from resmatch_jax.flow.noise import sample_positional_noise
from resmatch_jax.inference.tiling import round_up
from resmatch_jax.networks.layers import repeat_pixels
from resmatch_jax.superres.methods.base import Objective, TilingSpec, Window

TILE_SIZE = 128
ALIGNMENT = 16


@dataclass(frozen=True)
class TiledMethod:
    """The parts of `Method` that do not depend on the loss or the sampler.

    Attributes:
        network: A Linen module that works on the result's grid.
        scale: The ratio of the result's size to the input's.
        trained_steps: The step count of the time grid that training uses.
        solver: The step function of the sampler.
    """

    network: Any
    scale: int
    trained_steps: int
    solver: Solver = step_euler
    is_iterative: ClassVar = False
    is_equivariant: ClassVar = False
    expects_upsampled_input: ClassVar = False
    mean_needs_sampler: ClassVar = True
    centers_on_mean: ClassVar = True
    cpu_batch_pixels: ClassVar[int | None] = 2 * TILE_SIZE**2

    def get_calibration_crop_limits(self) -> tuple[int, int]:
        return 16, TILE_SIZE // self.scale

    def get_patch_size(self, requested_size: int | None) -> int:
        return round_up(
            requested_size or TILE_SIZE // self.scale, ALIGNMENT if self.scale % 2 else ALIGNMENT // self.scale
        )

    def get_tiling_spec(self, step_count: int) -> TilingSpec:
        return TilingSpec(
            repeat_factor=self.scale, halo=TILE_SIZE // 4, alignment=ALIGNMENT, fixed_window_size=TILE_SIZE
        )

    def get_objective(self, sampler_only: bool, sampler_fraction: float) -> Objective:
        if sampler_only:
            raise UserError("--sampler-only requires a model of the fast network as --init. Omit --sampler-only.")
        return Objective(self.compute_loss)  # type: ignore[attr-defined]

    def upsample_nearest(self, observed: Array) -> Array:
        """Repeat the pixels of inputs (n, h, w) to the result's grid."""
        return repeat_pixels(observed, self.scale)

    def apply_network(self, params: PyTree, *inputs: Any) -> Any:
        return self.network.apply({"params": params}, *inputs)

    def velocity(self, params: PyTree, t: Array, x_t: Array, observed: Array) -> Array:
        raise UserError("This model is not a flow from noise, and has no velocity. Use Model.predict.")


def make_dummy_input() -> Float[Array, "1 h w"]:
    """Return the smallest input from which a network's parameters can be initialized."""
    return jnp.zeros((1, ALIGNMENT, ALIGNMENT))


def sample_tile_noise(key: PRNGKeyArray, window: Window) -> Float[Array, "1 h w"]:
    """Return white noise that agrees where tiles overlap, which reduces seams."""
    return sample_positional_noise(key, window.origin, (TILE_SIZE, TILE_SIZE), TILE_SIZE // 4)[None]


def derive_sample_keys(window: Window) -> PRNGKeyArray:
    """Return one key for each of the window's sample indices."""
    return jax.vmap(jax.random.fold_in, (None, 0))(window.key, window.sample_indices)
