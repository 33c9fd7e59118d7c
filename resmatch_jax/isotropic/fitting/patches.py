"""Random training patches of axial sections."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from resmatch_jax.isotropic.config import IsotropicConfig
from resmatch_jax.isotropic.fitting.pairs import TrainingVolumes
from resmatch_jax.isotropic.methods.base import TrainingBatch
from resmatch_jax.runtime.sharding import get_local_batch_indices

_CELL_SIZE = 8  # Sampling weights are constant on cubes of this many voxels.


@dataclass(frozen=True)
class PatchSampler:
    """Samples patches with a probability that increases with the contrast of the prior."""

    volumes: list[TrainingVolumes]
    cumulative_weights: list[np.ndarray]
    patch_shape: tuple[int, int]
    config: IsotropicConfig

    @classmethod
    def from_volumes(cls, volumes: list[TrainingVolumes], config: IsotropicConfig, size_multiple: int) -> Self:
        """Return a sampler of `pairs.patch`, reduced to a multiple of `size_multiple` that fits every volume."""
        max_shape = np.min([volume.prior.shape[::2] for volume in volumes], axis=0) // size_multiple * size_multiple
        height, width = np.minimum(config.pairs.patch, max_shape).tolist()
        return cls(volumes, [np.cumsum(_compute_sampling_weights(v)) for v in volumes], (height, width), config)

    def get_batch(self, step: int) -> TrainingBatch:
        """Return this process's part of the batch of `step`, which depends only on the seed and `step`."""
        training = self.config.training
        rngs = (
            np.random.default_rng([training.seed, step, row]) for row in get_local_batch_indices(training.batch_size)
        )
        return TrainingBatch(*map(np.stack, zip(*map(self._sample_patch, rngs), strict=True)))

    def _sample_patch(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        index = rng.integers(len(self.volumes))
        volumes, cumulative_weights = self.volumes[index], self.cumulative_weights[index]
        shape, extent = np.array(volumes.prior.shape), np.array([self.patch_shape[0], 1, self.patch_shape[1]])
        cell_index = np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1])
        position = np.array(np.unravel_index(cell_index, shape // _CELL_SIZE)) * _CELL_SIZE
        z, y, x = np.clip(position + rng.integers(_CELL_SIZE, size=3) - rng.integers(extent), 0, shape - extent)
        y_step, z_step, x_step = 1 - 2 * rng.integers(2, size=3)
        radius = self.config.prior.slices // 2
        prior_rows = np.clip(y + y_step * np.arange(-radius, radius + 1), 0, shape[1] - 1)
        prior, observed, target, valid_mask = (
            volume[z : z + extent[0], :, x : x + extent[2]][::z_step, :, ::x_step] for volume in volumes
        )
        gain = np.float32(2 ** rng.uniform(-0.4, 0.4))
        sections = np.stack([*(prior[:, row] for row in prior_rows), observed[:, y]])
        return gain * sections, gain * target[:, y], valid_mask[:, y].astype(np.float32)


def _compute_sampling_weights(volumes: TrainingVolumes) -> np.ndarray:
    z, y, x = (size // _CELL_SIZE for size in volumes.prior.shape)
    half = _CELL_SIZE // 2
    prior_cells, mask_cells = (
        array[: z * _CELL_SIZE : 2, : y * _CELL_SIZE : 2, : x * _CELL_SIZE : 2].reshape(z, half, y, half, x, half)
        for array in (volumes.prior, volumes.valid_mask)
    )
    contrast = prior_cells.std(axis=(1, 3, 5)).astype(float)
    return mask_cells.mean(axis=(1, 3, 5)) * (contrast + 0.3 * contrast.mean()) + 1e-9
