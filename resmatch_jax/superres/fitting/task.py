"""The `Task` of a super-resolution run: its losses, batches and validation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from resmatch_jax.datasets.crops import Example
from resmatch_jax.datasets.pipeline import CropPipeline
from resmatch_jax.networks.layers import repeat_pixels
from resmatch_jax.runtime import backend
from resmatch_jax.runtime.compilation import get_compiler_options
from resmatch_jax.runtime.precision import use_matmul_precision
from resmatch_jax.runtime.sharding import get_local_batch_indices
from resmatch_jax.runtime.threads import choose_thread_count
from resmatch_jax.superres.config import Config
from resmatch_jax.superres.fitting.training_data import TrainingData
from resmatch_jax.superres.methods.base import Method, PairLoss, compute_weighted_mean
from resmatch_jax.training.loop import Task
from resmatch_jax.training.step import Loss

VALIDATION_CROP_COUNT = 32
_PREVIEW_CROP_COUNT = 6


def make_task(
    method: Method,
    data: TrainingData,
    config: Config,
    params: PyTree,
    export: Callable[[PyTree], None] | None = None,
    sampler_only: bool = False,
) -> Task:
    """Combine a method and its data into the input of the training loop.

    Args:
        method: The network and its losses.
        data: The training and validation images.
        config: The run's settings.
        params: The initial parameters.
        export: Receives the averaged parameters with every checkpoint.
        sampler_only: Whether to freeze the encoder and train only the sampler.
    """
    objective, training = method.get_objective(sampler_only, config.sampler_fraction), config.training
    patch_size = method.get_patch_size(config.data.patch and config.data.patch * data.metadata.scale // data.crop_scale)
    get_batch, rows = (
        data.make_batch_function(patch_size, validation=False),
        get_local_batch_indices(training.batch_size),
    )
    auxiliary_loss = objective.auxiliary_loss if objective.auxiliary_fraction else None
    task = Task(
        params,
        _make_batch_loss(objective.loss, data, config.precision),
        lambda step: get_batch(training.seed, step, rows),
        _make_validator(method, objective.loss, data, patch_size, config.precision),
        export,
        auxiliary_loss=auxiliary_loss and _make_batch_loss(auxiliary_loss, data, config.precision, stride=2),
        auxiliary_loss_fraction=objective.auxiliary_fraction,
        microbatch_count=_choose_microbatch_count(method, training.batch_size, patch_size),
        reader_thread_count=get_batch.reader_thread_count if isinstance(get_batch, CropPipeline) else 1,
    )
    return task.freeze_parameters(objective.frozen_names) if objective.frozen_names else task


def _choose_microbatch_count(method: Method, batch_size: int, patch_size: int) -> int:
    """A CPU is fastest on microbatches that fit its cache, and on two halves rather than on the full batch."""
    if not (backend.is_single_cpu_device() and method.cpu_batch_pixels):
        return 1
    max_microbatch_size = max(method.cpu_batch_pixels // (patch_size * method.scale) ** 2, 1)
    min_count = max(-(-batch_size // max_microbatch_size), choose_thread_count(2) if batch_size % 2 == 0 else 1)
    return next(count for count in range(min_count, batch_size + 1) if batch_size % count == 0)


def _prepare_loss_arguments(data: TrainingData, key: PRNGKeyArray, batch: Example) -> dict[str, Array]:
    """Return the keyword arguments of a `PairLoss`. An example's randomness depends on its row, not on its device."""
    keys = jax.vmap(lambda row: jax.random.split(jax.random.fold_in(key, row)))(batch["row"])
    pairs = jax.vmap(data.prepare_pair)(keys[:, 0], batch)
    return pairs | {"keys": keys[:, 1], "weight": repeat_pixels(pairs["weight"], data.crop_scale)}


def _make_batch_loss(pair_loss: PairLoss, data: TrainingData, precision: str, stride: int = 1) -> Loss:
    """Return `pair_loss` as a function of every `stride`-th example of a batch."""

    def compute_batch_loss(params: PyTree, key: PRNGKeyArray, batch: Example) -> tuple[Array, dict[str, Array]]:
        with use_matmul_precision(precision):
            examples = {name: rows[::stride] for name, rows in batch.items()}
            return pair_loss(params, **_prepare_loss_arguments(data, key, examples))

    return compute_batch_loss


def _make_validator(
    method: Method, pair_loss: PairLoss, data: TrainingData, patch_size: int, precision: str
) -> Callable[[PyTree], dict[str, Any]]:
    """Every validation uses the same crops and noise, so that two of them differ only by the parameters."""
    crop_count = VALIDATION_CROP_COUNT if method.has_moments else VALIDATION_CROP_COUNT // 4
    batch = data.make_batch_function(patch_size, validation=True)(0, 0, range(crop_count))

    @functools.partial(jax.jit, compiler_options=get_compiler_options(fast_compile=True))
    def compute_metrics(params: PyTree, batch: Example) -> dict[str, Array]:
        key = jax.random.key(0)
        with use_matmul_precision(precision):
            arguments = _prepare_loss_arguments(data, key, batch)
            observed, target = arguments["observed"], arguments["target"]
            loss, metrics = pair_loss(params, **arguments)
            mean = method.predict_mean(params, key, observed)
        rows = jnp.stack([repeat_pixels(observed, method.scale), mean, target])[:, :_PREVIEW_CROP_COUNT]
        low, high = rows[2].min(), jnp.percentile(rows[2], 99.9)
        preview = jnp.block([list(row) for row in (rows - low) / (high - low + 1e-9)])
        error = compute_weighted_mean((mean - target) ** 2, arguments["weight"])
        return metrics | {"loss": loss, "error_db": 10 * jnp.log10(error + 1e-3).mean(), "input_mean_target": preview}

    return lambda params: {name: np.asarray(value) for name, value in compute_metrics(params, batch).items()}
