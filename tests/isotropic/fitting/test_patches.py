import numpy as np

from resmatch_jax.isotropic.config import resolve_config
from resmatch_jax.isotropic.fitting.pairs import TrainingVolumes
from resmatch_jax.isotropic.fitting.patches import PatchSampler


def test_patches_prefer_valid_voxels_and_mask_the_others():
    volume = np.random.default_rng(0).uniform(1, 2, (32, 16, 128)).astype(np.float32)
    volume[..., 32:] *= -1
    volumes = TrainingVolumes(volume, volume, volume, volume > 0)
    batch = PatchSampler.from_volumes([volumes], resolve_config(None, {"patch": (16, 16)}), 4).get_batch(0)
    np.testing.assert_array_equal(batch.weights, batch.target > 0)
    assert 0.7 < batch.weights.mean() < 1
