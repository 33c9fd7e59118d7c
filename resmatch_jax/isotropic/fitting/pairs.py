"""Training volumes from the stack's own lateral detail.

The specimen is rotated so that a lateral axis replaces z, and is acquired again: blurred, sampled at the true z ratio
and given the camera's noise. The prior is fitted to that simulated stack alone, so it lacks the detail that the
network must restore, as it does in prediction.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from resmatch_jax.isotropic.fitting.pair_sources import PairSource
from resmatch_jax.isotropic.priors.base import Prior
from resmatch_jax.isotropic.stack.planes import Planes
from resmatch_jax.optics.forward_operator import compute_plane_depths
from resmatch_jax.optics.kernels import apply_isotropic_psf

_MAX_VOLUME_COUNT = 14  # Seven kernels for each slice along each of its axes, as in the paper.
_MIN_VALIDATION_ROW_COUNT = 16


class Specimen(NamedTuple):
    """A volume that stands in for the ground truth, and the mask of the voxels where valid data determine it."""

    density: np.ndarray
    valid_mask: np.ndarray

    def apply_transform(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Specimen":
        """Apply the same crop or rotation to both arrays."""
        return Specimen(*map(transform, self))

    def rotate_axis_to_z(self, axis: int) -> "Specimen":
        """Return a view with `axis` first."""
        return self.apply_transform(lambda array: np.moveaxis(array, axis, 0))


class TrainingVolumes(NamedTuple):
    """Volumes on one grid. The first axis is the degraded one, and the second is the stack's z."""

    prior: np.ndarray
    observed: np.ndarray
    target: np.ndarray
    valid_mask: np.ndarray


def split_validation_strip(specimen: Specimen, validation_fraction: float) -> tuple[Specimen, Specimen]:
    """Split `specimen` along y into a training part and a strip with `validation_fraction` of its valid voxels.

    The strip is contiguous, because adjacent slices are strongly correlated. It lies at the end with more contrast.
    """
    height = specimen.density.shape[1]
    row_count = max(_MIN_VALIDATION_ROW_COUNT, round(validation_fraction * height))
    if specimen.density[:, :row_count].var() > specimen.density[:, -row_count:].var():
        specimen = specimen.apply_transform(lambda array: array[:, ::-1])
    cumulative_counts = specimen.valid_mask.sum(axis=(0, 2))[::-1].cumsum()
    required_count = int(np.searchsorted(cumulative_counts, validation_fraction * cumulative_counts[-1]))
    row_count = max(row_count, min(required_count, height // 2))
    return (
        specimen.apply_transform(lambda array: array[:, :-row_count]),
        specimen.apply_transform(lambda array: array[:, -row_count:]),
    )


def rotate_specimens(specimens: Sequence[Specimen], voxel_count: float) -> Iterator[Specimen]:
    """Yield each specimen with x, and then y, in place of z, repeating until about `voxel_count` voxels are reached."""
    volume_count = min(max(math.ceil(voxel_count / specimens[0].density.size), 2), _MAX_VOLUME_COUNT)
    for index in range(volume_count):
        yield specimens[index // 2 % len(specimens)].rotate_axis_to_z(2 - index % 2)


def make_training_volumes(
    specimen: Specimen, z_ratio: float, source: PairSource, prior: Prior, index: int, run_directory: Path
) -> TrainingVolumes:
    """Simulate one acquisition of a rotated specimen, and fit the prior to it.

    Args:
        specimen: the rotated specimen, on cubic voxels.
        z_ratio: the plane spacing, in pixels.
        source: supplies the blur and the noise.
        prior: the prior of `source`.
        index: the volume's index, which seeds the plane positions and the noise.
        run_directory: where a prior that is trained stores its checkpoints.

    Returns:
        The network's inputs and its target.
    """
    rng = np.random.default_rng([source.config.training.seed, index])
    # The planes have a random offset but a constant count, so that the compiled programs are reused.
    max_offset = min(math.ceil(z_ratio) - 1, len(specimen.density) // 8)
    start, depth = rng.integers(max_offset + 1), len(specimen.density) - max_offset
    direction = rng.choice([1, -1])
    density, valid_mask = specimen.apply_transform(
        lambda array: np.ascontiguousarray(array[start : start + depth][::direction])
    )
    noiseless = source.simulate_planes(density, z_ratio, rng)
    values = np.asarray(source.camera.add_noise(jax.random.key(rng.integers(2**31)), noiseless))
    planes = Planes(values, np.zeros(values.shape, np.uint8), compute_plane_depths(depth, z_ratio), depth)
    target = apply_isotropic_psf(density, prior.output_fwhm)
    return TrainingVolumes(prior.fit_volume(planes, run_directory), planes.interpolate_volume(), target, valid_mask)
