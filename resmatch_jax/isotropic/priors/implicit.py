"""The volume prior of the MicroFM paper: an implicit neural field, fitted to the stack through the PSF."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.networks.implicit_field import ImplicitField
from resmatch_jax.optics.forward_operator import build_forward_operator, count_isotropic_planes
from resmatch_jax.optics.kernels import apply_isotropic_psf
from resmatch_jax.runtime.sharding import get_local_batch_indices
from resmatch_jax.training.config import TrainingConfig

_CROP_PLANE_COUNT, _CROP_WIDTH = 8, 20  # The size of the sub-volume in each training step.


class ImplicitPrior(Prior):
    """An MLP on a positional encoding, trained by squared error on random sub-volumes."""

    supports_tiling = False  # One field represents the whole stack.

    def fit_volume(self, planes: Planes, run_directory: Path) -> np.ndarray:
        field = ImplicitField(max(planes.volume_shape), self.config.prior.field_width)
        params = self._train_field(field, planes, run_directory)
        z, y, x = (np.arange(size, dtype=np.float32) for size in planes.volume_shape)
        render = jax.jit(field.apply)
        specimen = np.concatenate([render(params, z[index : index + 1], y, x) for index in range(len(z))])
        return apply_isotropic_psf(specimen, self.output_fwhm)

    def _train_field(self, field: ImplicitField, planes: Planes, run_directory: Path) -> PyTree:
        # These are slow to import, and the other priors do not need them.
        from resmatch_jax.training.loop import Task, fit
        from resmatch_jax.training.step import create_params

        seed, stack_shape, valid_mask = self.config.training.seed, planes.values.shape, planes.valid_mask
        plane_count, width = min(_CROP_PLANE_COUNT, stack_shape[0]), min(_CROP_WIDTH, *stack_shape[1:])
        crop_shape, radius = np.array([plane_count, width, width]), max(self.psf.shape[1:]) // 2
        # The field is continuous, so every crop can have its first plane at depth 0 and share one operator.
        spacing = planes.depths[1] - planes.depths[0]
        volume_shape = (count_isotropic_planes(plane_count, spacing), width + radius, width + radius)
        operator = build_forward_operator(self.psf, spacing * np.arange(plane_count), volume_shape)
        margins = ((operator.specimen_shape[0] - volume_shape[0]) // 2, radius, radius)
        grid = [np.arange(n, dtype=np.float32) - m for n, m in zip(operator.specimen_shape, margins, strict=True)]

        def sample_crop(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            # Sampling beyond the faces and then clipping covers the faces as often as the center.
            z, y, x = np.clip(rng.integers(1 - crop_shape, stack_shape), 0, stack_shape - crop_shape)
            region = np.s_[z : z + plane_count, y : y + width, x : x + width]
            return np.float32([planes.depths[z], y, x]), planes.values[region], valid_mask[region]

        def get_batch(step: int) -> tuple[np.ndarray, ...]:
            crops = [sample_crop(np.random.default_rng([seed, step, row])) for row in get_local_batch_indices(1)]
            return tuple(map(np.stack, zip(*crops, strict=True)))

        def compute_loss(params: PyTree, key: PRNGKeyArray, batch: tuple[Array, ...]) -> tuple[Array, dict[str, Array]]:
            def render_planes(origin: Array) -> Array:
                specimen = field.apply(params, *(origin[axis] + grid[axis] for axis in range(3)))
                return operator.forward(jnp.asarray(specimen))[:, radius : radius + width, radius : radius + width]

            origins, values, masks = batch
            return jnp.mean(masks * (jax.vmap(render_planes)(origins) - values) ** 2), {}

        training = TrainingConfig(steps=self.config.prior.field_steps, batch_size=1, learning_rate=0.02, seed=seed)
        task = Task(create_params(field.init, seed, *grid), compute_loss, get_batch, label="implicit field")
        return fit(task, training, run_directory)
