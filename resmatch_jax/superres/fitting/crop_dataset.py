"""The input pipeline of `train`, for a training loop of the user's."""

from typing import Any

import grain

from resmatch_jax.config import apply_overrides
from resmatch_jax.datasets.pairs import Sources
from resmatch_jax.runtime.sharding import get_local_batch_indices
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.paired_data import load_paired_data
from resmatch_jax.superres.methods.registry import build_method


def create_crop_dataset(
    input: Sources, target: Sources, *, validation: bool = False, axes: str | None = None, **overrides: Any
) -> grain.MapDataset:
    """Return the batches of registered, standardized crops that `train` draws from these pairs.

    With several hosts, call it on all of them. Each receives its shard of every batch.

    Args:
        input: The degraded images, as directories, files or arrays.
        target: The reference images, paired with the inputs by name, and 1 to 4 times their size.
        validation: Whether to crop the validation images instead of the training images.
        axes: Letters of TCZYX in stored order. They override the files'.
        **overrides: Fields of the config, such as `patch`, `batch_size`, `seed`, `augment` and `cache_gigabytes`.

    Returns:
        A dataset whose element k is the batch of step k: `observed` (n, h, w), `target` (n, H, W), the loss `weight`
        (n, h, w), which is 0 on invalid pixels, and each example's index `row` (n,) in the global batch.

    Raises:
        UserError: If the images or settings are invalid.
    """
    config = apply_overrides(Config(), overrides, "create_crop_dataset")
    data = load_paired_data(input, target, config, axes, across_hosts=True)
    pipeline = data.make_batch_function(build_method(data.metadata).get_patch_size(config.data.patch), validation)
    return pipeline.to_dataset(config.training.seed, get_local_batch_indices(config.training.batch_size))
